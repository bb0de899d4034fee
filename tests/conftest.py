import os
from pathlib import Path

import pytest

import tilestream as ts


@pytest.fixture(scope="session")
def engine():
    with ts.Engine(workers=2) as engine:
        yield engine


@pytest.fixture(scope="session")
def inline():
    with ts.Engine("inline") as engine:
        yield engine


@pytest.fixture(scope="session")
def samples():
    if "TILESTREAM_SAMPLES" not in os.environ:
        pytest.skip("TILESTREAM_SAMPLES does not name the folder of real files")
    return Path(os.environ["TILESTREAM_SAMPLES"])
