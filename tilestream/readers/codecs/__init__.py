"""The HDF5 filters that are decoded directly. A new one is a file here and a line in the table."""

from collections.abc import Sequence

from tilestream.readers.codecs.base import Codec
from tilestream.readers.codecs.bitshuffle import Bitshuffle
from tilestream.readers.codecs.blosc import Blosc
from tilestream.readers.codecs.fletcher32 import Fletcher32
from tilestream.readers.codecs.gzip import Gzip
from tilestream.readers.codecs.lz4 import LZ4
from tilestream.readers.codecs.lzf import LZF
from tilestream.readers.codecs.shuffle import Shuffle
from tilestream.readers.codecs.zstd import Zstd

FILTERS: dict[int, type[Codec]] = {
    1: Gzip,
    2: Shuffle,
    3: Fletcher32,
    32000: LZF,
    32001: Blosc,
    32004: LZ4,
    32008: Bitshuffle,
    32015: Zstd,
}


def parse_filters(filters: Sequence[tuple[int, tuple[int, ...]]]) -> tuple[Codec, ...] | None:
    """The codec for each filter's number and parameters, or None unless all are understood."""
    parsed = [FILTERS[number].parse(values) for number, values in filters if number in FILTERS]
    codecs = tuple(codec for codec in parsed if codec)
    return codecs if len(codecs) == len(filters) else None
