"""Elements from byte planes: every element's first byte, then every second byte, and so on."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from tilestream.kernels.decode.memory import I64, Emitter, copy, move1, operation
from tilestream.kernels.decode.stage import Bytes, helper


def _weaver(size: int, used: int) -> Callable[..., int]:
    """Weaves elements of `size` bytes from `used` planes, 32 at a time; gives how many."""
    wide = ir.VectorType(ir.IntType(8 * size), 32)

    def weave(emit: Emitter, dst: Any, src: Any, count: Any) -> Any:
        build = emit.builder
        steps = build.lshr(count, I64(5))
        with cgutils.for_range(build, steps) as loop:
            first = build.shl(loop.index, I64(5))
            elements = wide(None)
            for plane in range(used):
                part = emit.load(src, build.add(first, build.mul(count, I64(plane))), 32)
                shifted = build.shl(build.zext(part, wide), wide([8 * plane] * 32))
                elements = build.or_(elements, shifted)
            emit.store(dst, build.mul(first, I64(size)), elements)
        return build.shl(steps, I64(5))

    return operation(weave)


_weave_2, _weave_4, _weave_8 = _weaver(2, 2), _weaver(4, 4), _weaver(8, 8)
_weave_2_of_4 = _weaver(4, 2)


@helper()
def weave(dst: Bytes, src: Bytes, count: int, size: int, used: int) -> None:
    """Write `count` elements of `size` bytes.

    Where `size` is 4 and `count` a multiple of 32, `used` may be 2 rather than `size`: the two high
    planes are then taken as zero, unread.
    """
    done = 0
    if size == 1:
        copy(dst, 0, src, 0, count)
        done = count
    elif size == 2:
        done = _weave_2(dst, src, count)
    elif size == 4:
        done = _weave_2_of_4(dst, src, count) if used == 2 else _weave_4(dst, src, count)
    elif size == 8:
        done = _weave_8(dst, src, count)
    while done < count:
        plane = 0
        while plane < size:
            move1(dst, done * size + plane, src, plane * count + done)
            plane += 1
        done += 1
