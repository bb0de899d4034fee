"""Bitshuffle, alone or with LZ4 or Zstandard: HDF5 filter 32008."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

from tilestream.readers.codecs.base import Codec
from tilestream.readers.codecs.lz4 import block_stage
from tilestream.readers.codecs.zstd import Zstd

PLAIN, LZ4, ZSTD = 0, 2, 3


@dataclass(frozen=True)
class Bitshuffle(Codec):
    element_size: int
    block_elements: int
    compression: int

    @classmethod
    def parse(cls, values: tuple[int, ...]) -> Self | None:
        size, block, compression = (*values, 0, 0, 0, 0, 0)[2:5]
        return cls(size, block, compression) if size and compression in (PLAIN, LZ4, ZSTD) else None

    def stage(self, stack: ExitStack) -> list[int]:
        from tilestream.kernels.decode.bitshuffle import bitshuffle

        compressed = self.compression != PLAIN
        return [bitshuffle, self.element_size, self.block_elements, compressed, *self._inner(stack)]

    def _inner(self, stack: ExitStack) -> list[int]:
        if self.compression == ZSTD:
            return Zstd().stage(stack)
        if self.compression == LZ4:
            return block_stage(bit_planes=True)
        from tilestream.kernels.decode.stored import stored

        return [stored]

    def __str__(self) -> str:
        return "bitshuffle" + {PLAIN: "", LZ4: "-lz4", ZSTD: "-zstd"}[self.compression]
