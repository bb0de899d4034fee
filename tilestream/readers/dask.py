"""Dask arrays, whose blocks are computed in the readers, each from its own part of the graph."""

import dataclasses
import itertools
import math
import pickle
from collections import Counter
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import cloudpickle  # type: ignore[import-untyped]
import dask
import numpy as np
from dask._task_spec import DataNode, convert_legacy_graph

from tilestream.core.errors import SourceError
from tilestream.core.shapes import Array, Box, Frames, Shape, box_shape
from tilestream.readers.blocks import Grid, Piece, assemble
from tilestream.readers.peeking import frame_addresses
from tilestream.readers.source import Chunks, Read, Source, default_sig_dims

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
        chunks=tuple(_compact(tuple(filter(None, along))) for along in lengths),
        storage={"format": "dask"},
        graph=convert_legacy_graph(dict(array.__dask_graph__())),
        token=array.name,
        lengths=tuple(map(_compact, lengths)),
    )


def _compact(lengths: Shape) -> int | Shape:
    """One number where the blocks are regular, so that a part's size does not follow theirs."""
    regular = lengths and len(set(lengths[:-1])) <= 1 and 0 < lengths[-1] <= lengths[0]
    return lengths[0] if regular else lengths


@dataclass(frozen=True, kw_only=True, eq=False)
class DaskSource(Source):
    """Runs tasks in the calling thread: dask's own schedulers cost more than most blocks do."""

    graph: Graph
    token: str
    lengths: Chunks
    """As `chunks`, but with the empty blocks, which have their place among the keys."""

    @cached_property
    def edges(self) -> list[Array]:
        return [
            np.append(np.arange(0, end, step), end)
            if isinstance(step, int)
            else np.cumsum((0, *step))
            for end, step in zip(self.shape, self.lengths, strict=True)
        ]

    @property
    def shipped(self) -> bool:
        return True

    @cached_property
    def ships_pixels(self) -> bool:
        """Whether parts are about as big as their frames, judging by three blocks' tasks."""
        found: list[pickle.PickleBuffer] = []
        blocks = [tuple((len(e) - 2) * half // 2 for e in self.edges) for half in range(3)]
        keys = [(self.token, *block) for block in blocks]
        tasks = _cull(
            self.graph, [key for key in keys if key in self.graph], ()
        )  # it may be a part
        try:
            size = len(cloudpickle.dumps(tasks, protocol=5, buffer_callback=found.append))
        except Exception:  # shipping reports it, and an inline engine has no need to pickle
            return True
        size += sum(buffer.raw().nbytes for buffer in found)
        pixels = math.prod(int(np.diff(edges).max()) for edges in self.edges)
        return size > pixels * self.dtype.itemsize / 8

    def addresses(self) -> Array | None:
        found = np.empty(self.nav_shape, np.int64)
        spans = [[slice(*pair) for pair in itertools.pairwise(e.tolist())] for e in self.edges]
        for parts in itertools.product(*map(enumerate, spans)):
            index, box = zip(*parts, strict=True)
            node, shape = self.graph.get((self.token, *index)), box_shape(box)
            block: Any = node.value if isinstance(node, DataNode) else None
            ready = type(block) is np.ndarray and (block.shape, block.dtype) == (shape, self.dtype)
            if not (ready and block.size and shape[-self.sig_dims :] == self.sig_shape):
                return None
            if (own := frame_addresses(block, self.sig_dims)) is None:
                return None
            found[box[: -self.sig_dims]] = own
        return found.ravel()

    @cached_property
    def _users(self) -> Counter[Any]:
        return Counter(key for task in self.graph.values() for key in task.dependencies)

    def part(self, frames: Frames, sig: Box) -> Source:
        pieces = Grid(self.edges, self.sig_dims).pieces(frames, sig)
        keys = [(self.token, *piece.block) for piece in pieces]
        return dataclasses.replace(self, graph=_cull(self.graph, keys, ()))

    @contextmanager
    def reading(self) -> Iterator[Read]:
        grid = Grid(self.edges, self.sig_dims)
        results: dict[Any, Any] = {}
        served: Counter[Any] = Counter()
        done = set()

        def compute(blocks: list[Any]) -> None:
            """A result stays while a task awaits it, as when a big block is cut into small ones."""
            wanted = set(blocks)
            for key in results.keys() - wanted:
                if served[key] == self._users[key]:
                    del results[key]
            tasks = _cull(self.graph, blocks, results)
            uses = Counter(key for task in tasks.values() for key in task.dependencies)
            for key, task in tasks.items():
                results[key] = self._run(task, results)
                for used in task.dependencies:
                    uses[used] -= 1
                    served[used] += key not in done
                    if not uses[used] and served[used] == self._users[used] and used not in wanted:
                        del results[used]
                done.add(key)

        def load(piece: Piece, _: Array | None) -> Array:
            return self._checked(results[self.token, *piece.block], piece)

        def read(frames: Frames, sig: Box) -> Array:
            pieces = grid.pieces(frames, sig)
            compute([(self.token, *piece.block) for piece in pieces])
            return assemble(pieces, len(frames), sig, self.dtype, load)

        yield read

    def _run(self, task: Any, results: Mapping[Any, Any]) -> Any:
        try:
            return task(results)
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


def _cull(graph: Graph, keys: list[Any], known: Container[Any]) -> dict[Any, Any]:
    """The tasks from `known` results to `keys`, each after its inputs. No other task is visited."""
    tasks, seen = {}, set()
    stack = [(key, False) for key in reversed(keys)]
    while stack:
        key, ready = stack.pop()
        if ready:
            tasks[key] = graph[key]
        elif key not in seen and key not in known:
            seen.add(key)
            stack += [(key, True), *((used, False) for used in graph[key].dependencies)]
    return tasks
