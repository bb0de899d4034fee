"""Which array in a file is the stack of frames."""

import math
import posixpath
import re
from collections import deque
from typing import NamedTuple

import h5py

from tilestream.core.errors import SourceError
from tilestream.core.shapes import Shape, whole
from tilestream.readers.hdf5.access import MAX_LINK_DEPTH, Files, Node
from tilestream.readers.hdf5.dectris import numbered_links
from tilestream.readers.hdf5.selections import Selection, as_box
from tilestream.readers.hdf5.values import attribute

MAX_OBJECTS = 200_000
MAX_LISTED = 50

_VELOX = re.compile(r"/Data/Image/[^/]+/Data")
_BY_PLACE = re.compile(
    rf"{_VELOX.pattern}|/Experiments/[^/]+/data|/exchange\w*/data|/entry_\d+/data_\d+/data"
)
_AUXILIARY = re.compile(
    r"(^|_)(mask|flat|flatfield|dark|darkfield|white|gain|blank|errors|metadata)s?($|_)", re.I
)


class Candidate(NamedTuple):
    key: str
    shape: Shape
    dtype: str
    marked: bool
    """Whether a convention says that it is the file's data."""
    auxiliary: bool

    @property
    def is_stack(self) -> bool:
        """Diamond's point detectors, for one, write (n, 1, 1)."""
        return len(self.shape) > 2 and math.prod(self.shape[-2:]) > 1

    @property
    def rank(self) -> tuple[bool, bool, bool, int]:
        main = self.marked or not self.auxiliary
        return main, self.is_stack, self.marked, math.prod(self.shape)

    def outweighs_loss(self, group: str) -> bool:
        """Whether it can be the stack though a link is broken: that group's data, or any other."""
        if self.auxiliary and not self.marked:
            return False
        beside = posixpath.dirname(self.key) == group and not self.marked
        return not group or (self.is_stack and not beside)


def is_velox(node: Node) -> bool:
    """Velox stores the frame axis last."""
    return bool(_VELOX.fullmatch(node.key)) and len(node.item.shape) == 3


class Survey:
    """The numeric arrays of two or more axes under a group, each under its shortest name."""

    def __init__(self, files: Files, root: Node, key: str, *, brief: bool = False) -> None:
        """A `brief` one stays in the file, and stops early."""
        self.candidates: dict[object, Candidate] = {}
        self.broken: list[tuple[str, SourceError]] = []
        """Each broken link: its group if it is marked as that group's data, and the error."""
        self.complete = True
        seen, left = {_identity(files.follow(root, key))}, MAX_LISTED if brief else MAX_OBJECTS
        # Other files are opened again for each group, so that few are open at a time.
        waiting = deque([key])
        while waiting:
            where = waiting.popleft()
            with Files(files) as scope:
                if not (group := scope.get(root, where)):
                    continue
                signals = _signals(group)
                for name in group.names():
                    if brief and not _is_hard(group, name):
                        continue
                    if (left := left - 1) < 0:
                        self.complete = False
                        return
                    with Files(scope) as inner:
                        try:
                            node = inner.follow(group, name)
                        except SourceError as error:
                            self.broken.append((where if name in signals else "", error))
                            continue
                        if node.is_dataset:
                            self._note(node, posixpath.join(where, name), name in signals)
                        elif node.is_group and (identity := _identity(node)) not in seen:
                            seen.add(identity)
                            waiting.append(posixpath.join(where, name))

    def _note(self, node: Node, key: str, marked: bool) -> None:
        shape = node.item.shape or ()
        try:
            if len(shape) < 2 or not all(shape) or node.item.dtype.kind not in "buifc":
                return
        except (TypeError, ValueError):  # NumPy has no such type.
            return
        marked = marked or bool(_BY_PLACE.fullmatch(key)) or attribute(node, "signal") in (1, "1")
        marked = marked or attribute(node, "interpretation") == "image"
        picture = attribute(node, "CLASS") in ("IMAGE", "PALETTE")
        auxiliary = picture or bool(_AUXILIARY.search(posixpath.basename(key)))
        found = Candidate(key, shape, node.item.dtype.name, marked, auxiliary)
        known = self.candidates.setdefault(_identity(node), found)
        if marked and not known.marked:
            self.candidates[_identity(node)] = found

    def listing(self, but: Node | None = None) -> list[dict[str, object]]:
        chosen = but and _identity(but)
        others = [each for identity, each in self.candidates.items() if identity != chosen]
        ranked = sorted(others, key=lambda each: each.rank, reverse=True)
        return [
            {"key": each.key, "shape": list(each.shape), "dtype": each.dtype}
            for each in ranked[:MAX_LISTED]
        ]

    def choose(self, name: str) -> str:
        if not self.complete:
            raise SourceError(
                f"{name} has more than the limit of {MAX_OBJECTS:,} objects to search. Give key=."
            )
        best = max(self.candidates.values(), key=lambda each: each.rank, default=None)
        # What is left, such as a mask or a reference, must not stand in for data that is lost.
        for group, error in sorted(self.broken, key=lambda each: not each[0]):
            if not best or not best.outweighs_loss(group):
                raise SourceError(f"{name} has no stack of frames that can be read. {error}")
        if not best:
            raise SourceError(
                f"{name} holds no stack of frames: it has no numeric array of two or more axes. "
                "If a master file lies beside it, open that."
            )
        equals = [each for each in self.candidates.values() if each.rank == best.rank]
        if len(equals) > 1:
            listed = "; ".join(f"{e.key} {e.shape} {e.dtype}" for e in equals[:MAX_LISTED])
            raise SourceError(
                f"{name} holds {len(equals)} arrays that could be its frames. Choose one with "
                f"key=: {listed}"
            )
        return best.key


def stated_stack(files: Files, root: Node, key: str) -> str | None:
    """The key of the stack, or of a master's group of links, where the file points to just one."""
    start = files.follow(root, key)
    for name in ("entry/data", "entry", "data", "."):
        if _is_master(files, files.get(start, name)):
            return posixpath.normpath(posixpath.join(key, name))
    group, where = start, key
    for _ in range(MAX_LINK_DEPTH):
        default = attribute(group, "default")
        if not isinstance(default, str) or not (inner := files.get(group, default)):
            break
        group, where = inner, posixpath.join(where, default)
    signal = attribute(group, "signal")
    options = [posixpath.join(where, signal)] if isinstance(signal, str) else []
    for option in (*options, posixpath.join(key, "exchange/data")):
        if (node := files.get(root, option)) and node.is_dataset:
            stack = Candidate(option, node.item.shape or (), "", True, False).is_stack
            if stack or attribute(node, "tilestream_sig_dims"):
                return option
    return None


def _is_master(files: Files, group: Node | None) -> bool:
    if not group or not (numbers := numbered_links(group)):
        return False
    data = files.get(group, "data")
    if data and data.is_dataset and data.item.is_virtual and not _only_joins(data):
        return False
    name = f"data_{numbers[0]:06}"
    if not _is_hard(group, name):
        return True
    first = files.follow(group, name)
    return first.is_dataset and first.item.ndim > 2


def _only_joins(virtual: Node) -> bool:
    """Parallel writers deal frames or modules out to the links. Then only this has their order."""
    shape, properties = virtual.item.shape, virtual.item.id.get_create_plist()
    for index in range(properties.get_virtual_count()):
        indices = Selection(properties.get_virtual_vspace(index)).indices(shape)
        box = as_box(indices) if indices and all(map(len, indices)) else None
        if not box or box[-2:] != whole(shape[-2:]):
            return False
    return True


def _signals(group: Node) -> tuple[str, ...]:
    """The names of the members that the group's own convention marks as data."""
    if isinstance(signal := attribute(group, "signal"), str):
        return (signal,)
    if attribute(group, "NX_class") in ("NXdata", "NXdetector"):
        return ("data",)
    if attribute(group, "emd_group_type") in (1, "1", "array"):
        return "data", "datacube"
    return ("data",) if group.key == "/exchange" else ()


def _is_hard(group: Node, name: str) -> bool:
    link = group.item.id.links.get_info(name.encode(errors="surrogateescape"))
    return bool(link.type == h5py.h5l.TYPE_HARD)


def _identity(node: Node) -> tuple[int, int, int]:
    return node.file.inode, node.file.modified, node.address
