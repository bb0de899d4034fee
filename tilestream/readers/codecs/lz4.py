"""LZ4, HDF5 filter 32004."""

from contextlib import ExitStack
from dataclasses import dataclass

from tilestream.readers.codecs.base import Codec


@dataclass(frozen=True)
class LZ4(Codec):
    def stage(self, stack: ExitStack) -> list[int]:
        from tilestream.kernels.decode.lz4 import lz4_block
        from tilestream.kernels.decode.lz4_filter import lz4_filter

        return [lz4_filter, lz4_block]
