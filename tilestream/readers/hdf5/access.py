"""Opening HDF5 files, whoever else has them open, and following links between them."""

import errno
import os
import posixpath
import warnings
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import h5py

from tilestream.core.errors import SourceError, TilestreamWarning
from tilestream.readers.files import Stamp, blaming

MAX_LINK_DEPTH = 32


class BrokenLink(SourceError):
    """A name leads nowhere."""


def open_file(path: str, *, warn: bool = False) -> Any:
    """Open for reading, also without a lock where none can be had."""
    with blaming(path, "HDF5"):
        try:
            return h5py.File(path, "r")
        except OSError as error:
            if error.errno != errno.EAGAIN and not _about_sharing(error):
                raise
            locked = error.errno == errno.EAGAIN
        for options in ({"locking": False}, {"swmr": True}, {"locking": False, "swmr": True}):
            try:
                file = h5py.File(path, "r", **options)
            except OSError as error:
                if not locked and not _about_sharing(error):
                    raise
                failure = error
                continue
            if warn and (locked or "swmr" in options):
                message = f"{path} is open for writing. Only what its writer has flushed is read."
                warnings.warn(message, TilestreamWarning, stacklevel=2)
            return file
    raise SourceError(
        f"{path} is open for writing, or cannot be locked ({failure}). Its writer must close it, "
        "or write in SWMR mode. If the writer has died, run `h5clear -s` on the file. If "
        "HDF5_USE_FILE_LOCKING is set, unset it."
    ) from failure


def _about_sharing(error: OSError) -> bool:
    phrases = "unable to lock", "file locking", "already open", "SWMR"
    return any(phrase in str(error) for phrase in phrases)


class Node(NamedTuple):
    """A group or dataset, the file that really holds it, and its name there."""

    item: Any
    file: Stamp
    key: str

    def __str__(self) -> str:
        return f"{self.file.path}:{self.key}"

    @property
    def is_group(self) -> bool:
        return isinstance(self.item, h5py.Group)

    @property
    def is_dataset(self) -> bool:
        return isinstance(self.item, h5py.Dataset)

    @property
    def address(self) -> int:
        """Of its header, which tells it from the file's other objects."""
        return int(h5py.h5g.get_objinfo(self.item.id).objno[0])

    def names(self) -> list[str]:
        return [text(name) for name in self.item.id] if self.is_group else []


def text(name: str | bytes) -> str:
    """HDF5 names are bytes, and not always UTF-8. This turns back into the same bytes."""
    return name.decode(errors="surrogateescape") if isinstance(name, bytes) else name


class Files:
    """The files that are open while a source is described. Leaving it closes them.

    Links are followed here and not by HDF5, which neither names a missing file nor opens a locked
    one, and would also look in the working directory, which readers do not share.
    """

    def __init__(self, outer: "Files | None" = None) -> None:
        self._outer = outer
        self._roots: dict[str, Node] = {}
        self.seen: dict[str, Stamp] = outer.seen if outer else {}
        # Opening a virtual dataset can take long, but opening it again does not while it is held.
        self._held: deque[Any] = outer._held if outer else deque(maxlen=8)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for root in self._roots.values():
            root.item.close()

    def root(self, path: str) -> Node:
        scope: Files | None = self
        while scope:
            if path in scope._roots:
                self.seen[path] = scope._roots[path].file
                return scope._roots[path]
            scope = scope._outer
        stamp = Stamp.of(path)
        file = open_file(path, warn=True)
        if file.mode != "r":  # This process is writing it, and HDF5 shares the two handles.
            for dataset in h5py.h5f.get_obj_ids(file.id, h5py.h5f.OBJ_DATASET):
                dataset.flush()
            file.flush()
            stamp = Stamp.of(path)
        self._roots[path] = Node(file, stamp, "/")
        self.seen[path] = stamp
        return self._roots[path]

    def follow(self, start: Node, key: str) -> Node:
        """What a name leads to, or a `SourceError` naming what is missing."""
        return self._follow(start, key, iter(range(MAX_LINK_DEPTH)))

    def get(self, start: Node | None, key: str) -> Node | None:
        """What a name leads to, if anything."""
        try:
            return self.follow(start, key) if start else None
        except SourceError:
            return None

    def _follow(self, node: Node, key: str, allowance: Iterator[int]) -> Node:
        if key.startswith("/"):
            node = self.root(node.file.path)
        for part in key.split("/"):
            if part in ("", "."):
                continue
            name, where = part.encode(errors="surrogateescape"), posixpath.join(node.key, part)
            with blaming(node.file.path, "HDF5"):
                if not node.is_group or not node.item.id.links.exists(name):
                    raise BrokenLink(f"{node.file.path} has no {where}. Check the name or link.")
                kind = node.item.id.links.get_info(name).type
                if kind == h5py.h5l.TYPE_HARD:
                    node = Node(_member(node.item, name), node.file, where)
                    if node.is_dataset:
                        self._held.append(node.item)
                    continue
                target = node.item.id.links.get_val(name)
            if next(allowance, None) is None:
                raise SourceError(
                    f"{node.file.path}:{where} lies past the limit of {MAX_LINK_DEPTH} links in a "
                    "row. Look for a loop among the links."
                )
            if kind == h5py.h5l.TYPE_EXTERNAL:
                user = f"{node.file.path}:{where}"
                path = locate(text(target[0]), node.file.path, "HDF5_EXT_PREFIX", user)
                node, target = self.root(path), target[1]
            node = self._follow(node, text(target), allowance)
        return node


def _member(group: Any, name: bytes) -> Any:
    """Like `group[name]`, at a third of the cost."""
    found = h5py.h5o.open(group.id, name)
    if isinstance(found, h5py.h5d.DatasetID):
        return h5py.Dataset(found, readonly=True)
    return h5py.Group(found) if isinstance(found, h5py.h5g.GroupID) else None


def places(name: str, holder: str, variable: str) -> Iterator[str]:
    """Where to look for a file that another names, in HDF5's order."""
    if os.path.isabs(name):
        yield name
        name = os.path.basename(name)
    folder = os.path.dirname(holder)
    for prefix in filter(None, os.environ.get(variable, "").split(os.pathsep)):
        yield os.path.abspath(os.path.join(prefix.replace("${ORIGIN}", folder + os.sep), name))
    yield os.path.join(folder, name)
    yield os.path.join(os.path.dirname(os.path.realpath(holder)), name)


def locate(name: str, holder: str, variable: str, user: str) -> str:
    for path in places(name, holder, variable):
        if os.path.exists(path):
            return os.path.realpath(path) if os.pardir in path else os.path.normpath(path)
    raise BrokenLink(
        f"{user} needs the file {name}, which is missing. Put it at "
        f"{os.path.join(os.path.dirname(holder), name)}."
    )
