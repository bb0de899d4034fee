"""Stacks of real masks, each kind in the form that is smallest to send to the readers."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tilestream.consumers import mask_plans
from tilestream.consumers.mask_plans import Plan
from tilestream.core.shapes import Array, Box, DType, Shape, box_shape


@dataclass(frozen=True)
class DenseStack:
    weights: Array
    """(masks, pixels)"""
    double: bool = False
    """Whether sums need float64 throughout."""

    def crop(self, shape: Shape, box: Box) -> "Stack":
        return DenseStack(_crop(self.weights, shape, box), self.double)

    def matrix(self) -> Any:
        from scipy.sparse import csr_array

        return csr_array(self.weights, dtype=np.float64)

    def plan(self, dtype: DType) -> Plan:
        return mask_plans.plan_weighted(self.weights, dtype, self.double)


@dataclass(frozen=True)
class BinaryStack:
    bits: Array
    """(masks, bytes), lowest bit first."""
    pixels: int

    @classmethod
    def pack(cls, masks: Array) -> "BinaryStack":
        return cls(np.packbits(masks, axis=1, bitorder="little"), masks.shape[1])

    def unpack(self) -> Array:
        return np.unpackbits(self.bits, axis=1, count=self.pixels, bitorder="little")

    def crop(self, shape: Shape, box: Box) -> "Stack":
        # Only the rows that the box touches are unpacked.
        row = math.prod(shape[1:])
        start, stop = box[0].start * row, box[0].stop * row
        bits = np.unpackbits(self.bits[:, start // 8 : -(-stop // 8)], axis=1, bitorder="little")
        rows = bits[:, start % 8 :][:, : stop - start]
        return self.pack(_crop(rows, (-1, *shape[1:]), (slice(None), *box[1:])))

    def matrix(self) -> Any:
        from scipy.sparse import csr_array

        listed = [np.flatnonzero(mask) for mask in self.unpack().view(bool)]
        edges = np.cumsum([0, *map(len, listed)])
        entries = np.ones(edges[-1]), np.concatenate(listed), edges
        return csr_array(entries, shape=(len(listed), self.pixels))

    def plan(self, dtype: DType) -> Plan:
        if self.pixels < mask_plans.BITS:
            return mask_plans.plan_weighted(self.unpack(), dtype)
        return mask_plans.plan_binary(self.bits, self.pixels, dtype)


@dataclass(frozen=True)
class SparseStack:
    weights: Any
    """A SciPy array of (masks, pixels), with no stored zeros."""

    @cached_property
    def by_pixel(self) -> Any:
        return self.weights.tocsc()

    def crop(self, shape: Shape, box: Box) -> "Stack":
        columns = np.ravel_multi_index(np.ogrid[box], shape).reshape(math.prod(box_shape(box)))
        return SparseStack(self.by_pixel[:, columns])

    def matrix(self) -> Any:
        return self.weights

    def plan(self, dtype: DType) -> Plan:
        rows = self.weights.tocsr()
        masks = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))
        return mask_plans.plan_scattered(rows.shape[0], masks, rows.indices, rows.data)


Stack = DenseStack | BinaryStack | SparseStack

_DENSE_ENOUGH = 1 / 16


def as_stack(weights: Any) -> Stack:
    """The best form for real weights of (masks, pixels), in a NumPy or SciPy array."""
    if not isinstance(weights, np.ndarray):
        if weights.nnz < _DENSE_ENOUGH * math.prod(weights.shape):
            rows = weights.tocsr().astype(np.float64)
            rows.eliminate_zeros()
            return SparseStack(rows)
        weights = weights.toarray()
    if weights.dtype == bool:
        return BinaryStack.pack(weights)
    ones = weights == 1
    if np.array_equal(ones, weights != 0):
        return BinaryStack.pack(ones)
    return DenseStack(weights if weights.dtype == np.float32 else np.asarray(weights, np.float64))


def _crop(masks: Array, shape: Shape, box: Box) -> Array:
    return masks.reshape(len(masks), *shape)[:, *box].reshape(len(masks), -1)
