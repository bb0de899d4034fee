"""What all writers share: the life of an output, and what is recorded with the data."""

import json
import os
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilestream.consumers.base import Consumer, Sink
from tilestream.consumers.writers.output import Output, PathLike
from tilestream.core.errors import JobError
from tilestream.core.meta import Meta
from tilestream.core.shapes import DType, Frames
from tilestream.core.tile import Tile
from tilestream.readers.description import FORMAT_VERSION, pack_blank


class Writer(Consumer):
    """A consumer whose result is the path of the output that it has published."""

    replay_safe = True
    _held: ExitStack | None = None

    def __init__(self, path: PathLike, overwrite: bool) -> None:
        self.path, self.overwrite = Path(path), overwrite

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.path)!r})"

    def setup(self, meta: Meta) -> None:
        self._meta = meta
        self._provenance = {
            "source": meta.source,
            "views": list(meta.views),
            "version": version("tilestream"),
        }
        try:
            json.dumps(dict(meta.metadata))
        except (TypeError, ValueError) as error:
            raise JobError(
                f"{self} cannot store the metadata of {meta.source} ({error}). "
                "Use only plain JSON values in it."
            ) from error
        self._output = Output(
            self.path,
            overwrite=self.overwrite,
            inputs=meta.files,
            is_earlier=self._folder_test(),
            checkpoint=meta.checkpoint,
        )

    def open(self, meta: Meta) -> None:
        self._arrived = np.zeros(meta.positions, np.bool_)
        self._held = ExitStack()
        with self._output.reporting():
            self._draft = self._output.begin()
            self._start(self._draft, self._held)

    def prepare(self, tile: Tile) -> tuple[Frames, Any]:
        return tile.frames, self._encode(tile)

    def consume(self, tile: tuple[Frames, Any]) -> None:
        frames, encoded = tile
        with self._output.reporting():
            self._write(frames, encoded)
        self._arrived[frames] = True

    def close(self) -> Path:
        meta, blank = self._meta, ~self._arrived
        if np.any(blank if meta.missing is None else blank != meta.missing):
            raise JobError(
                f"{self} got {self._arrived.sum()} of {meta.frame_count} frames, so it wrote "
                "nothing. Give it every tile, in one actor."
            )
        with self._output.reporting():
            self._finish(blank)
            self._release()
            self._output.publish(self._draft)
        return self._output.path

    def abort(self) -> None:
        with suppress(Exception):  # closing a broken draft must not hide why the job failed
            self._release()
        self._output.discard()

    def _release(self) -> None:
        if self._held is not None:
            self._held.close()

    def _describe(self, blank: NDArray[np.bool_]) -> dict[str, Any]:
        meta = self._meta
        return {
            "format_version": FORMAT_VERSION,
            "shape": [int(length) for length in meta.shape],
            "sig_dims": len(meta.sig_shape),
            "dtype": meta.dtype.name,
            "blank": pack_blank(blank),
            "metadata": dict(meta.metadata),
            "provenance": self._provenance,
        }

    def _folder_test(self) -> Callable[[Path], bool] | None:
        """If the output is a folder: what tells that one holds just an earlier such output."""
        return None

    def _encode(self, tile: Tile) -> Any:
        """Runs in the readers, and gives what `_write` takes."""
        return np.ascontiguousarray(tile.data)

    @abstractmethod
    def _start(self, draft: Path, held: ExitStack) -> None:
        """Create the draft, leaving whatever must be closed in `held`."""

    @abstractmethod
    def _write(self, frames: Frames, encoded: Any) -> None: ...

    @abstractmethod
    def _finish(self, blank: NDArray[np.bool_]) -> None:
        """Complete the draft. `blank` is flat, and true where no frame arrived."""


def check_distinct_outputs(sinks: Iterable[Sink]) -> None:
    """Of two writers with one path, only the last to finish would leave its output."""
    paths = Counter(os.path.realpath(s.path.expanduser()) for s in sinks if isinstance(s, Writer))
    for path, count in paths.items():
        if count > 1:
            raise JobError(f"{count} of the job's writers would write {path}. Give each its own.")


def fill_value(dtype: DType) -> Any:
    """What the pixels of a blank position hold: NaN where the dtype has it, and otherwise 0."""
    return dtype.type({"f": np.nan, "c": complex(np.nan, np.nan)}.get(dtype.kind, 0))
