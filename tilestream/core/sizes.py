"""Byte counts as people write them."""

import re

from tilestream.core.errors import TilestreamError

KiB, MiB, GiB = 2**10, 2**20, 2**30

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def parse_size(size: int | str, name: str) -> int:
    """Read 4096, "256MiB" or "1.5 GB" as a positive number of bytes."""
    if match := _SIZE.fullmatch(str(size)):
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        if nbytes := int(float(number) * (1024 if binary else 1000) ** power):
            return nbytes
    raise TilestreamError(f'{name}={size!r} is not a positive size. Write it like "256MiB".')


def format_size(nbytes: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if nbytes < 1024:
            return f"{nbytes:.4g} {unit}"
        nbytes /= 1024
    return f"{nbytes:.4g} TiB"
