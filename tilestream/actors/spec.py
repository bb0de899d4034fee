"""What readers and consumer actors are told of a job, and what they send on."""

import contextlib
import os
import sys
from dataclasses import dataclass
from typing import Any

from tilestream.actors.parcel import Parcel
from tilestream.core.errors import user_code


@dataclass(frozen=True)
class Surroundings:
    """Lets a warm actor find the caller's modules and relative paths as the caller does now."""

    pid: int
    folder: str
    path: tuple[str, ...]

    @classmethod
    def here(cls) -> "Surroundings":
        return cls(os.getpid(), os.getcwd(), tuple(map(os.path.abspath, sys.path)))

    def adopt(self) -> None:
        if self.pid != os.getpid():
            sys.path += [entry for entry in self.path if entry not in sys.path]
            with contextlib.suppress(OSError):  # another machine need not have that folder
                os.chdir(self.folder)


@dataclass(frozen=True)
class PackedSink:
    title: str
    """What messages call it."""
    parcel: Parcel

    def unpack(self) -> Any:
        with user_code(f"Loading {self.title} in a worker"):
            return self.parcel.unpack()


@dataclass(frozen=True)
class JobSpec:
    surroundings: Surroundings
    meta: Parcel
    source: Parcel | None
    """None where each partition brings its own part."""
    views: Parcel
    """The scan and the steps."""
    reductions: tuple[PackedSink, ...]
    fused: bool
    outlets: tuple[PackedSink | None, ...]
    """For each outlet, the consumer whose `prepare` feeds it, or None if it takes plain tiles."""

    @property
    def nbytes(self) -> int:
        sinks = [sink.parcel for sink in (*self.reductions, *self.outlets) if sink]
        return sum(each.nbytes for each in (self.meta, self.source, self.views, *sinks) if each)


@dataclass(frozen=True, slots=True)
class Message:
    """One put, which all of a job's outlets share."""

    blocks: Parcel | None
    prepared: dict[int, list[Parcel]]
    """By outlet."""
    nbytes: int
    last: bool = False
    """Whether it ends its partition."""
