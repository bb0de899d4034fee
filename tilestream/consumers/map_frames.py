"""The user's function of one frame, at each position."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tilestream.consumers.base import Reduction
from tilestream.consumers.per_frame import spread
from tilestream.core.errors import JobError, TilestreamError
from tilestream.core.meta import Meta
from tilestream.core.shapes import Array, Frames
from tilestream.core.tables import as_column
from tilestream.core.tile import Tile

if TYPE_CHECKING:
    import pyarrow

_PLAIN = None
"""The column that results without names go in."""
_NUMBERS = (int, float, complex, np.number, np.bool_)


class Batch(NamedTuple):
    """The results of some frames, end to end in columns."""

    frames: Frames
    lengths: Array
    """Each frame's number of rows, or -1 for a bare number, which takes one."""
    columns: dict[str | None, Array]


class MapFrames(Reduction[list[Batch]]):
    """`fn(frame)` at each position. `fn` is a plain or numba function; frames are read-only.

    Numbers, or arrays of one shape, give an array of `nav_shape` + that shape, with NaN where no
    frame came. Dicts, structured arrays, and arrays whose length varies give an Arrow table in
    frame order, with `frame` and a row an entry; None gives no rows. `ragged` fixes which it is to
    be, whatever the data: True for a table, False for an array.
    """

    def __init__(self, fn: Callable[[Array], Any], *, ragged: bool | None = None) -> None:
        if not callable(fn):
            raise TilestreamError(f"MapFrames needs a function of one frame, not {fn!r}.")
        self.fn, self.ragged = fn, ragged

    def setup(self, meta: Meta) -> None:
        self.nav_shape = meta.nav_shape

    def rows(self, tile: Tile) -> "pyarrow.Table":
        """The table of one tile. With no rows, it may have no column but `frame`."""
        return _table(self._joined(self.add([], tile)))

    def zero(self, meta: Meta) -> list[Batch]:
        return []

    def add(self, state: list[Batch], tile: Tile) -> list[Batch]:
        fn = self.fn
        # Anything but a number is copied at once: `fn` may write its next result over it.
        results = [r if isinstance(r := fn(f), _NUMBERS) else self._entry(r) for f in tile.data]
        if not any(type(result) is _Entry for result in results):
            batch = Batch(tile.frames, np.full(len(tile), -1), {_PLAIN: np.array(results)})
        else:
            entries = [r if type(r) is _Entry else self._entry(r) for r in results]
            lengths, columns = zip(*entries, strict=True)
            batch = Batch(tile.frames, np.array(lengths), self._concatenate(columns))
        state.append(batch)
        return state

    def merge(self, a: list[Batch], b: list[Batch]) -> list[Batch]:
        a += b
        return a

    def finish(self, state: list[Batch]) -> Any:
        batch = self._joined(state)
        frames, lengths, columns = batch
        values = columns.get(_PLAIN)
        regular = values is not None and values.dtype.kind in "biufc" and np.ptp(lengths) == 0
        if self.ragged or (self.ragged is None and state and not regular):
            return _table(batch)
        if not state:
            return np.full(self.nav_shape, np.nan)
        if values is None or not regular:
            raise self._error("results that are not numbers of one shape, with ragged=False")
        if lengths[0] >= 0:
            values = values.reshape(len(frames), lengths[0], *values.shape[1:])
        return spread([(frames, values)], self.nav_shape)

    def _entry(self, result: Any) -> "_Entry":
        if result is None:
            return _Entry(0, {})
        if names := getattr(getattr(result, "dtype", None), "names", None):
            result = {name: result[name] for name in names}
        named = result if isinstance(result, Mapping) else {_PLAIN: result}
        if "frame" in named:
            raise self._error('a column named "frame", which is taken')
        try:
            columns = {name: np.array(value) for name, value in named.items()}
        except ValueError as error:
            raise self._error("parts of different shapes in one result") from error
        if any(column.dtype == object for column in columns.values()):
            raise self._error(f"a {type(result).__name__} that is not made of numbers or text")
        lengths = {len(column) for column in columns.values() if column.ndim}
        if len(lengths) > 1:
            raise self._error(f"columns of lengths {sorted(lengths)} for one frame")
        length = lengths.pop() if lengths else -1 if columns else 0
        return _Entry(
            length, {k: v if v.ndim else np.full(abs(length), v) for k, v in columns.items()}
        )

    def _concatenate(self, parts: Any) -> dict[str | None, Array]:
        # An empty result says little of its columns: `[]` is float64, whatever it would have held.
        filled = [part for part in parts if part and len(next(iter(part.values())))]
        if not filled:
            return max(parts, key=len, default={})
        forms = {frozenset((k, v.shape[1:]) for k, v in part.items()) for part in filled}
        if len(forms) > 1:
            raise self._error("results that differ in their columns, or beyond their first axis")
        return {name: np.concatenate([part[name] for part in filled]) for name in filled[0]}

    def _joined(self, batches: list[Batch]) -> Batch:
        none = np.empty(0, np.int64)
        return Batch(
            np.concatenate([none, *(batch.frames for batch in batches)]),
            np.concatenate([none, *(batch.lengths for batch in batches)]),
            self._concatenate([batch.columns for batch in batches]),
        )

    def _error(self, problem: str) -> JobError:
        return JobError(
            f"MapFrames({getattr(self.fn, '__name__', self.fn)}) gave {problem}. Return a number, "
            "an array with a row an entry, or a dict of such arrays of one length."
        )


class _Entry(NamedTuple):
    length: int
    columns: dict[str | None, Array]


def _table(batch: Batch) -> "pyarrow.Table":
    import pyarrow as pa

    frames = np.repeat(batch.frames, np.abs(batch.lengths))
    order = np.argsort(frames, kind="stable")
    table = {"frame": pa.array(frames[order])}
    for name, column in batch.columns.items():
        column = column[order]
        if column.dtype.kind == "c":  # Arrow has no complex type
            column = np.stack([column.real, column.imag], axis=-1)
        table["value" if name is _PLAIN else str(name)] = as_column(column)
    return pa.table(table)
