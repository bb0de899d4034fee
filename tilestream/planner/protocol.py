"""The events that the scheduler takes and the commands that it gives.

Jobs, partitions, outlets, readers and steps are numbers. Pixels and states are opaque handles.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

Key: TypeAlias = tuple[int, int]
"""A message, as (partition, number in it). The plan fixes its frames and its part of the frame."""
Taker: TypeAlias = Hashable
"""One of those who share an outlet: a consumer's actor, or the holder of a stream."""


@dataclass(frozen=True, slots=True)
class OutletRules:
    """A queue of tiles. Each message goes to exactly one of its takers."""

    ordered: bool = False
    reduces: bool = False
    """Its takers make the job's partial states, so each partition stays with one of them."""
    taken: frozenset[Key] = frozenset()
    """The messages that a checkpoint already holds."""


@dataclass(frozen=True, slots=True)
class JobRules:
    budget: int
    outlets: tuple[OutletRules, ...] = ()
    fused: bool = False
    """Whether readers make a partial state of each partition."""
    shipped: bool = False
    """Whether a partition can only be leased together with its part of the source."""
    prepared: bool = False
    """Whether the user's code makes the messages, so that their planned sizes are guesses."""
    merged: int = 0
    """How many partitions' states a checkpoint already holds."""
    near: tuple[str, ...] = ()
    """The nodes or GPUs whose readers to prefer, of those that are equally free."""
    only: tuple[str, ...] = ()
    """The GPUs whose readers alone may take part. Without any, all readers may."""


@dataclass(frozen=True, slots=True)
class Delivery:
    key: Key
    payload: Any
    skip: int = 0
    """How many of its tiles an earlier taker used before it left."""


@dataclass(frozen=True, slots=True)
class ReaderJoined:
    reader: int
    node: str = ""
    gpu: str = ""


@dataclass(frozen=True, slots=True)
class ReaderLost:
    reader: int
    cause: Any = None
    """What to hold against the partition that it was reading. None: that was not to blame."""


@dataclass(frozen=True, slots=True)
class StepDone:
    step: int
    payload: Any = None
    nbytes: int = 0
    partial: Any = None
    partial_bytes: int = 0


@dataclass(frozen=True, slots=True)
class StepFailed:
    step: int
    cause: Any
    transient: bool


@dataclass(frozen=True, slots=True)
class JobOpened:
    job: int
    rules: JobRules


@dataclass(frozen=True, slots=True)
class JobClosed:
    job: int


@dataclass(frozen=True, slots=True)
class PartitionsAdded:
    job: int
    message_bytes: Sequence[tuple[int, ...]]
    """For each new partition, the planned size of each of its messages: at least one."""
    last: bool = True


@dataclass(frozen=True, slots=True)
class PartShipped:
    job: int
    partition: int
    part: Any


@dataclass(frozen=True, slots=True)
class Pulled:
    """A taker is done with what it held, and waits for more."""

    job: int
    outlet: int
    taker: Taker


@dataclass(frozen=True, slots=True)
class TakerLeft:
    job: int
    outlet: int
    taker: Taker
    skip: int | None = None
    """Hand back the message that it holds, but for this many tiles. None: it used them all."""


@dataclass(frozen=True, slots=True)
class DeliveryLost:
    """A taker could not fetch what it was handed, and will pull again."""

    job: int
    outlet: int
    taker: Taker


@dataclass(frozen=True, slots=True)
class TakerLost:
    """A taker died with its state, so what it took must be delivered again."""

    job: int
    outlet: int
    taker: Taker
    saved: frozenset[Key] = frozenset()
    """But for these, which its checkpoint holds."""


@dataclass(frozen=True, slots=True)
class PartialMade:
    job: int
    partition: int
    partial: Any
    nbytes: int


@dataclass(frozen=True, slots=True)
class PartialLost:
    job: int
    partition: int


@dataclass(frozen=True, slots=True)
class Merged:
    """The partial states of the first `count` partitions are in the result."""

    job: int
    count: int


@dataclass(frozen=True, slots=True)
class GpusLost:
    """No reader is left of those that the job was kept to, so now any may take part."""

    job: int


JobEvent: TypeAlias = (
    PartitionsAdded
    | PartShipped
    | Pulled
    | TakerLeft
    | DeliveryLost
    | TakerLost
    | PartialMade
    | PartialLost
    | Merged
    | GpusLost
)
Event: TypeAlias = (
    ReaderJoined | ReaderLost | StepDone | StepFailed | JobOpened | JobClosed | JobEvent
)


@dataclass(frozen=True, slots=True)
class Read:
    """Make one message. A reader takes its steps in order, and message 0 starts an attempt."""

    step: int
    reader: int
    job: int
    key: Key
    last: bool
    failures: int
    """How often this partition has failed."""
    part: Any = None


@dataclass(frozen=True, slots=True)
class Deliver:
    job: int
    outlet: int
    taker: Taker
    delivery: Delivery | None
    """None ends the stream."""


@dataclass(frozen=True, slots=True)
class ShipPart:
    job: int
    partition: int


@dataclass(frozen=True, slots=True)
class Merge:
    job: int
    partition: int
    partial: Any


@dataclass(frozen=True, slots=True)
class Commit:
    """Every consumer has taken in all of this partition. A replay can commit it again."""

    job: int
    partition: int


@dataclass(frozen=True, slots=True)
class Fail:
    """The job is over, and closed."""

    job: int
    partition: int
    cause: Any
    failures: int


Command: TypeAlias = Read | Deliver | ShipPart | Merge | Commit | Fail
