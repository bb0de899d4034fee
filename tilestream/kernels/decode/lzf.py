"""An LZF stream."""

from tilestream.kernels.decode.matches import repeat
from tilestream.kernels.decode.memory import byte, copy, move32
from tilestream.kernels.decode.stage import DAMAGED, Bytes, Numbers, decoder


@decoder
def lzf(stage: Numbers, src: Bytes, dst: Bytes, wanted: Bytes, scratch: Bytes) -> int:
    """Parameter: whether it is BloscLZ, a descendant with longer and farther matches."""
    blosclz = stage[1]
    at, to, end, room = 0, 0, len(src), len(dst)
    while at < end:
        control = byte(src, at) & (31 if blosclz and at == 0 else 255)
        at += 1
        if control < 32:
            length = control + 1
            if at + 32 <= end and to + 32 <= room:
                move32(dst, to, src, at)
            elif length <= end - at and length <= room - to:
                copy(dst, to, src, at, length)
            else:
                return DAMAGED
            at += length
        else:
            length = (control >> 5) + 2
            more = length == 9
            while more and at < end:
                length += byte(src, at)
                more = blosclz != 0 and byte(src, at) == 255
                at += 1
            if at >= end:
                return DAMAGED
            distance = ((control & 31) << 8 | byte(src, at)) + 1
            at += 1
            if blosclz and distance == 8192:
                if at + 2 > end:
                    return DAMAGED
                distance += byte(src, at) << 8 | byte(src, at + 1)
                at += 2
            if distance > to or length > room - to:
                return DAMAGED
            if length <= distance and length <= 32 and to + 32 <= room:
                move32(dst, to, dst, to - distance)
            else:
                repeat(dst, to, distance, length)
        to += length
    return to
