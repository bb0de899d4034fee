"""Inputs and jobs, against peers."""

from collections.abc import Iterator

import numpy as np

import tilestream as ts
from benchmarks import machine, tools
from benchmarks.cells import Bench, Cell, Entry, Race, no_tool
from benchmarks.files import Npy
from benchmarks.scans import Scan


def cells(bench: Bench) -> Iterator[Cell]:
    file = Npy(bench.data, Scan(bench.size))
    yield Race(
        "Sum, npy",
        file.scan.nbytes,
        Entry("tilestream", tools.engine, lambda engine: engine.run(ts.open(file.path), ts.Sum())),
        peers=[Entry("NumPy", no_tool, lambda _: np.load(file.path, "r").sum((0, 1)), target=2)],
        ceiling=Entry("reading", no_tool, lambda _: machine.read_through(file.path), target=0.7),
        needs=[file.make],
    )
