"""Deflate, HDF5 filter 1, which h5py calls gzip."""

from contextlib import ExitStack
from dataclasses import dataclass

from tilestream.readers.codecs.base import Codec, with_context


@dataclass(frozen=True)
class Gzip(Codec):
    def stage(self, stack: ExitStack) -> list[int]:
        from tilestream.kernels.decode.libraries import deflate

        functions = (
            "libdeflate_alloc_decompressor",
            "libdeflate_zlib_decompress",
            "libdeflate_free_decompressor",
        )
        return [deflate, *with_context(stack, "imagecodecs._deflate", *functions)]
