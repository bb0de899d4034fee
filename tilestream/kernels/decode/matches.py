"""The step that all LZ77 codecs share."""

from tilestream.kernels.decode.memory import byte, copy, fill, move1, move32
from tilestream.kernels.decode.stage import Bytes, helper


@helper
def repeat(dst: Bytes, to: int, distance: int, length: int) -> None:
    """Continue `dst` with the bytes from `distance` back. The caller has checked both ends."""
    at, stop = to - distance, to + length
    if distance == 1:
        fill(dst, to, length, byte(dst, at))
    elif length <= 64 and stop + 32 <= len(dst):
        while to < stop:
            move32(dst, to, dst, at)
            if to - at < 32:
                to += to - at  # Only one period was valid; now two are.
            else:
                to, at = to + 32, at + 32
    elif length <= 8:
        while to < stop:
            move1(dst, to, dst, at)
            to, at = to + 1, at + 1
    else:
        while to < stop:
            size = min(to - at, stop - to)
            copy(dst, to, dst, at, size)
            to += size
