"""FEI TIA series of images or spectra. Images are stored bottom-up, and read upright."""

import math
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tilestream.core.errors import SourceError
from tilestream.core.meta import Axis, axis
from tilestream.core.shapes import Array, Box, DType, Shape
from tilestream.readers.files import Stamp
from tilestream.readers.paths import beside
from tilestream.readers.ranges import extents_at, range_source
from tilestream.readers.source import Source

SIG_DIMS = {0x4120: 1, 0x4122: 2}
DTYPES = dict(enumerate(["u1", "u2", "u4", "i1", "i2", "i4", "f4", "f8", "c8", "c16"], 1))
MAX_DIMENSIONS = 8


@dataclass(frozen=True)
class BottomUp:
    itemsize: int

    def stored_bytes(self, sig_shape: Shape) -> int:
        return math.prod(sig_shape) * self.itemsize

    def cover(self, sig_shape: Shape, sig: Box) -> tuple[Box, int, int]:
        (height, width), rows = sig_shape, sig[0]
        start, stop = (int((height - y) * width * self.itemsize) for y in (rows.stop, rows.start))
        return (rows, slice(0, width)), start, stop

    def unpack(self, raw: Array, offsets: Array, out: Array) -> None:
        from tilestream.kernels.ranges import gather

        rows = out.view(np.uint8)
        gather(raw, offsets, np.arange(rows.shape[1])[::-1] * rows.shape[2], rows)


class _Cursor:
    def __init__(self, file: Stamp, offset: int = 0) -> None:
        self.file, self.offset = file, offset

    def take(self, size: int) -> bytes:
        if not 0 <= self.offset <= self.offset + size <= self.file.size:
            raise EOFError(f"its header points past its {self.file.size} bytes")
        self.offset += size
        return self.file.read(size, self.offset - size)

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def text(self) -> str:
        return self.take(*self.unpack("<I")).decode("latin-1")


def open_source(path: Path) -> Source:
    file = Stamp.of(_series_of(path) if path.suffix.lower() == ".emi" else path)
    cursor = _Cursor(file)
    mark, version, kind, _, planned, frames = cursor.unpack("<4sHIIII")
    pointer = "<Q" if version >= 0x220 else "<I"
    table, dimensions = cursor.unpack(pointer + "I")
    if mark != b"II\x97\1" or kind not in SIG_DIMS or dimensions > MAX_DIMENSIONS or not frames:
        raise SourceError(f"{file.path} is not a TIA series, or holds no data. Check the file.")
    scan = [_dimension(cursor) for _ in range(dimensions)][::-1]  # the fastest is stored first
    scan = [(length, calibration) for length, calibration in scan if length != 1]
    scan_shape = tuple(length for length, _ in scan)
    if not scan or math.prod(scan_shape) != frames:
        scan = [(frames, scan[0][1] if len(scan) == 1 else axis())]

    entries = _Cursor(file, table).take(frames * struct.calcsize(pointer))
    offsets = np.frombuffer(entries, pointer).astype(np.int64)
    sig_dims = SIG_DIMS[kind]
    header, sig_shape, dtype, sig_axes = _element(file, int(offsets[0]), sig_dims)
    if _element(file, int(offsets[-1]), sig_dims)[1:3] != (sig_shape, dtype):
        raise SourceError(f"{file.path} has elements of several sizes or types. Export them apart.")
    size = min(header + math.prod(sig_shape) * dtype.itemsize, file.size)
    extents, footer = extents_at(file, offsets, size)
    stopped = len(scan_shape) > 1 and frames < planned == math.prod(scan_shape)
    return range_source(
        extents,
        dtype,
        shape=(*(length for length, _ in scan), *sig_shape),
        sig_dims=sig_dims,
        frame_header=header,
        frame_footer=footer,
        packing=BottomUp(dtype.itemsize) if sig_dims == 2 else None,
        metadata={"axes": [calibration for _, calibration in scan] + sig_axes},
        storage={"format": "ser"},
        scan_shape=scan_shape if stopped else None,
    )


def _series_of(emi: Path) -> Path:
    if beside(emi, f"{emi.stem}_2", ".ser"):
        raise SourceError(f"{emi} has several series. Open one, such as {emi.stem}_1.ser.")
    return beside(emi, f"{emi.stem}_1", ".ser") or emi.with_name(f"{emi.stem}_1.ser")


def _dimension(cursor: _Cursor) -> tuple[int, Axis]:
    length, *calibration = cursor.unpack("<Iddi")
    name, units = cursor.text(), cursor.text()
    return length, _axis(name, units, *calibration)


def _element(file: Stamp, offset: int, sig_dims: int) -> tuple[int, Shape, DType, list[Axis]]:
    """The size of an element's header, and the shape, dtype and axes that it gives."""
    cursor = _Cursor(file, offset)
    calibrations = [cursor.unpack("<ddi") for _ in range(sig_dims)][::-1]
    code, *lengths = cursor.unpack(f"<H{sig_dims}I")
    if sig_dims == 1:
        axes = [_axis("energy", "eV", *calibrations[0])]
    else:
        # No units are stored, but no image has pixels of a metre, and every pattern has over 1/m.
        units = "1/meters" if abs(calibrations[0][1]) > 1 else "meters"
        axes = [_axis(name, units, *each) for name, each in zip("yx", calibrations, strict=True)]
    return cursor.offset - offset, tuple(lengths[::-1]), np.dtype("<" + DTYPES[code]), axes


def _axis(name: str, units: str, offset: float, scale: float, element: int) -> Axis:
    units, factor = {"meters": ("nm", 1e9), "1/meters": ("1/nm", 1e-9)}.get(units, (units, 1))
    scale, offset = scale * factor, (offset - element * scale) * factor
    return axis(name, scale, offset, units) if math.isfinite(scale + offset) else axis(name)
