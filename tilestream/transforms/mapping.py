"""The user's function of a block of frames."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from tilestream.core.backends import array_module, convert
from tilestream.core.errors import JobError, user_code
from tilestream.core.geometry import Edges
from tilestream.core.meta import Axis, axis
from tilestream.core.shapes import Array, Box, DType, Frames, Shape, runs, whole
from tilestream.core.tile import Tile
from tilestream.core.tiling import TileFeed, join, rows
from tilestream.transforms.step import Step

BlockFunction = Callable[[Array], Array]


def describe(fn: BlockFunction) -> str:
    return getattr(fn, "__name__", type(fn).__name__)


def call(fn: BlockFunction, block: Array, backend: str, is_copy: bool = False) -> Array:
    """Run `fn` on a copy, since library functions often work in place."""
    with user_code(f"map({describe(fn)})"):
        block = convert(block, block.shape, (backend,))
        result: Array = array_module(block).asarray(fn(block if is_copy else block.copy()))
    if result.ndim < 2 or len(result) != len(block):
        raise JobError(
            f"map({describe(fn)}) turned a block of shape {block.shape} into one of shape "
            f"{result.shape}. It must return as many frames as it gets, each an array."
        )
    return result


@dataclass(frozen=True, kw_only=True, eq=False)
class Map(Step):
    fn: BlockFunction
    input_shape: Shape
    dtype_given: bool
    backend: str

    def apply(self, data: Array, box: Box) -> Array:
        return self.trimmed(data, slice(None), box, is_copy=False)

    def trimmed(self, data: Array, frames: slice, box: Box, is_copy: bool) -> Array:
        result = call(self.fn, data, self.backend, is_copy)
        if result.shape[1:] != self.sig_shape or not (
            self.dtype_given or np.can_cast(result.dtype, self.dtype)
        ):
            raise JobError(
                f"{self} returned {result.dtype} frames of shape {result.shape[1:]} where "
                f"{self.dtype} frames of shape {self.sig_shape} were expected. Every block must "
                "give the same; map takes dtype= and sig_shape= to say which."
            )
        # The function may have returned a buffer of its own that it fills again.
        return result[frames, *box].astype(self.dtype, order="C")

    @property
    def needs_gpu(self) -> bool:
        return self.backend == "cupy"

    def runs_on_gpu(self, dtype: DType) -> bool:
        return self.needs_gpu

    def input_box(self, box: Box) -> Box:
        return whole(self.input_shape)

    def edges(self, edges: tuple[Edges, ...]) -> tuple[Edges, ...]:
        return tuple(np.array([0, length]) for length in self.sig_shape)

    def axes(self, axes: list[Axis]) -> list[Axis]:
        return axes if self.sig_shape == self.input_shape else [axis() for _ in self.sig_shape]

    def __str__(self) -> str:
        return f"map({describe(self.fn)}{f', halo={self.halo}' if self.halo else ''})"


def with_neighbours(frames: Frames, halo: int, count: int) -> Frames:
    """Ascending `frames`, and all within `halo` of them, cut at the ends of the stack."""
    spans = [np.arange(max(a - halo, 0), min(b + halo, count)) for a, b in runs(frames)]
    return np.unique(np.concatenate(spans))


def apply_with_halo(
    step: Map, blocks: Iterator[Tile], frames: Frames, box: Box, count: int, block_frames: int
) -> Iterator[Tile]:
    """Slide over `blocks`, which hold `with_neighbours(frames)`, taking each frame only once."""
    feed = TileFeed(blocks)
    parts: list[Tile] = []  # kept instead of their join, which the function may then change
    for first, last in runs(frames):
        for start in range(first, last, block_frames):
            stop = min(start + block_frames, last)
            low, high = max(start - step.halo, 0), min(stop + step.halo, count)
            parts = [
                rows(part, int(part.frames.searchsorted(low)), len(part))
                for part in parts
                if part.frames[-1] >= low
            ]
            parts += feed.take(high - low - sum(map(len, parts)))
            own = slice(start - low, stop - low)
            result = step.trimmed(step.input(join(parts)), own, box, is_copy=len(parts) > 1)
            yield Tile(result, np.arange(start, stop), box)
