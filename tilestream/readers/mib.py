"""Quantum Detectors' Merlin: an acquisition in one .mib file, or in many numbered ones."""

import itertools
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from string import digits
from typing import Any

from tilestream.core.errors import SourceError, TilestreamWarning
from tilestream.core.shapes import Shape
from tilestream.readers.concat import concatenate
from tilestream.readers.files import Stamp, blaming
from tilestream.readers.mib_header import FrameHeader, read_acquisition, read_frame_header
from tilestream.readers.paths import beside, listing, naturally
from tilestream.readers.ranges import Extent, fill_file, range_source
from tilestream.readers.source import Source

Piece = tuple[Extent, FrameHeader]
"""A file's frames, and the header of the first."""

NUMBERS = 1_000_000
"""Frame numbers have six digits."""


def open_source(path: Path, *, partial: bool = False) -> Source:
    """Any one file of an acquisition opens all of it."""
    if path.suffix.lower() == ".hdr":
        own = beside(path, path.stem, ".mib")
        if not (paths := [own] if own else _numbered(path, path.stem)):
            raise SourceError(
                f"{path} describes data in {path.with_suffix('.mib')}, which is missing. "
                "Put the two files in one folder."
            )
        return _acquisition([_piece(each, partial) for each in paths], path, partial)
    hdr, pieces = _find_hdr(path), [_piece(path, partial)]
    stem = hdr.stem if hdr else path.stem.rstrip(digits)
    if stem != path.stem and path in (siblings := _numbered(path, stem)):
        # Separate acquisitions may have such names too, but each counts its frames from 1.
        firsts = (each for each in siblings if Stamp.of(each).read(11) == b"MQ1,000001,")
        if len(list(itertools.islice(firsts, 2))) < 2:
            pieces = [_piece(each, partial) for each in siblings]
        else:
            hdr = None
    return _acquisition(pieces, hdr, partial)


def open_set(paths: Sequence[Path], name: str, *, partial: bool = False) -> Source:
    """Just these files, in this order. Only a whole acquisition takes the scan from its .hdr."""
    data = [path for path in paths if path.suffix.lower() != ".hdr"]
    if not data:
        return concatenate([open_source(path, partial=partial) for path in paths], name)
    groups: list[list[Piece]] = []
    for path in data:
        piece = _piece(path, partial)
        if groups and piece[1].number != 1 and _follows(groups[-1][-1], piece):
            groups[-1].append(piece)
        else:
            groups.append([piece])
    if stray := next((pieces[0] for pieces in groups if pieces[0][1].number != 1), None):
        warnings.warn(
            f"{stray[0].file.path} starts with frame {stray[1].number}, and the frames before it "
            "are not among the files opened. Later frames move up to take their positions.",
            TilestreamWarning,
            stacklevel=2,
        )
    sources = []
    for pieces in groups:
        first = Path(pieces[0][0].file.path)
        hdr = _find_hdr(first) if pieces[0][1].number == 1 else None
        if hdr and hdr.stem != first.stem and not {*_numbered(first, hdr.stem)} <= {*data}:
            hdr = None
        sources.append(_acquisition(pieces, hdr, partial))
    return sources[0] if len(sources) == 1 else concatenate(sources, name)


def _find_hdr(path: Path) -> Path | None:
    """scan_012.mib may be file 12 of scan_.hdr, file 2 of scan_01.hdr, or all of scan_012.hdr."""
    stem = path.stem
    for end in range(len(stem), len(stem.rstrip(digits)) - 1, -1):
        hdr = beside(path, stem[:end], ".hdr")
        if hdr and (end == len(stem) or not beside(path, stem[:end], ".mib")):
            return hdr
    return None


def _numbered(path: Path, stem: str) -> list[Path]:
    """The files beside `path` that add a number to `stem`, and have no .hdr of their own."""
    split = [os.path.splitext(name) for name in listing(path.parent) if name.startswith(stem)]
    others = tuple(base for base, suffix in split if suffix.lower() == ".hdr" and base != stem)
    names = (
        base + suffix
        for base, suffix in split
        if suffix.lower() == ".mib" and base[len(stem) :].isdigit() and not base.startswith(others)
    )
    return [path.parent / name for name in naturally(names)]


def _piece(path: Path, partial: bool) -> Piece:
    file = Stamp.of(path)
    with blaming(path, "mib"):
        first = read_frame_header(file)
        stride = first.layout.stride
        extent = fill_file(file, 0, stride, partial=partial)
        last = read_frame_header(file, (extent.frames - 1) * stride) if extent.frames > 1 else first
    if last.layout != first.layout:
        raise SourceError(f"{path} has frames of several sizes or depths. Split the file.")
    return extent, first


def _follows(before: Piece, after: Piece) -> bool:
    return (before[1].number + before[0].frames - after[1].number) % NUMBERS == 0


def _acquisition(pieces: list[Piece], hdr: Path | None, partial: bool) -> Source:
    first, layout = pieces[0][1], pieces[0][1].layout
    for before, after in itertools.pairwise(pieces):
        if after[1].layout != layout:
            raise SourceError(
                f"{after[0].file.path} has other frames than {pieces[0][0].file.path}. "
                "Give a list of the files that belong together."
            )
        if not _follows(before, after):
            raise SourceError(
                f"Frames are missing between {before[0].file.path} and {after[0].file.path}, which "
                f"starts with frame {after[1].number}, not {before[1].number + before[0].frames}. "
                "Restore the missing file, or give a list of the files to read."
            )
    extents = [extent for extent, _ in pieces]
    frames = sum(extent.frames for extent in extents)
    metadata, scan_shape = first.metadata(), None
    if hdr:
        metadata["acquisition"] = settings = read_acquisition(hdr)
        with blaming(hdr, "a Merlin header"):
            declared, scan_shape = _scan(settings)
        if frames < declared and first.number > 1:
            raise SourceError(
                f"The first frames of {hdr} are missing: {extents[0].file.path} starts with frame "
                f"{first.number}. Restore the missing file, or give a list of the files to read."
            )
        if frames < declared and not partial:
            raise SourceError(
                f"{hdr} declares {declared} frames, but there are {frames}, the last of them in "
                f"{extents[-1].file.path}. The scan was stopped, or data is missing. Pass "
                "partial=True to read the frames that exist."
            )
    storage: dict[str, Any] = {"format": "mib"}
    if layout.readout:
        storage["codec"] = f"raw {layout.readout.bits}-bit"
    return range_source(
        extents,
        layout.dtype,
        shape=(frames, *layout.sig_shape),
        sig_dims=2,
        frame_header=layout.header_bytes,
        packing=layout.readout,
        files=tuple(extent.file.path for extent in extents) + ((str(hdr),) if hdr else ()),
        metadata=metadata,
        storage=storage,
        scan_shape=scan_shape,
    )


def _scan(settings: dict[str, str]) -> tuple[int, Shape | None]:
    """How many frames were asked for, and the scan's shape if that is known."""
    frames = int(settings["Frames in Acquisition"])
    rows, columns = int(settings.get("ScanY", 0)), int(settings.get("ScanX", 0))
    # The scan settings outlive the scan: later single shots carry them too.
    if min(rows, columns) > 0 and 1 < rows * columns <= frames:
        return frames, (rows, columns)
    line = int(settings.get("Frames per Trigger", 1))
    return frames, (frames // line, line) if 1 < line < frames and not frames % line else None
