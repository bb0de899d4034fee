"""The chunks of HDF5's shuffle filter."""

from tilestream.kernels.decode.byte_planes import weave
from tilestream.kernels.decode.memory import copy
from tilestream.kernels.decode.stage import DAMAGED, Bytes, Numbers, decoder


@decoder
def shuffle(stage: Numbers, src: Bytes, dst: Bytes, wanted: Bytes, scratch: Bytes) -> int:
    """Parameter: element size."""
    if len(src) > len(dst):
        return DAMAGED
    size = stage[1]
    count = len(src) // size
    weave(dst, src, count, size, size)
    copy(dst, count * size, src, count * size, len(src) - count * size)
    return len(src)
