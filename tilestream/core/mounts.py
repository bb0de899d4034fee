"""What kind of storage a path is on."""

import os
from pathlib import Path


def file_system(path: str) -> str:
    """Such as "ext4", "tmpfs" or "nfs4". Empty where the system does not say."""
    import psutil

    kinds = {mount.mountpoint: mount.fstype for mount in psutil.disk_partitions(all=True)}
    real = Path(os.path.realpath(path))
    return next((kinds[str(at)] for at in (real, *real.parents) if str(at) in kinds), "")
