"""Folders for the data of an exchange, which last no longer than their job."""

import os
import secrets
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from tilestream.core.mounts import file_system

_JANITOR = 'read _; mv -- "$1" "$1.done"; rm -rf -- "$1.done"'
"""Waits for a line, or for this process to die. Renamed, the folder takes no more files."""


def default_scratch() -> str:
    """The temporary folder, unless that is held in memory, which the exchange is there to spare."""
    folder = tempfile.gettempdir()
    return "/var/tmp" if file_system(folder) in ("tmpfs", "ramfs") else folder


def new_name(parent: str) -> str:
    return os.path.join(parent, f"tilestream-scratch-{secrets.token_hex(8)}")


@contextmanager
def scratch_folder(path: str) -> Iterator[None]:
    """A private folder that is removed afterwards, even if this process is killed."""
    os.mkdir(path, 0o700)
    command = ["sh", "-c", _JANITOR, "sh", path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as janitor:
        try:
            yield
        finally:
            janitor.communicate(b"\n")
