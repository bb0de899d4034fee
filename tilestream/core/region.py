"""Sets of pixels, and where a sequence of frames may be cut."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tilestream.core.shapes import Box, Frames, box_shape, runs

Indices: TypeAlias = range | Frames
"""A range wherever possible, so that a plain dataset of any length costs no memory."""


def as_array(indices: Indices) -> Frames:
    if isinstance(indices, range):
        return np.arange(indices.start, indices.stop, indices.step)
    return indices


def compact(indices: Indices) -> Indices:
    if isinstance(indices, range) or (np.diff(indices) != 1).any():
        return indices
    return range(indices[0], indices[-1] + 1)


@dataclass(frozen=True, eq=False, slots=True)
class Region:
    """The same part of some frames."""

    frames: Indices
    sig: Box

    @property
    def pixels(self) -> int:
        return len(self.frames) * math.prod(box_shape(self.sig))

    def __str__(self) -> str:
        spans = [f"{start}-{stop - 1}" for start, stop in runs(as_array(self.frames))]
        return "frames " + ", ".join(spans if len(spans) <= 4 else [*spans[:3], "...", spans[-1]])


def cuts_between(groups: Frames) -> Frames:
    """The indices before which a sequence can be cut without splitting any of its groups."""
    changes = np.flatnonzero(groups[1:] != groups[:-1]) + 1
    if (groups[changes] > groups[changes - 1]).all():
        return changes
    _, from_end, inverse = np.unique(groups[::-1], return_index=True, return_inverse=True)
    reach = np.maximum.accumulate(len(groups) - from_end[inverse][::-1])
    cuts: Frames = changes[reach[changes - 1] == changes]
    return cuts


def pieces(count: int, length: int, cuts: Indices | None, longest: int) -> Iterator[slice]:
    """Cut `count` items into pieces of about `length`, at `cuts` only (None allows any index).

    A piece grows to reach the next cut, but is ended by force where that would pass `longest`.
    """
    start = 0
    while start < count:
        stop = start + length
        if stop < count and cuts is not None:
            following = bisect_right(cuts, stop)
            if following and cuts[following - 1] > start:
                stop = int(cuts[following - 1])
            else:
                reached = int(cuts[following]) if following < len(cuts) else count
                stop = min(reached, start + longest)
        yield slice(start, min(stop, count))
        start = stop
