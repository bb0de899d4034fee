"""Writers of chunked formats: the readers compress, and one actor stores finished chunks."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

from tilestream.consumers.writers.assembly import Assembler, Chunks, Loose, split
from tilestream.consumers.writers.base import Writer
from tilestream.consumers.writers.encoders import Encoder
from tilestream.consumers.writers.grid import ChunkSpec, choose_grid
from tilestream.consumers.writers.output import PathLike
from tilestream.core.errors import TilestreamError
from tilestream.core.meta import Meta
from tilestream.core.shapes import Array, Frames
from tilestream.core.tile import Tile


class Compressed(NamedTuple):
    cells: Array
    data: Array
    ends: Array

    def items(self) -> Iterable[tuple[list[int], Array]]:
        ends = self.ends.tolist()
        for cell, start, end in zip(self.cells.tolist(), [0, *ends], ends, strict=False):
            yield cell, self.data[start:end]


class ChunkedWriter(Writer):
    _encoders: ClassVar[Mapping[str | None, Encoder]]

    def __init__(
        self,
        path: PathLike,
        compression: str | None,
        chunks: ChunkSpec,
        chunk_axis: int | None,
        overwrite: bool,
    ) -> None:
        super().__init__(path, overwrite)
        if compression not in tuple(self._encoders):
            raise TilestreamError(
                f"{self}: compression={compression!r} is unknown. "
                f"Choose from {tuple(self._encoders)}."
            )
        self.compression, self.chunks, self.chunk_axis = compression, chunks, chunk_axis

    def setup(self, meta: Meta) -> None:
        super().setup(meta)
        self._grid = choose_grid(meta, self.chunks, self.chunk_axis, repr(self))
        self.align = self._grid.align

    def _start(self, draft: Path, held: ExitStack) -> None:
        self._assembler = self._assemble(draft, held, "x+b")

    def _assemble(self, draft: Path, held: ExitStack, mode: Literal["x+b", "r+b"]) -> Assembler:
        return Assembler(self._grid, held.enter_context(Path(f"{draft}.loose").open(mode)))

    def _encode(self, tile: Tile) -> tuple[Compressed | None, Loose | None]:
        chunks, loose = split(self._grid, tile.frames, tile.data)
        return None if chunks is None else self._compress(chunks), loose

    def _write(self, frames: Frames, encoded: tuple[Compressed | None, Loose | None]) -> None:
        compressed, loose = encoded
        if compressed is not None:
            self._store(compressed)
        if loose is not None:
            for chunks in self._assembler.add(loose):
                self._store(self._compress(chunks))

    def _compress(self, chunks: Chunks) -> Compressed:
        encode = self._encoders[self.compression]
        data, ends = encode(chunks.pixels)
        data.flags.writeable = False  # so that the engine need not copy it
        return Compressed(self._grid.cells(chunks.numbers), data, ends)

    @abstractmethod
    def _store(self, chunks: Compressed) -> None: ...
