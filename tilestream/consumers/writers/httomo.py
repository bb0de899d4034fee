"""httomo's intermediate layout: a volume in (angle, y, x) order, its angles, the detector size."""

import re

import numpy as np
from numpy.typing import ArrayLike

from tilestream.core.errors import JobError
from tilestream.core.meta import Meta
from tilestream.core.shapes import Array


def arrange(
    meta: Meta, angles: ArrayLike | None, slicing_axis: int | None, writer: str
) -> tuple[list[int], dict[str, Array]]:
    """The dataset's axes in the order to store them, and the arrays that go beside it."""
    if len(meta.nav_shape) != 1 or len(meta.sig_shape) != 2:
        raise JobError(
            f"{writer}: httomo's layout holds a stack of images, not positions {meta.nav_shape} "
            f"with frames {meta.sig_shape}. Give a flat nav_shape, or omit layout."
        )
    if slicing_axis is None:
        order = _undo_reslices(meta.views)
    elif slicing_axis in (0, 1, 2):
        order = [1, 2]
        order.insert(slicing_axis, 0)
    else:
        raise JobError(f"{writer}: slicing_axis={slicing_axis!r} is not 0, 1 or 2.")
    if order[0] != 0 and meta.frame_count != meta.positions:
        raise JobError(
            f"{writer}: httomo's layout cannot record blank or unselected sinograms. "
            "Crop instead of selecting, or omit layout."
        )
    count, height, width = (meta.shape[axis] for axis in order)
    angles = np.asarray(meta.metadata.get("angles", ()) if angles is None else angles, np.float64)
    if angles.ndim != 1 or not angles.size:
        raise JobError(
            f"{writer}: httomo's layout needs a list of angles, and has none for {meta.source}. "
            "Give angles=, in radians."
        )
    # Slices along another axis may be reconstructed ones, which have no axis of angles.
    if order[0] == 0 and len(angles) != count:
        raise JobError(
            f"{writer}: there are {len(angles)} angles for {count} projections. Give one for "
            "each, or slicing_axis=1 if the frames are sinograms or reconstructed slices."
        )
    return order, {"angles": angles, "data_dims/detector_x_y": np.array([width, height])}


def _undo_reslices(views: tuple[str, ...]) -> list[int]:
    axes = [0, 1, 2]
    for view in views:
        if match := re.fullmatch(r"reslice\((?:axis=)?(-?\d)\)", view):
            axes.insert(0, axes.pop(int(match[1])))
    return [axes.index(original) for original in range(3)]
