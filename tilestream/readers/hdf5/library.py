"""Whatever is not understood in full is read through h5py."""

import itertools
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import h5py
import numpy as np

from tilestream.core.shapes import Array, Box, Frames, Shape, box_shape
from tilestream.readers.codecs.decoder import Decoder, Encoding
from tilestream.readers.files import Stamp, blaming
from tilestream.readers.hdf5.access import open_file
from tilestream.readers.hdf5.decoding import damaged_chunk
from tilestream.readers.hdf5.grid import Cut, group, locate_frames
from tilestream.readers.hdf5.session import FillingSource, Session, Target


@contextmanager
def open_dataset(file: Stamp, key: str) -> Iterator[Any]:
    file.check()
    with open_file(file.path) as opened:
        with blaming(file.path, "HDF5"):
            access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
            # Otherwise, raw files are looked for in the reader's working directory.
            access.set_efile_prefix(b"${ORIGIN}")
            name = key.encode(errors="surrogateescape")
            dataset = h5py.Dataset(h5py.h5d.open(opened.id, name, access), readonly=True)
        yield dataset


def register_filters() -> None:
    import hdf5plugin  # noqa: F401


@dataclass(frozen=True, kw_only=True, eq=False)
class LibrarySource(FillingSource):
    file: Stamp
    key: str
    unit: Shape
    """What is read together: a chunk, where there are chunks."""
    others: tuple[Stamp, ...] = ()
    """The raw files that hold its pixels."""
    sources: tuple[Stamp, ...] = ()
    """The files behind a virtual dataset. HDF5 silently does without those that it cannot open."""
    frames_last: bool = False
    guard: Encoding | None = None
    """The last filters, where their plugins trust the lengths in a chunk. We decode those first."""

    def fill(self, session: Session, frames: Frames, sig: Box, target: Target) -> None:
        dataset = session.use(self, self._opened)
        places = np.array(np.unravel_index(frames, self.nav_shape or (1,)))[: len(self.nav_shape)]
        read = partial(self._read, session, dataset)
        if math.prod(box_shape(_bounds(places))) == len(frames):
            read(places, sig, target)
        else:
            order, edges = group(locate_frames(frames, self.nav_shape, self.unit[: len(places)])[0])
            for start, stop in itertools.pairwise(edges):
                chosen = order[start:stop]
                read(places[:, chosen], sig, target._replace(rows=target.rows[chosen]))
        for file in (self.file, *self.others, *self.sources):
            file.check()

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        register_filters()
        with ExitStack() as stack:
            for source in self.sources:
                with blaming(source.path, "HDF5"):
                    stack.enter_context(h5py.File(source.path, "r"))
            yield stack.enter_context(open_dataset(self.file, self.key))

    def _read(
        self, session: Session, dataset: Any, places: Array, sig: Box, target: Target
    ) -> None:
        nav = _bounds(places)
        picks = tuple(index - part.start for index, part in zip(places, nav, strict=True))
        # A few frames of deep chunks are read a chunk at a time, to hold little besides them.
        sparse = math.prod(box_shape(nav)) > 2 * len(target.rows)
        cut = Cut.of(sig, (self.unit if sparse else self.shape)[len(nav) :])
        edges = [list(map(slice, *pair)) for pair in zip(cut.start, cut.stop, strict=True)]
        for part in itertools.product(*edges):
            if self.guard:
                decoder = session.use(self.guard, partial(Decoder.opened, self.guard))
                self._check(decoder, dataset, (*nav, *part))
            try:
                if self.frames_last:
                    data = np.moveaxis(dataset[*part, *nav], -1, 0)
                else:
                    data = dataset[*nav, *part]
            except Exception:
                self.file.check()
                with blaming(self.file.path, f"HDF5, in {self.key} near {_corner(nav + part)}"):
                    raise
            box = tuple(
                slice(at.start + piece.start - whole.start, at.start + piece.stop - whole.start)
                for at, piece, whole in zip(target.box, part, sig, strict=True)
            )
            target._replace(box=box).put(data[picks])

    def _check(self, decoder: Decoder, dataset: Any, box: Box) -> None:
        hidden = dataset.id.get_create_plist().get_nfilters() - len(decoder.stages)
        starts = zip(Cut.of(box, self.unit).chunk, self.unit, strict=True)
        for origin in itertools.product(*((index * step).tolist() for index, step in starts)):
            origin = (*origin[1:], origin[0]) if self.frames_last else origin
            with blaming(self.file.path, "HDF5"):
                stored = stored_chunk(dataset, origin)
            if stored and not decoder.accepts(stored[1], stored[0] >> hidden):
                raise damaged_chunk(self.file, self.key, origin, self.storage["codec"])


def stored_chunk(dataset: Any, origin: Shape, out: Any = None) -> tuple[int, bytes] | None:
    """A chunk's filter mask and bytes, or None if it was never written."""
    try:
        mask, data = dataset.id.read_direct_chunk(origin, out=out)
    except RuntimeError as error:
        if "not allocated" not in str(error):
            raise
        return None
    return mask, data


def _bounds(places: Array) -> Box:
    return tuple(slice(int(index.min()), int(index.max()) + 1) for index in places)


def _corner(box: Box) -> Shape:
    return tuple(int(part.start) for part in box)
