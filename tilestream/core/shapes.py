"""Shapes, frame indices and parts of a frame."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
Frames: TypeAlias = NDArray[np.int64]
"""Flat navigation indices, in C order."""
Box: TypeAlias = tuple[slice, ...]
"""A part of a frame: one slice an axis, each with an explicit start and stop and no step."""
BoxKey: TypeAlias = tuple[tuple[int, int], ...]


def whole(shape: Shape) -> Box:
    return tuple(slice(0, length) for length in shape)


def box_shape(box: Box) -> Shape:
    return tuple(part.stop - part.start for part in box)


def box_key(box: Box) -> BoxKey:
    """A hashable form of a box."""
    return tuple([(part.start, part.stop) for part in box])


def relative(inner: Box, outer: Box) -> Box:
    """Where `inner` lies in an array that holds just `outer`."""
    return tuple(
        slice(part.start - origin.start, part.stop - origin.start)
        for part, origin in zip(inner, outer, strict=True)
    )


def runs(frames: Frames) -> list[tuple[int, int]]:
    """The (start, stop) of each stretch of consecutive indices, in the order given."""
    if not len(frames):
        return []
    breaks = np.flatnonzero(frames[1:] != frames[:-1] + 1)
    starts = [frames[0].item(), *frames[breaks + 1].tolist()]
    stops = [*(frames[breaks] + 1).tolist(), frames[-1].item() + 1]
    return list(zip(starts, stops, strict=True))


def overlap(first: Box, second: Box) -> Box | None:
    shared = tuple(
        slice(max(a.start, b.start), min(a.stop, b.stop))
        for a, b in zip(first, second, strict=True)
    )
    return shared if all(part.start < part.stop for part in shared) else None


def grid_shape(shape: Shape, chunk: Shape) -> Shape:
    """How many chunks lie along each axis."""
    return tuple(-(-length // step) for length, step in zip(shape, chunk, strict=True))


def c_strides(shape: Shape, itemsize: int = 1) -> list[int]:
    return [math.prod(shape[axis + 1 :]) * itemsize for axis in range(len(shape))]


def outer_sum(terms: list[Array]) -> Array:
    """The sum of one term from each array, for every choice, in C order."""
    total = np.zeros(1, np.int64)
    for term in terms:
        total = (total[:, None] + term).ravel()
    return total
