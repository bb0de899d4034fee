"""The tools that suites share."""

import tilestream as ts
from benchmarks.machine import CORES


def engine() -> ts.Engine:
    return ts.Engine(workers=CORES, device="cpu")
