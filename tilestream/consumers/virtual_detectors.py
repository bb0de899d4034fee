"""Sums over each frame, plain or under masks."""

import math
from abc import abstractmethod
from functools import partial
from typing import Any

import numpy as np

from tilestream.consumers.mask_plans import Plan, Plans
from tilestream.consumers.mask_stacks import BinaryStack, DenseStack, SparseStack, Stack, as_stack
from tilestream.consumers.per_frame import PerFrame, Pieces
from tilestream.consumers.pixels import (
    DENSE_OR_SPARSE,
    NARROW_TERMS,
    by_parts,
    float_dtype,
    kernel_dtype,
    narrow_dtype,
)
from tilestream.core.backends import backend_of, on_gpu
from tilestream.core.errors import JobError, TilestreamError
from tilestream.core.meta import Meta
from tilestream.core.shapes import Array, Box, DType, Shape, box_key, whole
from tilestream.core.tile import Tile
from tilestream.kernels import paired
from tilestream.transforms.correct import Correct

_MOST_FOLDED = 2**22
"""Past this many weights, making and sending them in float64 costs more than it saves."""


class FrameSum(PerFrame):
    """The sum of each frame, in float64 or complex128. It is exact for integers, up to 2^53."""

    whole_frames = False
    quick = True
    backend = DENSE_OR_SPARSE
    cuda_kernels = reads_in_place = True

    def setup(self, meta: Meta) -> None:
        self.value_dtype = float_dtype(meta.dtype)

    def compute(self, tile: Tile) -> Any:
        if not _is_scipy(tile.data):
            return by_parts(_frame_sums, tile.data)
        return tile.data @ np.ones(tile.data.shape[1])


def _frame_sums(pixels: Array) -> Array:
    from tilestream.kernels.framewise import frame_sums

    sums = np.zeros(len(pixels))
    paired(frame_sums, pixels)(pixels, narrow_dtype(pixels.dtype).type(0), NARROW_TERMS, sums)
    return sums


class MaskSums(PerFrame):
    """Sums of (frames, masks), with a plan made once for each box of the frame."""

    whole_frames = False
    quick = True
    backend = DENSE_OR_SPARSE

    def setup(self, meta: Meta) -> None:
        self.sig_shape = meta.sig_shape
        self.plans = Plans()

    @abstractmethod
    def plan(self, box: Box, dtype: DType) -> Plan:
        """How to apply the part of the masks that lies in `box` to dense pixels of `dtype`."""

    @abstractmethod
    def matrix(self, box: Box) -> Any:
        """That part as a SciPy array of (masks, pixels), for sparse tiles and for GPUs."""

    def compute(self, tile: Tile) -> Array:
        if (key := (box_key(tile.sig), backend_of(tile.data))) not in self.plans:
            self.plans[key] = self._plan_for(tile)
        plan = self.plans[key]
        return plan(tile.data) if _is_scipy(tile.data) else by_parts(plan, tile.data)

    def _plan_for(self, tile: Tile) -> Plan:
        if on_gpu(tile.data):
            from tilestream.kernels.cuda.framewise import ListedSums

            return ListedSums.of(self.matrix(tile.sig))
        if _is_scipy(tile.data):
            return partial(_sparse_product, self.matrix(tile.sig).T.tocsr())
        return self.plan(tile.sig, kernel_dtype(tile.data.dtype))


def _sparse_product(matrix: Any, frames: Any) -> Array:
    return np.asarray((frames @ matrix).toarray())


class Masks(MaskSums):
    """The sum of each frame under each mask, in float64 or complex128: a virtual detector.

    `masks` is one mask of `sig_shape`, which gives `nav_shape`; or k of them, which give
    `nav_shape + (k,)`, as an array, a list, or a SciPy sparse matrix of (k, pixels).

    Sums are exact for 0/1 masks on integers, up to 2^53, and otherwise within 1e-6 of the sum of
    the absolute terms. A NaN or Inf under a zero weight does not count.
    """

    cuda_kernels = reads_in_place = True
    dark_sums: Array | None = None

    def __init__(self, masks: Any) -> None:
        self.masks = _as_array(masks)

    def setup(self, meta: Meta) -> None:
        super().setup(meta)
        self.value_shape = self._stack_shape(meta.sig_shape)
        self.value_dtype = float_dtype(meta.dtype, self.masks.dtype)
        weights = self.masks.reshape(math.prod(self.value_shape), -1)
        self.complex_masks = weights.dtype.kind == "c"
        self.stack = as_stack(_real_over_imaginary(weights) if self.complex_masks else weights)

    def can_take_over(self, raw: DType) -> bool:
        """Whether folding a correction into the masks is safe, and saves time."""
        pixels = math.prod(self.sig_shape)
        return (
            raw.kind != "f"  # a gain of zero would hide a NaN
            and not (isinstance(self.stack, SparseStack) or self.complex_masks)
            and math.prod(self.value_shape) * pixels <= _MOST_FOLDED
            and int(np.count_nonzero(self._weights())) <= 4 * pixels
        )

    def take_over(self, correction: Correct, raw: DType) -> None:
        weights, self.dark_sums = correction.on_raw(self._weights())
        # Most of each sum may be the dark's, and float32 would lose the rest.
        self.stack = DenseStack(weights, double=correction.dark is not None)

    def _weights(self) -> Array:
        return self.stack.unpack() if isinstance(self.stack, BinaryStack) else self.stack.weights

    def __getstate__(self) -> dict[str, Any]:
        """Once it is set up, the readers need only the compact stack."""
        return self.__dict__ | ({"masks": None} if hasattr(self, "stack") else {})

    def _stack_shape(self, sig_shape: Shape) -> Shape:
        shape, pixels = self.masks.shape, math.prod(sig_shape)
        is_sparse = not isinstance(self.masks, np.ndarray)
        if shape[1:] == sig_shape or (is_sparse and shape[1:] == (pixels,)):
            return (shape[0],)
        if shape == sig_shape:
            return ()
        raise JobError(
            f"Masks of shape {shape} do not fit frames of {sig_shape}. Give one mask of that "
            f"shape, a stack of {('k', *sig_shape)}, or a SciPy sparse matrix of (k, {pixels})."
        )

    def plan(self, box: Box, dtype: DType) -> Plan:
        return self._cropped(box).plan(dtype)

    def matrix(self, box: Box) -> Any:
        return self._cropped(box).matrix()

    def _cropped(self, box: Box) -> Stack:
        return self.stack if box == whole(self.sig_shape) else self.stack.crop(self.sig_shape, box)

    def compute(self, tile: Tile) -> Array:
        sums = super().compute(tile)
        if self.complex_masks:
            real, imaginary = np.split(sums, 2, axis=1)
            with np.errstate(invalid="ignore"):
                sums = real + 1j * imaginary
        return sums.reshape(len(sums), *self.value_shape)

    def finish(self, state: Pieces) -> Any:
        sums = super().finish(state)
        return sums if self.dark_sums is None else sums - self.dark_sums.reshape(self.value_shape)


def _as_array(masks: Any) -> Any:
    """A NumPy or SciPy array of finite numbers."""
    is_list = isinstance(masks, list | tuple)
    try:
        if _is_scipy(masks) or (is_list and any(map(_is_scipy, masks))):
            from scipy.sparse import coo_array, csr_array, vstack

            if is_list:
                if len({mask.shape for mask in masks}) > 1:
                    raise ValueError("their shapes differ")
                masks = vstack([coo_array(mask).reshape(1, -1) for mask in masks])
            masks = csr_array(masks) if masks.ndim == 2 else coo_array(masks)
            weights = masks.data
        else:
            weights = masks = np.asarray(masks)
    except (ValueError, RuntimeError) as error:
        raise TilestreamError(f"Masks needs NumPy or SciPy arrays of one shape: {error}") from error
    if weights.dtype.kind not in "biufc" or 0 in masks.shape:
        raise TilestreamError(
            f"Masks got {weights.dtype} of shape {masks.shape}. Give it arrays of numbers."
        )
    if weights.dtype.kind in "fc" and not np.isfinite(weights).all():
        raise TilestreamError("Masks got NaN or Inf weights. Use 0 for pixels that do not count.")
    return masks


def _is_scipy(value: Any) -> bool:
    return backend_of(value) == "scipy.sparse"


def _real_over_imaginary(weights: Any) -> Any:
    if isinstance(weights, np.ndarray):
        return np.concatenate([weights.real, weights.imag])
    from scipy.sparse import vstack

    return vstack([weights.real, weights.imag])
