"""Dask arrays, whose blocks are computed in the readers, each from its own part of the graph."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import dask
import numpy as np
from dask.core import get_dependencies
from dask.local import get_sync
from dask.task_spec import DataNode

from tilestream.core.errors import SourceError
from tilestream.core.shapes import Array, Box, Frames, Shape
from tilestream.readers.blocks import Grid, Piece, assemble
from tilestream.readers.source import Read, Source, default_sig_dims

Graph: TypeAlias = Mapping[Any, Any]


def open_source(array: Any, *, sig_dims: int | None = None) -> Source:
    if not hasattr(array, "chunks"):
        raise SourceError(f"A dask {type(array).__name__} is not an array. Give a dask array.")
    name = f"The dask array {array.name!r}"
    if any(math.isnan(length) for length in array.shape):
        raise SourceError(
            f"{name} has unknown chunk sizes, so its frames have no positions. "
            "Call its compute_chunk_sizes() first."
        )
    shape = tuple(map(int, array.shape))
    lengths = tuple(tuple(map(int, along)) for along in array.chunks)
    (array,) = dask.optimize(array)  # type: ignore[attr-defined,no-untyped-call]
    return DaskSource(
        name=name,
        shape=shape,
        sig_dims=default_sig_dims(shape) if sig_dims is None else sig_dims,
        dtype=array.dtype.newbyteorder("="),
        chunks=tuple(_declared(along) for along in lengths),
        storage={"format": "dask"},
        graph=dict(array.__dask_graph__()),
        token=array.name,
        edges=tuple(np.cumsum((0, *along)) for along in lengths),
    )


def _declared(lengths: Shape) -> int | Shape:
    filled = tuple(filter(None, lengths))
    return filled[0] if len(set(filled)) == 1 else filled


@dataclass(frozen=True, kw_only=True, eq=False)
class DaskSource(Source):
    graph: Graph
    token: str
    edges: tuple[Array, ...]

    @property
    def shipped(self) -> bool:
        return True

    @cached_property
    def _dependents(self) -> dict[Any, set[Any]]:
        dependents = defaultdict(set)
        for key in self.graph:
            for dependency in get_dependencies(self.graph, key):
                dependents[dependency].add(key)
        return dict(dependents)

    def part(self, frames: Frames, sig: Box) -> Source:
        pieces = Grid(self.edges, self.sig_dims).pieces(frames, sig)
        keys = [(self.token, *piece.block) for piece in pieces]
        return dataclasses.replace(self, graph=_cull(self.graph, keys, ()))

    @contextmanager
    def reading(self) -> Iterator[Read]:
        grid = Grid(self.edges, self.sig_dims)
        kept: dict[Any, Any] = {}
        done: set[Any] = set()

        def awaited(key: Any) -> bool:
            return not done.issuperset(self._dependents.get(key, ()))

        def read(frames: Frames, sig: Box) -> Array:
            pieces = grid.pieces(frames, sig)
            blocks = {(self.token, *piece.block) for piece in pieces}
            for key in [key for key in kept if key not in blocks and not awaited(key)]:
                del kept[key]
            # What later blocks also need stays, as when a big block is rechunked into small ones.
            if tasks := _cull(self.graph, blocks, kept):
                done.update(tasks)
                wanted = [key for key in tasks if key in blocks or awaited(key)]
                inputs = {
                    k for key in tasks for k in get_dependencies(self.graph, key) if k in kept
                }
                tasks |= {key: DataNode(key, kept[key]) for key in inputs}
                kept.update(zip(wanted, self._compute(tasks, wanted), strict=True))
            return assemble(
                pieces,
                len(frames),
                sig,
                self.dtype,
                lambda piece, _: self._checked(kept[self.token, *piece.block], piece),
            )

        yield read

    def _compute(self, tasks: Graph, keys: list[Any]) -> Any:
        try:
            return get_sync(tasks, keys)
        except MemoryError:
            raise
        except Exception as error:
            raise SourceError(
                f"{self.name} failed to compute ({type(error).__name__}: {error}). "
                "Check that it computes on its own, with the synchronous scheduler."
            ) from error

    def _checked(self, block: Any, piece: Piece) -> Array:
        if np.ma.is_masked(block):
            raise SourceError(
                f"{self.name} has masked values. Fill them with dask.array.ma.filled."
            )
        array = np.asarray(block.todense() if hasattr(block, "todense") else block)
        if array.shape != piece.shape or array.dtype.newbyteorder("=") != self.dtype:
            raise SourceError(
                f"{self.name} declares block {piece.block} as {self.dtype} of shape {piece.shape}, "
                f"but computed {array.dtype} of shape {array.shape}. Correct the dtype= or chunks= "
                "where it is built."
            )
        return array


def _cull(graph: Graph, keys: Iterable[Any], known: Container[Any]) -> dict[Any, Any]:
    """The tasks that lead from `known` results to `keys`, at a cost that follows their number."""
    tasks, stack = {}, list(keys)
    while stack:
        if (key := stack.pop()) not in tasks and key not in known:
            tasks[key] = graph[key]
            stack.extend(get_dependencies(graph, key))
    return tasks
