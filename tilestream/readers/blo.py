"""NanoMEGAS block files: square patterns on a scan, each after six bytes of its own."""

import math
import re
import struct
from pathlib import Path

import numpy as np

from tilestream.core.errors import SourceError
from tilestream.core.meta import axis
from tilestream.readers.files import Stamp
from tilestream.readers.ranges import fill_file, range_source
from tilestream.readers.source import Source

HEADER = struct.Struct("<6s2xII4xH2xHHHddIHI")
NOTE = slice(240, 4096)
FRAME_HEADER = 6


def open_source(path: Path, *, partial: bool = False) -> Source:
    file = Stamp.of(path)
    raw = file.read(NOTE.stop)
    mark, preview, start, side, columns, rows, *settings = HEADER.unpack_from(raw)
    rotation, step_x, step_y, voltage, density, camera_length = settings
    if mark != b"IMGBLO" or not side * rows * columns:
        raise SourceError(f"{path} has no block file header, or an empty scan. Check the file.")
    note = raw[:preview][NOTE].decode("latin-1").strip("\0")
    dtype = np.dtype("<u2" if re.search(r"blo bit depth: *16", note, re.IGNORECASE) else "u1")
    stride = FRAME_HEADER + side * side * dtype.itemsize
    extent = fill_file(file, start, stride, partial=partial, declared=rows * columns)
    complete = extent.frames == rows * columns
    steps = {"scan_y": step_y, "scan_x": step_x}
    scan = [axis(n, s, units="nm") if 0 < s < math.inf else axis(n) for n, s in steps.items()]
    pattern = [axis(name, 100 / density, units="cm") if density else axis(name) for name in "yx"]
    return range_source(
        [extent],
        dtype,
        shape=(rows, columns, side, side) if complete else (extent.frames, side, side),
        sig_dims=2,
        frame_header=FRAME_HEADER,
        metadata={
            "axes": (scan if complete else [axis()]) + pattern,
            "voltage_V": voltage,
            "camera_length_m": camera_length / 1e4,
            "scan_rotation_deg": rotation / 100,
            "note": note,
        },
        storage={"format": "blo"},
        scan_shape=None if complete else (rows, columns),
    )
