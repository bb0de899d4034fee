"""The usual Zarr codecs, decoded straight into the result, with every length checked."""

import math
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilestream.core.shapes import Array, DType, Shape
from tilestream.readers.codecs.decoder import Decoder

ABSENT = 2**64 - 1
_COMPRESSORS = {"zstd", "blosc", "gzip", "zlib"}
_BIT_SHUFFLED, _SNAPPY = 4, 2
"""A flag in a Blosc header, and a compressor's code there."""


@dataclass(frozen=True)
class Sharding:
    """A file of many chunks, with a table of their offsets and lengths at one end."""

    counts: Shape
    at_end: bool
    checksummed: bool

    @property
    def table_bytes(self) -> int:
        return 16 * math.prod(self.counts) + 4 * self.checksummed

    def parse(self, raw: bytes) -> Array:
        if len(raw) != self.table_bytes:
            raise ValueError("the shard is too short for its index")
        if self.checksummed:
            from numcodecs import CRC32C  # type: ignore[import-untyped]

            raw = CRC32C(location="end").decode(raw)
        return np.frombuffer(raw, "<u8").reshape(*self.counts, 2)


@dataclass(frozen=True)
class Encoding:
    stored: DType
    compressor: str | None
    sharding: Sharding | None = None

    def decode(self, raw: bytes, out: Array, bit_planes: Callable[[], Decoder]) -> None:
        """Fill the contiguous, native array `out` with a whole chunk.

        `bit_planes` gives our own decoder for bit-shuffled Blosc, on which the library is slow.
        """
        import imagecodecs

        target = out.reshape(-1).view(np.uint8)
        if self.compressor is None:
            if (size := len(raw)) == len(target):
                target[:] = np.frombuffer(raw, np.uint8)
        elif self.compressor == "blosc":
            # Blosc is not told how long its input is, and trusts this header.
            if struct.unpack_from("<4xI4xI", raw) != (len(target), len(raw)):
                raise ValueError("its Blosc header gives the wrong lengths")
            if raw[2] & _BIT_SHUFFLED and raw[2] >> 5 != _SNAPPY:
                if (size := bit_planes().decode(raw, target)) < 0:
                    raise ValueError("its Blosc blocks are damaged")
            else:
                size = len(imagecodecs.blosc_decode(raw, numthreads=1, out=target.data))
        else:
            name = "deflate" if self.compressor == "zlib" else self.compressor
            size = len(getattr(imagecodecs, f"{name}_decode")(raw, out=target.data))
        if size != len(target):
            raise ValueError(f"it holds {size} bytes, not {len(target)}")
        if not self.stored.isnative:
            out.byteswap(inplace=True)


def parse_encoding(metadata: Mapping[str, Any], dtype: DType) -> Encoding | None:
    """None unless every step of the array's encoding is understood."""
    if metadata["zarr_format"] == 2:
        name = (metadata.get("compressor") or {}).get("id")
        plain = metadata["order"] == "C" and not metadata.get("filters")
        return Encoding(dtype, name) if plain and name in (None, *_COMPRESSORS) else None
    codecs, sharding = _steps(metadata["codecs"]), None
    if [name for name, _ in codecs] == ["sharding_indexed"]:
        settings = codecs[0][1]
        (first, index_settings), *checks = _steps(settings["index_codecs"])
        little = first == "bytes" and index_settings.get("endian") == "little"
        if not little or [name for name, _ in checks] not in ([], ["crc32c"]):
            return None
        shard = metadata["chunk_grid"]["configuration"]["chunk_shape"]
        counts = tuple(a // b for a, b in zip(shard, settings["chunk_shape"], strict=True))
        sharding = Sharding(counts, settings.get("index_location", "end") == "end", bool(checks))
        codecs = _steps(settings["codecs"])
    (first, settings), *rest = codecs
    if first != "bytes" or len(rest) > 1 or not {name for name, _ in rest} <= _COMPRESSORS:
        return None
    stored = dtype.newbyteorder(">" if settings.get("endian") == "big" else "<")
    return Encoding(stored, rest[0][0] if rest else None, sharding)


def _steps(codecs: Sequence[Any]) -> list[tuple[str, Mapping[str, Any]]]:
    return [
        (codec, {}) if isinstance(codec, str) else (codec["name"], codec.get("configuration") or {})
        for codec in codecs
    ]
