"""Big-endian pixels. No HDF5 filter, but undone like one, while the chunk is in cache."""

from contextlib import ExitStack
from dataclasses import dataclass

from tilestream.readers.codecs.base import Codec


@dataclass(frozen=True)
class Swap(Codec):
    value_size: int

    def stage(self, stack: ExitStack) -> list[int]:
        from tilestream.kernels.decode.swap import swap

        return [swap, self.value_size]
