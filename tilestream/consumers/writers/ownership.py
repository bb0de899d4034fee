"""Telling the hidden folder of a write that is under way from one that a dead process left."""

import fcntl
import os
import shutil
import socket
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

EARLIER = "earlier"
"""Where an output that is being replaced waits, between two renames."""
_OWNER = "owner"


def own(staging: Path, checkpoint: str | None) -> BinaryIO:
    """The folder is this process's until the file is closed, and while `checkpoint` exists."""
    owner = (staging / _OWNER).open("wb", buffering=0)
    try:
        with suppress(OSError):  # without locks, no one will take it for abandoned either
            fcntl.flock(owner, fcntl.LOCK_EX)
        owner.write(os.fsencode(f"{socket.gethostname()}\n{checkpoint or ''}"))
    except BaseException:
        owner.close()
        raise
    return owner


def remove_if_abandoned(staging: Path) -> None:
    with suppress(OSError), (staging / _OWNER).open("r+b") as owner:
        fcntl.flock(owner, fcntl.LOCK_EX | fcntl.LOCK_NB)
        host, _, checkpoint = os.fsdecode(owner.read()).partition("\n")
        # Some network file systems keep their locks to one host.
        if host == socket.gethostname() and not os.path.lexists(staging / EARLIER):
            try:
                os.stat(checkpoint)
            except FileNotFoundError:
                shutil.rmtree(staging)
