"""NorPix StreamPix sequences of uncompressed monochrome frames."""

import math
import struct
from pathlib import Path

import numpy as np

from tilestream.core.errors import SourceError
from tilestream.readers.files import Stamp
from tilestream.readers.ranges import fill_file, range_source
from tilestream.readers.source import Source

HEADER = struct.Struct("<I24xi4x512xIIIIIII4xId28xI")
MAGIC = 0xFEED
PLAIN_FORMATS = (0, 100, 101)
"""Unspecified, monochrome, and Bayer before its colours are separated."""


def open_source(path: Path, *, partial: bool = False) -> Source:
    file = Stamp.of(path)
    magic, version, width, height, bits, *rest = HEADER.unpack(file.read(HEADER.size))
    real_bits, image_bytes, image_format, frames, stride, rate, compression = rest
    if magic != MAGIC:
        raise SourceError(f"{path} has no StreamPix header. Check the file.")
    size = width * height * bits // 8
    plain = image_format in PLAIN_FORMATS and bits in (8, 16, 32) and not compression
    if not plain or not 0 < size == image_bytes <= stride:
        raise SourceError(
            f"{path} holds {width} x {height} images of {bits} bits in {image_bytes} bytes, in "
            f"format {image_format} with compression {compression}. Only uncompressed monochrome "
            "sequences are read. Export it as one."
        )
    start = 8192 if version >= 5 else 1024
    # The last frame's padding may be left out, and a count of 0 was never filled in.
    padded = file._replace(size=file.size + (stride - size if frames else 0))
    extent = fill_file(padded, start, stride, partial=partial, declared=frames or None)
    return range_source(
        [extent._replace(file=file)],
        np.dtype(f"<u{bits // 8}"),
        shape=(extent.frames, height, width),
        sig_dims=2,
        frame_footer=stride - size,
        metadata={"bit_depth": real_bits}
        | ({"frame_rate_Hz": rate} if 0 < rate < math.inf else {}),
        storage={"format": "seq"},
    )
