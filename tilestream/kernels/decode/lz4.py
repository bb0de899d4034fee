"""One block of the LZ4 format. It beats the library where there are many runs, as in bit planes."""

from tilestream.kernels.decode.matches import REACH, is_short, repeat, repeat_short
from tilestream.kernels.decode.memory import byte, copy, little16, move16, move32
from tilestream.kernels.decode.stage import DAMAGED, Bytes, Numbers, decoder


@decoder
def lz4_block(stage: Numbers, src: Bytes, dst: Bytes, wanted: Bytes, scratch: Bytes) -> int:
    at, to, end, room = 0, 0, len(src), len(dst)
    while at < end:
        token = byte(src, at)
        at += 1
        literals, length = token >> 4, (token & 15) + 4
        if literals < 15 and at < end - 16 and 0 < to < room - 16 - REACH:
            # The usual sequence, far from all ends: one branch decides all.
            move16(dst, to, src, at)
            step = (token + 1) >> 4  # one more than `literals` if the length has another byte
            distance = little16(src, at + literals)
            more = byte(src, at + literals + 2) & (literals - step)
            at, to, length = at + 2 + step, to + literals, length + more
            if is_short(to, distance, length):
                repeat_short(dst, to, distance)
                to += length
                continue
        else:
            more = 255 if literals == 15 else 0
            while more == 255 and at < end:
                more = byte(src, at)
                at, literals = at + 1, literals + more
            if literals <= 64 and at + 64 <= end and to + 64 <= room:
                move32(dst, to, src, at)
                move32(dst, to + 32, src, at + 32)
            elif literals <= end - at and literals <= room - to:
                copy(dst, to, src, at, literals)
            else:
                return DAMAGED
            at, to = at + literals, to + literals
            if at + 2 > end:
                return to if at == end else DAMAGED
            distance, more = little16(src, at), 255 if length == 19 else 0
            at += 2
        while more == 255 and at < end:
            more = byte(src, at)
            at, length = at + 1, length + more
        if distance > to or distance == 0 or length > room - to:
            return DAMAGED
        repeat(dst, to, distance, length)
        to += length
    return DAMAGED
