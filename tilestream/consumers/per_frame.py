"""The base of reductions with a value at each position."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tilestream.consumers.base import Reduction
from tilestream.core.backends import to_host
from tilestream.core.errors import JobError
from tilestream.core.meta import Meta
from tilestream.core.region import compact
from tilestream.core.shapes import Array, DType, Frames, Shape
from tilestream.core.tile import Tile


class Piece(NamedTuple):
    """The values of some distinct frames, and how many pixels of each went into them."""

    frames: Frames
    values: Array
    pixels: Array


@dataclass
class Pieces:
    """A state: the values of the frames seen, in the order in which they came."""

    nav_shape: Shape
    frame_pixels: int
    pieces: list[Piece] = field(default_factory=list)
    rows: int = 0
    has_parts: bool = False

    def extend(self, pieces: list[Piece], has_parts: bool) -> None:
        self.pieces += pieces
        self.rows += sum(len(piece.frames) for piece in pieces)
        self.has_parts |= has_parts
        if self.rows > 2 * math.prod(self.nav_shape):  # seldom enough to keep the work linear
            self.compact()

    def compact(self) -> None:
        """Leave one piece at most, in which the parts of each frame are added up."""
        if len(self.pieces) < 2:
            return
        if self.has_parts:
            joined = _add_parts(self.pieces)
        else:
            joined = Piece(*map(np.concatenate, zip(*self.pieces, strict=True)))
        self.pieces, self.rows = [joined], len(joined.frames)

    def __getstate__(self) -> dict[str, Any]:
        self.compact()  # many small arrays pickle slowly
        return self.__dict__


def _add_parts(pieces: list[Piece]) -> Piece:
    """Strictly left to right, so that no bit depends on when a live view compacts a state."""
    frames = np.unique(np.concatenate([piece.frames for piece in pieces]))
    dtype = np.result_type(*{piece.values.dtype for piece in pieces})
    values = np.zeros((len(frames), *pieces[0].values.shape[1:]), dtype)
    pixels = np.zeros(len(frames), np.int64)
    with np.errstate(invalid="ignore", over="ignore"):
        for piece in pieces:
            rows = np.searchsorted(frames, piece.frames)
            values[rows] += piece.values
            pixels[rows] += piece.pixels
    return Piece(frames, values, pixels)


class PerFrame(Reduction[Pieces]):
    """A reduction with a value at each position. Write `compute`; the rest is done here.

    The result has shape `nav_shape` + the shape of a value, and holds NaN where no frame came, so
    integers become float64. Set `whole_frames = False` if the values of a frame's parts add up to
    that of the frame.
    """

    value_shape: Shape = ()
    value_dtype: DTypeLike = np.float64
    """With `value_shape`, the form of the result when there are no frames to tell it from."""

    @abstractmethod
    def compute(self, tile: Tile) -> ArrayLike:
        """One value for each frame of the tile: a number, or an array of a fixed shape."""

    def zero(self, meta: Meta) -> Pieces:
        return Pieces(meta.nav_shape, math.prod(meta.sig_shape))

    def add(self, state: Pieces, tile: Tile) -> Pieces:
        values = np.asarray(to_host(self.compute(tile)))
        if values.shape[:1] != (len(tile),) or values.dtype.kind not in "biufc":
            raise JobError(
                f"{type(self).__name__}.compute gave {values.dtype} of shape {values.shape} for "
                f"{len(tile)} frames. Return numbers, with one entry a frame along the first axis."
            )
        # Always a copy: a view would hold on to the tile, or change with the user's buffer.
        values = values.astype(_with_nan(values.dtype))
        pixels = math.prod(tile.shape[1:])
        piece = Piece(tile.frames, values, np.full(len(tile), pixels))
        return self._extended(state, [piece], pixels < state.frame_pixels)

    def merge(self, a: Pieces, b: Pieces) -> Pieces:
        return self._extended(a, b.pieces, b.has_parts)

    def _extended(self, state: Pieces, pieces: list[Piece], has_parts: bool) -> Pieces:
        shapes = {piece.values.shape[1:] for piece in state.pieces[:1] + pieces[:1]}
        if len(shapes) > 1:
            raise JobError(
                f"{type(self).__name__}.compute gave values of shapes {sorted(shapes)}. "
                "Give every frame the same shape, or use MapFrames for ragged results."
            )
        state.extend(pieces, has_parts)
        return state

    def finish(self, state: Pieces) -> Any:
        if not state.pieces:
            return np.full(state.nav_shape + self.value_shape, np.nan, self.value_dtype)
        if not state.has_parts:
            return spread([piece[:2] for piece in state.pieces], state.nav_shape)
        state.compact()
        ((frames, values, pixels),) = state.pieces
        complete = pixels == state.frame_pixels  # in a live view, some parts are still to come
        return spread([(frames[complete], values[complete])], state.nav_shape)


def spread(pieces: Sequence[tuple[Frames, Array]], nav_shape: Shape) -> Array:
    """Put each value at its frame's position, and NaN at the others."""
    shape, dtype = pieces[0][1].shape[1:], np.result_type(*{values.dtype for _, values in pieces})
    result = np.full((math.prod(nav_shape), *shape), np.nan, _with_nan(dtype))
    for frames, values in pieces:
        in_a_row = len(frames) and isinstance(compact(frames), range)
        result[slice(frames[0], frames[-1] + 1) if in_a_row else frames] = values
    return result.reshape(nav_shape + shape)


def _with_nan(dtype: DType) -> DType:
    return dtype if dtype.kind in "fc" else np.dtype(np.float64)
