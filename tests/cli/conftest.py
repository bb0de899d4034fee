import os
import shlex
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from tilestream.cli import main


@pytest.fixture
def scan(tmp_path, monkeypatch):
    """scan.npy in the current folder. Its scan and its frames have one shape."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    data = np.random.default_rng(0).integers(1, 1000, (8, 8, 8, 8), np.uint16)
    np.save("scan.npy", data)
    return data


@pytest.fixture
def cli(monkeypatch):
    """Runs a command line in this process, with no Ray, and checks its status."""
    monkeypatch.delenv("TILESTREAM_DEBUG", raising=False)

    def run(line, status=0):
        args = shlex.split(line)
        inline = ["--address", "inline"] * (args[0] in ("run", "convert"))
        result = CliRunner().invoke(main, [*args, *inline], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def process_environment():
    return {k: v for k, v in os.environ.items() if k not in ("RAY_ADDRESS", "TILESTREAM_DEBUG")}
