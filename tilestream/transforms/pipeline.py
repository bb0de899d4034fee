"""A source, a scan and some steps: how any region of a dataset is read."""

import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tilestream.core.backends import to_host
from tilestream.core.geometry import Edges, Geometry, Scan, edges_of, longest_chunk
from tilestream.core.meta import axis
from tilestream.core.region import Region, as_array, pieces
from tilestream.core.shapes import Array, Box, DType, Frames, Shape, box_shape, whole
from tilestream.core.sizes import MiB
from tilestream.core.tile import Tile
from tilestream.core.tiling import PASS_FRAMES, rows
from tilestream.readers.source import Read, Source, View
from tilestream.transforms.mapping import Map, apply_with_halo, with_neighbours
from tilestream.transforms.step import Step

BLOCK_BYTES = 4 * MiB
"""Small enough to stay in cache from decoder to reduction, big enough to hide Python's cost."""


VIEW_BLOCKS = 16
"""Pixels that are used once, where they lie, need no cache. So this many blocks make one view."""


def stored_edges(source: Source) -> tuple[Edges, ...]:
    chunks = source.chunks or (1,) * len(source.shape)
    return tuple(map(edges_of, source.shape, chunks))


def scan_of(source: Source, nav_shape: Shape, offset: int = 0) -> Scan:
    positions = math.prod(nav_shape)
    span = range(max(-offset, 0), max(min(source.frame_count - offset, positions), 0))
    mask = None
    if source.blank is not None and source.blank.any():
        mask = np.zeros(positions, bool)
        mask[span.start : span.stop] = ~source.blank[span.start + offset : span.stop + offset]
    return Scan(nav_shape, offset, span, mask, stored_edges(source)[: -source.sig_dims])


@dataclass(frozen=True, eq=False)
class Pipeline:
    source: Source
    scan: Scan
    steps: tuple[Step, ...] = ()

    @property
    def sig_shape(self) -> Shape:
        return self.steps[-1].sig_shape if self.steps else self.source.sig_shape

    @property
    def dtype(self) -> DType:
        return self.steps[-1].dtype if self.steps else self.source.dtype

    @property
    def runs_user_code(self) -> bool:
        return self.source.runs_user_code or any(isinstance(step, Map) for step in self.steps)

    @cached_property
    def metadata(self) -> dict[str, Any]:
        metadata = dict(self.source.metadata)
        if "axes" in metadata:
            split = len(self.source.nav_shape)
            nav, sig = list(metadata["axes"][:split]), list(metadata["axes"][split:])
            if self.scan.shape != self.source.nav_shape:
                nav = [axis() for _ in self.scan.shape]
            for step in self.steps:
                sig = step.axes(sig)
            metadata["axes"] = nav + sig
        return metadata

    def on(self, source: Source) -> "Pipeline":
        """The same, from a source with the same pixels in other chunks."""
        scan = replace(self.scan, stored_edges=stored_edges(source)[: -source.sig_dims])
        return replace(self, source=source, scan=scan)

    def source_pixels(self) -> "Pipeline":
        """The source alone, with just the stored frames that this reads selected."""
        source, scan = self.source, self.scan
        stored = self._inputs(Region(scan.positions(), whole(self.sig_shape)))[0]
        mask = np.zeros(source.frame_count, bool)
        mask[as_array(stored.frames) + scan.offset] = True
        return Pipeline(source, replace(scan_of(source, source.nav_shape), mask=mask))

    def then(self, step: Step) -> "Pipeline":
        return replace(self, steps=(*self.steps, step))

    @cached_property
    def geometry(self) -> Geometry:
        edges = stored_edges(self.source)[-self.source.sig_dims :]
        for step in self.steps:
            edges = step.edges(edges)
        # A crop that comes first spares the reader the rest of the frame.
        read_pixels = self._inputs(Region(range(1), whole(self.sig_shape)))[0]
        sizes = [read_pixels.pixels // len(read_pixels.frames) * self.source.dtype.itemsize]
        sizes += [
            math.prod(step.sig_shape) * step.dtype.itemsize
            for step in self.steps
            if not step.keeps_sparse
        ]
        frame_bytes = math.prod(self.sig_shape) * self.dtype.itemsize
        return Geometry(
            scan=self.scan,
            sig_edges=edges,
            frame_bytes=frame_bytes,
            widest_frame_bytes=max(*sizes, frame_bytes),
            chunk_bytes=math.prod(map(longest_chunk, stored_edges(self.source)))
            * self.source.dtype.itemsize,
            halo=sum(step.halo for step in self.steps),
            ships_pixels=self.source.ships_pixels,
        )

    def part(self, regions: Sequence[Region]) -> Source:
        """As much of a shipped source as these regions need."""
        frames = np.unique(np.concatenate([as_array(region.frames) for region in regions]))
        box = tuple(
            slice(min(part.start for part in parts), max(part.stop for part in parts))
            for parts in zip(*(region.sig for region in regions), strict=True)
        )
        stored = self._inputs(Region(frames, box))[0]
        return self.source.part(as_array(stored.frames) + self.scan.offset, stored.sig)

    def blocks(self, read: Read, region: Region, block_frames: int) -> Iterator[Tile]:
        """The region in order, in blocks of at most `block_frames`, decoding each chunk once.

        `read` comes from `source.reading()`. With a halo, the region's frames must ascend.
        """
        stored, *outputs = self._inputs(region)
        blocks = self._decode(read, stored, block_frames)
        for step, output in zip(self.steps, outputs, strict=True):
            if isinstance(step, Map) and step.halo:
                frames, count = as_array(output.frames), len(self.scan.span)
                blocks = apply_with_halo(step, blocks, frames, output.sig, count, block_frames)
            else:
                blocks = _apply(step, blocks, output.sig)
        return blocks

    def in_place(
        self, view: View, read: Read, region: Region, block_frames: int, reused: bool
    ) -> Iterator[Tile]:
        """`blocks` without steps, as views where there are any. Unless they are `reused`, and so
        must stay in cache, they are as long as they come.

        What can be viewed changes from run to run, so long tiles must end where passes do.
        """
        offset, sig = self.scan.offset, region.sig

        def blocks(tile: Tile) -> Iterator[Tile]:
            length = block_frames if reused or block_frames % PASS_FRAMES else len(tile)
            return (rows(tile, start, start + length) for start in range(0, len(tile), length))

        for run in self._batches(region, VIEW_BLOCKS * block_frames):
            if (data := view(run + offset, sig)) is not None:
                yield from blocks(Tile(data, run, sig))
                continue
            for frames in self._batches(Region(run, sig), block_frames):
                yield from blocks(Tile(read(frames + offset, sig), frames, sig))

    def reads(self, region: Region, block_frames: int) -> Iterator[tuple[Frames, Box]]:
        """What `blocks` will ask of `read`, for a reader that works ahead."""
        stored = self._inputs(region)[0]
        return (
            (each + self.scan.offset, stored.sig) for each in self._batches(stored, block_frames)
        )

    def block_length(self, box: Box) -> int:
        """A good `block_frames` where there is no plan."""
        share = math.prod(box_shape(box)) / math.prod(self.sig_shape)
        frames = BLOCK_BYTES / (self.geometry.widest_frame_bytes * share)
        return max(int(frames), 8 * self.geometry.halo, 1)

    def read(self, region: Region) -> Generator[Tile, None, None]:
        """`blocks`, for a caller that reads just one region."""
        with self.source.reading() as read:
            for block in self.blocks(read, region, self.block_length(region.sig)):
                yield replace(block, data=to_host(block.data))

    def sample(self, count: int) -> Array:
        """The first frames, to see what a function makes of them. Made up, if they are dear."""
        first = self.scan.positions()[:count]
        dear = self.scan.frames_a_chunk * self.source.frame_bytes > 64 * BLOCK_BYTES
        if dear or self.source.runs_user_code or not len(first):
            return (
                np.random.default_rng(0).uniform(1, 9, (count, *self.sig_shape)).astype(self.dtype)
            )
        return np.concatenate([*map(np.asarray, self.read(Region(first, whole(self.sig_shape))))])

    def _inputs(self, region: Region) -> list[Region]:
        """What is read from the source, and then what each step gives, to end with `region`."""
        regions = [region]
        for step in reversed(self.steps):
            frames = regions[-1].frames
            if step.halo:
                frames = with_neighbours(as_array(frames), step.halo, len(self.scan.span))
            regions.append(Region(frames, step.input_box(regions[-1].sig)))
        return regions[::-1]

    def _batches(self, stored: Region, block_frames: int) -> Iterator[Frames]:
        frames = as_array(stored.frames)
        for piece in pieces(len(frames), block_frames, self.scan.cuts(frames), len(frames)):
            yield frames[piece]

    def _decode(self, read: Read, stored: Region, block_frames: int) -> Iterator[Tile]:
        for frames in self._batches(stored, block_frames):
            decoded = Tile(read(frames + self.scan.offset, stored.sig), frames, stored.sig)
            for start in range(0, len(decoded), block_frames):
                block = rows(decoded, start, start + block_frames)
                is_last = start + block_frames >= len(decoded)
                if is_last and start >= 4 * block_frames:  # a view would keep the slab alive
                    block = replace(block, data=block.data.copy())
                yield block
            del decoded  # or two big slabs would be held during the next read


def _apply(step: Step, blocks: Iterator[Tile], box: Box) -> Iterator[Tile]:
    for block in blocks:
        yield Tile(step.apply(step.input(block), box), block.frames, box)
