"""Frames in, frames out: corrections and binning."""

import math

import numpy as np

from tilestream.core.shapes import Array, DType, Shape
from tilestream.kernels.jit import kernel

_BAND = 4096
"""This much of the dark and gain stays in the first-level cache from frame to frame."""


def kernel_input(data: Array, *shape: int) -> Array:
    """Always read-only, so that a kernel is compiled once a dtype. numba has no float16."""
    view = (data.astype(np.float32) if data.dtype == np.float16 else data).reshape(shape)
    view.flags.writeable = False
    return view


@kernel
def zero_spans(frames: Array, bounds: Array) -> None:
    for frame in frames:
        for at in range(0, len(bounds), 2):
            frame[bounds[at] : bounds[at + 1]] = 0


def correct_frames(data: Array, dark: Array, gain: Array, bad: Array, neighbours: Array) -> Array:
    """(data - dark) * gain, with each `bad` pixel the mean of its `neighbours` that are not -1."""
    out = np.empty(data.shape, dark.dtype)
    _correct(
        kernel_input(data, len(data), -1), dark, gain, bad, neighbours, out.reshape(len(data), -1)
    )
    return out


@kernel
def _correct(
    frames: Array, dark: Array, gain: Array, bad: Array, neighbours: Array, out: Array
) -> None:
    for start in range(0, len(dark), _BAND):
        band = slice(start, start + _BAND)
        darks, gains = dark[band], gain[band]
        for n in range(len(frames)):
            raw, corrected = frames[n, band], out[n, band]
            for p in range(len(raw)):
                corrected[p] = (out.dtype.type(raw[p]) - darks[p]) * gains[p]
    for n in range(len(frames) if len(bad) else 0):
        frame = out[n]
        for b in range(len(bad)):
            total, count = out.dtype.type(0) * 1.0, 0
            for p in neighbours[b]:
                if p >= 0:
                    total += frame[p]
                    count += 1
            frame[bad[b]] = total / max(count, 1)


def bin_frames(data: Array, factors: Shape, dtype: DType) -> Array:
    """Sums of `factors` pixels along the signal axes, whose lengths they divide."""
    shape = [len(data), *(n // factor for n, factor in zip(data.shape[1:], factors, strict=True))]
    *leading, rows, columns = (1, *factors)
    passes = [(rows, columns, data.shape[-1])] + [
        (factor, 1, math.prod(shape[axis + 1 :]))
        for axis, factor in reversed(list(enumerate(leading)))
        if factor > 1
    ]
    for down, across, width in passes:
        groups = kernel_input(data, -1, down, width)
        data = np.empty((len(groups), width // across), dtype)
        _bin(groups, across, np.empty(width, dtype), data)
    return data.reshape(shape)


@kernel
def _bin(groups: Array, across: int, line: Array, out: Array) -> None:
    for g in range(len(groups)):
        first, binned = groups[g, 0], out[g]
        for x in range(len(line)):
            line[x] = first[x]
        for y in range(1, groups.shape[1]):
            row = groups[g, y]
            for x in range(len(line)):
                line[x] += out.dtype.type(row[x])
        # Constant strides let the two usual factors vectorise.
        if across == 2:
            for x in range(len(binned)):
                binned[x] = line[2 * x] + line[2 * x + 1]
        elif across == 4:
            for x in range(len(binned)):
                binned[x] = line[4 * x] + line[4 * x + 1] + line[4 * x + 2] + line[4 * x + 3]
        else:
            for x in range(len(binned)):
                binned[x] = line[across * x]
            for k in range(1, across):
                for x in range(len(binned)):
                    binned[x] += line[across * x + k]


def rescale_frames(data: Array, low: float, factor: float, dtype: DType) -> Array:
    """The dtype's least value plus (data - low) * factor, rounded and clipped. NaN is the least."""
    out, info = np.empty(data.shape, dtype), np.iinfo(dtype)
    _rescale(kernel_input(data, -1), low, factor, float(info.min), float(info.max), out.reshape(-1))
    return out


@kernel
def _rescale(
    values: Array, low: float, factor: float, least: float, most: float, out: Array
) -> None:
    for i in range(len(values)):
        scaled = np.rint((values[i] - low) * factor) + least
        out[i] = min(scaled, most) if scaled > least else least
