"""The shipped cluster.yaml, on three hosts made of namespaces. Opt in, as root, with

    TILESTREAM_WHEELS=examples/cluster/wheels pytest tests/cluster/test_ray_up.py

It needs sshd, rsync, iproute2, util-linux, and a system python3 that those wheels suit.
"""

import json
import os
import shlex
import shutil
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilestream as ts
from tests.cluster.hosts import ADDRESSES, Hosts
from tests.consumers.writers.driving import counts, read
from tests.helpers import eventually

CHECKOUT = Path(__file__).parents[2]
FILLED_IN = {
    "192.0.2.10": ADDRESSES["head"],
    "192.0.2.11": ADDRESSES["one"],
    "192.0.2.12": ADDRESSES["two"],
    "YOUR_USER": "root",
    "~/.ssh/tilestream_cluster": "/run/key",
    "./examples/cluster/wheels": "/srv/wheels",
}
RAY = f"cd /srv/checkout && RAY_USAGE_STATS_ENABLED=0 {shlex.quote(sys.prefix)}/bin/ray"
CONFIG = "/srv/data/cluster.yaml"
SRUN = """#!/bin/bash
while [[ $1 == --* ]]; do shift; done
exec ssh -i /run/key -o StrictHostKeyChecking=no one \\
  $(env | grep ^RAY_) tilestream-node/venv/bin/"$@"
"""
SCAN = counts((32, 32, 128, 128))


def test_the_shipped_file_is_valid():
    import yaml
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = yaml.safe_load((CHECKOUT / "cluster.yaml").read_text())
    validate_config(prepare_config(config))
    assert all((CHECKOUT / path).exists() for path in config["file_mounts"].values())


@pytest.mark.skipif("TILESTREAM_WHEELS" not in os.environ, reason="TILESTREAM_WHEELS is not set")
@pytest.mark.timeout(1800)
def test_up_a_job_with_a_host_cut_off_and_down(tmp_path):
    wheels = Path(os.environ["TILESTREAM_WHEELS"]).absolute()
    with closing(Hosts(tmp_path, CHECKOUT, wheels)) as hosts:
        go_up(hosts)
        run_the_example(hosts)
        run_with_a_host_cut_off(hosts)
        go_down(hosts)
        run_the_slurm_script(hosts)


def go_up(hosts):
    text = (CHECKOUT / "cluster.yaml").read_text()
    for shipped, own in FILLED_IN.items():
        assert text.count(shipped) == 1
        text = text.replace(shipped, own)
    (hosts.data / "cluster.yaml").write_text(text)
    np.save(hosts.data / "scan.npy", SCAN)
    hosts.run("laptop", f"{RAY} up --yes {CONFIG}")


def run_the_example(hosts):
    arguments = "/srv/data/scan.npy /srv/data/example.h5 --nodes=3"
    hosts.run("laptop", f"{RAY} submit {CONFIG} examples/cluster/driver.py -- {arguments}")
    results = ts.load(hosts.data / "example.h5")
    assert_allclose(results["mean"], SCAN.mean(axis=(0, 1)))
    assert_array_equal(results["intensity"], SCAN.sum(axis=(2, 3)))
    ask = f"import ray; ray._raylet.GcsClient('{ADDRESSES['head']}:6379').internal_kv_keys(b'')"
    stranger = f'! RAY_AUTH_TOKEN=wrong tilestream-node/venv/bin/python -c "{ask}"'
    assert "Authentication" in hosts.run("one", stranger)


def run_with_a_host_cut_off(hosts):
    with hosts.start("laptop", f"{RAY} submit {CONFIG} tests/cluster/cut_off_job.py") as job:
        eventually(lambda: (hosts.data / "ready").exists() or job.poll() is not None, 300)
        hosts.cut_off("two")
        (hosts.data / "cut").touch()
    assert job.returncode == 0
    results = np.load(hosts.data / "results.npz")
    assert_array_equal(results["sum"], SCAN.sum(axis=(0, 1)))
    assert sorted(results["frames"]) == list(range(1024))
    assert_array_equal(read(hosts.data / "copy.h5"), SCAN)
    print(facts := json.loads((hosts.data / "facts.json").read_text()))
    assert {reader.split()[0] for reader in facts["readers"]} == {"head", "one", "two"}
    assert "cannot see /srv/home/private.npy" in facts["unseen"]
    assert float(facts["metrics"]["ray_tilestream_read_bytes_total"]) >= SCAN.nbytes


def run_the_slurm_script(hosts):
    """With no SLURM: its variables are set here, and `srun` is ssh."""
    shutil.copytree(CHECKOUT / "examples", hosts.data / "examples", ignore=lambda *_: ["wheels"])
    (hosts.data / "srun").write_text(SRUN)
    (hosts.data / "srun").chmod(0o755)
    output = hosts.run(
        "head",
        "cd /srv/data && PATH=$PWD:~/tilestream-node/venv/bin:$PATH SLURMD_NODENAME=head "
        "SLURM_JOB_ID=7 SLURM_JOB_NUM_NODES=2 SLURM_CPUS_PER_TASK=1 SLURM_MEM_PER_NODE=2048 "
        "examples/cluster/slurm.sh scan.npy slurm.h5 >slurm.log 2>&1; cat slurm.log",
    )
    assert "go to 2 readers" in output, output
    assert_allclose(ts.load(hosts.data / "slurm.h5")["mean"], SCAN.mean(axis=(0, 1)))
    eventually(lambda: not runs_ray(hosts, "head"))


def runs_ray(hosts, name):
    return any("ray" in each or "gcs" in each for each in hosts.programs(name))


def go_down(hosts):
    hosts.run("laptop", f"{RAY} down --yes {CONFIG}")
    for name in ("head", "one", "two"):  # the workers end when they miss the head
        eventually(lambda name=name: not runs_ray(hosts, name), 300)
