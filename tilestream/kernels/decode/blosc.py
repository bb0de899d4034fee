"""A Blosc 1 buffer: the chunks of HDF5 filter 32001."""

from tilestream.kernels.decode.bit_planes import unshuffle_bits
from tilestream.kernels.decode.byte_planes import weave
from tilestream.kernels.decode.memory import byte, copy, little32
from tilestream.kernels.decode.stage import DAMAGED, Bytes, Numbers, decoder, helper, is_wanted, run

_BYTE_SHUFFLED, _STORED, _BIT_SHUFFLED, _UNKNOWN, _UNSPLIT = 1, 2, 4, 8, 16


@helper()
def _unpack(stage: Numbers, src: Bytes, at: int, dst: Bytes, splits: int, spare: Bytes) -> bool:
    """Fill `dst` from the streams of one block."""
    to, length = 0, len(dst) // splits
    while splits:
        if at + 4 > len(src):
            return False
        at, packed = at + 4, little32(src, at)
        if packed > len(src) - at:
            return False
        if packed == length:
            copy(dst, to, src, at, length)
        elif run(stage, src[at : at + packed], dst[to : to + length], spare[:0], spare) != length:
            return False
        at, to, splits = at + packed, to + length, splits - 1
    return to == len(dst)


@decoder
def blosc(stage: Numbers, src: Bytes, dst: Bytes, wanted: Bytes, scratch: Bytes) -> int:
    """Parameters: a stage of three numbers for each of the eight compressor codes, or zeros."""
    if len(src) < 16:
        return DAMAGED
    flags, size, total, block = byte(src, 2), byte(src, 3), little32(src, 4), little32(src, 8)
    if byte(src, 0) != 2 or flags & _UNKNOWN or total > len(dst) or little32(src, 12) > len(src):
        return DAMAGED
    if flags & _STORED:
        if 16 + total > len(src):
            return DAMAGED
        copy(dst, 0, src, 16, total)
        return total
    inner = stage[1 + 3 * (flags >> 5) :]
    if size == 0 or block == 0 or inner[0] == 0:
        return DAMAGED
    to, entry = 0, 16
    while to < total:
        if entry + 4 > len(src):
            return DAMAGED
        length = min(block, total - to)
        if is_wanted(wanted, to, to + length):
            count = length // size
            split = not flags & _UNSPLIT and size <= 16 and count >= 128 and length == block
            by_byte = flags & _BYTE_SHUFFLED != 0 and size > 1
            by_bit = flags & _BIT_SHUFFLED != 0 and count & 7 == 0
            planes, spare = scratch[: length + 64], scratch[(length + 127) & -64 :]
            target = planes[:length] if by_byte or by_bit else dst[to : to + length]
            if not _unpack(inner, src, little32(src, entry), target, size if split else 1, spare):
                return DAMAGED
            if by_byte:
                weave(dst[to:], planes, count, size, size)
            elif by_bit:
                unshuffle_bits(dst[to:], planes, spare, count, size)
            if by_byte or by_bit:
                copy(dst, to + count * size, planes, count * size, length - count * size)
        to, entry = to + length, entry + 4
    return total
