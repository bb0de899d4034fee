import json
import os
import re
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
from scipy import ndimage, sparse

import tilestream as ts

CODE = """
from dataclasses import dataclass
import tilestream as ts

def count(frame, above: float):
    return (frame > above).sum()

@dataclass
class Corner(ts.PerFrame):
    row: int = 0

    def compute(self, tile):
        return tile.data[:, self.row, 0]
"""
PIPELINE = """\
version: 1  # 5 µm
source:
  path: ..\\scan.npy
  nav_shape: [4, 16]
views:
  - crop: [1:7, 2:]
  - correct: {dark: 1e-0, gain: gain.npy}
  - map: {fn: {scipy.ndimage:median_filter: {size: [1, 3, 3]}}}
consumers:
  mean: Mean
  adf:
    Masks: {ring: [1, 2]}
  both:
    Masks: [{disk: 1}, {box: [0:2]}]
  matrix:
    Masks: matrix.npz
  bright:
    MapFrames:
      fn: {code.py:count: {above: 1000}}
  corner:
    code.py:Corner: {row: 2}
  copy:
    WriteHDF5: copy.h5
  hits:
    WriteParquet: {path: hits.parquet, table: {Sparsify: 1500}}
engine: {workers: 2, memory: 8MiB}
run: {fuse: true}
output: results.h5
"""


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_a_whole_pipeline_from_another_folder(cli, scan, encoding, newline):
    (folder := Path("job")).mkdir()
    (folder / "code.py").write_text(CODE)
    (folder / "p.yaml").write_text(PIPELINE, encoding, newline=newline)
    np.save(folder / "gain.npy", np.full((6, 6), 2.0))
    sparse.save_npz(folder / "matrix.npz", sparse.eye_array(3, 36, format="csr"))
    before = sorted(os.listdir(folder))
    assert json.loads(cli("check job/p.yaml --json").stdout)["dataset"]["shape"] == [4, 16, 6, 6]
    assert sorted(os.listdir(folder)) == before

    cli("run job/p.yaml --plot here.png")
    frames = (scan.reshape(4, 16, 8, 8)[..., 1:7, 2:] - 1.0) * 2
    frames = ndimage.median_filter(frames, (1, 1, 3, 3))
    out = ts.load(folder / "results.h5")
    np.testing.assert_allclose(out["mean"], frames.mean((0, 1)))
    np.testing.assert_allclose(out["adf"], frames[..., ts.masks.ring((6, 6), 1, 2)].sum(-1))
    np.testing.assert_allclose(out["both"][..., 1], frames[..., :2, :].sum((2, 3)))
    np.testing.assert_allclose(out["matrix"], frames[..., 0, :3])
    np.testing.assert_array_equal(out["bright"], (frames > 1000).sum((2, 3)))
    np.testing.assert_array_equal(out["corner"], frames[..., 2, 0])
    np.testing.assert_array_equal(ts.open(out["copy"])[...], frames)
    assert pyarrow.parquet.read_table(folder / "hits.parquet").num_rows == (frames > 1500).sum()
    assert out.provenance["pipeline"]["consumers"]["mean"] == "Mean"
    assert Path("here.png").exists()


def test_flags_give_the_same_description_as_a_file(cli, scan):
    flags = "scan.npy --crop 1:7 --bin 2 --ring 0 1 --com-rotation 30 --stats"
    Path("p.yaml").write_text(cli(f"check {flags} --yaml").stdout)
    by_file, by_flags = (json.loads(cli(f"run {x} --json").stdout) for x in ("p.yaml", flags))
    assert by_file["results"] == by_flags["results"]
    np.save("other.npy", 2 * scan)
    other = json.loads(cli("run p.yaml other.npy --json").stdout)
    assert other["results"]["stats"]["sum"] == 2 * by_file["results"]["stats"]["sum"]
    assert "Write it in the file" in cli("run p.yaml --sum", 2).stderr


def test_a_no_break_space_is_named(cli, scan):
    Path("p.yaml").write_text("version:\xa01\nsource:\n  path: scan.npy\n", "utf-8")
    assert "no-break spaces" in cli("check p.yaml", 1).stderr


def test_a_failed_run_resumes_from_its_checkpoint(cli, scan):
    Path("mine.py").write_text(
        "import os, time\n"
        "def note(frame):\n"
        "    with open('calls', 'a') as calls:\n"
        "        calls.write('.')\n"
        "    if os.path.getsize('calls') == 50:\n"
        "        time.sleep(0.3)\n"
        "        raise OSError\n"
        "    return frame.max()\n"
    )
    line = "run scan.npy --map-frames mine.py:note --checkpoint kept --partition-size 1KiB -o a.h5"
    cli(f"{line} --workers 1", 1)
    Path("calls").write_text("." * 100)
    cli(line)
    np.testing.assert_array_equal(ts.load("a.h5")["map_frames"], scan.max((2, 3)))
    assert Path("calls").stat().st_size - 100 < 64


START = "version: 1\nsource: scan.npy\n"
SUM = "consumers: {s: Sum}\n"
ALIASES = "a0: &a0 [1, 1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "expected the keys version, source and consumers"),
        ("source: scan.npy\n" + SUM, "version: the format version is missing"),
        ("version: 2\nnew: 1", "Upgrade tilestream"),
        (START + "consumer: {}", "consumer: unknown key. Did you mean 'consumers'?"),
        (START, "consumers: there are none"),
        (START + "consumers: [Sum]", "consumers: expected names with values"),
        (START + "consumers: {c: center_of_mass}", "consumers.c: .* Did you mean 'CenterOfMass'?"),
        (
            START + "consumers: {c: {CenterOfMass: {rotaton: 3}}}",
            "consumers.c.CenterOfMass.rotaton: unknown key. Did you mean 'rotation'?",
        ),
        (START + "consumers: {c: {CenterOfMass: {flip_y: no}}}", "flip_y: expected true or false"),
        (START + "consumers: {c: Masks}", "consumers.c.Masks: 'masks' is missing"),
        (START + "consumers: {c: {Masks: {masks: {rign: 2}}}}", "Did you mean 'ring'?"),
        (START + "consumers: {c: {Masks: {rign: [1, 2]}}}", "Did you mean 'ring'?"),
        (START + "consumers: {c: {Masks: [[1, 2]]}}", "consumers.c: Masks of shape"),
        (START + "consumers: {c: {MapFrames: numpy:summ}}", "fn: .* Did you mean 'sum'?"),
        (START + "consumers: {c: {MapFrames: absent.py:f}}", "there is no file"),
        (START + "consumers: {a/b: Sum}\noutput: o.h5", "cannot be saved as 'a/b'"),
        (START + "consumers: {c: {WriteHDF5: o.h5}}\noutput: o.h5", "also another output"),
        (
            START + SUM + "views: [{bin: 2}, {corect: {}}]",
            r"views\[1\]: .* Did you mean 'correct'?",
        ),
        (START + SUM + "views: [{bin: 2, crop: 1:2}]", r"views\[0\]: expected one name"),
        (START + SUM + "engine: {worker: 2}", "engine.worker: .* Did you mean 'workers'?"),
        ("version: 1\nsource: {path: scan.npy, navshape: 3}\n" + SUM, "Did you mean 'nav_shape'?"),
        ("version: 1\nsource: {paht: scan.npy}\n" + SUM, "source.paht: .* Did you mean 'path'?"),
        (START + "consumers:\n  s: Sum\n  s: Mean", "line 5, .*duplicate key"),
        (START + "consumers:\n\ts: Sum", "line 4, .*not tabs"),
        ('version: 1\nsource: "C:\\data"', "single quotes"),
        (START + "consumers: !!python/name:os.getcwd ''", "line 3"),
        (START + "# \xb5m", "Save it as UTF-8"),
        pytest.param(ALIASES, "expands past the limit", id="aliases"),
    ],
)
def test_a_mistake_names_its_key_and_cause(cli, scan, text, words):
    Path("p.yaml").write_text(text, "cp1252")
    (line,) = cli("check p.yaml", 1).stderr.splitlines()
    assert line.startswith("Error: p.yaml")
    assert re.search(words, line)
