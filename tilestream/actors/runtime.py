"""The little that the engine needs of Ray, so that the same code can also run without it."""

from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias

Actor: TypeAlias = Any
Ref: TypeAlias = Any
"""A value that is elsewhere, or still to come. Given to a call, it arrives as the value."""


class Lost(Exception):
    """The actor that was called, or the object that was asked for, is gone."""


@dataclass(frozen=True)
class Node:
    id: str
    name: str
    resources: dict[str, float]

    @property
    def cpus(self) -> int:
        return int(self.resources.get("CPU", 0))

    @property
    def gpus(self) -> int:
        return int(self.resources.get("GPU", 0))

    @property
    def memory_bytes(self) -> int:
        return int(self.resources.get("memory", 0))

    @property
    def store_bytes(self) -> int:
        return int(self.resources.get("object_store_memory", 0))


class Runtime(Protocol):
    in_process: bool
    """Whether values are passed as they are, without a copy."""
    private: bool
    """Whether it is this machine alone, which no node can join."""
    folder: str | None
    """That of a private Ray, which no other user can enter."""
    head_pid: int | None
    """The process from which all of a private Ray's descend."""
    ref_type: type
    inline_bytes: int
    """Up to this size, a value is cheaper inside a call or an answer than behind a ref."""

    def spawn(self, cls: type, *args: Any, node: str | None = None, **options: Any) -> Actor:
        """An actor, which holds no CPU unless `options` ask. It dies with this process."""

    def kill(self, actor: Actor) -> None: ...

    def call(self, actor: Actor, method: str, *args: Any, returns: int = 1) -> Any:
        """A ref, or a list of `returns` refs. Plain methods run one at a time, in order."""

    def put(self, value: Any) -> Ref: ...

    def get(self, ref: Ref) -> Any:
        """Wait for a ref's value, or raise `Lost`. What is not a ref is its own value."""

    def lend(self, ref: Ref) -> Any:
        """What another process can `get` for as long as this one holds the ref."""

    def future(self, ref: Ref) -> Future[Any]:
        """`get`, without waiting."""

    def nodes(self) -> list[Node]: ...

    def unreserved_gpus(self, node: Node) -> list[int]:
        """Those of which no actor or task holds any share."""

    def this_node(self) -> str: ...

    def probe(self, beacon: Ref, seconds: float) -> Literal["alive", "silent", "dead"]:
        """Ask after the process that `put` the beacon. It answers however busy its Python is."""
