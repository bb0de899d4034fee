"""Byte shuffling, HDF5 filter 2."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

from tilestream.readers.codecs.base import Codec


@dataclass(frozen=True)
class Shuffle(Codec):
    element_size: int

    @classmethod
    def parse(cls, values: tuple[int, ...]) -> Self | None:
        return cls(values[0]) if len(values) == 1 and values[0] else None

    def stage(self, stack: ExitStack) -> list[int]:
        from tilestream.kernels.decode.shuffle import shuffle

        return [shuffle, self.element_size]
