"""Reading pixels into one array, in this process."""

from typing import Any

import numpy as np

from tilestream.core.region import Region
from tilestream.core.shapes import Array, Box, Frames, Shape, box_shape, runs, whole
from tilestream.transforms.pipeline import Pipeline


def gather(pipeline: Pipeline, positions: Frames, box: Box) -> Array:
    """A `box` of each position, in an array shaped like `positions`. Missing frames are NaN."""
    wanted, place = np.unique(positions, return_inverse=True)
    held = pipeline.scan.holds(wanted)
    if held.all():
        frames = np.empty((len(wanted), *box_shape(box)), pipeline.dtype)
    else:
        frames = np.full((len(wanted), *box_shape(box)), np.nan, dtype_with_nan(pipeline))
    if held.any():
        order = pipeline.geometry.reading_order(wanted[held])
        for block in pipeline.read(Region(order, box)):
            frames[np.searchsorted(wanted, block.frames)] = np.asarray(block)
    if not np.array_equal(wanted, positions.ravel()):
        frames = frames[place]
    return frames.reshape(positions.shape + box_shape(box))


def dtype_with_nan(pipeline: Pipeline) -> np.dtype[Any]:
    return np.result_type(np.float32, pipeline.dtype)


def index(pipeline: Pipeline, key: Any) -> Array:
    """NumPy's indexing. What slices and integers leave out of a frame is not read."""
    nav_shape, sig_shape = pipeline.scan.shape, pipeline.sig_shape
    parts = list(key) if isinstance(key, tuple) else [key]
    axes = [_axes_taken(part) for part in parts]
    spare = len(nav_shape) + len(sig_shape) - sum(axes)
    if spare < 0:
        raise IndexError(f"Too many indices for a dataset of shape {nav_shape + sig_shape}.")
    separated = _is_separated(parts)
    at = next((i for i, part in enumerate(parts) if part is Ellipsis), len(parts))
    parts[at : at + 1], axes[at : at + 1] = [slice(None)] * spare, [1] * spare
    split = int(np.searchsorted(np.cumsum(axes), len(nav_shape), "right"))
    nav_key, sig_key = tuple(parts[:split]), parts[split:]
    arrays = [any(map(np.ndim, side)) for side in (nav_key, sig_key)]
    if all(arrays) or (any(arrays) and separated):
        return _pixel_by_pixel(pipeline, key)

    positions = _positions(nav_shape, nav_key)
    box = whole(sig_shape)
    if all(isinstance(part, int | np.integer | slice) for part in sig_key):
        box, sig_key = _narrowed(sig_key, sig_shape)
    return gather(pipeline, positions, box)[..., *sig_key]


def _pixel_by_pixel(pipeline: Pipeline, key: Any) -> Array:
    """NumPy pairs up index arrays and may move their axis first, also across scan and frame."""
    nav_shape, sig_shape = pipeline.scan.shape, pipeline.sig_shape
    picked = _coordinates(nav_shape + sig_shape, key)
    scan, pixels = picked[: len(nav_shape)], picked[len(nav_shape) :]
    positions = np.ravel_multi_index(scan, nav_shape) if scan else np.zeros_like(pixels[0])
    if not positions.size:
        return np.empty(positions.shape, pipeline.dtype)
    wanted = np.unique(positions)
    box = tuple(slice(int(along.min()), int(along.max()) + 1) for along in pixels)
    inside = (along - part.start for along, part in zip(pixels, box, strict=True))
    return np.asarray(gather(pipeline, wanted, box)[wanted.searchsorted(positions), *inside])


def _coordinates(shape: Shape, key: Any) -> list[Array]:
    """For each axis, the indices that `key` picks. Broadcast views hold no number an element."""
    return [grid[key] for grid in np.broadcast_arrays(*np.indices(shape, sparse=True))]


def _positions(nav_shape: Shape, key: Any) -> Frames:
    if not nav_shape:
        return np.asarray(np.zeros((), np.int64)[key])
    return np.asarray(np.ravel_multi_index(_coordinates(nav_shape, key), nav_shape))


def _is_separated(parts: list[Any]) -> bool:
    """Whether anything lies between index arrays, among which NumPy also counts integers."""
    basic = [part is None or part is Ellipsis or isinstance(part, slice) for part in parts]
    return len(runs(np.flatnonzero(np.logical_not(basic)))) > 1


def _axes_taken(part: Any) -> int:
    if part is Ellipsis or part is None:
        return 0
    return np.ndim(part) if np.asarray(part).dtype == bool else 1


def _narrowed(key: list[Any], shape: Shape) -> tuple[Box, list[Any]]:
    """The box that `key` stays within, and the key that picks the same from that box."""
    box, inner = [], list[Any]()
    for part, length in zip(key, shape, strict=True):
        picked = range(length)[part]
        if isinstance(picked, int):
            box.append(slice(picked, picked + 1))
            inner.append(0)
        elif picked:
            box.append(slice(min(picked[0], picked[-1]), max(picked[0], picked[-1]) + 1))
            inner.append(slice(None, None, picked.step))
        else:
            box.append(slice(0, 1))
            inner.append(slice(0))
    return tuple(box), inner
