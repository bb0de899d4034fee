"""Merlin's frame headers, and the .hdr file that describes an acquisition."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tilestream.core.errors import SourceError
from tilestream.core.shapes import Array, Box, DType, Shape, whole
from tilestream.readers.files import Stamp, read_sidecar

MAX_HEADER_BYTES = 4096
_PROCESSED = {"U01": "u1", "U08": "u1", "U16": ">u2", "U32": ">u4", "U64": ">u8"}
_RAW = {1: "u1", 6: "u1", 12: "u2", 24: "u4"}


@dataclass(frozen=True)
class Readout:
    """Raw mode: pixels in the order in which they leave the chips."""

    bits: int
    quad: bool

    def stored_bytes(self, sig_shape: Shape) -> int:
        pixels = math.prod(sig_shape)
        return pixels // 8 if self.bits == 1 else pixels * np.dtype(_RAW[self.bits]).itemsize

    def cover(self, sig_shape: Shape, sig: Box) -> tuple[Box, int, int]:
        return whole(sig_shape), 0, self.stored_bytes(sig_shape)

    def unpack(self, raw: Array, offsets: Array, out: Array) -> None:
        from tilestream.kernels.unpack import unpack_merlin

        unpack_merlin(raw, offsets, self.bits, self.quad, out)


class Layout(NamedTuple):
    header_bytes: int
    sig_shape: Shape
    dtype: DType
    readout: Readout | None

    @property
    def stride(self) -> int:
        if self.readout:
            return self.header_bytes + self.readout.stored_bytes(self.sig_shape)
        return self.header_bytes + math.prod(self.sig_shape) * self.dtype.itemsize


class FrameHeader(NamedTuple):
    number: int
    """The frame's place in its acquisition, from 1."""
    layout: Layout
    fields: list[str]

    def metadata(self) -> dict[str, Any]:
        values = {"detector": "Merlin", "start_time": self.fields[9]}
        numbers = {"exposure_time_s": self.fields[10], "threshold_keV": self.fields[14]}
        return values | {
            name: float(text) for name, text in numbers.items() if math.isfinite(float(text))
        }


def read_frame_header(file: Stamp, offset: int = 0) -> FrameHeader:
    text = file.read(MAX_HEADER_BYTES, offset)
    start = text[:32].split(b",")
    if len(start) < 4 or start[0] != b"MQ1" or not start[2].isdigit():
        raise SourceError(
            f"{file.path} has no Merlin frame header at byte {offset}. It is damaged, or its "
            "frames differ in size. Copy the file again."
        )
    size = int(start[2])
    fields = text[:size].decode("latin-1").split(",")
    chips, width, height = map(int, fields[3:6])
    if min(chips, width, height) < 1:
        raise ValueError(f"its header gives {chips} chips and {width} x {height} pixels")
    if fields[6] != "R64":
        layout = Layout(size, (height, width), np.dtype(_PROCESSED[fields[6]]), None)
        return FrameHeader(int(fields[1]), layout, fields)

    # The counter depth ends the header, after the extension's time stamp and exposure.
    bits = int(fields[fields.index("MQ1A") + 3] if "MQ1A" in fields else fields[-2])
    quad = chips == 4 and fields[7].strip().startswith("2x2")
    if bits == 24 and width != 256 * chips:
        width //= 2  # it counts both 12-bit halves
    if bits not in _RAW or not (quad or chips == 1) or width % (64 * chips):
        raise SourceError(
            f"{file.path} has raw {bits}-bit rows of {width} pixels from {chips} chips, laid out "
            f"as {fields[7].strip()}. Raw mode is read for one chip or a 2x2 quad, at 1, 6, 12 or "
            "24 bits. Save the data in processed mode."
        )
    sig_shape = (2 * height, width // 2) if quad else (height, width)
    layout = Layout(size, sig_shape, np.dtype(_RAW[bits]), Readout(bits, quad))
    return FrameHeader(int(fields[1]), layout, fields)


def read_acquisition(path: Path) -> dict[str, str]:
    """The settings in a .hdr file, each named without the choices listed after it."""
    lines = read_sidecar(path).decode("utf-8-sig", "replace").splitlines()
    pairs = (line.partition(":") for line in lines)
    settings = {name.split("(")[0].strip(): value.strip() for name, colon, value in pairs if colon}
    if "Frames in Acquisition" not in settings:
        raise SourceError(
            f"{path} is not a Merlin header: it does not give 'Frames in Acquisition'. Restore it, "
            "or move it away and open the .mib file."
        )
    return settings
