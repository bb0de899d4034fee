import json
import re
import subprocess
import sys

import h5py
import numpy as np


def test_info_describes_the_storage(cli, scan):
    with h5py.File("scan.h5", "w") as file:
        file.create_dataset("frames", data=scan, chunks=(1, 2, 8, 8), compression="gzip")
        file["dark\x1b[2J"] = np.zeros((8, 8), np.float32)
    facts = json.loads(cli("info scan.h5 --json").stdout)
    assert (facts["shape"], facts["dtype"], facts["chunks"]) == ([8] * 4, "uint16", [1, 2, 8, 8])
    assert "gzip" in facts["codec"]
    assert facts["other_arrays"] == [{"key": "/dark\x1b[2J", "shape": [8, 8], "dtype": "float32"}]
    text = cli("info scan.h5").stdout
    assert "1 x 2 x 8 x 8" in text
    assert r"/dark\x1b[2J" in text


def test_an_ambiguous_file_lists_its_arrays_and_the_flag(cli, scan):
    with h5py.File("two.h5", "w") as file:
        file["a"] = file["b/c"] = scan
    lines = cli("info two.h5", 1).stderr.splitlines()
    assert lines[0].endswith("--key")
    assert lines[1:] == ["  /a (8, 8, 8, 8) uint16", "  /b/c (8, 8, 8, 8) uint16"]
    assert "/b/c" in cli("info two.h5 --key b/c").stdout


def test_source_flags_reach_the_format_and_warnings_are_one_line(cli, scan):
    scan.astype(">u2").tofile("scan.bin")
    result = cli("info scan.bin --dtype >u2 --sig-shape 4x16 --nav-shape 7 9 --json")
    assert json.loads(result.stdout)["shape"] == [7, 9, 4, 16]
    (warning,) = result.stderr.splitlines()
    assert warning.startswith("Warning: ")


def test_info_and_refusals_import_nothing_heavy(scan):
    script = """
import sys
from tilestream.cli import main
for args in (["info", "scan.npy"], ["run", "scan.npy", "--sum", "--ring", "6", "2"]):
    try:
        main(args)
    except SystemExit as exit:
        print("status", exit.code)
print("heavy", {"ray", "numba", "matplotlib", "pyarrow"} & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.splitlines()[-3:] == ["status 0", "status 1", "heavy set()"]


def test_every_real_file_that_opens_is_described(cli, samples):
    for entry in json.loads((samples / "manifest.json").read_text()):
        if entry.get("auto") and "raw" not in entry:
            assert f"\ndtype {entry['dtype']}\n" in re.sub(
                " +", " ", cli(f"info '{samples / entry['path']}'").stdout
            )
