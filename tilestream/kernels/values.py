"""Summaries of flat arrays of values, whichever frames and pixels they came from."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from tilestream.core.shapes import Array
from tilestream.kernels import simd
from tilestream.kernels.jit import kernel

_LARGEST = np.finfo(np.float64).max
_STRETCH = 256
"""How many values are gone over again, one by one, if any of them is NaN or Inf."""


@kernel
def integer_stats(values: Array, low: Array, high: Array, sums: Array) -> None:
    """Give each row of `values` its own least value, greatest value and sum."""
    for row in range(len(values)):
        least = greatest = values[row, 0]
        total = sums[row]
        for i in range(values.shape[1]):
            value = values[row, i]
            least, greatest = min(least, value), max(greatest, value)
            total = sums.dtype.type(total + value)
        low[row], high[row], sums[row] = least, greatest, total


@kernel
def float_stats(values: Array, low: Array, high: Array) -> tuple[float, int]:
    """The sum and count of the finite values. Their extremes go into `low` and `high`, of 16."""
    total, count = 0.0, 0
    body = len(values) - len(values) % _STRETCH
    for start in range(0, body, _STRETCH):
        least, greatest = simd.load(low, 0, 0, 1, 16), simd.load(high, 0, 0, 1, 16)
        sums = simd.zeros(0.0, 1, 16)
        for i in range(start, start + _STRETCH, 16):
            x = simd.load(values, i, 0, 1, 16)
            least, greatest = simd.choose(least, x, True), simd.choose(greatest, x, False)
            sums = simd.add(sums, x)
        subtotal, finite = simd.totals(sums)[0], _STRETCH
        if np.isfinite(subtotal):  # then so was every value
            simd.store(low, 0, least)
            simd.store(high, 0, greatest)
        else:
            subtotal, finite = _one_by_one(values[start : start + _STRETCH], low, high)
        total, count = total + subtotal, count + finite
    subtotal, finite = _one_by_one(values[body:], low, high)
    return total + subtotal, count + finite


@kernel
def _one_by_one(values: Array, low: Array, high: Array) -> tuple[float, int]:
    total, count, least, greatest = 0.0, 0, low[0], high[0]
    for i in range(len(values)):
        if np.isfinite(values[i]):
            least, greatest = min(least, values[i]), max(greatest, values[i])
            total, count = total + values[i], count + 1
    low[0], high[0] = least, greatest
    return total, count


@kernel
def count_values(values: Array, low: Any, tables: Array) -> None:
    """Count each integer at `value - low`, in 2^n tables in turn: equal ones need not wait."""
    body, last = len(values) // 8, len(tables) - 1
    for i in range(body):
        for turn in range(8):
            tables[np.uintp(turn & last), np.uintp(values[8 * i + turn] - low)] += 1
    for i in range(8 * body, len(values)):
        tables[0, np.uintp(values[i] - low)] += 1


@kernel
def find_above(values: Array, limit: Any, found: Array) -> int:
    """List where the integers exceed `limit`, which has their type. Gives how many do."""
    count, body = 0, len(values) - len(values) % 64
    for start in range(0, body, 64):
        bits = simd.exceeds(simd.load(values, start, 0, 1, 64), limit)
        while bits:
            found[np.uintp(count)] = start + np.int64(trailing_zeros(bits))
            count, bits = count + 1, bits & (bits - np.uint64(1))
    for i in range(body, len(values)):
        if values[i] > limit:
            found[count] = i
            count += 1
    return count


@kernel
def count_bins(values: Array, edges: Array, tables: Array) -> None:
    """Count into [edges[i], edges[i + 1]), with the last bin closed. Even bins are the fastest."""
    last = len(edges) - 2
    low, high = max(edges[0], -_LARGEST), min(edges[-1], _LARGEST)  # Inf never counts
    scale = (last + 1) / (high - low)
    for i in range(len(values)):
        value = np.float64(values[i])
        if not low <= value <= high:
            continue
        guess = (value - low) * scale
        index = np.uintp(int(guess) if guess < last else last)
        if not edges[index] <= value < edges[index + np.uintp(1)]:
            left, right = 0, last
            while left < right:
                middle = (left + right + 1) // 2
                left, right = (middle, right) if edges[middle] <= value else (left, middle - 1)
            index = np.uintp(left)
        tables[i & 3, index] += 1
