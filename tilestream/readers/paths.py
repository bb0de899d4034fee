"""From what the user wrote to absolute paths, in natural order."""

import glob
import itertools
import os
import re
from collections.abc import Iterable
from pathlib import Path

from tilestream.core.errors import SourceError
from tilestream.readers.files import MAX_FILES, blaming, check_file_count


def naturally(paths: Iterable[str]) -> list[str]:
    """Sorted as people count: frame_2 before frame_10."""

    def key(path: str) -> tuple[list[str | int], str]:
        pieces = re.split(r"([0-9]+)", path.casefold())
        return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], path

    return sorted(paths, key=key)


def expand(given: str | os.PathLike[str]) -> list[str]:
    """The path itself if it exists, whatever is in its name, and otherwise a glob's matches."""
    text = os.path.expanduser(os.fsdecode(given))
    if not text:
        raise SourceError("The path is empty. Give a file, a folder or a glob.")
    path = Path(text).absolute()
    if os.path.lexists(path):
        return [str(path)]
    if not re.search(r"[*?[]", text):
        with blaming(path):
            path.stat()
    # Folders that exist are meant literally, as in "run [2]/*.tif".
    root = next(parent for parent in path.parents if os.path.isdir(parent))
    found = glob.iglob(str(path.relative_to(root)), root_dir=root, recursive=True)
    matches = [os.path.join(root, name) for name in itertools.islice(found, MAX_FILES + 1)]
    check_file_count(text, len(matches))
    if not matches:
        raise SourceError(f"No file matches {path}. Check the path or the pattern.")
    return naturally(matches)


def listing(folder: str | os.PathLike[str]) -> list[str]:
    """The names in a folder, unsorted, without hidden ones."""
    with blaming(folder), os.scandir(folder) as entries:
        names = [entry.name for entry in itertools.islice(entries, MAX_FILES + 1)]
    check_file_count(os.fspath(folder), len(names))
    return [name for name in names if not name.startswith(".")]


def beside(path: Path, stem: str, suffix: str) -> Path | None:
    """The file of that stem in the folder of `path`, with the suffix in either case."""
    candidates = (path.parent / (stem + cased) for cased in (suffix, suffix.upper()))
    return next(filter(os.path.isfile, candidates), None)
