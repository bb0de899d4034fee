"""Darks and flats, from the scan's own file or from wherever the caller has them."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilestream.core.errors import SourceError
from tilestream.core.shapes import Array, Frames, Shape
from tilestream.dataset.opening import open as open_dataset
from tilestream.dataset.views import Dataset
from tilestream.readers.hdf5.tomography import DARK, FLAT, INVALID, PROJECTION
from tilestream.tomo.recording import Recording
from tilestream.transforms.picking import pick

_NAMES = {PROJECTION: "projections", DARK: "darks", FLAT: "flats"}


def own_fields(
    recording: Recording, kind: int, main: tuple[Dataset, Array], options: dict[str, Any]
) -> tuple[Dataset, Frames] | None:
    """The stack that holds a file's darks or flats, and their positions in it."""
    if recording.layout and kind in recording.layout.fields:
        return _all_of(recording.stack(recording.layout.fields[kind], **options))
    stack, keys = main
    return (stack, np.flatnonzero(keys == kind)) if kind in keys else None


def given_fields(given: Any, kind: int, frame: Shape) -> tuple[Dataset, Frames]:
    if isinstance(given, Dataset):
        # One image on its own opens as a stack of rows.
        return _all_of(open_dataset(given[...][None]) if given.shape == frame else given)
    paths = given if isinstance(given, list | tuple) else [given]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        pixels = as_numbers(given, _NAMES[kind])
        return _all_of(
            open_dataset(np.full(frame, pixels) if pixels.ndim == 0 else pixels, sig_dims=2)
        )
    recording = Recording.of(paths[0] if len(paths) == 1 else paths)
    if recording.layout and kind in recording.layout.fields:
        return _all_of(recording.stack(recording.layout.fields[kind]))
    stack = recording.stack()
    keys = recording.keys(stack)
    # A file of nothing but darks, or of flats, often calls them projections.
    for wanted in (kind, PROJECTION):
        if wanted in keys and (wanted == kind or np.isin(keys, [PROJECTION, INVALID]).all()):
            return stack, np.flatnonzero(keys == wanted)
    raise SourceError(f"{stack.meta.source} has no {_NAMES[kind]}: no image key is {kind}.")


def _all_of(stack: Dataset) -> tuple[Dataset, Frames]:
    return stack, np.arange(stack.meta.positions)


def checked_fields(
    found: tuple[Dataset, Frames] | None, skip: Sequence[int], kind: int, projections: Dataset
) -> Dataset | None:
    stack, positions = found or (projections, np.empty(0, np.int64))
    if not (kept := usable(stack, positions, skip, kind)).any():
        return None
    if stack.sig_shape != projections.sig_shape:
        raise SourceError(
            f"The {_NAMES[kind]} of {stack.meta.source} have shape {stack.sig_shape}, but the "
            f"projections have shape {projections.sig_shape}. Give others, or {_NAMES[kind]}=False."
        )
    views = (*stack.views, f"{_NAMES[kind]}({kept.sum()} of {stack.meta.positions} frames)")
    return Dataset(pick(stack.pipeline, positions[kept]), views)


def usable(stack: Dataset, positions: Frames, skip: Sequence[int], kind: int) -> Array:
    """Which of these positions were written and are not skipped."""
    kept, indices = stack.pipeline.scan.holds(positions), np.ravel(skip)
    if len(indices):
        count = len(kept)
        if indices.dtype.kind not in "iu" or not -count <= indices.min() <= indices.max() < count:
            raise SourceError(
                f"skip_{_NAMES[kind]}={skip!r} must list indices, from 0, among the {count} "
                f"{_NAMES[kind]} of {stack.meta.source}."
            )
        kept[indices] = False
    return kept


def as_numbers(given: Any, option: str) -> Array:
    try:
        numbers = np.array(given)
    except ValueError:
        numbers = np.array(None)
    if numbers.dtype.kind not in "uif" or not numbers.size:
        raise SourceError(f"{option}= must be an array of real numbers, not {given!r:.80}.")
    return numbers
