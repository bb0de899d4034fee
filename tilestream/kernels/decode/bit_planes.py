"""Elements from bit planes: every element's lowest bit, packed low bit first, then the next."""

from functools import partial
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from tilestream.kernels.decode.byte_planes import weave
from tilestream.kernels.decode.memory import I8, I64, Emitter, operation
from tilestream.kernels.decode.stage import Bytes, helper
from tilestream.kernels.vectors import WIDE

_WIDTH = 64 if WIDE else 32
_STEP = 8 * _WIDTH
_WORDS, _BYTES = ir.VectorType(I64, _WIDTH // 8), ir.VectorType(I8, _WIDTH)


def _zip(emit: Emitter, first: Any, second: Any, width: int, half: int) -> Any:
    """Alternate groups of `width` bytes from one half of each 16-byte lane: one instruction."""
    lanes = [
        side + lane + 8 * half + group + index
        for lane in range(0, _WIDTH, 16)
        for group in range(0, 8, width)
        for side in (0, _WIDTH)
        for index in range(width)
    ]
    return emit.pick(first, second, lanes)


def _transpose(size: int, emit: Emitter, dst: Any, src: Any, start: Any, count: Any) -> None:
    """Turn eight bit planes into elements of `size` bytes at the same place, `_STEP` at a time."""
    build = emit.builder
    stride = build.lshr(count, I64(3))
    with cgutils.for_range(build, build.udiv(build.add(count, I64(_STEP - 1)), I64(_STEP))) as loop:
        at = build.add(start, build.mul(loop.index, I64(_WIDTH)))
        rows = [
            build.bitcast(
                emit.load(src, build.add(at, build.mul(stride, I64(bit))), _WIDTH), _WORDS
            )
            for bit in range(8)
        ]
        # Transpose many matrices of 8x8 bits at once, by swapping ever larger squares.
        for step, pattern in ((1, 0x55), (2, 0x33), (4, 0x0F)):
            shift, mask = (_WORDS([n] * _WORDS.count) for n in (step, pattern * 0x0101010101010101))
            for low in (row for row in range(8) if not row & step):
                swap = build.and_(build.xor(build.lshr(rows[low], shift), rows[low + step]), mask)
                rows[low + step] = build.xor(rows[low + step], swap)
                rows[low] = build.xor(rows[low], build.shl(swap, shift))
        # Byte i of row j is now element 8i + j.
        runs = [[build.bitcast(row, _BYTES)] for row in rows]
        for width in (1, 2, 4):
            runs = [
                [
                    _zip(emit, first, second, width, half)
                    for first, second in zip(left, right, strict=True)
                    for half in (0, 1)
                ]
                for left, right in zip(runs[::2], runs[1::2], strict=True)
            ]
        to = build.add(start, build.mul(loop.index, I64(_STEP * size)))
        for pair in range(0, 8, 2):
            for lane in range(0, _WIDTH, 16):
                lanes = [side + lane + index for side in (0, _WIDTH) for index in range(16)]
                joined = emit.pick(runs[0][pair], runs[0][pair + 1], lanes)
                if size > 1:
                    joined = build.zext(joined, ir.VectorType(ir.IntType(8 * size), 32))
                emit.store(dst, build.add(to, I64((16 * pair + 8 * lane) * size)), joined)


_to_bytes, _to_16_bits, _to_32_bits = (operation(partial(_transpose, n)) for n in (1, 2, 4))


@operation
def _any_bit(emit: Emitter, src: Any, at: Any) -> Any:
    """Whether one of 128 bytes is not zero."""
    build = emit.builder
    merged = _BYTES(None)
    for offset in range(0, 128, _WIDTH):
        merged = build.or_(merged, emit.load(src, build.add(at, I64(offset)), _WIDTH))
    whole = ir.IntType(_STEP)
    return build.zext(build.icmp_unsigned("!=", build.bitcast(merged, whole), whole(0)), I64)


@helper()
def unshuffle_bits(dst: Bytes, planes: Bytes, spare: Bytes, count: int, size: int) -> None:
    """Write `count` elements of `size` bytes. `count` is a multiple of 8.

    `planes` and `spare` must each have `SLACK` bytes beyond the elements.
    """
    used = size
    if (size == 2 or size == 4) and count & (_STEP - 1) == 0:
        # Counting detectors leave the high planes empty.
        top = count * size
        while top > count and not _any_bit(planes, top - 128):
            top -= 128
        used = 1 if top <= count else 2 if top <= 2 * count else size
    if used == 1 and size == 2:
        _to_16_bits(dst, planes, 0, count)
    elif used == 1 and size == 4:
        _to_32_bits(dst, planes, 0, count)
    else:
        plane = 0
        while plane < used:
            _to_bytes(spare, planes, plane * count, count)
            plane += 1
        weave(dst, spare, count, size, used)
