"""Summaries of flat arrays of values. They are small, and come back to the host."""

from typing import Any

import cupy
import numpy as np

from tilestream.core.shapes import Array
from tilestream.kernels.cuda.launching import THREADS, Kernel

_LARGEST = np.finfo(np.float64).max


def _blocks(values: Any) -> int:
    """Enough to fill any card. It follows from the size alone, and so does the order of sums."""
    return int(min(-(-values.size // (32 * THREADS)), 2048))


def _run(name: str, values: Any, *arguments: Any) -> None:
    threads = _blocks(values) * THREADS
    Kernel("values", name)((values.dtype, float), threads, values, values.size, *arguments)


def summarise(values: Any) -> tuple[float, float, float, int]:
    """The least, greatest, sum and count of the finite values, as Python's numbers."""
    floats = values.dtype.kind == "f"
    beyond = np.inf if floats else 2.0**62
    rows = cupy.empty((_blocks(values), 4), np.float64 if floats else np.int64)
    _run("summarise", values, -beyond, beyond, rows)
    lows, highs, sums, counts = rows.get().T.tolist()
    return min(lows), max(highs), sum(sums), int(sum(counts))


def count_values(values: Any, low: Any, tables: Array) -> None:
    counts = cupy.zeros(tables.shape[1], np.int64)
    _run("count_values", values, low, counts)
    tables[0] += counts.get()


def count_bins(values: Any, edges: Array, tables: Array) -> None:
    counts = cupy.zeros(tables.shape[1], np.int64)
    low, high = max(edges[0], -_LARGEST), min(edges[-1], _LARGEST)  # Inf never counts
    _run("count_bins", values, cupy.asarray(edges, np.float64), counts.size, low, high, counts)
    tables[0] += counts.get()
