"""Folding the partitions' states into one."""

import copy
import threading
from collections.abc import Hashable, Sequence
from typing import Any

from tilestream.actors.folding import returned_state
from tilestream.consumers.base import has_twin
from tilestream.consumers.per_pixel import PerPixel
from tilestream.core.errors import user_code
from tilestream.core.meta import Meta
from tilestream.engine.request import Named


class Merger:
    """Merges strictly in the order of the partitions, so floats round the same in every run."""

    def __init__(self, reductions: Sequence[Named], meta: Meta) -> None:
        self._reductions, self._meta = reductions, meta
        self.states: list[Any] | None = None
        self._lock = threading.Lock()
        self.count = 0
        self.pixels = 0
        self.borrows = all(isinstance(e.sink, PerPixel) and has_twin(e.sink) for e in reductions)
        """Whether states may be read-only views. These copy what they change, and keep a frame."""

    def add(self, states: list[Any], pixels: int, partitions: int = 1) -> None:
        """Take the states of the next partitions."""
        with self._lock:
            for index, before in enumerate(self.states or ()):
                each = self._reductions[index]
                with user_code(each.title):
                    merged = each.sink.merge(before, states[index])
                states[index] = returned_state(merged, each.title, "merge", before)
            self.states = states
            self.count += partitions
            self.pixels += pixels

    def snapshot(self) -> tuple[dict[Hashable, Any], int] | None:
        """The results so far, on copies, and the pixels in them. None before and after the work."""
        with self._lock:
            states, pixels = copy.deepcopy(self.states), self.pixels
        return None if states is None else (self._finished(states), pixels)

    def finish(self) -> dict[Hashable, Any]:
        return self._finished(self.release())

    def release(self) -> list[Any] | None:
        with self._lock:
            states, self.states = self.states, None
        return states

    def _finished(self, states: list[Any] | None) -> dict[Hashable, Any]:
        results = {}
        for index, each in enumerate(self._reductions):
            with user_code(each.title):
                state = each.sink.zero(self._meta) if states is None else states[index]
                results[each.key] = each.sink.finish(state)
        return results
