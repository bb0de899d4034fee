import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from tests.readers.builders import write_hdr, write_mib
from tests.readers.checks import assert_reads, noise, read
from tilestream.core.errors import SourceError, TilestreamWarning
from tilestream.readers.formats import open_source

DTYPES = {1: "u1", 6: "u1", 12: "u2", 24: "u4"}


def counts(bits, quad, rows=256):
    return noise((3, 2 * rows, 512) if quad else (3, rows, 256), DTYPES[bits], 2**bits)


@pytest.mark.parametrize("bits", DTYPES)
@pytest.mark.parametrize("quad", [False, True])
@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("rows", [256, 8])
def test_every_mode(tmp_path, bits, quad, raw, rows):
    data = counts(bits, quad, rows)
    assert_reads(
        open_source(write_mib(tmp_path / "a.mib", data, bits, raw=raw, quad=quad)), data, 4
    )


LIBERTEM = """
import sys, numpy as np, libertem.api as lt
from libertem.io.dataset.base import BufferedBackend
from libertem.udf.raw import PickUDF
context = lt.Context.make_with("inline")
for path in sys.argv[1:]:
    scan = context.load("mib", path=path, nav_shape=(1,), io_backend=BufferedBackend())
    np.save(path, context.run_udf(scan, PickUDF(), roi=np.ones(1, bool))["intensity"].raw_data)
"""


def test_libertem_reads_the_built_raw_files_alike(tmp_path):
    """Real files cover only 1-bit raw mode, so this ties the builder to another reader."""
    if not find_spec("libertem"):
        pytest.skip("LiberTEM is not installed")
    paths = []
    for bits, quad in [(6, False), (12, False), (24, False), (6, True), (12, True)]:
        frame = counts(bits, quad)[:1].astype("u2")  # LiberTEM keeps 16 of the 24 bits
        paths.append(write_mib(tmp_path / f"{bits}{quad}.mib", frame, bits, raw=True, quad=quad))
    uncompiled = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    subprocess.run([sys.executable, "-c", LIBERTEM, *paths], env=uncompiled, check=True)
    for path in paths:
        np.testing.assert_array_equal(read(open_source(path)), np.load(f"{path}.npy"))


@pytest.fixture
def many(tmp_path):
    """Twelve files of two frames, whose acquisition's name itself ends in a digit."""
    data = noise((24, 4, 64))
    for number in range(12):
        part = data[2 * number : 2 * number + 2]
        write_mib(tmp_path / f"scan [a]_7{number + 1}.mib", part, first=2 * number + 1)
    write_hdr(tmp_path / "scan [a]_7.hdr", 24, per_trigger=6)
    return data


@pytest.mark.parametrize("name", ["scan [a]_7.hdr", "scan [a]_71.mib", "scan [a]_712.mib", "*", ""])
def test_any_file_opens_the_whole_acquisition(tmp_path, many, name):
    source = open_source(tmp_path / name)
    assert_reads(source, many)
    assert source.scan_shape == (4, 6)
    assert source.metadata["exposure_time_s"] == 0.001


def test_a_list_is_just_those_files(tmp_path, many):
    assert_reads(open_source([tmp_path / "scan [a]_71.mib"]), many[:2])
    with pytest.warns(TilestreamWarning, match="starts with frame 17"):
        source = open_source([tmp_path / f"scan [a]_7{number}.mib" for number in (1, 2, 9, 5)])
    assert_reads(source, many[[0, 1, 2, 3, 16, 17, 8, 9]])
    assert source.scan_shape is None


@pytest.mark.parametrize("number", [1, 5])
def test_a_missing_file_is_an_error_even_with_partial(tmp_path, many, number):
    os.remove(tmp_path / f"scan [a]_7{number}.mib")
    with pytest.raises(SourceError, match=rf"missing.*_7{number + 1}\.mib"):
        open_source(tmp_path / "scan [a]_7.hdr", partial=True)


@pytest.mark.parametrize(("size", "frames"), [(None, 22), (1000, 23)])
def test_a_stopped_scan_needs_partial(tmp_path, many, size, frames):
    last = tmp_path / "scan [a]_712.mib"
    os.truncate(last, size) if size else os.remove(last)
    with pytest.raises(SourceError, match=r"_71[12]\.mib.*partial=True"):
        open_source(tmp_path / "scan [a]_7.hdr")
    assert_reads(open_source(tmp_path / "scan [a]_7.hdr", partial=True), many[:frames])


@pytest.mark.parametrize("with_hdr", [False, True])
def test_separate_acquisitions_with_numbered_names_stay_apart(tmp_path, with_hdr):
    data = noise((3, 2, 4, 64))
    for frames, stem in zip(data, ("run1", "run2", "run12"), strict=True):
        write_mib(tmp_path / f"{stem}.mib", frames)
        if with_hdr:
            write_hdr(tmp_path / f"{stem}.hdr", 2)
    assert_reads(open_source(tmp_path / "run1.mib"), data[0])
    assert_reads(open_source(tmp_path / "run12.mib"), data[2])
    assert_reads(open_source(tmp_path / "run*.mib"), data.reshape(6, 4, 64))


@pytest.mark.parametrize(("scan", "shape"), [("3", (2, 3)), ("256", None)])
def test_the_scan_comes_from_an_upper_case_hdr(tmp_path, scan, shape):
    write_mib(tmp_path / "A.MIB", noise((6, 4, 64)))
    write_hdr(tmp_path / "A.HDR", 6, more=f"ScanX:\t{scan}\nScanY:\t2\n")
    assert open_source(tmp_path / "A.MIB").scan_shape == shape
    assert open_source(tmp_path / "A.HDR").scan_shape == shape


def test_a_hdr_without_data_names_what_is_missing(tmp_path):
    with pytest.raises(SourceError, match=r"a\.mib, which is missing"):
        open_source(write_hdr(tmp_path / "a.hdr", 6))
