"""Dark, gain, bad pixels, and the detector's own mask."""

import itertools
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from tilestream.core.backends import array_module, has_cuda_kernels, on_gpu
from tilestream.core.errors import SourceError
from tilestream.core.shapes import Array, Box, DType, Shape, relative, whole
from tilestream.kernels import paired
from tilestream.transforms.step import Step


@dataclass(frozen=True, kw_only=True, eq=False)
class Tabled(Step):
    """A step whose tables depend on the box, which is the same for block after block."""

    _last: dict[str, Any] = field(default_factory=dict, init=False, compare=False)

    def tables(self, box: Box) -> Any:
        known = self._last.get("tables")
        if known is None or known[0] != box:
            known = self._last["tables"] = (box, self.make_tables(box))
        return known[1]

    def make_tables(self, box: Box) -> Any:
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_last": {}}


@dataclass(frozen=True, kw_only=True, eq=False)
class DetectorMask(Tabled):
    """Zeroes the pixels that the file rejects. It comes first, on what the source just decoded."""

    rejected: Array

    def make_tables(self, box: Box) -> Array:
        """The bytes at which each stretch of rejected pixels starts and stops."""
        flat = self.rejected[box].ravel()
        return np.flatnonzero(np.diff(flat, prepend=False, append=False)) * self.dtype.itemsize

    def apply(self, data: Array, box: Box) -> Array:
        from tilestream.kernels.pixels import zero_spans

        data = data if on_gpu(data) else np.require(data, requirements="W")
        frames = data.reshape(len(data), -1).view(np.uint8)
        paired(zero_spans, data)(frames, self.tables(box))
        return data

    def runs_on_gpu(self, dtype: DType) -> bool:
        return has_cuda_kernels(dtype)

    def __str__(self) -> str:
        return "detector_mask"


@dataclass(frozen=True, kw_only=True, eq=False)
class Correct(Tabled):
    dark: Array | None
    gain: Array | None
    bad: Array | None
    repair: Literal["mean", "zero"]

    @classmethod
    def of(
        cls,
        sig_shape: Shape,
        dtype: DType,
        dark: ArrayLike | None,
        gain: ArrayLike | None,
        bad_pixels: ArrayLike | None,
        repair: Literal["mean", "zero"],
    ) -> Self:
        if repair not in ("mean", "zero"):
            raise SourceError(f'repair={repair!r} is unknown. Use "mean" or "zero".')
        dtype = np.result_type(np.float32, dtype)
        return cls(
            sig_shape=sig_shape,
            dtype=dtype,
            dark=None if dark is None else as_frame("dark", dark, sig_shape, dtype),
            gain=None if gain is None else as_frame("gain", gain, sig_shape, dtype),
            bad=None if bad_pixels is None else _bad_mask(np.asarray(bad_pixels), sig_shape),
            repair=repair,
        )

    def input_box(self, box: Box) -> Box:
        if self.bad is None or self.repair == "zero":
            return box
        # A margin costs the neighbouring chunks, so take it only where a repair reaches out.
        bad = np.argwhere(self.bad[box]) + [part.start for part in box]
        if not len(bad):
            return box
        low, high = (
            np.maximum(bad.min(axis=0) - 1, 0),
            np.minimum(bad.max(axis=0) + 2, self.sig_shape),
        )
        return tuple(
            slice(min(part.start, int(start)), max(part.stop, int(stop)))
            for part, start, stop in zip(box, low, high, strict=True)
        )

    def make_tables(self, box: Box) -> tuple[Box, Array, Array, Array, Array]:
        outer = self.input_box(box)
        dark, gain = (
            np.broadcast_to(plain if frame is None else frame, self.sig_shape)[outer]
            for frame, plain in ((self.dark, 0), (self.gain, 1))
        )
        bad = np.zeros(dark.shape, bool) if self.bad is None else self.bad[outer]
        neighbours = _good_neighbours(bad)
        return (
            relative(box, outer),
            dark.astype(self.dtype).ravel(),
            gain.astype(self.dtype).ravel(),
            np.flatnonzero(bad),
            neighbours if self.repair == "mean" else np.full_like(neighbours, -1),
        )

    def apply(self, data: Array, box: Box) -> Array:
        from tilestream.kernels.pixels import correct_frames

        inner, dark, gain, bad, neighbours = self.tables(box)
        corrected = paired(correct_frames, data)(data, dark, gain, bad, neighbours)
        kept: Array = array_module(data).ascontiguousarray(corrected[:, *inner])
        return kept

    def runs_on_gpu(self, dtype: DType) -> bool:
        return has_cuda_kernels(dtype)

    @property
    def is_finite(self) -> bool:
        return all(
            np.isfinite(frame).all() for frame in (self.dark, self.gain) if frame is not None
        )

    def of_sum(self, total: Array, count: Any) -> Array:
        """The sum of `count` corrected frames, in float64, from that of the raw ones."""
        _, dark, gain, bad, neighbours = self.make_tables(whole(self.sig_shape))
        flat = (total.ravel() - dark.astype(np.float64) * np.ravel(count)) * gain
        good = neighbours >= 0
        flat[bad] = np.where(good, flat[neighbours], 0).sum(axis=1) / good.sum(axis=1).clip(1)
        return np.asarray(flat.reshape(self.sig_shape))

    def on_raw(self, weights: Array) -> tuple[Array, Array]:
        """For (masks, pixels) on corrected frames: those on raw frames, and what to subtract."""
        _, dark, gain, bad, neighbours = self.make_tables(whole(self.sig_shape))
        weights, good = weights.astype(np.float64), neighbours >= 0
        shares = weights[:, bad] / good.sum(axis=1).clip(1)
        weights[:, bad] = 0
        for around, counts in zip(neighbours.T, good.T, strict=True):  # one direction at a time
            weights[:, around[counts]] += shares[:, counts]
        weights *= gain
        return weights, (weights * dark).sum(axis=1)

    def __str__(self) -> str:
        given = {"dark": self.dark, "gain": self.gain, f"bad_pixels={self.repair}": self.bad}
        return f"correct({', '.join(name for name, value in given.items() if value is not None)})"


def as_frame(name: str, value: ArrayLike, sig_shape: Shape, dtype: DType) -> Array:
    """A private copy of one frame's worth of numbers, or of one number for every pixel."""
    frame = np.asarray(value)
    if frame.shape not in ((), sig_shape, (1, *sig_shape)):
        raise SourceError(
            f"The {name} frame has shape {frame.shape}, but the frames here have shape "
            f"{sig_shape}. Average a stack first, and correct before any crop or bin."
        )
    if not np.can_cast(frame.dtype, dtype, "same_kind"):
        raise SourceError(f"The {name} frame holds {frame.dtype}, which does not fit {dtype}.")
    return frame.reshape(sig_shape if frame.ndim else ()).astype(dtype)


def _bad_mask(bad_pixels: Array, sig_shape: Shape) -> Array:
    if bad_pixels.shape == sig_shape:
        return bad_pixels.astype(bool)
    mask = np.zeros(sig_shape, bool)
    if bad_pixels.size:
        if bad_pixels.dtype.kind not in "iu" or bad_pixels.shape[1:] != (len(sig_shape),):
            raise SourceError(
                f"bad_pixels has shape {bad_pixels.shape}. Give a boolean mask of shape "
                f"{sig_shape}, or a row of {len(sig_shape)} indices for each bad pixel."
            )
        outside = ((bad_pixels < 0) | (bad_pixels >= sig_shape)).any(axis=1)
        if outside.any():
            pixel = tuple(bad_pixels[outside][0].tolist())
            raise SourceError(f"The bad pixel {pixel} lies outside a frame of shape {sig_shape}.")
        mask[*bad_pixels.T] = True
    return mask


def _good_neighbours(bad: Array) -> Array:
    """For each bad pixel, the flat index of each pixel around it, or -1 where that is no good."""
    index = np.pad(np.where(bad, -1, np.arange(bad.size).reshape(bad.shape)), 1, constant_values=-1)
    shifts = np.array([s for s in itertools.product((0, 1, 2), repeat=bad.ndim) if set(s) != {1}])
    around = np.argwhere(bad)[:, None] + shifts
    return np.ascontiguousarray(index[*np.moveaxis(around, -1, 0)])
