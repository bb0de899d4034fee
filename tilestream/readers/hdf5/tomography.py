"""Where an HDF5 file keeps a tomography scan's projections, darks, flats and angles."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tilestream.core.errors import SourceError
from tilestream.core.shapes import Array
from tilestream.readers.hdf5.access import Files, Node
from tilestream.readers.hdf5.describer import read_whole
from tilestream.readers.hdf5.values import MAX_VALUES, array, attribute, scalar

PROJECTION, FLAT, DARK, INVALID = range(4)
"""NXtomo's image keys."""
_ALIGNMENT = -1
"""ESRF's key for the projections that return to earlier angles, to check for drift."""
_EXCHANGE_FIELDS = {DARK: "data_dark", FLAT: "data_white"}
_ROTATION = re.compile(r"(?<!two_)theta|(?<![a-z])(rot|angle|omega|phi)", re.I)
_RADIANS_IN = {"deg": np.pi / 180, "°": np.pi / 180, "rad": 1.0, "mrad": 1e-3}


@dataclass(frozen=True)
class Layout:
    """Names are absolute keys in the file. One that is a broken link fails when it is read."""

    data: str
    image_key: str | None = None
    angles: str | None = None
    angle_units: str = "degrees"
    """For angles that state none."""
    fields: dict[int, str] = field(default_factory=dict)
    """The darks and flats that are arrays of their own."""
    is_exchange: bool = False


def find_layout(files: Files, root: Node, key: str | None) -> Layout | None:
    """The scan at or under `key`, or None where no convention describes one."""
    key = posixpath.normpath("/" + (key or "").strip("/"))
    start = files.follow(root, key)
    if start.is_dataset:
        return _around(files, root, key)
    for group in (key, posixpath.join(key, "exchange")):
        if posixpath.basename(group).startswith("exchange") and _has(files, root, group, "data"):
            return _around(files, root, f"{group}/data")
    if {"data", "angles"} <= set(start.names()):
        return _around(files, root, posixpath.join(key, "data"))
    entries = [*_entries(files, root, key)]
    declared = [
        each for each in entries if scalar(files.get(root, f"{each}/definition")) == "NXtomo"
    ]
    groups = [group for entry in declared or entries for group in _holders(files, root, entry)]
    keyed = [group for group in (key, *groups) if _has(files, root, group, "image_key")]
    stack = _only_stack(files, root, keyed or (groups if declared else []))
    return _around(files, root, stack) if stack else None


def read_keys(files: Files, root: Node, key: str) -> Array:
    """Each frame's kind. Alignment frames count as invalid."""
    keys = _numbers(files, files.follow(root, key))
    if unknown := np.setdiff1d(keys, [_ALIGNMENT, PROJECTION, FLAT, DARK, INVALID]).tolist():
        raise SourceError(
            f"{root.file.path}:{key} holds the image key {unknown[0]:g}, but the keys are 0 for a "
            "projection, 1 for a flat, 2 for a dark and 3 for an invalid frame."
        )
    return np.where(keys == _ALIGNMENT, INVALID, keys)


def read_angles(files: Files, root: Node, key: str, units: str) -> tuple[Array, bool]:
    """In radians, and whether the file states their units."""
    node = files.follow(root, key)
    stated = attribute(node, "units") or attribute(node, "unit")
    name = str(stated or units).strip().lower()
    factor = next((f for prefix, f in _RADIANS_IN.items() if name.startswith(prefix)), None)
    if factor is None:
        raise SourceError(
            f"The angles at {node} are in {stated!r}, which is neither degrees nor radians. "
            "Give angles=, in radians, or angles_key=."
        )
    return _numbers(files, node) * factor, bool(stated)


def triggers(files: Files, root: Node, data: str) -> Array | None:
    """Which of the planned projections areaDetector saved, as it drops frames under load."""
    numbers = array(files.get(root, "/defaults/NDArrayUniqueId"))
    places = array(files.get(root, "/defaults/HDF5FrameLocation"))
    if numbers is None or places is None or numbers.shape != places.shape:
        return None
    own = numbers[places.astype(np.bytes_) == data.encode()].astype(np.int64)
    return own - own[0] if len(own) and (np.diff(own) > 0).all() else None


def _numbers(files: Files, node: Node) -> Array:
    if not node.is_dataset or node.item.dtype.kind not in "uif" or not node.item.size:
        raise SourceError(f"{node} is not an array of numbers, with one for each frame.")
    if node.item.size > MAX_VALUES:
        raise SourceError(f"{node} is past the limit of {MAX_VALUES:,} values. Check its name.")
    return read_whole(files, node).astype(np.float64).ravel()


def _has(files: Files, root: Node, group: str, name: str) -> bool:
    """Also true of a broken link, which must not pass for something that was never recorded."""
    node = files.get(root, group)
    return node is not None and name in node.names()


def _groups(files: Files, root: Node, key: str) -> Iterator[tuple[str, Node]]:
    parent = files.get(root, key)
    for name in parent.names() if parent else ():
        if (node := files.get(parent, name)) and node.is_group:
            yield posixpath.join(key, name), node


def _entries(files: Files, root: Node, key: str) -> Iterator[str]:
    """That group, and the entries and subentries under it. Not every file marks their class."""
    level = [key]
    for _ in range(3):
        yield from level
        level = [
            inner
            for outer in level
            for inner, node in _groups(files, root, outer)
            if attribute(node, "NX_class") in ("NXentry", "NXsubentry", None)
        ]


def _holders(files: Files, root: Node, entry: str) -> list[str]:
    """The groups of an entry that may hold the frames, detectors first."""
    detectors = [key for key, _ in _groups(files, root, posixpath.join(entry, "instrument"))]
    groups = [*detectors, posixpath.join(entry, "data")]
    return [group for group in groups if _has(files, root, group, "data")]


def _only_stack(files: Files, root: Node, groups: list[str]) -> str | None:
    """Diamond gives image keys to every device of a scan, with frames or without."""
    stacks: dict[object, str] = {}
    errors = []
    for key in (posixpath.join(group, "data") for group in groups):
        try:
            node = files.follow(root, key)
        except SourceError as error:
            errors.append(str(error))
            continue
        if node.is_dataset and node.item.ndim > 2 and node.item.shape[-2:] != (1, 1):
            stacks.setdefault((node.file.path, node.address), key)
    if len(stacks) > 1:
        raise SourceError(
            f"{root.file.path} holds {len(stacks)} scans. Choose one with key=: "
            + ", ".join(stacks.values())
        )
    if errors and not stacks:
        raise SourceError(" ".join(dict.fromkeys(errors)))
    return next(iter(stacks.values()), None)


def _around(files: Files, root: Node, data: str) -> Layout:
    """What lies beside a stack, by whichever convention the file follows."""
    group = posixpath.dirname(data)

    def first(*keys: str) -> str | None:
        return next((key for key in keys if _has(files, root, *posixpath.split(key))), None)

    if posixpath.basename(group).startswith("exchange"):
        own = {kind: first(f"{group}/{name}") for kind, name in _EXCHANGE_FIELDS.items()}
        fields = {kind: key for kind, key in own.items() if key and _holds_pixels(files, root, key)}
        return Layout(data, angles=first(f"{group}/theta"), fields=fields, is_exchange=True)
    if group == "/" and first("/angles"):  # httomo's intermediate layout
        return Layout(data, angles="/angles", angle_units="radians")
    entry = posixpath.dirname(group).removesuffix("/instrument")
    stack = files.follow(root, data)
    plots = [key for key, node in _groups(files, root, entry) if _shows(files, node, stack)]
    twins = [
        key for key in _holders(files, root, entry) if _shows(files, files.follow(root, key), stack)
    ]
    beside = [group, *twins, *plots]
    image_key = first(
        *(f"{key}/{name}" for name in ("image_key_control", "image_key") for key in beside),
        f"{entry}/instrument/image_key/image_key",
    )
    angles = first(*(f"{key}/rotation_angle" for key in (f"{entry}/sample", *beside)))
    return Layout(data, image_key, angles or _rotation_stage(files, root, plots))


def _holds_pixels(files: Files, root: Node, key: str) -> bool:
    node = files.get(root, key)
    return node is None or (node.is_dataset and node.item.ndim > 1 and node.item.size > 0)


def _shows(files: Files, group: Node, stack: Node) -> bool:
    held = files.get(group, "data")
    return held is not None and held.is_dataset and bool(held.item == stack.item)


def _rotation_stage(files: Files, root: Node, plots: list[str]) -> str | None:
    """Outside NXtomo, angles are named after their motor: take the one that turns furthest.

    Its measured positions go before those that it was set to.
    """
    ranked = []
    for plot in plots:
        group = files.follow(root, plot)
        for name in filter(_ROTATION.search, group.names()):
            values = array(files.get(group, name))
            if values is not None and values.dtype.kind in "uif" and (turn := np.ptp(values)) > 0:
                ranked.append((not name.endswith("_set"), turn, posixpath.join(plot, name)))
    return max(ranked)[-1] if ranked else None
