"""Chunked datasets, read and decoded without HDF5."""

import dataclasses
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, NoReturn

import numpy as np

from tilestream.core.backends import CUDA_BLOCK_BYTES
from tilestream.core.errors import SourceError
from tilestream.core.shapes import Array, Box, Frames, Shape, grid_shape
from tilestream.readers.codecs.bitshuffle import LZ4, Bitshuffle
from tilestream.readers.codecs.decoder import Decoder, Encoding
from tilestream.readers.files import Stamp, blaming
from tilestream.readers.hdf5.decoding import damaged_chunk, plan_copies
from tilestream.readers.hdf5.grid import group, locate_frames
from tilestream.readers.hdf5.library import open_dataset
from tilestream.readers.hdf5.session import MAX_OPEN, FillingSource, Session, Target
from tilestream.readers.source import Packed, Source

UNLOCATED = 1
"""The size in the table of a chunk that exists, but that only HDF5 can find."""


class Holder(NamedTuple):
    file: Stamp
    key: str


@dataclass(frozen=True, kw_only=True, eq=False)
class DirectSource(FillingSource):
    """One dataset, or several that follow each other on the first axis, each from a new chunk."""

    holders: tuple[Holder, ...]
    firsts: Array
    """The index of each holder's first chunk."""
    encoding: Encoding
    table: Array
    """For each chunk, in C order: file offset, stored size (0 if unwritten), skipped codecs."""
    located: bool = True
    """Whether the table has offsets. If not, HDF5 fetches each chunk, still encoded."""
    frames_last: bool = False

    def fill(self, session: Session, frames: Frames, sig: Box, target: Target) -> None:
        from tilestream.kernels.decode.gather import gather

        chunk, out = self.encoding.chunk, target.out
        nav_chunk, sig_chunk = chunk[: -self.sig_dims], chunk[-self.sig_dims :]
        corners = tuple((a.start, a.stop, b.start) for a, b in zip(sig, target.box, strict=True))
        plan = plan_copies(self.sig_shape, sig_chunk, corners, out.shape[1:], out.itemsize)
        if math.prod(nav_chunk) == 1:
            order, groups = frames.argsort(kind="stable"), np.arange(len(frames) + 1)
            ids, sources = frames[order], np.zeros(len(frames), np.int64)
        else:
            ids, slots = locate_frames(frames, self.nav_shape, nav_chunk)
            order, groups = group(ids)
            ids, sources = ids[order[groups[:-1]]], slots[order] * plan.frame
        if plan.chunks_a_frame > 1:
            ids = (ids[:, None] * plan.chunks_a_frame + plan.chunks).ravel()
        chunks = np.empty((len(ids), 4), np.int64)
        chunks[:, :3] = self.table.take(ids, axis=0)
        targets, parts = target.rows[order] * (out.nbytes // len(out)), len(plan.parts)
        for start, stop, descriptors in self._rounds(session, ids, chunks):
            decoder = session.use(self.encoding, partial(Decoder.opened, self.encoding))
            batch = chunks[start:stop]
            window = decoder.window_for(batch) if self.located else self._fetch(session, ids, batch)
            failed = gather(
                batch, decoder.stages, groups[start // parts : stop // parts + 1],
                sources, targets, plan.parts, plan.strides, plan.frame, out.ravel().view(np.uint8),
                window, decoder.decoded, decoder.empty, decoder.wanted, decoder.work,
            )  # fmt: skip
            for file, descriptor in descriptors:
                file.check(descriptor)
            if failed:
                self._refuse(ids[start + abs(failed) - 1], batch[abs(failed) - 1], failed > 0)

    @property
    def packed_frames(self) -> int:
        chunk, size = self.encoding.chunk, self.dtype.itemsize
        match self.encoding.codecs:
            case (Bitshuffle() as codec,) if self.located and codec.compression == LZ4:
                suits = (
                    codec.element_size == size <= 4 and chunk[-self.sig_dims :] == self.sig_shape
                )
                if suits and codec.block_elements * size <= CUDA_BLOCK_BYTES:
                    return math.prod(chunk[: -self.sig_dims])
        return 0

    def packed(self, frames: Frames) -> Packed:
        ids, slots = locate_frames(frames, self.nav_shape, self.encoding.chunk[: -self.sig_dims])
        offsets, sizes, skipped = self.table.take(ids, axis=0).T
        owners = self.firsts.searchsorted(ids, "right") - 1
        first, last = owners.min(), owners.max()
        return Packed(
            [holder.file for holder in self.holders[first : last + 1]],
            np.stack([owners - first, offsets, sizes * (skipped == 0), slots], axis=1),
        )

    def _rounds(
        self, session: Session, ids: Array, chunks: Array
    ) -> Iterator[tuple[int, int, list[tuple[Stamp, int | None]]]]:
        """Stretches of the chunks whose files can be open together, with their descriptors set."""
        if not self.located:
            yield 0, len(ids), [(self.holders[0].file, None)]
            return
        start = at = 0
        descriptors: list[tuple[Stamp, int | None]] = []
        while at < len(ids):
            owner, stop = 0, len(ids)
            if len(self.holders) > 1:
                owner = int(self.firsts.searchsorted(ids[at], "right")) - 1
                if owner + 1 < len(self.holders):
                    stop = int(ids.searchsorted(self.firsts[owner + 1]))
            file = self.holders[owner].file
            chunks[at:stop, 3] = descriptor = session.use(file, partial(_descriptor, file))
            descriptors.append((file, descriptor))
            at = stop
            if at == len(ids) or len(descriptors) == MAX_OPEN - 1:  # The decoder counts too.
                yield start, at, descriptors
                start, descriptors = at, []

    def _place(self, index: int) -> tuple[Holder, Shape]:
        """Who holds a chunk, and its first element as HDF5 counts."""
        owner, chunk = self.firsts.searchsorted(index, "right") - 1, self.encoding.chunk
        place = np.unravel_index(index - self.firsts[owner], grid_shape(self.shape, chunk))
        origin = tuple(int(index) * step for index, step in zip(place, chunk, strict=True))
        return self.holders[owner], (*origin[1:], origin[0]) if self.frames_last else origin

    def _fetch(self, session: Session, ids: Array, chunks: Array) -> Array:
        """The chunks' bytes, to which their entries then refer."""
        holder = self.holders[0]
        dataset = session.use(holder, partial(open_dataset, *holder))
        # Bit 0 stands for the first filter, which follows the byte swap if there is one.
        shift = len(self.encoding.codecs) - dataset.id.get_create_plist().get_nfilters()
        window = bytearray()
        with blaming(holder.file.path, "HDF5"):
            for entry, index in zip(chunks, ids, strict=True):
                if entry[1]:
                    skipped, data = dataset.id.read_direct_chunk(self._place(index)[1])
                    entry[:] = len(window), len(data), entry[2] | skipped << shift, -1
                    window += data
        return np.frombuffer(window, np.uint8)

    def _refuse(self, index: int, entry: Array, damaged: bool) -> NoReturn:
        (file, key), origin = self._place(index)
        if damaged:
            raise damaged_chunk(file, key, origin, self.storage["codec"])
        offset, size, _, descriptor = entry.tolist()
        with blaming(file.path):
            os.pread(descriptor, size, offset)  # The kernel does not say why it failed.
        raise SourceError(
            f"{file.path} could not be read at byte {offset}. Check its storage."
        ) from OSError("a read failed, and then succeeded")


@contextmanager
def _descriptor(file: Stamp) -> Iterator[int]:
    descriptor = file.open()
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def pool(sources: Iterable[Source]) -> dict[Source, tuple[Source, int]]:
    """Join those that are encoded alike, so that one kernel call reads from many files.

    Gives each source's stand-in, and the index of its first frame there.
    """
    places: dict[Source, tuple[Source, int]] = {source: (source, 0) for source in sources}
    kinds: dict[object, list[DirectSource]] = {}
    for source in places:
        if isinstance(source, DirectSource) and source.located and source.nav_shape:
            kinds.setdefault((source.encoding, source.shape[1:]), []).append(source)
    for members in kinds.values():
        first, step = members[0], members[0].encoding.chunk[0]
        starts = np.cumsum([0, *(-(-each.shape[0] // step) * step for each in members)]).tolist()
        pooled = dataclasses.replace(
            first,
            shape=(starts[-1], *first.shape[1:]),
            blank=None,
            holders=tuple(each.holders[0] for each in members),
            firsts=np.cumsum([0, *(len(each.table) for each in members[:-1])]),
            table=np.concatenate([each.table for each in members]),
        )
        for member, start in zip(members, starts, strict=False):
            places[member] = pooled, start * math.prod(first.nav_shape[1:])
    return places
