"""LZ4, HDF5 filter 32004."""

from contextlib import ExitStack
from dataclasses import dataclass

from tilestream.readers.codecs.base import Codec, c_function


@dataclass(frozen=True)
class LZ4(Codec):
    def stage(self, stack: ExitStack) -> list[int]:
        from tilestream.kernels.decode.lz4_filter import lz4_filter

        return [lz4_filter, *block_stage(bit_planes=True), *block_stage(bit_planes=False)]


def block_stage(bit_planes: bool) -> list[int]:
    """The faster decoder for one block of this kind."""
    if bit_planes:
        from tilestream.kernels.decode.lz4 import lz4_block

        return [lz4_block]
    from tilestream.kernels.decode.libraries import lz4

    return [lz4, c_function("imagecodecs._lz4", "LZ4_decompress_safe")]
