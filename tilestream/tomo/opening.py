"""`tomo.open`: sorting a scan's frames into projections, darks and flats."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tilestream.core.errors import SourceError
from tilestream.core.meta import axis
from tilestream.core.shapes import Array
from tilestream.dataset.views import Dataset
from tilestream.tomo.scan import ANGLE_AXIS, Scan
from tilestream.transforms.picking import pick
from tilestream.transforms.pipeline import Pipeline

Fields: TypeAlias = os.PathLike[str] | Dataset | ArrayLike | None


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
    # These import h5py, which the command line need not wait for just to read this signature.
    from tilestream.readers.hdf5.tomography import DARK, FLAT, PROJECTION
    from tilestream.tomo import fields
    from tilestream.tomo.recording import Recording, fitted

    if fixed := {"sig_dims", "nav_shape", "sync_offset"} & options.keys():
        raise SourceError(f"tomo.open has no option {min(fixed)!r}: frames go by their image keys.")
    recording = Recording.of(source, key)
    stack = recording.stack(None if recording.layout else key, **options)
    name, keys = stack.meta.source, recording.keys(stack, image_key)
    taken = np.flatnonzero(keys == PROJECTION)
    kept = fields.usable(stack, taken, skip_projections, PROJECTION)
    if not stack.nav_shape or not kept.any():
        raise SourceError(f"{name} has no projections that are written and not skipped.")
    if angles is None:
        radians = recording.angles(stack, taken, angles_key)
    else:
        radians = fitted(
            fields.as_numbers(angles, "angles").astype(float), len(keys), taken, "angles="
        )

    stacks = []
    for kind, given, skip in ((DARK, darks, skip_darks), (FLAT, flats, skip_flats)):
        if given is None:
            found = fields.own_fields(recording, kind, (stack, keys), options)
        else:
            found = None if given is False else fields.given_fields(given, kind, stack.sig_shape)
        stacks.append(fields.checked_fields(found, skip, kind, stack))
    pipeline = pick(stack.pipeline, taken[kept])
    pipeline = _described(pipeline, None if radians is None else radians[kept], stacks)
    views = (*map(str, pipeline.steps), f"projections({kept.sum()} of {len(keys)} frames)")
    return Scan(pipeline, views, *stacks)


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
