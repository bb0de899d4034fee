"""HDF5 files, and the conventions that are built on them."""

import dataclasses
import json
import posixpath
from pathlib import Path
from typing import Any

import numpy as np

from tilestream.core.errors import SourceError
from tilestream.core.meta import axis
from tilestream.readers import hyperspy
from tilestream.readers.description import check_version
from tilestream.readers.files import blaming
from tilestream.readers.hdf5 import calibration, detector
from tilestream.readers.hdf5.access import BrokenLink, Files, Node
from tilestream.readers.hdf5.dectris import arina_scan, describe_master
from tilestream.readers.hdf5.describer import Describer
from tilestream.readers.hdf5.finding import Survey, is_velox, stated_stack
from tilestream.readers.hdf5.stored import describe_stored
from tilestream.readers.hdf5.values import attribute
from tilestream.readers.source import Source, default_sig_dims


def open_source(
    path: Path, *, key: str | None = None, sig_dims: int | None = None, partial: bool = False
) -> Source:
    """The stack of frames at `key`, or the one that the file or that group holds.

    Every file that it needs is checked now, and none stays open. With `partial`, frames whose
    file is missing or damaged are left out or blank, with a warning, instead of refused.
    """
    with blaming(path, "HDF5"), Files() as files:
        root = files.root(str(path))
        key, survey = _find(files, root, posixpath.join("/", key or ""))
        files.seen.clear()
        node, describer = files.follow(root, key), Describer(partial)
        metadata: dict[str, Any] = {}
        if node.is_group:
            source = describe_master(describer, files, node, sig_dims)
        else:
            source, metadata = _describe_dataset(describer, files, root, key, node, sig_dims)
        describer.warn()
        needed = tuple(dict.fromkeys([*files.seen, *source.files]))
        survey = survey or Survey(files, root, "/", brief=True)
        storage = {
            **source.storage,
            "format": "hdf5",
            "key": key,
            "other_arrays": survey.listing(but=node),
        }
        fields: dict[str, Any] = {
            "name": str(path),
            "files": needed,
            "storage": storage,
        }
        fields |= _from_instrument(files, root, key, node, source, metadata)
        fields |= _from_writer(files, node, source)
        return dataclasses.replace(source, **fields)


def _find(files: Files, root: Node, key: str) -> tuple[str, Survey | None]:
    try:
        start = files.follow(root, key)
    except BrokenLink as error:
        arrays = ", ".join(str(each["key"]) for each in Survey(files, root, "/").listing())
        raise SourceError(f"{error} The file's arrays are: {arrays or 'none'}.") from None
    if start.is_dataset:
        return key, None
    if stated := stated_stack(files, root, key):
        return stated, None
    survey = Survey(files, root, key)
    return survey.choose(root.file.path + ("" if key == "/" else f":{key}")), survey


def _describe_dataset(
    describer: Describer, files: Files, root: Node, key: str, node: Node, sig_dims: int | None
) -> tuple[Source, dict[str, Any]]:
    shape = node.item.shape or ()
    group = files.follow(root, posixpath.dirname(key))
    if is_velox(node):
        source = describe_stored(node, sig_dims or 2, frames_last=True)
        return source, calibration.velox_metadata(files, group)
    stated = attribute(node, "tilestream_sig_dims")
    metadata: dict[str, Any] = {}
    if posixpath.basename(key) == "data" and "axis-0" in group.names():
        stated, metadata = hyperspy.describe_signal(group.item, len(shape))
    elif axes := calibration.grouped_axes(files, group, node, shape):
        metadata["axes"] = axes
    if attribute(node, "interpretation") == "spectrum":
        stated = stated or 1
    if not isinstance(stated, int) or not 1 <= stated <= len(shape):
        stated = default_sig_dims(shape)
    return describer.describe(files, node, stated if sig_dims is None else sig_dims), metadata


def _from_instrument(
    files: Files, root: Node, key: str, node: Node, source: Source, metadata: dict[str, Any]
) -> dict[str, Any]:
    fields: dict[str, Any] = {"metadata": metadata}
    if found := detector.find_detector(files, root, key, node):
        fields["detector_mask"] = detector.pixel_mask(files, found, source)
        if values := detector.acquisition(files, found):
            metadata["acquisition"] = values
        if source.sig_dims >= 2 and (pixels := detector.pixel_axes(values)):
            axes = metadata.setdefault("axes", [axis() for _ in source.shape])
            if not any(each["units"] for each in axes[-2:]):
                axes[-2:] = pixels
    if node.is_group:
        fields["scan_shape"], settings = arina_scan(files, root.file.path)
        if settings:
            metadata["scan"] = settings
    return fields


def _from_writer(files: Files, node: Node, source: Source) -> dict[str, Any]:
    """What `WriteHDF5` recorded, as far as it fits: another tool may have resized the data."""
    fields: dict[str, Any] = {}
    if (version := attribute(node, "tilestream_format_version")) is not None:
        check_version(version, str(node))
    if (stored := attribute(node, "tilestream_metadata")) is not None:
        fields["metadata"] = metadata = dict(json.loads(stored))
        if len(metadata.get("axes", source.shape)) != len(source.shape):
            del metadata["axes"]
    if (name := attribute(node, "tilestream_blank")) is not None:
        flags = files.follow(node, posixpath.join(posixpath.dirname(node.key), name)).item
        if flags.shape == source.shape[: flags.ndim]:
            # The caller may have moved the line between navigation and signal axes.
            blank: Any = np.asarray(flags[()], np.bool_).reshape(-1)
            if len(blank) > source.frame_count:
                blank = blank.reshape(source.frame_count, -1).all(axis=1)
            blank = blank.repeat(source.frame_count // len(blank))
            fields["blank"] = blank if source.blank is None else blank | source.blank
            fields["blanks_declared"] = bool((fields["blank"] == blank).all())
    return fields
