"""Running a job's reductions over one partition, in a reader or in a consumer actor."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from tilestream.actors.parcel import Parcel
from tilestream.actors.spec import PackedSink
from tilestream.consumers.base import Reduction, Sink
from tilestream.core.backends import accepted_backends
from tilestream.core.errors import JobError, user_code
from tilestream.core.meta import Meta
from tilestream.core.tile import Tile
from tilestream.core.tiling import tiles_of

Sides: TypeAlias = Callable[[Sink | None], Tile]
"""Gives one block where a sink wants it, on the host or on a GPU. None stands for the queue."""


def as_read(block: Tile) -> Sides:
    return lambda sink: block


def tiles_for(sink: Sink, side: Sides) -> Iterator[Tile]:
    return tiles_of(side(sink), sink.tile_shape, accepted_backends(sink.backend))


def returned_state(state: Any, title: str, method: str, before: Any) -> Any:
    """Catch the `return` that was forgotten, which would otherwise lose the work silently."""
    if state is None and before is not None:
        raise JobError(f"{method} of {title} returned None. It must return the state.")
    return state


class Folder:
    def __init__(self, reductions: Sequence[PackedSink], meta: Meta) -> None:
        self._reductions: list[tuple[str, Reduction[Any]]] = [
            (r.title, r.unpack()) for r in reductions
        ]
        self._meta = meta

    def zero(self) -> list[Any]:
        states = []
        for title, reduction in self._reductions:
            with user_code(title):
                states.append(reduction.zero(self._meta))
        return states

    def add(self, states: list[Any], side: Sides) -> None:
        for index, (title, reduction) in enumerate(self._reductions):
            state = states[index]
            with user_code(title):
                for tile in tiles_for(reduction, side):
                    state = returned_state(reduction.add(state, tile), title, "add", state)
            states[index] = state

    def pack(self, states: list[Any]) -> Parcel:
        titles = ", ".join(title for title, _ in self._reductions)
        with user_code(f"Pickling the state of {titles}"):
            return Parcel.pack(states, on_host=True)
