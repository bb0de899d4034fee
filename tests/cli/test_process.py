"""The commands as processes of their own, on a private Ray."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil

import tilestream as ts

COMMAND = [sys.executable, "-m", "tilestream"]


def test_the_demo_replaces_an_earlier_one_and_shows_letters(tmp_path, process_environment):
    for name in ("tilestream-demo.h5", "tilestream-demo.png"):
        (tmp_path / name).write_text("earlier")
    done = subprocess.run(
        [*COMMAND, "demo"], cwd=tmp_path, env=process_environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "Made tilestream-demo.png" in done.stdout
    assert (tmp_path / "tilestream-demo.png").read_bytes().startswith(b"\x89PNG")
    scan = ts.open(tmp_path / "tilestream-demo.h5")
    assert scan.metadata["axes"][2]["units"] == "1/nm"
    beam = scan[:, :, 43:54, 43:54].sum((2, 3))
    assert 0.1 < np.mean(beam < 0.8 * beam[0, 0]) < 0.4


def test_a_reader_that_dies_makes_no_noise_and_prints_spare_the_json(scan, process_environment):
    Path("mine.py").write_text(
        "import os\n"
        "def once(frame):\n"
        "    print('working')\n"
        "    if not os.path.exists('died'):\n"
        "        open('died', 'w').close()\n"
        "        os._exit(1)\n"
        "    return frame.sum()\n"
    )
    flags = ["run", "scan.npy", "--map-frames", "mine.py:once", "--json", "--workers", "1"]
    done = subprocess.run(
        [*COMMAND, *flags], env=process_environment, capture_output=True, text=True
    )
    out = json.loads(done.stdout)
    assert (out["results"]["map_frames"]["total"], out["retries"]) == (scan.sum(), 1)
    assert all("working" in line for line in done.stderr.splitlines())


def test_ctrl_c_leaves_no_output_and_no_process(scan, process_environment):
    Path("mine.py").write_text(
        "import time\ndef stall(frames):\n    open('started', 'w').close()\n    time.sleep(600)\n"
    )
    flags = "convert scan.npy out.h5 --map mine.py:stall --map-dtype u2 --map-sig-shape 8 8"
    with psutil.Popen(
        [*COMMAND, *flags.split()],
        env=process_environment,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not Path("started").exists():
            time.sleep(0.05)
        family = process.children(recursive=True)
        process.send_signal(signal.SIGINT)
        error = process.communicate()[1]
    assert (process.returncode, error) == (130, "Interrupted.\n")
    assert sorted(os.listdir()) == ["mine.py", "scan.npy", "started"]
    alive = psutil.wait_procs(family, timeout=5)[1]
    assert not [each for each in alive if each.status() != psutil.STATUS_ZOMBIE]
