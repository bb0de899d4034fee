"""LZF, HDF5 filter 32000."""

from contextlib import ExitStack
from dataclasses import dataclass

from tilestream.readers.codecs.base import Codec


@dataclass(frozen=True)
class LZF(Codec):
    def stage(self, stack: ExitStack) -> list[int]:
        from tilestream.kernels.decode.lzf import lzf

        return [lzf, False]
