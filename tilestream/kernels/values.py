"""Summaries of flat arrays of values, whichever frames and pixels they came from."""

from typing import Any

import numpy as np

from tilestream.core.shapes import Array
from tilestream.kernels.jit import kernel

_LARGEST = np.finfo(np.float64).max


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
def float_stats(values: Array, low: Array, high: Array, sums: Array, counts: Array) -> None:
    """Fold the finite values of each column into its least, greatest, sum and count."""
    for row in range(len(values)):
        for i in range(values.shape[1]):
            value = values[row, i]
            finite = abs(value) < low.dtype.type(np.inf)
            low[i] = value if finite & (value < low[i]) else low[i]
            high[i] = value if finite & (value > high[i]) else high[i]
            sums[i] += value if finite else low.dtype.type(0)
            counts[i] += finite


@kernel
def count_values(values: Array, low: Any, tables: Array) -> None:
    """Count each integer at `value - low`, in four tables in turn: equal ones need not wait."""
    body = len(values) // 4
    for i in range(body):
        for table in range(4):
            tables[table, np.uintp(values[4 * i + table] - low)] += 1
    for i in range(4 * body, len(values)):
        tables[0, np.uintp(values[i] - low)] += 1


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
