"""Bytes that are not encoded."""

from tilestream.kernels.decode.memory import copy
from tilestream.kernels.decode.stage import DAMAGED, Bytes, Numbers, decoder


@decoder
def stored(stage: Numbers, src: Bytes, dst: Bytes, wanted: Bytes, scratch: Bytes) -> int:
    if len(src) > len(dst):
        return DAMAGED
    copy(dst, 0, src, 0, len(src))
    return len(src)
