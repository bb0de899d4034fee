"""`tomo.open`: sorting a scan's frames into projections, darks and flats."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tilestream.core.errors import SourceError
from tilestream.core.meta import axis
from tilestream.core.shapes import Array, Frames, Shape
from tilestream.dataset.opening import open as open_dataset
from tilestream.dataset.views import Dataset
from tilestream.readers.hdf5.tomography import DARK, FLAT, INVALID, PROJECTION
from tilestream.tomo.recording import ANGLE_AXIS, Recording, fitted
from tilestream.tomo.scan import Scan
from tilestream.transforms.picking import pick
from tilestream.transforms.pipeline import Pipeline

Fields: TypeAlias = os.PathLike[str] | Dataset | ArrayLike | None
_NAMES = {PROJECTION: "projections", DARK: "darks", FLAT: "flats"}


def open(
    source: Any,
    *,
    key: str | None = None,
    darks: Fields = None,
    flats: Fields = None,
    angles: ArrayLike | None = None,
    angles_key: str | None = None,
    image_key: str | None = None,
    skip_darks: Sequence[int] = (),
    skip_flats: Sequence[int] = (),
    skip_projections: Sequence[int] = (),
    **options: Any,
) -> Scan:
    """Describe an NXtomo or DXchange scan, or any other stack of projections. No pixel is read.

    Args:
        key: The entry, or the array of frames, where the file holds several scans.
        darks: Darks from another file, a dataset or an array. False: none.
        flats: Flats from another file, a dataset or an array. False: none.
        angles: The projections' angles, in radians, in place of the file's.
        angles_key: Where the file keeps its angles, if not under a known name.
        image_key: Where the file keeps its image keys, if not under a known name.
        skip_darks: The darks to leave out, counted from 0 among the darks.
        skip_flats: The flats to leave out, counted from 0 among the flats.
        skip_projections: The projections to leave out, with their angles.
        options: Those of `ts.open`, such as `partial` and `detector_mask`.
    """
    if fixed := {"sig_dims", "nav_shape", "sync_offset"} & options.keys():
        raise SourceError(f"tomo.open has no option {min(fixed)!r}: frames go by their image keys.")
    recording = Recording.of(source, key)
    stack = recording.stack(None if recording.layout else key, **options)
    name, keys = stack.meta.source, recording.keys(stack, image_key)
    taken = np.flatnonzero(keys == PROJECTION)
    kept = _kept(stack, taken, skip_projections, PROJECTION)
    if not stack.nav_shape or not kept.any():
        raise SourceError(f"{name} has no projections that are written and not skipped.")
    if angles is None:
        radians = recording.angles(stack, taken, angles_key)
    else:
        radians = fitted(_as_numbers(angles, "angles").astype(float), len(keys), taken, "angles=")

    fields = []
    for kind, given, skip in ((DARK, darks, skip_darks), (FLAT, flats, skip_flats)):
        if given is None:
            found = _own_fields(recording, kind, (stack, keys), options)
        else:
            found = None if given is False else _given_fields(given, kind, stack.sig_shape)
        fields.append(_checked_fields(found, skip, kind, stack))
    pipeline = pick(stack.pipeline, taken[kept])
    pipeline = _described(pipeline, None if radians is None else radians[kept], fields)
    views = (*map(str, pipeline.steps), f"projections({kept.sum()} of {len(keys)} frames)")
    return Scan(pipeline, views, *fields)


def _own_fields(
    recording: Recording, kind: int, main: tuple[Dataset, Array], options: dict[str, Any]
) -> tuple[Dataset, Frames] | None:
    """The stack that holds a file's darks or flats, and their positions in it."""
    if recording.layout and kind in recording.layout.fields:
        return _all_of(recording.stack(recording.layout.fields[kind], **options))
    stack, keys = main
    return (stack, np.flatnonzero(keys == kind)) if kind in keys else None


def _given_fields(given: Any, kind: int, frame: Shape) -> tuple[Dataset, Frames]:
    if isinstance(given, Dataset):
        # One image on its own opens as a stack of rows.
        return _all_of(open_dataset(given[...][None]) if given.shape == frame else given)
    paths = given if isinstance(given, list | tuple) else [given]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        pixels = _as_numbers(given, _NAMES[kind])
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


def _checked_fields(
    found: tuple[Dataset, Frames] | None, skip: Sequence[int], kind: int, projections: Dataset
) -> Dataset | None:
    stack, positions = found or (projections, np.empty(0, np.int64))
    if not (kept := _kept(stack, positions, skip, kind)).any():
        return None
    if stack.sig_shape != projections.sig_shape:
        raise SourceError(
            f"The {_NAMES[kind]} of {stack.meta.source} have shape {stack.sig_shape}, but the "
            f"projections have shape {projections.sig_shape}. Give others, or {_NAMES[kind]}=False."
        )
    views = (*stack.views, f"{_NAMES[kind]}({kept.sum()} of {stack.meta.positions} frames)")
    return Dataset(pick(stack.pipeline, positions[kept]), views)


def _kept(stack: Dataset, positions: Frames, skip: Sequence[int], kind: int) -> Array:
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


def _as_numbers(given: Any, option: str) -> Array:
    try:
        numbers = np.array(given)
    except ValueError:
        numbers = np.array(None)
    if numbers.dtype.kind not in "uif" or not numbers.size:
        raise SourceError(f"{option}= must be an array of real numbers, not {given!r:.80}.")
    return numbers


def _described(pipeline: Pipeline, angles: Array | None, fields: list[Dataset | None]) -> Pipeline:
    """With the angles in its metadata, and among its files those that no writer may replace."""
    source = pipeline.source
    metadata = dict(source.metadata)
    first = axis(ANGLE_AXIS)
    if angles is not None:
        if not np.isfinite(angles).all():
            raise SourceError(
                f"The angle of projection {np.isfinite(angles).argmin()} of {source.name} is not "
                "a finite number. Give angles=, or leave it out with skip_projections=."
            )
        metadata["angles"] = angles.tolist()
        degrees = np.degrees(angles)
        even, step = np.linspace(degrees[0], degrees[-1], len(degrees), retstep=True)
        if np.abs(degrees - even).max() < abs(step) / 2:
            first = axis(ANGLE_AXIS, step, degrees[0], "deg")
    metadata["axes"] = [first, *metadata.get("axes", [axis("y"), axis("x")])[-2:]]
    others = (file for each in fields if each for file in each.pipeline.source.files)
    files = tuple(dict.fromkeys([*source.files, *others]))
    return replace(pipeline, source=replace(source, metadata=metadata, files=files))
