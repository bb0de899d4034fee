"""Blosc 1, HDF5 filter 32001."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

from tilestream.readers.codecs.base import Codec
from tilestream.readers.codecs.gzip import Gzip
from tilestream.readers.codecs.zstd import Zstd

_SNAPPY = 3


@dataclass(frozen=True)
class Blosc(Codec):
    @classmethod
    def parse(cls, values: tuple[int, ...]) -> Self | None:
        return None if values[6:7] == (_SNAPPY,) else cls()

    def stage(self, stack: ExitStack) -> list[int]:
        from tilestream.kernels.decode.blosc import blosc
        from tilestream.kernels.decode.lz4 import lz4_block
        from tilestream.kernels.decode.lzf import lzf

        # Each chunk names its own compressor, whatever the filter's parameters say.
        by_code = [
            [lzf, True],
            [lz4_block],
            [],
            Gzip().stage(stack),
            Zstd().stage(stack),
            [],
            [],
            [],
        ]
        return [blosc, *(number for inner in by_code for number in [*inner, 0, 0, 0][:3])]
