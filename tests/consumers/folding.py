"""Run a reduction as the engine does, but over tilings that are chosen to be awkward."""

import copy
import functools
import itertools
import pickle

import numpy as np
from ray import cloudpickle
from scipy.sparse import csr_array

from tilestream import Meta, Tile

REAL_DTYPES = ["bool", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]
DTYPES = [*REAL_DTYPES, "c8", "c16"]


def random_frames(rng, shape, dtype):
    """Values that span the dtype's range, or 40 bits of it."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        return rng.integers(max(info.min, -(2**40)), min(info.max, 2**40), shape, dtype, True)
    values = rng.normal(20, 100, shape)
    return (values + 1j * rng.normal(0, 100, shape) if dtype.kind == "c" else values).astype(dtype)


def random_cases(dtype, count=6):
    """Yields a generator, frames of (*nav, y, x), and a ROI."""
    for seed in range(count):
        rng = np.random.default_rng([seed, ord(np.dtype(dtype).char)])
        nav_shape = tuple(rng.integers(1, 8, 2))
        roi = rng.random(nav_shape) < (0.7 if seed % 2 else 1)
        roi.flat[0] = True
        yield rng, random_frames(rng, (*nav_shape, *rng.integers(1, 50, 2)), dtype), roi


def widened(data):
    return data.astype(complex if data.dtype.kind == "c" else float)


def blanked(values, roi):
    values = widened(np.asarray(values))
    values[~roi] = np.nan
    return values


def _cuts(rng, length, most):
    inner = rng.integers(0, length + 1, rng.integers(most)) if rng else []
    return [slice(a, b) for a, b in itertools.pairwise(sorted({0, length, *map(int, inner)}))]


def make_tile(frames, indices, box, sparse=False):
    data = np.ascontiguousarray(frames[indices][:, *box])
    data.flags.writeable = False
    return Tile(csr_array(data.reshape(len(data), -1)) if sparse else data, indices, box)


def set_up(reduction, data, sig_dims=2, frame_count=0):
    meta = Meta(data.shape[:-sig_dims], data.shape[-sig_dims:], data.dtype, frame_count)
    reduction = copy.copy(reduction)
    reduction.setup(meta)
    return reduction, meta


def _shipped(value):
    """A copy whose arrays are read-only, as they are in Ray's store."""
    buffers = []
    header = cloudpickle.dumps(value, 5, buffer_callback=buffers.append)
    return pickle.loads(header, buffers=[bytes(buffer.raw()) for buffer in buffers])


def fed(reduction, state, tiles):
    return functools.reduce(reduction.add, tiles, state)


def fold(reduction, data, rng=None, roi=None, sig_dims=2, sparse=False):
    """With `rng`, frames are shuffled, cut into parts if allowed, and dealt to partitions."""
    frames = data.reshape(-1, *data.shape[-sig_dims:])
    selected = np.arange(len(frames)) if roi is None else np.flatnonzero(roi)
    reduction, meta = set_up(reduction, data, sig_dims, len(selected))
    if rng:
        rng.shuffle(selected)
    tiles = []
    for part in _cuts(rng, len(selected), 5):
        cuts = [_cuts(rng, n, 1 if reduction.whole_frames else 3) for n in meta.sig_shape]
        tiles += [
            make_tile(frames, selected[part], box, sparse) for box in itertools.product(*cuts)
        ]
    if rng:
        rng.shuffle(tiles)

    total = reduction.zero(meta)
    for partition in _cuts(rng, len(tiles), 4):
        in_reader = _shipped(reduction) if rng else reduction
        state = fed(in_reader, in_reader.zero(meta), tiles[partition])
        total = reduction.merge(total, _shipped(state))
    return reduction.finish(total)
