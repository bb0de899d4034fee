"""Dectris masters: one scan, linked from numbered files."""

import re
from pathlib import Path

import numpy as np

from tilestream.core.errors import SourceError
from tilestream.core.shapes import Shape, whole
from tilestream.readers.hdf5.access import Files, Node
from tilestream.readers.hdf5.describer import Describer
from tilestream.readers.hdf5.grid import MAX_FRAMES, check_count
from tilestream.readers.hdf5.mosaic import assemble
from tilestream.readers.hdf5.pieces import Absent, Piece
from tilestream.readers.hdf5.values import attribute, scalar
from tilestream.readers.source import Source, default_sig_dims

_LINK = re.compile(r"data_([0-9]{6})")


def numbered_links(group: Node | None) -> list[int]:
    names = group.names() if group else []
    return sorted(int(match[1]) for name in names if (match := _LINK.fullmatch(name)))


def describe_master(
    describer: Describer, files: Files, group: Node, sig_dims: int | None
) -> Source:
    numbers, declared = numbered_links(group), _declared_frames(files, group)
    describer.check_file_count(group, numbers[-1])
    # Each file, or None for a lost one, and the number of its first image if it says.
    parts: list[tuple[Source | None, int | None]] = []
    held = 0
    for number in range(min(1, numbers[0]), numbers[-1] + 1):
        if declared and held >= declared:
            break
        try:
            with Files(files) as scope:
                node = scope.follow(group, f"data_{number:06}")
                rank = len(node.item.shape or ()) if node.is_dataset else 3
                dims = sig_dims or default_sig_dims((0,) * rank)
                part = describer.describe(scope, node, dims)
                parts.append((part, attribute(node, "image_nr_low") if describer.partial else None))
            held += part.shape[0]
        except SourceError as error:
            describer.lose(error)
            parts.append((None, None))
    found = [part for part, _ in parts if part]
    if not found:
        raise SourceError(f"{group} has no frames that exist. {describer.losses[0]}")
    if held < declared and len(found) == len(parts):
        usual = max(part.shape[0] for part in found)
        short = next((part for part in found if part.shape[0] < usual), found[-1])
        describer.lose(
            SourceError(
                f"{group} declares {declared} frames, but its files hold {held}: {short.name} has "
                f"only {short.shape[0]}. Restore the data."
            )
        )
    return _join(str(group), _placed(parts, declared), declared)


def _declared_frames(files: Files, group: Node) -> int:
    """0 where the file does not say."""
    specific = files.get(group, "/entry/instrument/detector/detectorSpecific")
    images, triggers = (scalar(files.get(specific, name)) for name in ("nimages", "ntrigger"))
    numbers = images or 0, triggers or 1
    return max(0, int(numbers[0] * numbers[1])) if str not in map(type, numbers) else 0


def _placed(parts: list[tuple[Source | None, int | None]], declared: int) -> dict[int, Source]:
    """Each file by its first frame. Those after a lost one keep their place in the scan."""
    # All files but the last are equally long.
    lengths = [part.shape[0] for part, _ in parts[:-1] if part]
    last = parts[-1][0]
    if not lengths and last and len(parts) > 1:
        lengths = [max(last.shape[0], (declared - last.shape[0]) // (len(parts) - 1))]
    placed: dict[int, Source] = {}
    position, base = 0, 1
    for index, (part, low) in enumerate(parts):
        if not part:
            position += max(lengths)
            continue
        if isinstance(low, int):
            base = low if index == 0 else base
            position = max(low - base, max(placed, default=-1) + 1)
        if not declared or position < declared:
            placed[position] = part
        position += part.shape[0]
    return placed


def _join(name: str, placed: dict[int, Source], declared: int) -> Source:
    first = next(iter(placed.values()))
    for part in placed.values():
        if (part.shape[1:], part.dtype) != (first.shape[1:], first.dtype) or not part.nav_shape:
            raise SourceError(
                f"{part.name} holds {part.dtype} of shape {part.shape}, and {first.name} holds "
                f"{first.dtype} of shape {first.shape}: {name} cannot join these as frames of "
                f"{first.sig_dims} axes. Check that the files belong together, and sig_dims."
            )
    length = max(start + part.shape[0] for start, part in placed.items())
    shape = (min(length, declared or length), *first.shape[1:])
    row = first.frame_count // first.shape[0]
    check_count(name, shape[0] * row, MAX_FRAMES, "frames")
    box, origin, everything = (
        whole(first.sig_shape),
        (0,) * first.sig_dims,
        np.arange(shape[0] * row),
    )
    pieces = [Piece(Absent.LOST, everything, box, everything, origin)]
    for start, part in placed.items():
        frames = everything[start * row :][: part.frame_count]
        pieces.append(Piece(part, frames, box, everything[: len(frames)], origin))
    mosaic = assemble(name, shape, first.sig_dims, np.zeros((), first.dtype), pieces)
    assert mosaic, "one box is one layer"
    return mosaic


def arina_scan(files: Files, master: str) -> tuple[Shape | None, dict[str, object]]:
    """The scan's shape and settings, which an Arina's software keeps in a file of their own."""
    path = Path(master)
    beside = path.with_name(re.sub("_master$", "", path.stem, flags=re.IGNORECASE) + path.suffix)
    if beside == path or not beside.is_file():
        return None, {}
    try:
        group = files.follow(files.root(str(beside)), "STEM Metadata")
    except SourceError:
        return None, {}
    settings = {name: attribute(group, name) for name in group.item.attrs}
    shape = settings.get("NumPixelsY"), settings.get("NumPixelsX")
    lengths = tuple(int(n) for n in shape if isinstance(n, int | float) and n >= 1)
    return lengths if len(lengths) == 2 else None, settings
