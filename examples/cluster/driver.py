"""Reduce a scan on the Ray cluster that this host is part of. Run again, it resumes."""

import argparse
import os
import sys
import time

import ray

import tilestream as ts


def wait_for_nodes(count: int, seconds: float = 900) -> None:
    """Nodes may join mid-job, but a job is cut into partitions for those that it starts with."""
    deadline = time.monotonic() + seconds
    while (up := sum(node["Alive"] for node in ray.nodes())) < count:
        if time.monotonic() > deadline:
            sys.exit(f"Only {up} of {count} nodes came up in {seconds:.0f} s.")
        time.sleep(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", help="a path that every node sees")
    parser.add_argument("results", help="the HDF5 file to write")
    parser.add_argument("--nodes", type=int, default=1, help="how many nodes to wait for")
    options = parser.parse_args()
    if os.path.exists(options.results):
        sys.exit(f"{options.results} already exists.")

    scan = ts.open(options.scan)
    with ts.Engine("auto") as engine:
        wait_for_nodes(options.nodes)
        job = engine.submit(
            scan,
            {"mean": ts.Mean(), "intensity": ts.FrameSum()},
            checkpoint=f"{options.results}.checkpoint",
        )
        print(job.plan)
        ts.save(options.results, job.result(), scan)
        print(job.report)


if __name__ == "__main__":
    main()
