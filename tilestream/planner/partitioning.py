"""Cutting a dataset into partitions of whole chunks, and those into messages."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from tilestream.core.geometry import Edges, Geometry
from tilestream.core.region import Indices, Region, as_array, compact, cuts_between, pieces
from tilestream.core.shapes import Box, box_shape, whole
from tilestream.core.sizes import format_size
from tilestream.core.tiling import PASS_FRAMES


@dataclass(frozen=True, eq=False, slots=True)
class Partition:
    """What one reader is leased at a time, and what one partial state covers."""

    regions: tuple[Region, ...]

    @property
    def pixels(self) -> int:
        return sum(region.pixels for region in self.regions)

    def __str__(self) -> str:
        return str(self.regions[0])


@dataclass(frozen=True)
class Tiling:
    """How a region divides into messages and blocks: the same in every process and attempt."""

    block_frames: int
    message_pixels: int
    grain: int = 1
    """The frames in a tile, where consumers ask for a number."""
    align: int = 1
    """Positions with the same `p // align` belong together."""
    strip_frames: int | None = None
    """The frames in a block of strips, where whole frames would not stay in cache."""

    def cuts(self, frames: Indices) -> Indices | None:
        """Where consumers would like these frames to be cut. None: anywhere."""
        if self.align > 1 and isinstance(frames, range):
            return range(-frames.start % self.align, len(frames), math.lcm(self.align, self.grain))
        if self.align > 1:
            return cuts_between(as_array(frames) // self.align)
        return range(0, len(frames), self.grain) if self.grain > 1 else None

    def messages(self, region: Region) -> list[Region]:
        length = max(self.message_pixels // math.prod(box_shape(region.sig)), 1)
        cut = pieces(len(region.frames), length, self.cuts(region.frames), max(length, self.grain))
        return [Region(region.frames[piece], region.sig) for piece in cut]

    def block_length(self, sig: Box, frame_pixels: int) -> int:
        """Parts of frames come in longer blocks, of about the same size."""
        if self.strip_frames:
            return self.strip_frames
        return max(self.block_frames * frame_pixels // math.prod(box_shape(sig)), 1)


@dataclass(frozen=True)
class Limits:
    """The sizes to aim for, in bytes of frames at their widest."""

    partition: int
    band: int
    """What a reader decodes at once where it may take parts of frames."""
    slab: int
    """The most that a reader may decode at once."""
    block: int | None = None
    """What stays in cache, if that is worth cutting big frames into strips for."""
    frames: int = 1
    """How many whole frames must fit that, not to be cut."""


@dataclass(frozen=True)
class Cut:
    partitions: list[Partition]
    reason: str
    decodes: float = 1.0
    """How often the average chunk is decoded."""
    strip_frames: int | None = None


def in_passes(frames: int) -> int:
    """At least one frame, and whole passes of the kernels if there are enough for one."""
    return frames - frames % PASS_FRAMES or max(frames, 1)


def cut_evenly(geometry: Geometry, count: int) -> Cut:
    frames, box = geometry.scan.positions(), whole(geometry.sig_shape)
    count = min(count, len(frames))
    bounds = [len(frames) * i // count for i in range(count + 1)] if count else []
    regions = [Region(frames[a:b], box) for a, b in itertools.pairwise(bounds)]
    return Cut([Partition((region,)) for region in regions], "The dataset forces their number.")


def cut(geometry: Geometry, tiling: Tiling, limits: Limits, ordered: bool, parts: bool) -> Cut:
    """Cover each selected pixel once. `parts` allows regions that are parts of frames."""
    frames = geometry.scan.positions()
    if not len(frames):
        return Cut([], "No frame is selected.")
    if not ordered:
        frames = geometry.reading_order(frames)
    frame_bytes = geometry.widest_frame_bytes
    chunk_cuts = geometry.scan.cuts(frames)
    group = _longest_gap(chunk_cuts, len(frames))
    banded = parts and not ordered and not geometry.halo
    if banded and group == 1 and limits.block and frame_bytes * limits.frames > limits.block:
        boxes = _bands(geometry.sig_edges, limits.block / (PASS_FRAMES * frame_bytes))
        if len(boxes) > 1:
            return _cut_in_strips(frames, boxes, frame_bytes, limits.partition, limits.block)
    if banded and group * frame_bytes > limits.band:
        boxes = _bands(geometry.sig_edges, limits.band / (group * frame_bytes))
        if len(boxes) > 1:
            return _cut_in_bands(frames, chunk_cuts, group, boxes, frame_bytes, limits)

    # A chunk is decoded whole in any case, so holding one chunk's worth of frames costs no more.
    longest = max(limits.slab, geometry.chunk_bytes) // frame_bytes or 1
    length = max(limits.partition // frame_bytes, 1)
    cuts: Indices | None = chunk_cuts
    if group > longest:
        length = min(length, longest)
        longest = -(-group // -(-group // longest))  # equal shares of the group
    else:
        cuts = _common_cuts(chunk_cuts, tiling.cuts(frames), len(frames), max(2 * length, group))
        if cuts is not None:  # round up, lest a last small partition be left over
            stride = _longest_gap(cuts, len(frames))
            length = -(-length // stride) * stride if stride <= longest else length
        longest = max(longest, length, tiling.grain)
    box = whole(geometry.sig_shape)
    regions = [Region(compact(frames[p]), box) for p in pieces(len(frames), length, cuts, longest)]
    partitions = [Partition((region,)) for region in regions]
    if group <= longest:
        return Cut(partitions, "Each holds whole chunks, so that each chunk is decoded once.")
    scan = geometry.scan
    reads = sum(len(np.unique(scan.chunk_numbers(region.frames))) for region in regions)
    decodes = reads / len(np.unique(scan.chunk_numbers(frames)))
    reason = (
        f"{'Ordered' if ordered else 'Whole'} frames span {format_size(group * frame_bytes)} of "
        f"chunks, but a reader may hold {format_size(limits.slab)}. So each chunk is decoded "
        f"{decodes:.3g} times; more memory would lower that."
    )
    return Cut(partitions, reason, decodes)


def _cut_in_bands(
    frames: Indices,
    cuts: Indices | None,
    group: int,
    boxes: list[Box],
    frame_bytes: int,
    limits: Limits,
) -> Cut:
    spans = [compact(frames[piece]) for piece in pieces(len(frames), group, cuts, group)]
    count = max(round(limits.partition * len(boxes) / (group * frame_bytes)), 1)
    depth = max(count // len(boxes), 1)
    partitions = [
        Partition(tuple(Region(span, box) for span in some for box in boxes[start : start + count]))
        for some in (spans[first : first + depth] for first in range(0, len(spans), depth))
        for start in range(0, len(boxes), count)
    ]
    reason = (
        f"Chunks span {group} frames, so tiles are parts of frames, of shape "
        f"{box_shape(boxes[0])}, and each chunk is decoded once."
    )
    return Cut(partitions, reason)


def _cut_in_strips(
    frames: Indices, boxes: list[Box], frame_bytes: int, partition: int, block: int
) -> Cut:
    """A partition has few strips of many frames, so that a state with a value a pixel is small."""
    strip = max(frame_bytes // len(boxes), 1)
    length = min(max(partition // strip, 1), len(frames))
    count = max(partition // (length * strip), 1)
    partitions = [
        Partition(
            tuple(Region(compact(frames[piece]), box) for box in boxes[start : start + count])
        )
        for piece in pieces(len(frames), length, None, length)
        for start in range(0, len(boxes), count)
    ]
    reason = (
        f"Frames are too big for the cache, so tiles are strips of shape {box_shape(boxes[0])}."
    )
    return Cut(partitions, reason, strip_frames=in_passes(block // strip))


def _bands(sig_edges: tuple[Edges, ...], share: float) -> list[Box]:
    """Boxes of whole chunks that tile a frame, each at most `share` of it if a chunk is."""
    spans = []
    for edges in sig_edges:
        size = int(edges[-1])
        cuts = None if isinstance(edges, range) else edges
        spans.append(list(pieces(size, max(int(size * share), 1), cuts, size)))
        share *= size / max(span.stop - span.start for span in spans[-1])
    return list(itertools.product(*spans))


def _longest_gap(cuts: Indices | None, count: int) -> int:
    if cuts is None or isinstance(cuts, range):
        return 1 if cuts is None else min(cuts.step, count)
    return int(np.diff(cuts, prepend=0, append=count).max())


def _common_cuts(
    required: Indices | None, preferred: Indices | None, count: int, longest: int
) -> Indices | None:
    """The cuts that suit both chunks and consumers, if there are enough of those."""
    if required is None or preferred is None:
        return preferred if required is None else required
    common = np.intersect1d(required, as_array(preferred), assume_unique=True)
    return common if _longest_gap(common, count) <= longest else required
