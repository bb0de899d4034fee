import os
import subprocess
import sys
from pathlib import Path


def test_damaged_chunks_stay_inside_their_buffers(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "tests.readers.codecs.fuzz"],
        cwd=Path(__file__).parents[3],
        env=os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=150,
    )
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) > 10_000
