"""EMPAD: 128x128 float32 frames in a .raw file, described by an .xml file beside it."""

import json
import math
import re
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any
from xml.etree import ElementTree

import numpy as np

from tilestream.core.errors import SourceError
from tilestream.core.meta import axis
from tilestream.core.shapes import Shape
from tilestream.readers.files import Stamp, blaming, read_sidecar
from tilestream.readers.paths import listing, naturally
from tilestream.readers.ranges import fill_file, range_source
from tilestream.readers.source import Source

SIDE = 128
FOOTER = 2 * SIDE * 4
STRIDE = SIDE * SIDE * 4 + FOOTER
_NUMBERS = {
    "exposure_time": "exposure_time_ms",
    "high_voltage": "voltage_V",
    "source.get_voltage": "voltage_V",
    "nominal_camera_length": "camera_length_m",
    "optics.get_cameralength": "camera_length_m",
    "scan_rotation": "scan_rotation",
    "column.get_scanrotation": "scan_rotation",
}


def open_source(path: Path, *, partial: bool = False) -> Source:
    xml = path if path.suffix.lower() == ".xml" else find_description(path)
    root = _parse(xml) if xml else ElementTree.Element("root")
    raw = path.parent / _raw_name(root) if xml == path else path
    file = Stamp.of(raw)
    scans = _scans(root, raw.name)
    # The .xml lists the settings of several modes, and only the size tells which was used.
    fitting = (scan for scan in scans if math.prod(scan) * STRIDE == file.size)
    scan = next(fitting, scans[0] if scans else None)
    declared = math.prod(scan) if scan else None
    extent = fill_file(file, 0, STRIDE, partial=partial, declared=declared)
    extent = extent._replace(frames=file.size // STRIDE)
    complete = declared == extent.frames
    nav_shape = scan if scan and complete else (extent.frames,)
    return range_source(
        [extent],
        np.dtype("<f4"),
        name=str(path),
        shape=(*nav_shape, SIDE, SIDE),
        sig_dims=2,
        frame_footer=FOOTER,
        files=(file.path, str(xml)) if xml else (file.path,),
        metadata=_metadata(root, nav_shape),
        storage={"format": "empad"},
        scan_shape=None if complete else scan,
    )


def find_description(raw: Path) -> Path | None:
    """The .xml file beside `raw` that names it."""
    for name in naturally(name for name in listing(raw.parent) if name.lower().endswith(".xml")):
        with suppress(SourceError):
            if _raw_name(_parse(raw.parent / name)) == raw.name:
                return raw.parent / name
    return None


def _parse(path: Path) -> ElementTree.Element:
    with blaming(path, "EMPAD's XML"):
        root = ElementTree.fromstring(read_sidecar(path))
    if not _raw_name(root):
        raise SourceError(f"{path} does not describe EMPAD data: it names no raw_file.")
    return root


def _raw_name(root: ElementTree.Element) -> str:
    element = root.find("raw_file")
    return "" if element is None else PureWindowsPath(element.get("filename", "").strip()).name


def _scans(root: ElementTree.Element, raw_name: str) -> list[Shape]:
    """Every shape that the description offers, the most trusted first."""
    modes = sorted(root.iter("scan_parameters"), key=lambda mode: mode.get("mode") != "acquire")
    named = re.search(r"x(\d+)_y(\d+)", raw_name)
    series = root.findtext("type", "").strip() == "series"
    offered: list[tuple[str | None, ...]] = [
        (root.findtext(".//series_count"),),
        (root.findtext("count") if series else None,),
        (root.findtext("pix_y"), root.findtext("pix_x")),
        (named[2], named[1]) if named else (None,),
        *((m.findtext("scan_resolution_y"), m.findtext("scan_resolution_x")) for m in modes),
    ]
    shapes = [tuple(int(text or 0) for text in texts) for texts in offered]
    return [shape for shape in shapes if min(shape) > 0]


def _metadata(root: ElementTree.Element, nav_shape: Shape) -> dict[str, Any]:
    metadata: dict[str, Any] = {"detector": "EMPAD"}
    if (stamp := root.find("timestamp")) is not None:
        metadata["start_time"] = stamp.get("isoformat", "")
    for element in root.iter():
        with suppress(ValueError):  # the microscope's values are "None" when it did not answer
            if element.tag in _NUMBERS and math.isfinite(value := float(element.text or "")):
                metadata[_NUMBERS[element.tag]] = value
    if len(nav_shape) == 2 and (width := _field_of_view(root)):
        step = width * 1e9 / max(nav_shape)
        scan = [axis(name, step, units="nm") for name in ("scan_y", "scan_x")]
        metadata["axes"] = [*scan, axis("y"), axis("x")]
    return metadata


def _field_of_view(root: ElementTree.Element) -> float | None:
    """The scan's longer side in metres, as software before and after version 1 records it."""
    with suppress(ValueError, LookupError, TypeError, ZeroDivisionError):
        for old in root.iter("optics.get_full_scan_field_of_view"):
            return float(json.loads(old.text or "")[0])
        for new in root.iter("full_scan_field_of_view"):
            return float(new.findtext("x", "")) / float(new.findtext("scale_factor", ""))
    return None
