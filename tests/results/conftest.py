from dataclasses import replace

import numpy as np
import pytest

import tilestream as ts
from tilestream.core.meta import axis

AXES = [axis("ry", 2, 10, "nm"), axis("rx", 2, 0, "nm")]
AXES += [axis("ky", 0.5, -2, "$1/nm"), axis("kx", 0.5, -2, "$1/nm")]


@pytest.fixture(scope="session")
def data():
    return np.random.default_rng(0).integers(1, 1000, (8, 8, 8, 8), np.uint16)


@pytest.fixture(scope="session")
def scan(data):
    """Calibrated, with a scan and frames of one shape, and a first row that is unselected."""
    pipeline = ts.open(data).pipeline
    source = replace(pipeline.source, metadata={"axes": AXES})
    return ts.Dataset(replace(pipeline, source=source)).select(np.indices((8, 8))[0] > 0)


@pytest.fixture(scope="session")
def results(inline, scan):
    consumers = {
        "sum": ts.Sum(),
        "frame_sum": ts.FrameSum(),
        "stack": ts.Masks(np.ones((8, 8, 8))),
        "com": ts.CenterOfMass(),
        "radial": ts.RadialProfile(width=2),
        "stats": ts.Stats(),
        "histogram": ts.Histogram(4, (0, 1000)),
        "peaks": ts.MapFrames(lambda frame: {"at": np.argwhere(frame > 990)}),
    }
    return inline.run(scan, consumers)
