"""A Zarr store's files, in a folder or a ZIP archive, and the arrays among them."""

import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from posixpath import join
from typing import Any

from tilestream.core.errors import SourceError
from tilestream.readers.files import Stamp, blaming, read_sidecar

MAX_DEPTH = 64
MAX_NODES = 100_000
MAX_JSON_BYTES = 2**28


class Store:
    """Reads metadata as plain JSON, so that no codec of an array that is not wanted ever runs."""

    def __init__(self, path: Path, archive: zipfile.ZipFile | None) -> None:
        self.path, self._archive = path, archive

    def document(self, node: str, name: str) -> dict[str, Any] | None:
        key = join(node, name)
        with blaming(self.path / key, "Zarr metadata"):
            if self._archive is None:
                found = os.path.isfile(self.path / key)
                return dict(json.loads(read_sidecar(self.path / key))) if found else None
            if key not in self._members:
                return None
            with self._archive.open(key) as member:
                return dict(json.loads(member.read(MAX_JSON_BYTES)))

    def metadata_name(self, node: str) -> str | None:
        """The name of the array's own metadata file, if `node` is an array."""
        if (modern := self.document(node, "zarr.json")) is not None:
            return "zarr.json" if modern.get("node_type") == "array" else None
        return ".zarray" if self.document(node, ".zarray") is not None else None

    def attributes(self, node: str) -> dict[str, Any]:
        if (modern := self.document(node, "zarr.json")) is not None:
            return dict(modern.get("attributes") or {})
        return self.document(node, ".zattrs") or {}

    def children(self, node: str) -> list[str]:
        if self._archive is not None:
            return sorted(self._folders.get(node, ()))
        with os.scandir(self.path / node) as entries:
            return sorted(entry.name for entry in entries if entry.is_dir())

    def arrays(self) -> dict[str, dict[str, Any]]:
        """The metadata of every array, by its path in the store."""
        found, nodes = {}, [""]
        for node in nodes:
            if name := self.metadata_name(node):
                found[node] = self.document(node, name) or {}
            else:
                nodes += [join(node, child) for child in self.children(node)]
            if len(nodes) > MAX_NODES or node.count("/") > MAX_DEPTH:
                raise SourceError(
                    f"{self.path} is past the limit of {MAX_NODES:,} groups and arrays, or of "
                    f"{MAX_DEPTH} levels. Name the array with key=."
                )
        return found

    def objects(self, node: str, depth: int) -> Iterator[tuple[str, int]]:
        """Each file up to `depth` folders below an array: its key there, and its `version`."""
        if self._archive is not None:
            prefix = join(node, "")
            yield from ((key[len(prefix) :], 1) for key in self._members if key.startswith(prefix))
            return
        folders = [""]
        for folder in folders:
            with os.scandir(self.path / node / folder) as entries:
                for entry in entries:
                    if not entry.is_dir():
                        yield folder + entry.name, version(entry.stat())
                    elif folder.count("/") < depth:
                        folders.append(f"{folder}{entry.name}/")

    @cached_property
    def _members(self) -> set[str]:
        return set(self._archive.namelist() if self._archive else ())

    @cached_property
    def _folders(self) -> dict[str, set[str]]:
        folders: dict[str, set[str]] = {}
        for folder in {key.rpartition("/")[0] for key in self._members}:
            while folder:
                folder, _, name = folder.rpartition("/")
                folders.setdefault(folder, set()).add(name)
        return folders


def version(status: os.stat_result) -> int:
    """A number, never 0, that changes when a chunk's file is written again."""
    return hash((status.st_size, status.st_mtime_ns)) | 1


@contextmanager
def open_store(path: Path) -> Iterator[Store]:
    if path.is_dir():
        yield Store(path, None)
    else:
        with zipfile.ZipFile(Stamp.of(path).path) as archive:
            yield Store(path, archive)
