"""What a node must have in common with the caller's before it is given work."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

from tilestream.core.mounts import file_system

_NETWORK = ("nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "ceph", "fuse", "9p", "panfs", "weka")


@dataclass(frozen=True)
class Sight:
    missing: str | None
    """The first path that this node does not see."""
    holds: bool
    """Whether the files are on a disk of its own."""


def look_for(paths: Sequence[str]) -> Sight:
    missing = next((path for path in paths if not os.access(path, os.R_OK)), None)
    return Sight(missing, holds=not missing and not file_system(paths[0]).startswith(_NETWORK))


@cache
def build() -> str:
    """The version and a digest of the code, since checkouts differ under one version number."""
    digest, package = hashlib.sha256(), Path(__file__).parents[1]
    for path in sorted([*package.rglob("*.py"), *package.rglob("*.cu")]):
        digest.update(path.read_bytes())
    return f"{version('tilestream')} ({digest.hexdigest()[:8]})"
