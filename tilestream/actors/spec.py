"""What readers and consumer actors are told of a job, and what they send on."""

from dataclasses import dataclass
from typing import Any

from tilestream.actors.parcel import Parcel
from tilestream.actors.surroundings import Surroundings
from tilestream.core.errors import user_code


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
    in_place: bool
    outlets: tuple[PackedSink | None, ...]
    """For each outlet, the consumer whose `prepare` feeds it, or None if it takes plain tiles."""
    read_timeout: float | None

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
