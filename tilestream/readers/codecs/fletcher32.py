"""The Fletcher-32 checksum, HDF5 filter 3."""

from contextlib import ExitStack
from dataclasses import dataclass

from tilestream.readers.codecs.base import Codec


@dataclass(frozen=True)
class Fletcher32(Codec):
    def stage(self, stack: ExitStack) -> list[int]:
        from tilestream.kernels.decode.fletcher32 import fletcher32

        return [fletcher32]
