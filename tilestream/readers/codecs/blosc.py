"""Blosc 1, HDF5 filter 32001."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

from tilestream.readers.codecs.base import Codec
from tilestream.readers.codecs.gzip import Gzip
from tilestream.readers.codecs.lz4 import block_stage
from tilestream.readers.codecs.zstd import Zstd

_SNAPPY, _BITSHUFFLE = 3, 2


@dataclass(frozen=True)
class Blosc(Codec):
    bit_planes: bool

    @classmethod
    def parse(cls, values: tuple[int, ...]) -> Self | None:
        return None if values[6:7] == (_SNAPPY,) else cls(values[5:6] == (_BITSHUFFLE,))

    def stage(self, stack: ExitStack) -> list[int]:
        from tilestream.kernels.decode.blosc import blosc
        from tilestream.kernels.decode.lzf import lzf

        # Each chunk names its own compressor, whatever the filter's parameters say.
        by_code = [
            [lzf, True],
            block_stage(self.bit_planes),
            [],
            Gzip().stage(stack),
            Zstd().stage(stack),
            [],
            [],
            [],
        ]
        return [blosc, *(number for inner in by_code for number in [*inner, 0, 0, 0][:3])]
