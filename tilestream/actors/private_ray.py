"""A Ray for this process alone: on loopback, behind a token of its own, contacting no one."""

import contextlib
import json
import logging
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from tilestream.core.errors import TilestreamError
from tilestream.core.sizes import MiB

INLINE_BYTES = 2 * MiB
"""A partial state of a few frames crosses faster inside an answer than through the store."""
SETTINGS = {
    # By default a used tile stays in the store for up to a second: gigabytes, at our rates.
    "free_objects_period_milliseconds": 0,
    "max_direct_call_object_size": INLINE_BYTES,
    "worker_niceness": 0,
    # Nothing reads these without a dashboard, and every actor call would pay for them.
    "task_events_report_interval_ms": 0,
    "enable_metrics_collection": False,
    "enable_timeline": False,
    "event_stats": False,
}
_QUIET = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this means loopback only
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # workers share this interpreter; upload nothing
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
}
_LONGEST_TEMP_FOLDER = 26
"""Ray's sockets lie some 77 characters below it, and a socket's path may have about 104."""


class PrivateRay:
    """Started from a process of its own, so that it does not matter whether Ray was imported
    before, which thread starts it, or whether Ctrl-C reaches this one."""

    def __init__(self) -> None:
        short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TEMP_FOLDER
        self.folder = tempfile.mkdtemp(prefix="ts", dir=None if short else "/tmp")
        self._token = secrets.token_hex(32)
        self._started = False
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        arguments = self.folder, json.dumps(SETTINGS)
        self.head = subprocess.Popen(
            [sys.executable, "-P", "-m", "tilestream.actors.head", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | _QUIET | {"RAY_AUTH_TOKEN": self._token, "PYTHONPATH": _python_path()},
            start_new_session=True,
            text=True,
        )

    def join(self) -> None:
        with _ctrl_c_delayed():
            import ray  # only now, while the head starts on another core
            from ray._private import ray_constants

        assert self.head.stdout
        if not (address := self.head.stdout.readline().strip()):
            self._log.seek(0)
            log = self._log.read().decode(errors="replace")
            raise TilestreamError(f"The local Ray did not start. It said:\n{log[-4000:]}")
        self._started = True
        # Ray read these settings on import, and keeps the first token that it is shown.
        with (
            _ctrl_c_delayed(),
            mock.patch.dict(os.environ, RAY_AUTH_TOKEN=self._token, RAY_AUTH_MODE="token"),
            mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
            mock.patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        ):
            _forget_token()
            ray.init(address, logging_level=logging.ERROR)

    def stop(self) -> None:
        if not self._started:  # after Ctrl-C, do not wait for a start that nobody needs
            self.head.terminate()
        with contextlib.suppress(BrokenPipeError):
            self.head.communicate("\n")  # a forked child could keep the pipe from ever closing
        shutil.rmtree(self.folder, ignore_errors=True)  # a head that was still importing left it
        self._log.close()
        if "ray" in sys.modules:
            _forget_token()


@contextlib.contextmanager
def _ctrl_c_delayed() -> Iterator[None]:
    """A Ray that is half imported or half joined crashes the process later."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught = []
    earlier = signal.signal(signal.SIGINT, lambda number, _: caught.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, earlier)
        if caught:
            signal.raise_signal(signal.SIGINT)


def _forget_token() -> None:
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    AuthenticationTokenLoader.instance().reset_cache()


def _python_path() -> str:
    """Lets Ray's processes import this package, also where it was found but is not installed."""
    package_parent = str(Path(__file__).parents[2])
    given = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    installed = Path(package_parent).name in ("site-packages", "dist-packages")
    return os.pathsep.join(filter(None, [*given, "" if installed else package_parent]))
