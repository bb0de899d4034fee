"""What a consumer is told about a dataset."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from tilestream.core.shapes import DType, Shape


class Axis(TypedDict):
    """The calibration of one axis: index i lies at `offset + i * scale`, in `units`."""

    name: str
    scale: float
    offset: float
    units: str


def axis(name: str = "", scale: float = 1.0, offset: float = 0.0, units: str = "") -> Axis:
    """An axis, uncalibrated unless told otherwise."""
    return Axis(name=name, scale=float(scale), offset=float(offset), units=units)


@dataclass(frozen=True)
class Meta:
    """A dataset without its pixels."""

    nav_shape: Shape
    sig_shape: Shape
    dtype: DType
    frame_count: int
    """How many frames will arrive: the positions that are neither blank nor unselected."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """Plain JSON values. `metadata["axes"]`, where present, has an `Axis` for each axis."""
    source: str = ""
    views: tuple[str, ...] = ()
    """The views that were applied to the source, in order, as text."""
    files: tuple[str, ...] = ()
    """The absolute path of each file or folder that is read."""
    missing: NDArray[np.bool_] | None = None
    """For each position, flat, whether it is blank or unselected. None where all will arrive."""
    checkpoint: str | None = None
    """If the job has one, a file in it: named as in no other job, and there while it can resume."""

    @property
    def shape(self) -> Shape:
        return self.nav_shape + self.sig_shape

    @property
    def positions(self) -> int:
        return math.prod(self.nav_shape)

    @property
    def frame_bytes(self) -> int:
        return math.prod(self.sig_shape) * self.dtype.itemsize
