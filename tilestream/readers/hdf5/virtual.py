"""Virtual datasets. HDF5 reads the fill value in place of a lost source, so we check each."""

import math
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tilestream.core.errors import SourceError
from tilestream.core.shapes import Shape, box_shape
from tilestream.readers.hdf5.access import Files, Node, locate, places
from tilestream.readers.hdf5.describer import Describer
from tilestream.readers.hdf5.grid import MAX_FRAMES, check_count
from tilestream.readers.hdf5.mosaic import assemble
from tilestream.readers.hdf5.pieces import Absent, Piece
from tilestream.readers.hdf5.selections import Indices, Selection, as_box, as_frames
from tilestream.readers.hdf5.stored import fill_value, through_library
from tilestream.readers.source import Source

_PREFIX = "HDF5_VDS_PREFIX"
_PLACEHOLDER = re.compile("%([%b])")


class _Mapping(NamedTuple):
    source: Source | Absent
    ours: Indices | None
    theirs: Indices | None = None


def describe_virtual(describer: Describer, files: Files, node: Node, sig_dims: int) -> Source:
    declared = node.item.shape
    check_count(str(node), math.prod(declared[:-sig_dims]), MAX_FRAMES, "frames")
    losses = len(describer.losses)
    reader = _Reader(describer, files, node, sig_dims)
    mappings = list(reader.mappings())
    if len(describer.losses) > losses and not any(isinstance(m.source, Source) for m in mappings):
        raise SourceError(f"{node} has no frames that exist. {describer.losses[losses]}")
    # HDF5 ends an unlimited axis early if it cannot open a source.
    ends = [[int(a[-1]) + 1 for a in m.ours] for m in mappings if m.ours and all(map(len, m.ours))]
    shape = tuple(max(lengths) for lengths in zip(declared, *ends, strict=True))
    # This one checks the shape and dtype.
    general = through_library(node, shape, sig_dims, "virtual")
    mappings = [*reader.remainders(shape), *mappings]
    pieces: list[Piece] = []
    for mapping in mappings:
        if (more := _pieces(describer, mapping, general)) is None:
            break
        pieces += more
    else:
        fill = fill_value(node.item, node.item.id.get_create_plist())
        if mosaic := assemble(str(node), shape, sig_dims, fill, pieces):
            return mosaic
    if len(describer.losses) > losses or shape != declared:
        raise SourceError(
            f"{node} maps parts of frames in a way that needs all its sources, whole and closed. "
            + " ".join(describer.losses[losses:][:1])
        )
    return through_library(node, shape, sig_dims, "virtual", sources=tuple(files.seen.values()))


class _Reader:
    """Goes through a virtual dataset's mappings, and opens each source once."""

    def __init__(self, describer: Describer, files: Files, node: Node, sig_dims: int) -> None:
        self._describer, self._files, self._node, self._sig_dims = describer, files, node, sig_dims
        self._shape: Shape = node.item.shape
        self._sources: dict[tuple[str, str], Source | Absent] = {}
        self._unlimited: list[tuple[Selection, int, int, Absent]] = []

    def mappings(self) -> Iterator[_Mapping]:
        properties = self._node.item.id.get_create_plist()
        for index in range(properties.get_virtual_count()):
            ours = Selection(properties.get_virtual_vspace(index))
            if ours.is_empty:
                continue
            theirs = Selection(properties.get_virtual_srcspace(index))
            names = properties.get_virtual_filename(index), properties.get_virtual_dsetname(index)
            axis, indices = ours.unlimited_axis, ours.indices(self._shape)
            if axis is None or indices is None:
                yield self._mapping(self._source(names, 0), indices, theirs)
            elif "b" in _PLACEHOLDER.findall("/".join(names)):
                pattern = ours.patterns[axis]
                for number in range(self._count_numbered(names)):
                    block = pattern.first(pattern.block) + number * pattern.stride
                    placed = [*indices[:axis], block, *indices[axis + 1 :]]
                    yield self._mapping(self._source(names, number), placed, theirs)
            else:
                source, _, taken = self._mapping(self._source(names, 0), indices, theirs)
                count = len(taken[theirs.unlimited_axis or 0]) if taken else 0
                indices[axis] = ours.patterns[axis].first(count)
                absent = source if isinstance(source, Absent) else Absent.UNWRITTEN
                self._unlimited.append((ours, axis, count, absent))
                yield _Mapping(source, indices, taken)

    def remainders(self, shape: Shape) -> Iterator[_Mapping]:
        """What unlimited mappings do not reach, where others have gone further."""
        for ours, axis, count, absent in self._unlimited:
            if indices := ours.indices(shape):
                indices[axis] = indices[axis][count:]
                yield _Mapping(absent, indices)

    def _mapping(
        self, source: Source | Absent, ours: Indices | None, theirs: Selection
    ) -> _Mapping:
        if isinstance(source, Absent):
            return _Mapping(source, ours)
        if theirs.patterns and len(theirs.patterns) != len(source.shape):
            raise SourceError(
                f"{self._node} takes {len(theirs.patterns)} axes from {source.name}, which has "
                f"shape {source.shape}. Check that it is the right file."
            )
        return _Mapping(source, ours, theirs.indices(source.shape))

    def _source(self, names: tuple[str, str], number: int) -> Source | Absent:
        file, key = (_numbered(name, str(number)) for name in names)
        if (file, key) not in self._sources:
            try:
                with Files(self._files) as scope:
                    found = self._follow(scope, file, key)
                    shape = found.item.shape if found.is_dataset else (1,)
                    sig_dims = min(self._sig_dims, len(shape))
                    self._sources[file, key] = (
                        self._describer.describe(scope, found, sig_dims)
                        if all(shape)
                        else self._empty(found)
                    )
            except SourceError as error:
                self._describer.lose(error)
                self._sources[file, key] = Absent.LOST
        return self._sources[file, key]

    def _empty(self, found: Node) -> Absent:
        if None in self._node.item.maxshape:
            return Absent.UNWRITTEN
        raise SourceError(f"{found} is empty, but {self._node} needs frames from it.")

    def _follow(self, scope: Files, file: str, key: str) -> Node:
        holder = self._node.file.path
        path = holder if file == "." else locate(file, holder, _PREFIX, str(self._node))
        return scope.follow(scope.root(path), key)

    def _count_numbered(self, names: tuple[str, str]) -> int:
        """How many sources a "%b" stands for. HDF5 would stop at the first that is missing."""
        file, key = names
        highest = 0
        for place in places(_numbered(file, "\0"), self._node.file.path, _PREFIX):
            if "\0" in place:
                folder = os.path.dirname(place.partition("\0")[0])
                name = place[len(folder) :].lstrip(os.sep).partition(os.sep)[0]
                siblings = os.listdir(folder) if os.path.isdir(folder) else []
                highest = max(highest, _highest(name, siblings))
        if "\0" not in _numbered(file, "\0"):
            parent, _, rest = _numbered(key, "\0").partition("\0")
            parent, _, start = parent.rpartition("/")
            with Files(self._files) as scope:
                try:
                    siblings = self._follow(scope, _numbered(file, ""), parent).names()
                except SourceError:  # Opening the first source will report it.
                    siblings = []
            highest = _highest(start + "\0" + rest.partition("/")[0], siblings)
        self._describer.check_file_count(self._node, highest)
        return highest + 1


def _numbered(name: str, number: str) -> str:
    return _PLACEHOLDER.sub(lambda match: number if match[1] == "b" else "%", name)


def _highest(template: str, names: list[str]) -> int:
    pattern = re.compile("(0|[1-9][0-9]*)".join(map(re.escape, template.split("\0"))))
    return max((int(match[1]) for name in names if (match := pattern.fullmatch(name))), default=0)


def _pieces(describer: Describer, mapping: _Mapping, virtual: Source) -> list[Piece] | None:
    """A mapping as boxes of frames, or None if it also rearranges or narrows pixels."""
    source, ours, theirs = mapping
    dims = virtual.sig_dims
    if ours is None:
        return None
    if not all(map(len, ours)):
        return []
    box, frames = as_box(ours[-dims:]), as_frames(ours, virtual.nav_shape)
    if isinstance(source, Absent):
        return [Piece(source, frames, box, frames, (0,) * dims)] if box else None
    if theirs is None:
        return None
    beyond = [each >= length for each, length in zip(theirs, source.shape, strict=True)]
    wanted, taken = math.prod(map(len, ours)), math.prod(map(len, theirs))
    misfit = SourceError(
        f"{virtual.name} needs other pixels than {source.name} has, with its shape of "
        f"{source.shape}. Check that it is whole, and the right file."
    )
    if taken > wanted or any(each.any() for each in beyond[1:]):
        raise misfit
    if taken < wanted or beyond[0].any():
        describer.lose(misfit)
        theirs = [theirs[0][~beyond[0]], *theirs[1:]]
    if not box or source.sig_dims != dims or not np.can_cast(source.dtype, virtual.dtype):
        return None
    if not len(theirs[0]):
        return [Piece(Absent.LOST, frames, box, frames, (0,) * dims)]
    their_box, their_frames = as_box(theirs[-dims:]), as_frames(theirs, source.nav_shape)
    if not their_box or box_shape(their_box) != box_shape(box):
        return None
    origin, count = tuple(part.start for part in their_box), len(their_frames)
    found = Piece(source, frames[:count], box, their_frames, origin)
    lost = Piece(Absent.LOST, frames[count:], box, frames[count:], origin)
    return [found, lost] if len(lost.frames) else [found]
