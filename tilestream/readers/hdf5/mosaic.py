"""Frames that are put together from other datasets, as masters and virtual datasets are."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilestream.core.shapes import Array, Box, Frames, Shape, box_shape, overlap, whole
from tilestream.readers.hdf5.direct import pool
from tilestream.readers.hdf5.grid import MAX_FRAMES, check_count, group
from tilestream.readers.hdf5.pieces import Absent, Piece, aligned_chunks
from tilestream.readers.hdf5.session import FillingSource, Session, Target, fill_from, read_from
from tilestream.readers.source import Packed, Source, common_packed_frames

MAX_LAYERS = 1024


class Layer(NamedTuple):
    """The pieces that share a box, as runs of frames."""

    box: Box
    origin: Shape
    starts: Array
    parts: Array
    """For each run, the index of its source, or why it has none."""
    shifts: Array
    """For each run, what turns its frames into its source's."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Mosaic(FillingSource):
    parts: tuple[Source, ...]
    layers: tuple[Layer, ...]
    """Later ones cover earlier ones."""
    gaps: tuple[Box, ...]
    """Where some frame has no source."""
    fill_value: Array

    @property
    def packed_frames(self) -> int:
        whole_frames = [layer.box for layer in self.layers] == [whole(self.sig_shape)]
        return common_packed_frames(self.parts, self) if whole_frames and not self.gaps else 0

    def packed(self, frames: Frames) -> Packed:
        (layer,) = self.layers
        runs = layer.starts.searchsorted(frames, "right") - 1
        return Packed.among(self.parts, layer.parts[runs], frames + layer.shifts[runs])

    def read(self, session: Session, frames: Frames, sig: Box) -> Array:
        if len(self.layers) == 1 and not self.gaps:
            layer = self.layers[0]
            runs = layer.starts.searchsorted(frames, "right") - 1
            owners = layer.parts[runs]
            part = self.parts[owners[0]]
            if (owners == owners[0]).all() and part.dtype == self.dtype:
                # One part has it all. If that is contiguous, it then copies nothing.
                box = _moved(sig, layer.box, layer.origin)
                return read_from(part, session, frames + layer.shifts[runs], box)
        return super().read(session, frames, sig)

    def fill(self, session: Session, frames: Frames, sig: Box, target: Target) -> None:
        corner = tuple(part.start for part in target.box)
        for gap in self.gaps:
            if shared := overlap(gap, sig):
                target._replace(box=_moved(shared, sig, corner)).put(self.fill_value)
        for layer in self.layers:
            if not (shared := overlap(layer.box, sig)):
                continue
            box, place = _moved(shared, layer.box, layer.origin), _moved(shared, sig, corner)
            runs = layer.starts.searchsorted(frames, "right") - 1
            owners, theirs = layer.parts[runs], frames + layer.shifts[runs]
            order, edges = group(owners)
            for start, stop in itertools.pairwise(edges.tolist()):
                chosen = order[start:stop]
                if (owner := owners[chosen[0]]) >= 0:
                    into = Target(target.out, target.rows[chosen], place)
                    fill_from(self.parts[owner], session, theirs[chosen], box, into)


def assemble(
    name: str, shape: Shape, sig_dims: int, fill_value: Array, pieces: Sequence[Piece]
) -> Mosaic | None:
    """Later pieces cover earlier ones. Gives None if they cut a frame into too many boxes."""
    count = math.prod(shape[:-sig_dims])
    check_count(name, count, MAX_FRAMES, "frames")
    if (stacked := _stack(pieces)) is None:
        return None
    places = pool(piece.source for piece in pieces if isinstance(piece.source, Source))
    numbers: dict[Source, int] = {}
    layers = []
    mapped, written, lost = np.zeros((3, count), np.bool_)
    for members in stacked:
        owners, shifts = np.full(count, Absent.UNMAPPED, np.int32), np.zeros(count, np.int64)
        for source, frames, _, theirs, _ in members:
            if isinstance(source, Source):
                part, first = places[source]
                owners[frames] = numbers.setdefault(part, len(numbers))
                shifts[frames] = first + theirs - frames
                written[frames] |= True if source.blank is None else ~source.blank[theirs]
            else:
                owners[frames] = source
        mapped |= owners != Absent.UNMAPPED
        lost |= owners == Absent.LOST
        changes = (owners[1:] != owners[:-1]) | (shifts[1:] != shifts[:-1])
        starts = np.flatnonzero(np.concatenate([[True], changes]))
        box, origin = members[0].box, members[0].origin
        layers.append(Layer(box, origin, starts, owners[starts], shifts[starts]))
    blank = mapped & ~written | lost
    codecs = dict.fromkeys(part.storage["codec"] for part in numbers)
    return Mosaic(
        name=name,
        shape=shape,
        sig_dims=sig_dims,
        dtype=fill_value.dtype,
        chunks=aligned_chunks(shape, sig_dims, pieces),
        blank=blank if blank.any() else None,
        storage={
            "codec": ", ".join(codecs) or "none",
            "direct": all(part.storage["direct"] for part in numbers),
        },
        parts=tuple(numbers),
        layers=tuple(layers),
        gaps=_uncovered(shape[-sig_dims:], [each.box for each in layers if each.parts.min() >= 0]),
        fill_value=fill_value,
    )


def _stack(pieces: Sequence[Piece]) -> list[list[Piece]] | None:
    """Each piece joins a layer with its box, unless that would put it under an earlier piece."""
    layers: list[list[Piece]] = []
    joinable: dict[Shape, list[Piece]] = {}
    covers: dict[Shape, list[Shape]] = {}
    boxes: dict[Shape, Box] = {}
    for piece in pieces:
        key = (*(part.start for part in piece.box), *box_shape(piece.box), *piece.origin)
        if key not in boxes:
            covers[key] = [other for other, box in boxes.items() if overlap(box, piece.box)]
            for other in covers[key]:
                covers[other].append(key)
            boxes[key] = piece.box
        if key not in joinable:
            if len(layers) == MAX_LAYERS:
                return None
            layers.append(joinable.setdefault(key, []))
            for other in covers[key]:
                joinable.pop(other, None)
        joinable[key].append(piece)
    return layers


def _uncovered(sig_shape: Shape, boxes: list[Box]) -> tuple[Box, ...]:
    """A few boxes that hold all that these do not."""
    gaps = [whole(sig_shape)]
    for box in boxes:
        gaps = [rest for gap in gaps for rest in _without(gap, box)]
        if len(gaps) > 256:
            return (whole(sig_shape),)
    return tuple(gaps)


def _without(box: Box, hole: Box) -> list[Box]:
    if not (shared := overlap(box, hole)):
        return [box]
    return [
        (*shared[:axis], side, *box[axis + 1 :])
        for axis, (outer, inner) in enumerate(zip(box, shared, strict=True))
        for side in (slice(outer.start, inner.start), slice(inner.stop, outer.stop))
        if side.start < side.stop
    ]


def _moved(inner: Box, outer: Box, corner: Shape) -> Box:
    """Where `inner` lies once `outer` starts at `corner`."""
    return tuple(
        slice(part.start - around.start + start, part.stop - around.start + start)
        for part, around, start in zip(inner, outer, corner, strict=True)
    )
