import os
import re
import subprocess
import sys
from pathlib import Path


def test_damaged_files_never_crash_hang_or_read_out_of_bounds(tmp_path):
    checked = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    command = [sys.executable, "-m", "tests.readers.fuzz_formats", tmp_path, "100", "0"]
    report = subprocess.check_output(command, env=checked, cwd=Path(__file__).parents[2], text=True)
    assert min(map(int, re.findall(r"\d+", report))) > 100
