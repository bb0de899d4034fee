"""The tests of `tests/consumers`, with their tiles on a GPU and their engines on device="gpu".

Without a card they are skipped. TILESTREAM_SLOW=1 runs those that need no Ray on the stand-in.
"""

import dataclasses
import os
from importlib import import_module

import pytest

import tilestream as ts
from tests.consumers import folding
from tests.gpu.devices import STANDIN, has_card
from tilestream.actors.parcel import Parcel
from tilestream.consumers.base import has_twin
from tilestream.core.backends import backend_of, has_cuda_kernels

if not (has_card() or os.environ.get("TILESTREAM_SLOW")):
    pytest.skip("There is no GPU, or no CuPy", allow_module_level=True)

SUITE = "center_of_mass extremes histogram on_engine radial sparsify stats sums virtual_detectors"
for module in SUITE.split():
    for name, test in vars(import_module(f"tests.consumers.test_{module}")).items():
        if name.startswith("test_"):
            globals()[f"test_{module}_{name[5:]}"] = test


@pytest.fixture(scope="module")
def engine(cupy):
    if cupy.__file__.startswith(STANDIN):
        pytest.skip("This Ray has no GPU for the stand-in")
    with ts.Engine(workers=2, device="gpu") as engine:
        yield engine


@pytest.fixture(scope="module")
def inline(cupy):
    with ts.Engine("inline", device="gpu") as engine:
        yield engine


@pytest.fixture(autouse=True)
def tiles_on_the_gpu(cupy, monkeypatch):
    if cupy.__file__.startswith(STANDIN) and not os.environ.get("TILESTREAM_SLOW"):
        pytest.skip("TILESTREAM_SLOW is not set")

    def fed(reduction, state, tiles):
        for tile in tiles:
            dense = backend_of(tile.data) == "numpy"
            if dense and has_twin(reduction) and has_cuda_kernels(tile.data.dtype):
                tile = dataclasses.replace(tile, data=cupy.asarray(tile.data))
            state = reduction.add(state, tile)
        return Parcel.pack(state, on_host=True).unpack()

    monkeypatch.setattr(folding, "fed", fed)
