"""An engine's options, checked."""

import os
from dataclasses import dataclass
from typing import Self

from tilestream.core.errors import TilestreamError
from tilestream.core.sizes import parse_size


@dataclass(frozen=True)
class Settings:
    workers: int | None
    memory: int | None
    device: str
    scratch: str | None
    read_timeout: float

    @classmethod
    def of(
        cls,
        workers: int | None,
        memory: int | str | None,
        device: str,
        scratch: str | os.PathLike[str] | None,
        read_timeout: float,
    ) -> Self:
        if workers is not None and (not hasattr(workers, "__index__") or workers < 1):
            raise TilestreamError(f"workers={workers!r} must be a whole number, 1 or more.")
        if device not in ("auto", "cpu", "gpu"):
            raise TilestreamError(f'device={device!r} is unknown. Use "auto", "cpu" or "gpu".')
        if not isinstance(read_timeout, int | float) or not read_timeout > 0:
            raise TilestreamError(f"read_timeout={read_timeout!r} must be seconds, above 0.")
        folder = None if scratch is None else os.path.abspath(os.path.expanduser(scratch))
        budget = None if memory is None else parse_size(memory, "memory")
        return cls(workers, budget, device, folder, read_timeout)
