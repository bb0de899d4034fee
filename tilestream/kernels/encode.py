"""Bit-shuffle and LZ4 in one pass over each block, framed for HDF5's bitshuffle filter or Blosc.

A block stays in the L1 cache from the shuffle to the end of its compression. The inner functions
take byte addresses: they need no reference counts, and compile once for every dtype.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from tilestream.core.shapes import Array
from tilestream.kernels.jit import kernel

_BITSHUFFLE_BLOCK = 8192  # the filter's own default, which GPU decoders count on
_BLOSC_BLOCK = 16384
_BLOSC_HEADER = 16
_BLOSC_LZ4, _BLOSC_UNSPLIT, _BLOSC_BITSHUFFLED, _BLOSC_STORED = 0x20, 0x10, 0x04, 0x02
_TRIAL_EVERY = 31
"""The planes of noisy pixels are nearly all noise or runs of one byte. Looking for runs alone is
far faster, so it is used while a trial every so many blocks finds that it compresses about as well.
The number is prime, so that trials fall on all parts of a frame."""
_HASH_BITS = 11
_SLACK = 256  # vector loads and stores run past the bytes that matter
_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def _instruction(emit: Callable[..., Any]) -> Any:
    """A compiled function of three integers, from `emit(builder, a, b, c)`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *values) or _I64(0)

    return intrinsic(lambda _, a, b, c: (types.int64(*[types.int64] * 3), generate))


def _get(builder: Any, address: Any, kind: Any) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


def _put(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=1)


def _loader(kind: Any) -> Any:
    def emit(builder: Any, base: Any, index: Any, _: Any) -> Any:
        return builder.zext(_get(builder, builder.add(base, index), kind), _I64)

    return _instruction(emit)


def _storer(kind: Any, big_endian: bool = False) -> Any:
    def emit(builder: Any, base: Any, index: Any, value: Any) -> None:
        value = builder.trunc(value, kind)
        _put(builder, builder.add(base, index), builder.bswap(value) if big_endian else value)

    return _instruction(emit)


def _unzipper(width: int) -> Any:
    """Send the even and the odd bytes of `width` to two places."""

    def emit(builder: Any, source: Any, even: Any, odd: Any) -> None:
        both = _get(builder, source, ir.VectorType(_I8, width))
        for first, target in enumerate((even, odd)):
            lanes = ir.VectorType(_I32, width // 2)(list(range(first, width, 2)))
            _put(builder, target, builder.shuffle_vector(both, both, lanes))

    return _instruction(emit)


def _spreader(width: int) -> Any:
    """Pack bit k of each of `width` bytes at `target + k * stride`."""

    def emit(builder: Any, source: Any, target: Any, stride: Any) -> None:
        lanes = _get(builder, source, ir.VectorType(_I8, width))
        for bit in reversed(range(8)):
            signs = builder.icmp_signed("<", lanes, lanes.type(None))
            plane = builder.add(target, builder.mul(stride, _I64(bit)))
            _put(builder, plane, builder.bitcast(signs, ir.IntType(width)))
            lanes = builder.add(lanes, lanes)

    return _instruction(emit)


@_instruction
def _equal_bytes(builder: Any, base: Any, a: Any, b: Any) -> Any:
    """A bit for each of 64 pairs of bytes, lowest first."""
    x, y = (_get(builder, builder.add(base, at), ir.VectorType(_I8, 64)) for at in (a, b))
    return builder.bitcast(builder.icmp_unsigned("==", x, y), _I64)


@_instruction
def _copy(builder: Any, target: Any, source: Any, length: Any) -> None:
    pointers = (builder.inttoptr(address, cgutils.voidptr_t) for address in (target, source))
    cgutils.raw_memcpy(builder, *pointers, length, 1)


@_instruction
def _fill(builder: Any, target: Any, byte: Any, length: Any) -> None:
    pointer = builder.inttoptr(target, cgutils.voidptr_t)
    cgutils.memset(builder, pointer, length, builder.trunc(byte, _I8))


@_instruction
def _prefetch(builder: Any, base: Any, index: Any, _: Any) -> None:
    """Ask for a cache line. The address need not be mapped."""
    address = builder.inttoptr(builder.add(base, index), cgutils.voidptr_t)
    signature = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    builder.call(function, [address, _I32(0), _I32(2), _I32(1)])  # read, into L2, data


_load8, _load16, _load32, _load64 = (_loader(ir.IntType(bits)) for bits in (8, 16, 32, 64))
_store8, _store16, _store32 = (_storer(ir.IntType(bits)) for bits in (8, 16, 32))
_store32_big = _storer(_I32, big_endian=True)
_unzip64, _unzip16 = _unzipper(64), _unzipper(16)
_spread64, _spread8 = _spreader(64), _spreader(8)


@kernel
def _all_zero(address: int, length: int) -> bool:
    if _load64(address, 0, 0):
        return False
    bits = 0
    for word in range(length >> 3):
        bits |= _load64(address, 8 * word, 0)
    return bits == 0


@kernel
def _shuffle(source: int, count: int, itemsize: int, target: int, spare: int) -> None:
    """Turn `count` elements, a multiple of 8, into bit planes. `spare` has room for two blocks."""
    half, width = count * itemsize // 2, itemsize
    here, there, following = spare, spare + 2 * half, source + 2 * half
    while width > 1:  # each round moves one bit of a byte's index from last to first
        for i in range(0, half - 31, 32):
            _unzip64(source + 2 * i, here + i, here + half + i)
        for i in range(half & ~31, half, 8):
            _unzip16(source + 2 * i, here + i, here + half + i)
        source, here, there = here, there, here
        width >>= 1
    stride = count >> 3
    for start in range(0, count * itemsize, count):
        if _all_zero(source + start, count):  # as the high bytes of counts mostly are
            _fill(target + start, 0, count)
            continue
        for i in range(0, stride - 7, 8):
            _prefetch(following, 16 * i, 0)
            _prefetch(following, 16 * i + 64, 0)
            _spread64(source + start + 8 * i, target + start + i, stride)
        for i in range(stride & ~7, stride):
            _spread8(source + start + 8 * i, target + start + i, stride)


@kernel
def _extend(out: int, length: int) -> int:
    """Write the part of an LZ4 length that its token has no room for."""
    while length >= 15 + 255:
        _store8(out, 0, 255)
        out, length = out + 1, length - 255
    _store8(out, 0, length - 15)  # overwritten later if not needed, which spares a branch
    return out + (length >= 15)


@kernel
def _lz4(block: int, size: int, out: int, table: int, runs_only: bool | np.bool_) -> int:
    """Compress under 64 KiB, and return the address after the last byte written.

    `table` may hold positions from earlier blocks, since every candidate is checked.
    """
    anchor, at, misses = 0, 1, 0
    # The format wants no match to start in the last 12 bytes, or to reach into the last 5.
    while at <= size - 14:
        word = _load64(block, at, 0)
        if runs_only:
            runs = _equal_bytes(block, at, at - 1)
            runs &= runs >> 1
            runs &= (runs >> 2) & (2**60 - 1)  # where four bytes each repeat the one before
            at, distance = at + trailing_zeros(runs | 2**60), 1
            if not runs or at > size - 14:
                continue
        elif word & 0xFFFFFFFFFF00 == 0:  # a byte and then zeros: the run repeats its first one
            at, distance = at + 2, 1
        else:
            word &= 0xFFFFFFFF
            slot = ((word * 2654435761) >> (31 - _HASH_BITS)) & ((2 << _HASH_BITS) - 2)
            match = _load16(table, slot, 0)
            _store16(table, slot, at)
            if (_load32(block, match, 0) != word) | (match >= at):
                misses += 1
                at += 1 + (misses >> 2)  # planes of noise are crossed in growing strides
                continue
            distance = at - match
        stop = at + 4
        while True:
            agreed = trailing_zeros(~_equal_bytes(block, stop, stop - distance))
            if agreed < 64 or stop >= size:
                break
            stop += 64
        stop = min(stop + agreed, size - 5)
        while at > max(anchor, distance) and (
            _load8(block, at - 1, 0) == _load8(block, at - 1 - distance, 0)
        ):
            at -= 1
        literals, length = at - anchor, stop - at - 4
        _store8(out, 0, min(literals, 15) << 4 | min(length, 15))
        out = _extend(out + 1, literals)
        _copy(out, block + anchor, 32)
        if literals > 32:
            _copy(out, block + anchor, literals)
        _store16(out, literals, distance)
        out = _extend(out + literals + 2, length)
        anchor, at, misses = stop, stop, 0
    literals = size - anchor
    _store8(out, 0, min(literals, 15) << 4)
    out = _extend(out + 1, literals)
    _copy(out, block + anchor, literals)
    return out + literals


@kernel
def _pack(
    block: int, size: int, out: int, table: int, index: int, runs_only: Any
) -> tuple[int, Any]:
    """`_lz4` for block `index` of a chunk. Also gives `runs_only` for the next."""
    if index % _TRIAL_EVERY:
        return _lz4(block, size, out, table, runs_only), runs_only
    quick = _lz4(block, size, out, table, np.bool_(True))
    end = _lz4(block, size, out, table, np.bool_(False))
    return end, quick - end < (end - out) // 16 + 4


@kernel
def _bitshuffle_chunk(source: int, size: int, itemsize: int, out: int, work: int) -> int:
    planes, spare, table = work, work + _BLOSC_BLOCK, work + 3 * _BLOSC_BLOCK
    _store32_big(out, 0, size >> 32)
    _store32_big(out, 4, size)
    _store32_big(out, 8, _BITSHUFFLE_BLOCK)
    out += 12
    shuffled, runs_only = size - size % (8 * itemsize), np.bool_(False)
    for start in range(0, shuffled, _BITSHUFFLE_BLOCK):
        length = min(_BITSHUFFLE_BLOCK, shuffled - start)
        _shuffle(source + start, length // itemsize, itemsize, planes, spare)
        end, runs_only = _pack(
            planes, length, out + 4, table, start // _BITSHUFFLE_BLOCK, runs_only
        )
        _store32_big(out, 0, end - out - 4)
        out = end
    _copy(out, source + shuffled, size - shuffled)
    return out + size - shuffled


@kernel
def _blosc_chunk(source: int, size: int, itemsize: int, header: int, work: int) -> int:
    planes, spare, table = work, work + _BLOSC_BLOCK, work + 3 * _BLOSC_BLOCK
    blocks = -(-size // _BLOSC_BLOCK)
    out, runs_only = header + _BLOSC_HEADER + 4 * blocks, np.bool_(False)
    for index in range(blocks):
        start = index * _BLOSC_BLOCK
        length = min(_BLOSC_BLOCK, size - start)
        if length % (8 * itemsize):  # Blosc 1 leaves such a block unshuffled
            _copy(planes, source + start, length)
        else:
            _shuffle(source + start, length // itemsize, itemsize, planes, spare)
        end, runs_only = _pack(planes, length, out + 4, table, index, runs_only)
        stored = end - out - 4
        if stored >= length:  # a block of full length is taken to be uncompressed
            stored = length
            _copy(out + 4, planes, length)
        _store32(header, _BLOSC_HEADER + 4 * index, out - header)
        _store32(out, 0, stored)
        out += 4 + stored
    flags = _BLOSC_LZ4 | _BLOSC_UNSPLIT | _BLOSC_BITSHUFFLED
    if out - header >= _BLOSC_HEADER + size:
        flags |= _BLOSC_STORED
        _copy(header + _BLOSC_HEADER, source, size)
        out = header + _BLOSC_HEADER + size
    _store32(header, 0, 2 | 1 << 8 | flags << 16 | itemsize << 24)  # Blosc's and LZ4's versions
    _store32(header, 4, size)
    _store32(header, 8, min(_BLOSC_BLOCK, size))
    _store32(header, 12, out - header)
    return out


def bitshuffle_lz4(chunks: Array, *, blosc: bool) -> tuple[Array, Array]:
    """Compress each row of a 2-D array. Gives the bytes, and the offset at which each row's end."""
    chunks = np.ascontiguousarray(chunks)
    size = chunks.shape[1] * chunks.itemsize
    out = np.empty(len(chunks) * (size + size // 128 + 64) + _SLACK, np.uint8)
    work = np.zeros(3 * _BLOSC_BLOCK + (2 << _HASH_BITS) + _SLACK, np.uint8)
    table = work[3 * _BLOSC_BLOCK :]
    source, start, scratch = chunks.ctypes.data, out.ctypes.data, work.ctypes.data
    encode = _blosc_chunk if blosc else _bitshuffle_chunk
    ends, end = np.empty(len(chunks), np.int64), start
    for row in range(len(chunks)):
        table.fill(0)  # so that a chunk's bytes do not depend on its neighbours
        end = encode(source + row * size, size, chunks.itemsize, end, scratch)
        ends[row] = end - start
    return out[: end - start], ends
