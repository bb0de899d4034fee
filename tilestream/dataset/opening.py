"""`open`: the shape and offset options, applied once for every format."""

import math
import operator
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilestream.core.errors import SourceError, TilestreamWarning
from tilestream.core.shapes import Shape
from tilestream.dataset.views import Dataset
from tilestream.readers.formats import open_source
from tilestream.readers.reframe import reframe
from tilestream.readers.source import Source
from tilestream.transforms.correct import DetectorMask
from tilestream.transforms.pipeline import Pipeline, scan_of


def open(
    source: Any,
    *,
    key: str | None = None,
    format: str | None = None,
    sig_dims: int | None = None,
    nav_shape: Sequence[int] | None = None,
    sig_shape: Sequence[int] | None = None,
    sync_offset: int = 0,
    detector_mask: bool = True,
    **options: Any,
) -> Dataset:
    """Describe a file, a glob, folder or list of files, or an array. No pixel is read.

    Args:
        key: The array inside an HDF5 or Zarr file, where the file does not say which.
        format: The format's name, where neither the suffix nor the content says.
        sig_dims: How many of the last axes make a frame.
        nav_shape: The scan's shape. Frames beyond it are ignored; positions without one are blank.
        sig_shape: The frame's shape.
        sync_offset: Position p shows stored frame p + sync_offset.
        detector_mask: Whether pixels that the file's own mask rejects read as 0.
        options: The format's own, such as `dtype` and `file_header` for `format="raw"`.
    """
    frame = as_shape("sig_shape", sig_shape)
    found = open_source(
        source, format=format, key=key, sig_dims=sig_dims, sig_shape=frame, **options
    )
    return Dataset(*arrange(reframe(found, sig_dims, frame), nav_shape, sync_offset, detector_mask))


def arrange(
    source: Source, nav_shape: Sequence[int] | None, sync_offset: int, detector_mask: bool
) -> tuple[Pipeline, tuple[str, ...]]:
    """Lay the stored frames out as a scan. Returns it with the options that shaped it, as text."""
    shape = as_shape("nav_shape", nav_shape) or source.scan_shape or source.nav_shape
    stored, positions = source.frame_count, math.prod(shape)
    if not isinstance(sync_offset, int | np.integer) or not -positions < sync_offset < stored:
        raise SourceError(
            f"sync_offset={sync_offset!r} leaves no frame of {source.name} in the scan. "
            f"It must be a whole number from {1 - positions} to {stored - 1}."
        )
    pipeline = Pipeline(source, scan_of(source, shape, int(sync_offset)))
    span = pipeline.scan.span
    # An offset that accounts for the difference is the user's own answer to it.
    if positions != stored and positions + sync_offset != stored:
        losses = {"frames are ignored": stored, "positions are blank": positions}
        lost = (f"{n - len(span)} {what}" for what, n in losses.items() if n > len(span))
        _warn(
            f"{source.name} holds {stored} frames, and the scan of shape {shape} has {positions} "
            f"positions: {' and '.join(lost)}."
        )
    if (unwritten := len(span) - pipeline.scan.count) and not source.blanks_declared:
        message = f"{unwritten} of the {stored} frames of {source.name} are blank: never written."
        if source.storage.get("format") == "zarr":
            message += ' If they were left out for holding only zeros, pass unwritten="fill".'
        _warn(message)
    if detector_mask and source.detector_mask is not None and source.detector_mask.any():
        mask = DetectorMask(
            sig_shape=source.sig_shape, dtype=source.dtype, rejected=source.detector_mask
        )
        pipeline = pipeline.then(mask)
    views = [f"sync_offset({sync_offset})"] if sync_offset else []
    return pipeline, (*views, *map(str, pipeline.steps))


def as_shape(name: str, shape: Sequence[int] | int | None) -> Shape | None:
    if shape is None:
        return None
    try:
        lengths = tuple(map(operator.index, np.atleast_1d(shape)))
    except TypeError:
        lengths = ()
    if not lengths or min(lengths) < 1:
        raise SourceError(f"{name}={shape!r} must be whole numbers above 0, such as (256, 256).")
    return lengths


def _warn(message: str) -> None:
    warnings.warn(message, TilestreamWarning, stacklevel=4)
