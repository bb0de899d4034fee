"""One block of the LZ4 format."""

from tilestream.kernels.decode.matches import repeat
from tilestream.kernels.decode.memory import byte, copy, little16, move16, move32
from tilestream.kernels.decode.stage import DAMAGED, Bytes, Numbers, decoder


@decoder
def lz4_block(stage: Numbers, src: Bytes, dst: Bytes, wanted: Bytes, scratch: Bytes) -> int:
    at, to, end, room = 0, 0, len(src), len(dst)
    while at < end:
        token = byte(src, at)
        at += 1
        literals, length = token >> 4, (token & 15) + 4
        if literals < 15 and at + 16 <= end and to + 16 <= room:
            move16(dst, to, src, at)
            at, to = at + literals, to + literals
        else:
            more = 255 if literals == 15 else 0
            while more == 255 and at < end:
                more = byte(src, at)
                at, literals = at + 1, literals + more
            if literals > end - at or literals > room - to:
                return DAMAGED
            copy(dst, to, src, at, literals)
            at, to = at + literals, to + literals
            if at + 2 > end:
                return to if at == end else DAMAGED
        distance = little16(src, at)
        at += 2
        more = 255 if length == 19 else 0
        while more == 255 and at < end:
            more = byte(src, at)
            at, length = at + 1, length + more
        if distance > to or distance == 0 or length > room - to:
            return DAMAGED
        if length <= min(distance, 32) and to + 32 <= room:
            move32(dst, to, dst, to - distance)
        else:
            repeat(dst, to, distance, length)
        to += length
    return DAMAGED
