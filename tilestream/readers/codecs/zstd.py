"""Zstandard, HDF5 filter 32015."""

from contextlib import ExitStack
from dataclasses import dataclass

from tilestream.readers.codecs.base import Codec, with_context


@dataclass(frozen=True)
class Zstd(Codec):
    def stage(self, stack: ExitStack) -> list[int]:
        from tilestream.kernels.decode.libraries import zstd

        functions = "ZSTD_createDCtx", "ZSTD_decompressDCtx", "ZSTD_freeDCtx"
        return [zstd, *with_context(stack, "imagecodecs._zstd", *functions)]
