"""Several Ray nodes on this machine: on loopback, behind a token, and contacting no one.

A process can join one Ray only, and pytest's has a private one. So the cluster and its driver are
in a process of their own, to which `on_cluster` sends the body of a test.
"""

import contextlib
import functools
import multiprocessing
import os
import secrets
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import psutil

import tilestream as ts
from tests.helpers import eventually

_CONFIG = {
    # A killed node refuses connections at once, so this does not take a slow one for dead.
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 200,
    "metrics_report_interval_ms": 1000,
    "worker_niceness": 0,
    "enable_worker_prestart": False,
}


class Nodes:
    """A head and one more node with a CPU each, and an engine with a reader on both."""

    def __init__(self, folder):
        import ray
        from ray.cluster_utils import Cluster

        from tilestream.actors.head import QuietNode

        self.folder, self._cluster = folder, Cluster()
        with mock.patch("ray._private.node.Node", QuietNode):
            self.head = self._cluster.add_node(
                include_dashboard=False, no_monitor=True, _system_config=_CONFIG
            )
        self.other = self.add()
        self.address = self._cluster.address
        ray.init(self.address, logging_level="ERROR", log_to_driver=False)
        self.engine = ts.Engine(memory="1MiB")

    def add(self, startup="", **options):
        """`startup` is Python that each process of the node runs first."""
        site = Path(tempfile.mkdtemp(dir=self.folder))
        (site / "sitecustomize.py").write_text(startup)
        path = os.pathsep.join([str(site), os.environ["PYTHONPATH"]])
        with mock.patch.dict(os.environ, PYTHONPATH=path):
            return self._cluster.add_node(**options)

    def kill(self, node):
        """As a power cut would: no process of it says goodbye."""
        end_family(node.all_processes["raylet"][0].process.pid)
        self._cluster.remove_node(node, allow_graceful=False)

    @contextlib.contextmanager
    def extra(self, startup="", **options):
        import ray

        node = self.add(startup, **options)
        try:
            yield node
        finally:
            self.kill(node)
            eventually(lambda: sum(each["Alive"] for each in ray.nodes()) == 2)


def end_family(pid):
    parent = psutil.Process(pid)
    for process in [parent, *parent.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


_nodes = None


def _start(folder, path):
    global _nodes
    for name in [name for name in os.environ if name.startswith("RAY_")]:
        del os.environ[name]
    assert "ray" not in sys.modules, "it reads these on import"
    os.environ.update(
        HOME=folder,
        PYTHONPATH=path,
        RAY_TMPDIR=folder,  # for the file that would lead a bare ray.init() here, too
        RAY_AUTH_TOKEN=secrets.token_hex(32),
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_raylet_start_wait_time_s="120",  # on a busy machine
    )
    _nodes = Nodes(Path(folder))


def _run(module, name, arguments):
    __import__(module)
    getattr(sys.modules[module], name).body(_nodes, **arguments)


@contextlib.contextmanager
def driver():
    with tempfile.TemporaryDirectory(prefix="ts", dir="/tmp") as folder:  # short, for sockets
        pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        pid = pool.submit(os.getpid).result()
        try:
            pool.submit(_start, folder, os.pathsep.join(sys.path)).result()
            yield lambda test, arguments: pool.submit(
                _run, test.__module__, test.__name__, arguments
            ).result()
        finally:
            end_family(pid)
            pool.shutdown()


def on_cluster(body):
    """Run a test in the driver. There, its first argument, `nodes`, is the `Nodes`."""

    @functools.wraps(body)
    def test(nodes, **arguments):
        nodes(body, arguments)

    test.body = body
    return test
