"""The chunks of HDF5 filter 32004."""

from tilestream.kernels.decode.memory import big32, big64, copy
from tilestream.kernels.decode.stage import DAMAGED, Bytes, Numbers, decoder, is_wanted, run

RUNS_FROM = 3
"""Counts that pack better than this are full of runs."""


@decoder
def lz4_filter(stage: Numbers, src: Bytes, dst: Bytes, wanted: Bytes, scratch: Bytes) -> int:
    """Parameters: a decoder for blocks with many runs, and the stage for the others."""
    if len(src) < 12:
        return DAMAGED
    at, to, total, block = 12, 0, big64(src, 0), big32(src, 8)
    if total < 0 or total > len(dst) or block == 0:
        return DAMAGED
    while to < total:
        if at + 4 > len(src):
            return DAMAGED
        at, packed, length = at + 4, big32(src, at), min(block, total - to)
        if packed > len(src) - at:
            return DAMAGED
        inner = stage[1:] if RUNS_FROM * packed < length else stage[2:]
        if packed == length:
            copy(dst, to, src, at, length)
        elif is_wanted(wanted, to, to + length) and length != run(
            inner, src[at : at + packed], dst[to : to + length], wanted, scratch
        ):
            return DAMAGED
        at, to = at + packed, to + length
    return total
