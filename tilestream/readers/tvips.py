"""TVIPS streams: name_000.tvips has the header, and name_001.tvips and so on continue it."""

import re
import struct
from pathlib import Path

import numpy as np

from tilestream.core.errors import SourceError
from tilestream.readers.files import Stamp
from tilestream.readers.paths import listing
from tilestream.readers.ranges import fill_file, range_source
from tilestream.readers.source import Source

HEADER = struct.Struct("<13I")


def open_source(path: Path, *, partial: bool = False) -> Source:
    """Any one file of a stream opens all of it."""
    files = [Stamp.of(each) for each in _stream(path)]
    start, version, width, height, bits, _, _, *rest = HEADER.unpack(files[0].read(HEADER.size))
    bin_x, bin_y, pixel_size, voltage, magnification, frame_header = rest
    if version not in (1, 2) or bits not in (8, 16):
        raise SourceError(
            f"{files[0].path} has no TVIPS header: it gives version {version} and {bits} bits a "
            "pixel. Check that it is the stream's first file."
        )
    frame_header = 12 if version == 1 else frame_header
    stride = frame_header + width * height * bits // 8
    extents = [
        fill_file(file, 0 if index else start, stride, partial=partial and file is files[-1])
        for index, file in enumerate(files)
    ]
    return range_source(
        extents,
        np.dtype(f"<u{bits // 8}"),
        shape=(sum(extent.frames for extent in extents), height, width),
        sig_dims=2,
        frame_header=frame_header,
        metadata={
            "pixel_size_nm": pixel_size,
            "binning": [bin_y, bin_x],
            "high_tension": voltage,
            "magnification": magnification,
        },
        storage={"format": "tvips"},
    )


def _stream(path: Path) -> list[Path]:
    """Every file up to the highest number, so that a missing one is noticed."""
    if not re.search(r"_[0-9]{3}$", path.stem):
        return [path]
    prefix = path.stem[:-3]
    pattern = re.compile(f"{re.escape(prefix)}([0-9]{{3}}){re.escape(path.suffix)}")
    matches = map(pattern.fullmatch, [path.name, *listing(path.parent)])
    last = max(int(match[1]) for match in matches if match)
    return [path.with_stem(f"{prefix}{number:03}") for number in range(last + 1)]
