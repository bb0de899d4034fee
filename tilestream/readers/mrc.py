"""MRC stacks and maps, in storage order."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from mrcfile import dtypes, utils

from tilestream.core.errors import SourceError
from tilestream.core.meta import axis
from tilestream.readers.files import Stamp
from tilestream.readers.ranges import fill_file, range_source
from tilestream.readers.source import Source

MODES = (0, 1, 2, 4, 6, 12)
IMOD_STAMP = 1146047817


def open_source(path: Path, *, partial: bool = False) -> Source:
    file = Stamp.of(path)
    raw = file.read(dtypes.HEADER_DTYPE.itemsize)
    header = _header(path, raw)
    order = header.dtype["mode"].byteorder
    dtype = utils.dtype_from_mode(header.mode).newbyteorder(order)
    imod, flags = np.frombuffer(raw, np.dtype("i4").newbyteorder(order), 2, 152)
    if header.mode == 0 and imod == IMOD_STAMP and not flags & 1:
        dtype = np.dtype("u1")  # IMOD's bytes are unsigned unless it flags them
    depth, height, width = int(header.nz), int(header.ny), int(header.nx)
    offset = len(raw) + int(header.nsymbt)
    stride = height * width * dtype.itemsize
    extent = fill_file(file, offset, stride, partial=partial, declared=depth)
    nav_shape: tuple[int, ...] = (extent.frames,)
    sections = int(header.mz)
    if utils.spacegroup_is_volume_stack(header.ispg) and sections > 0 == extent.frames % sections:
        nav_shape = (extent.frames // sections, sections)
    return range_source(
        [extent],
        dtype,
        shape=(*nav_shape, height, width),
        sig_dims=2,
        metadata=_metadata(header, len(nav_shape)),
        storage={"format": "mrc"},
    )


def _header(path: Path, raw: bytes) -> Any:
    """Old and vendor files have no valid machine stamp, so the values must make sense instead."""
    stamped = "><" if raw[212:213] == b"\x11" else "<>"
    headers = [np.rec.array(raw, dtypes.HEADER_DTYPE.newbyteorder(o), 1)[0] for o in stamped]
    for header in headers:
        if header.mode in MODES and all(0 < header[n] < 2**24 for n in ("nx", "ny", "nz")):
            return header
    first = headers[0]
    raise SourceError(
        f"{path} has an MRC header of mode {first.mode} and size {first.nx} x {first.ny} x "
        f"{first.nz}. Modes {MODES} are read, and sizes must be positive. Convert the file."
    )


def _metadata(header: Any, nav_dims: int) -> dict[str, Any]:
    names = [int(header[field]) - 1 for field in ("maps", "mapr", "mapc")]
    axes = [axis()] * (nav_dims - 1)
    for name in ("xyz"[index] for index in (names if sorted(names) == [0, 1, 2] else (2, 1, 0))):
        cell, count = float(header.cella[name]), int(header[f"m{name}"])
        known = count > 0 and 0 < cell < math.inf
        axes.append(axis(name, cell / count, units="Å") if known else axis(name))
    labels = (label.decode("latin-1").strip() for label in header.label[: max(0, header.nlabl)])
    return {"axes": axes, "labels": [label for label in labels if label]}
