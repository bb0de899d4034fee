"""Where a picture may go. It is checked before any work, so it needs no matplotlib."""

from collections.abc import Iterable
from pathlib import Path

from tilestream.consumers.writers.output import Output, PathLike
from tilestream.core.errors import TilestreamError

SUFFIXES = (".png", ".pdf", ".svg", ".jpg", ".jpeg")


def picture_output(path: PathLike, overwrite: bool, inputs: Iterable[str] = ()) -> Output:
    if Path(path).suffix.lower() not in SUFFIXES:
        raise TilestreamError(
            f"Cannot draw into {path}. Give it one of the suffixes {', '.join(SUFFIXES)}."
        )
    return Output(path, overwrite=overwrite, inputs=inputs)
