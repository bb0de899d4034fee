import shutil
import sys

import pytest

import tilestream as ts
from tests.manual.files import MAKERS


@pytest.fixture(scope="package")
def example_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    for make in MAKERS:
        make(folder)
    return folder


@pytest.fixture
def beside_example_files(example_files, tmp_path, monkeypatch):
    shutil.copytree(example_files, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])


@pytest.fixture(scope="package", autouse=True)
def one_default_engine(engine):
    """It stays warm from page to page, on the Ray that the other tests use."""
    yield
    ts.shutdown()
