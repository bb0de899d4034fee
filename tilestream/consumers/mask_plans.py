"""Choose a kernel for a stack of masks, and lay the masks out for it.

A plan is a function from pixels of (frames, pixels) to float64 sums of (frames, masks).
"""

from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import Any

import numpy as np

from tilestream.consumers.pixels import NARROW_TERMS, flat_pixels, narrow_dtype
from tilestream.core.allocation import aligned
from tilestream.core.shapes import Array, DType

Plan = Callable[[Array], Array]

BITS = 16
"""The pixels in a block of a 0/1 mask."""
_GROUP = 4
"""The most overlapping masks that share one load of the pixels."""

# All masks are applied to one band of a frame, this many pixels long, before the next is touched.
_BINARY_BAND, _SCATTERED_BAND = 1024, 65536


class Plans(dict[Hashable, Plan]):
    """A cache that pickles as empty: each process makes the plans that it needs."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Plans, ()


def plan_binary(bits: Array, pixels: int, dtype: DType) -> Plan:
    """For masks packed into bytes, on at least `BITS` pixels."""
    from tilestream.kernels.masks import binary_sums

    words, starts = _words(bits, pixels)
    masks, blocks = np.nonzero(words)
    order, segments = _by_band(masks, blocks * BITS // _BINARY_BAND)
    masks, blocks = masks[order], blocks[order]
    layout = (
        segments,
        starts[blocks].astype(np.uint32),
        words[masks, blocks],
        narrow_dtype(dtype).type(0),
    )
    return partial(_run, binary_sums, 4, layout, len(bits))


def plan_moments(kept: Array, top: int, left: int, dtype: DType) -> Plan:
    """For the masks `kept`, `kept * y` and `kept * x`, on a box that starts at (top, left)."""
    from tilestream.kernels.framewise import moments

    height, width = kept.shape
    if width < BITS:
        y, x = np.mgrid[top : top + height, left : left + width]
        weights = np.stack([kept, kept * y, kept * x]).reshape(3, -1)
        masks, pixels = np.nonzero(weights)
        return plan_scattered(3, masks, pixels, weights[masks, pixels])
    words, starts = _words(np.packbits(kept, axis=1, bitorder="little"), width)
    (ys,) = np.nonzero(words.any(axis=1))
    touched = words[ys] != 0
    ends = len(starts) - touched[:, ::-1].argmax(axis=1)
    lines = np.stack([ys * width, ys + top, touched.argmax(axis=1), ends], axis=1)
    xs = aligned((len(starts), BITS), np.float64)
    xs[:] = left + starts[:, None] + np.arange(BITS)
    zero = narrow_dtype(dtype).type(0) if max(height, width) <= NARROW_TERMS else 0.0
    return partial(_run, lambda rows: moments, 1, (lines, starts, words[ys], xs, zero), 3)


def plan_scattered(count: int, masks: Array, pixels: Array, weights: Array) -> Plan:
    """For the nonzero weights of `count` masks, listed mask by mask."""
    from tilestream.kernels.masks import scattered_sums

    order, segments = _by_band(masks, pixels // _SCATTERED_BAND)
    layout = segments, pixels[order].astype(np.uint32), weights[order].astype(np.float64)
    return partial(_run, scattered_sums, 4, layout, count)


def plan_labelled(count: int, labels: Array, dtype: DType) -> Plan:
    """For `count` disjoint 0/1 masks, as the mask of each pixel, or `count` for none."""
    from tilestream.kernels.masks import labelled_sums

    largest = np.bincount(labels)[:count].max()
    zero = narrow_dtype(dtype).type(0) if largest <= NARROW_TERMS else 0.0
    return partial(_run, labelled_sums, 4, (labels.astype(np.uint32), zero), count)


def plan_weighted(weights: Array, dtype: DType, in_double: bool = False) -> Plan:
    """For any finite weights of (masks, pixels)."""
    nonzero = weights != 0
    if weights.shape[1] < BITS or np.count_nonzero(nonzero) <= _in_blocks(nonzero, 1).sum():
        masks, pixels = np.nonzero(nonzero)
        return plan_scattered(len(weights), masks, pixels, weights[nonzero])
    guard = dtype.kind == "f" and not nonzero.all()
    double = cache(partial(_plan_blocks, weights, nonzero, np.float64, 1.0, guard))
    scale = _single_scale(weights) if np.can_cast(dtype, np.float32) and not in_double else None
    if scale is None:
        return double()
    single = _plan_blocks(weights, nonzero, np.float32, scale, guard)
    if dtype.kind != "f":
        return single

    def single_unless_it_overflows(pixels: Array) -> Array:
        sums = single(pixels)
        if not (finite := np.isfinite(sums)).all():
            doubtful = ~finite.all(axis=1)
            again = pixels[doubtful]
            again.flags.writeable = False
            sums[doubtful] = np.where(finite[doubtful], sums[doubtful], double()(again))
        return sums

    return single_unless_it_overflows


def _single_scale(weights: Array) -> float | None:
    """A power of two that keeps each product with a pixel out of float32's subnormals, if any."""
    least, most = np.inf, 0.0
    for sizes in map(np.abs, weights):
        least = min(least, float(sizes.min() or sizes[sizes > 0].min(initial=np.inf)))
        most = max(most, float(sizes.max()))
    if not (1e-200 < least < 1e200 and most / least < 2.0**60):
        return None
    return float(2.0 ** (24 - np.floor(np.log2(least))))


def _plan_blocks(weights: Array, nonzero: Array, real: Any, scale: float, guard: bool) -> Plan:
    from tilestream.kernels.masks import WEIGHTED_BAND, pack_weights, weighted_sums
    from tilestream.kernels.vectors import WIDE

    count, pixels = weights.shape
    lanes = 64 // np.dtype(real).itemsize
    touched = _in_blocks(nonzero, 1, lanes)
    group = -(-count // -(-count // _GROUP))  # equal groups leave the fewest places empty
    shared = _in_blocks(nonzero, group, lanes)
    group, touched = (group, shared) if 2 * shared.sum() <= touched.sum() else (1, touched)

    groups, blocks = np.nonzero(touched)
    order, segments = _by_band(groups * group, blocks * lanes // WEIGHTED_BAND)
    groups, blocks = groups[order], blocks[order]
    offsets = np.minimum(blocks * lanes, pixels - lanes).astype(np.uint32)
    packed = aligned((len(blocks), group, lanes), real)
    pack_weights(flat_pixels(weights), groups * group, blocks * lanes, offsets, scale, packed)

    kernel = partial(weighted_sums, group=group, lanes=lanes, guard=guard)
    in_band = blocks[segments[:, 0]] * lanes // WEIGHTED_BAND
    bands = np.flatnonzero(np.diff(in_band, prepend=-1, append=-1))
    layout, rows = (bands, segments, offsets, packed), 4 if group == 1 or WIDE else 1
    columns = len(touched) * group
    return lambda pixels: _run(kernel, rows, layout, columns, pixels)[:, :count] / scale


def _run(
    kernel: Callable[[int], Callable[..., None]],
    rows: int,
    layout: tuple[Any, ...],
    columns: int,
    pixels: Array,
) -> Array:
    """Take `rows` frames a pass, or fewer if need be. The last pass may repeat some."""
    while rows > len(pixels):
        rows //= 2
    sums = np.zeros((len(pixels), columns))
    body = len(pixels) - len(pixels) % rows
    kernel(rows)(pixels[:body], *layout, sums[:body])
    if body < len(pixels):
        sums[-rows:] = 0
        kernel(rows)(pixels[-rows:], *layout, sums[-rows:])
    return sums


def _words(bits: Array, pixels: int) -> tuple[Array, Array]:
    """Rows of packed bits as one word a block, and where each block starts.

    The last block moves back to end with the row, so that no load runs past it.
    """
    words = _padded(bits, 1, 2, np.uint8).view("<u2")
    words[:, -1] <<= -pixels % BITS
    return words, np.minimum(np.arange(0, pixels, BITS), pixels - BITS)


def _by_band(masks: Array, bands: Array) -> tuple[Array, Array]:
    """For blocks listed mask by mask: the order that sorts them by band, and the segments then."""
    bands = bands.astype(np.min_scalar_type(bands.max(initial=0)))  # short keys sort in linear time
    order = np.argsort(bands, kind="stable")
    masks, bands = masks[order], bands[order]
    changes = np.ones(len(order) + 1, bool)
    changes[1:-1] = (masks[1:] != masks[:-1]) | (bands[1:] != bands[:-1])
    bounds = np.flatnonzero(changes)
    return order, np.stack([bounds[:-1], bounds[1:], masks[bounds[:-1]]], axis=1, dtype=np.int64)


def _padded(masks: Array, group: int, lanes: int, dtype: Any) -> Array:
    count, pixels = masks.shape
    padded = np.zeros((count + -count % group, pixels + -pixels % lanes), dtype)
    padded[:count, :pixels] = masks
    return padded


def _in_blocks(nonzero: Array, group: int, lanes: int = 8) -> Array:
    """Whether each group of masks touches each block of 8 or 16 pixels."""
    words = _padded(nonzero, group, lanes, bool).view(np.uint64)
    words = words if lanes == 8 else words[:, ::2] | words[:, 1::2]
    return np.asarray(words.reshape(-1, group, words.shape[1]).any(axis=1))
