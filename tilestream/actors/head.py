"""The process that owns a private Ray. Run as `python -m tilestream.actors.head FOLDER SETTINGS`.

It prints the address, and when its input ends, as it does however its parent dies, it ends all
that it started and removes the folder.
"""

import contextlib
import json
import os
import shutil
import signal
import sys
import threading
from typing import Any

import psutil
from ray._private.log_monitor import LogMonitor, is_proc_alive
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.utils import get_num_cpus


class QuietNode(Node):
    def start_api_server(self, *args: Any, **options: Any) -> None:
        """Leave it out: it asks cloud metadata services where it runs, whatever the settings."""

    def start_log_monitor(self) -> None:
        """It passes on what workers print. As a thread, it saves importing Ray once more."""
        logs, gcs = self.get_logs_dir_path(), self.get_gcs_client()  # type: ignore[no-untyped-call]
        monitor = LogMonitor(self.node_ip_address, logs, gcs, is_proc_alive)
        threading.Thread(target=monitor.run, daemon=True).start()


def usable_cpus() -> int:
    """What the container's quota allows, and no more than this process may be scheduled on."""
    quota = get_num_cpus(override_docker_cpu_warning=True)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else quota
    return max(int(min(quota, allowed)), 1)


def main(folder: str, settings: dict[str, Any]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        parameters = RayParams(
            num_cpus=usable_cpus(),
            temp_dir=os.path.join(folder, "r"),  # Ray opens this one to all users
            include_dashboard=False,
            no_monitor=True,
            _system_config=settings,
        )
        node = QuietNode(parameters, head=True, shutdown_at_exit=False, ray_init_cluster=True)
        print(node.gcs_address, flush=True)
        sys.stdin.readline()
    finally:
        family = psutil.Process().children(recursive=True)
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(psutil.Process().children(), timeout=5)
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)  # Ray's clients would look for the servers that have just gone


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
