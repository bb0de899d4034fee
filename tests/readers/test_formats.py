import subprocess
import sys

import numpy as np
import pytest

from tests.readers.checks import assert_reads, noise
from tilestream.core.errors import SourceError, TilestreamWarning
from tilestream.readers import files, formats
from tilestream.readers.formats import open_source

DATA = noise((4, 3, 5))


def save(path, data=DATA):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as stream:
        np.save(stream, data)
    return path


@pytest.mark.parametrize("name", ["é ü/my scan.NPY", "a[1]*?.npy", "no suffix", "scan.dat"])
def test_awkward_relative_names(tmp_path, monkeypatch, name):
    save(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    sources = open_source(name), open_source(f"~/{name}")
    monkeypatch.chdir("/")
    for source in sources:
        assert source.files == (str(tmp_path / name),)
        assert_reads(source, DATA, rounds=0)


def test_globs_and_folders_count_naturally_and_lists_keep_their_order(tmp_path):
    folder = tmp_path / "run [2]"
    paths = [
        save(folder / f"f{n}.npy", frame) for n, frame in zip((1, 2, 10, 11), DATA, strict=True)
    ]
    (folder / "._f1.npy").write_text("macOS leaves these")
    (folder / "notes.xml").write_text("<notes/>")
    assert_reads(open_source(folder), DATA)
    assert_reads(open_source(folder / "f*.npy"), DATA)
    assert_reads(open_source(paths[::-1] + paths[:1]), DATA[[3, 2, 1, 0, 0]])


def test_files_of_different_layouts_join_along_the_first_axis(tmp_path):
    data = noise((7, 2, 3, 5))
    save(tmp_path / "1.npy", data[:2].astype(">u2"))
    save(tmp_path / "2.npy", np.asfortranarray(data[2:5]))
    save(tmp_path / "3.npy", data[5:])
    source = open_source(tmp_path)
    assert_reads(source, data, rounds=20)
    assert source.chunks[0] == (1, 1, 3, 1, 1)


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        ("absent.npy", {}, "absent.npy cannot be read: No such file"),
        ("*.mrc", {}, "No file matches"),
        ("empty", {}, "empty holds no files"),
        ("text.txt", {}, 'text.txt is of no known format.*format="raw"'),
        ("a.npy", {"format": "jpeg"}, "'jpeg' is unknown.*npy"),
        ("a.npy", {"key": "data"}, "a.npy.* no option 'key'"),
        ("a.npy", {"nav_shpae": (2, 2)}, "no option 'nav_shpae'"),
        ("a.npy", {"dtype": "u1", "sig_shape": (1, 1)}, "no option 'dtype'"),
        ("a.npy", {"format": "mib"}, "a.npy has no Merlin"),
        ("*.npy", {}, r"b.npy holds float32.*a.npy holds uint16"),
        ("a.*", {}, "a.tif is tiff"),
        ("a.tif", {}, "a.tif cannot be read as TIFF"),
    ],
)
def test_refusals(tmp_path, given, options, message):
    save(tmp_path / "a.npy"), save(tmp_path / "b.npy", DATA.astype("f4")), save(tmp_path / "a.tif")
    (tmp_path / "empty").mkdir()
    (tmp_path / "text.txt").write_text("words")
    with pytest.raises(SourceError, match=message):
        open_source(tmp_path / given, **options)


@pytest.mark.parametrize("given", [[], [[1, 2], [3, 4]], "", None, 7, {"a": 1}, b"a.npy"])
def test_what_is_no_source_is_refused(given):
    with pytest.raises(SourceError):
        open_source(given)


def test_the_file_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILES", 2)
    paths = [save(tmp_path / f"{n}.npy") for n in range(3)]
    for given in (paths, tmp_path, tmp_path / "*"):
        with pytest.raises(SourceError, match="limit of 2 files"):
            open_source(given)


PLUGIN = """
import numpy as np
from tilestream.readers.files import Stamp
from tilestream.readers.formats import Format
from tilestream.readers.ranges import array_source

def open_source(path, *, frames=4):
    return array_source(Stamp.of(path), 4, (frames, 3, 5), np.dtype("<u2"), sig_dims=2)

FORMAT = Format(open_source, suffixes=(".acme",), magic=((0, b"ACME"),))
"""


def test_another_package_adds_a_format(tmp_path, monkeypatch, request):
    (tmp_path / "acme_plugin.py").write_text(PLUGIN)
    (info := tmp_path / "acme-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    entries = "[tilestream.formats]\nacme = acme_plugin:FORMAT\nbroken = absent_module:FORMAT\n"
    (info / "entry_points.txt").write_text(entries)
    monkeypatch.syspath_prepend(tmp_path)
    formats._plugins.cache_clear()
    request.addfinalizer(formats._plugins.cache_clear)
    for name in ("a.ACME", "b"):
        (tmp_path / name).write_bytes(b"ACME" + DATA.tobytes())
    with pytest.warns(TilestreamWarning, match="'broken'"):
        assert_reads(open_source(tmp_path / "a.ACME"), DATA)
    assert_reads(open_source(tmp_path / "b", frames=2), DATA[:2])


def test_opening_imports_nothing_heavy(tmp_path):
    code = (
        "import sys; from tilestream.readers.formats import open_source; open_source(sys.argv[1]);"
        "print({'numba', 'ray', 'zarr', 'dask', 'scipy', 'h5py'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", code, save(tmp_path / "a.npy")]
    assert subprocess.check_output(command, text=True).strip() == "set()"
