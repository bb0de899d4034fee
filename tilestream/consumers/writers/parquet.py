"""Parquet files, from a table a tile."""

import copy
import json
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tilestream.consumers.writers.base import Writer
from tilestream.consumers.writers.files import EagerFile
from tilestream.consumers.writers.output import PathLike
from tilestream.core.errors import JobError, TilestreamError
from tilestream.core.meta import Meta
from tilestream.core.shapes import Frames
from tilestream.core.sizes import MiB
from tilestream.core.tile import Tile
from tilestream.readers.description import KEY

ROW_GROUP_BYTES = 32 * MiB
_ROW_GROUP_TILES = 4096
_COMPRESSIONS = ("zstd", "snappy", "lz4", "gzip", None)


class Tabulator(Protocol):
    """What `Sparsify` and `MapFrames` offer. A `schema` attribute, after `setup`, is optional."""

    def setup(self, meta: Meta) -> None: ...

    def rows(self, tile: Tile) -> Any: ...


class WriteParquet(Writer):
    """Save the rows that `table` gives for each tile in a new Parquet file. The result is its path.

    `table` is a `Sparsify`, a `MapFrames`, or a function from a tile to anything that
    `pyarrow.table` takes, or None. It runs in the readers. Rows follow the order of positions
    unless `ordered` is false.
    """

    def __init__(
        self,
        path: PathLike,
        table: Tabulator | Callable[[Tile], Any],
        compression: str | None = "zstd",
        overwrite: bool = False,
        *,
        ordered: bool = True,
    ) -> None:
        super().__init__(path, overwrite)
        if not callable(getattr(table, "rows", table)):
            raise TilestreamError(
                f"{self}: {table!r} gives no rows. Pass a Sparsify, or a function of a tile."
            )
        if compression not in _COMPRESSIONS:
            raise TilestreamError(
                f"{self}: compression={compression!r} is unknown. Choose from {_COMPRESSIONS}."
            )
        self.table, self.compression, self.ordered = table, compression, ordered

    def setup(self, meta: Meta) -> None:
        super().setup(meta)
        self._rows: Any = self.table
        self._schema: Any = None
        if hasattr(self.table, "rows"):
            tabulator: Any = copy.copy(self.table)
            tabulator.setup(meta)
            self._rows, self._schema = tabulator.rows, getattr(tabulator, "schema", None)
            self.backend = getattr(tabulator, "backend", self.backend)

    def _encode(self, tile: Tile) -> Any:
        import pyarrow as pa

        rows = self._rows(tile)
        try:
            return None if rows is None else pa.table(rows)
        except (TypeError, ValueError) as error:
            raise JobError(
                f"{self}: the function's {type(rows).__name__} is no table ({error}). "
                "Return an Arrow table, or a dict of columns of equal length."
            ) from error

    def _start(self, draft: Path, held: ExitStack) -> None:
        self._file = held.enter_context(EagerFile(draft, "x"))
        self._parquet: Any = None
        self._waiting: list[Any] = []
        self._waiting_bytes = 0
        self._empty: Any = None
        held.callback(lambda: self._parquet and self._parquet.close())

    def _write(self, frames: Frames, encoded: Any) -> None:
        if encoded is None:
            return
        if not encoded.num_rows:  # the types of empty columns are only guesses
            self._empty = max(self._empty or (), encoded.schema, key=len)
            return
        self._waiting.append(encoded)
        self._waiting_bytes += encoded.get_total_buffer_size()
        if self._waiting_bytes >= ROW_GROUP_BYTES or len(self._waiting) >= _ROW_GROUP_TILES:
            self._write_row_group()

    def _finish(self, blank: NDArray[np.bool_]) -> None:
        import pyarrow as pa

        if self._waiting:
            self._write_row_group()
        if self._parquet is None:
            self._begin_file(self._schema or self._empty or pa.schema([]))
        self._parquet.add_key_value_metadata({KEY: json.dumps(self._describe(blank))})

    def _begin_file(self, schema: Any) -> None:
        import pyarrow.parquet as pq

        self._schema = schema
        self._parquet = pq.ParquetWriter(self._file, schema, compression=self.compression or "none")

    def _write_row_group(self) -> None:
        import pyarrow as pa

        schemas = [table.schema for table in self._waiting]
        if self._schema:
            schemas.insert(0, self._schema)
        try:
            schema = pa.unify_schemas(schemas, promote_options="permissive")
            if self._schema and schema != self._schema:
                raise TypeError(f"{schema.types} is wider than the first, {self._schema.types}")
            group = pa.concat_tables(table.cast(schema) for table in self._waiting)
        except (TypeError, ValueError, NotImplementedError) as error:
            raise JobError(
                f"{self}: the tiles' tables do not fit one schema ({error}). "
                "Give each the same columns, with the same types."
            ) from error
        if self._parquet is None:
            self._begin_file(schema)
        self._parquet.write_table(group, row_group_size=group.num_rows)
        self._waiting, self._waiting_bytes = [], 0
