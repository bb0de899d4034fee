"""The driver that the `ray up` test submits. A host is cut off once it has taken part."""

import json
import re
import socket
import time
import urllib.request
from pathlib import Path

import numpy as np

import tilestream as ts
from tilestream.testing import SlowConsumer

DATA = Path("/srv/data")


def stall_on_two(frames):
    if socket.gethostname() == "two":
        with (DATA / "blocks").open("a") as log:
            log.write("x")
        if (DATA / "blocks").stat().st_size > 6:
            (DATA / "ready").touch()
            while not (DATA / "cut").exists():
                time.sleep(0.1)
    time.sleep(0.2)
    return frames


def metrics():
    token = (Path.home() / ".ray/auth_token").read_text().strip()
    request = urllib.request.Request("http://head:8080/metrics")
    request.add_header("Authorization", f"Bearer {token}")
    with urllib.request.urlopen(request) as page:
        return dict(re.findall(r"^(ray_tilestream_\w+)\{.*\} (.*)$", page.read().decode(), re.M))


def main():
    scan, facts = ts.open(DATA / "scan.npy"), {}
    with ts.Engine("auto", workers=3) as engine:
        np.save(private := Path.home() / "private.npy", np.ones((2, 2, 2)))
        try:
            engine.run(ts.open(private), ts.Sum())
        except ts.SourceError as error:
            facts["unseen"] = str(error)
        consumers = {
            "sum": ts.Sum(),
            "frames": SlowConsumer(0),
            "copy": ts.WriteHDF5(DATA / "copy.h5"),
        }
        view = scan.map(stall_on_two, dtype=scan.dtype, sig_shape=scan.sig_shape)
        job = engine.submit(view, consumers, partition_size="512KiB")
        results = job.result()
        np.savez(DATA / "results.npz", sum=results["sum"], frames=results["frames"])
        time.sleep(15)  # Ray exports every ten seconds
        facts |= {"readers": job.report.partitions_by_reader, "metrics": metrics()}
        facts |= {"seconds": job.report.seconds, "retries": job.report.retries}
    (DATA / "facts.json").write_text(json.dumps(facts))


if __name__ == "__main__":
    main()
