"""The named, calibrated axes of a dataset and of what each consumer makes of it."""

from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from tilestream.consumers.base import Sink
from tilestream.consumers.center_of_mass import CenterOfMass
from tilestream.consumers.map_frames import MapFrames
from tilestream.consumers.per_frame import PerFrame
from tilestream.consumers.per_pixel import PerPixel
from tilestream.consumers.radial import RadialProfile
from tilestream.consumers.sparsify import Sparsify
from tilestream.consumers.virtual_detectors import Masks
from tilestream.core.meta import Meta, axis
from tilestream.core.shapes import Array, Shape

Space: TypeAlias = Literal["nav", "sig"]


@dataclass(frozen=True)
class Dim:
    """One axis of a result: index i lies at `offset + i * scale`, in `units`."""

    name: str
    size: int
    scale: float = 1.0
    offset: float = 0.0
    units: str = ""
    space: Space | None = None
    """None for an axis of the result's own, such as a stack of masks."""

    @property
    def calibrated(self) -> bool:
        return bool(self.units) or (self.scale, self.offset) != (1, 0)

    @property
    def coordinates(self) -> Array:
        indices = np.arange(self.size)
        return self.offset + indices * self.scale if self.calibrated else indices


Dims: TypeAlias = tuple[Dim, ...]


def space_of(consumer: Sink) -> Space | None:
    if consumer.result_axes:
        return consumer.result_axes
    if isinstance(consumer, PerFrame | MapFrames | Sparsify):
        return "nav"
    return "sig" if isinstance(consumer, PerPixel) else None


def dataset_dims(meta: Meta, space: Space | None) -> Dims:
    """The axes of the scan or of a frame. They keep the file's names if those tell all apart."""
    nav, sig = len(meta.nav_shape), len(meta.sig_shape)
    defaults = {1: ["frame"], 2: ["scan_y", "scan_x"]}.get(nav, [f"scan_{i}" for i in range(nav)])
    defaults += {1: ["x"], 2: ["y", "x"]}.get(sig, [f"axis_{i}" for i in range(sig)])
    axes = meta.metadata.get("axes") or [axis()] * (nav + sig)
    names = [each["name"] or default for each, default in zip(axes, defaults, strict=True)]
    if len(set(names)) < len(names) or not all(map(is_name, names)):
        names = defaults
    spaces: list[Any] = ["nav"] * nav + ["sig"] * sig
    dims = (
        Dim(name, int(size), each["scale"], each["offset"], each["units"], where)
        for name, size, each, where in zip(names, meta.shape, axes, spaces, strict=True)
    )
    return tuple(dim for dim in dims if dim.space == space)


def own_dims(consumer: Sink | None, shape: Shape, meta: Meta | None) -> Dims:
    """The axes that follow those of the scan or the frame."""
    if len(shape) == 1:
        if isinstance(consumer, Masks):
            return (Dim("mask", *shape),)
        if isinstance(consumer, CenterOfMass):
            return (Dim("component", *shape),)
        if isinstance(consumer, RadialProfile) and meta:
            pixels = {(abs(dim.scale), dim.units) for dim in dataset_dims(meta, "sig")}
            scale, units = pixels.pop() if len(pixels) == 1 else (1.0, "")
            units = units or "pixels" * (scale == 1)
            step = consumer.width * scale
            return (replace(Dim("radius", *shape), scale=step, offset=step / 2, units=units),)
    return tuple(Dim(f"dim_{index}", size) for index, size in enumerate(shape))


def is_name(text: str) -> bool:
    """Whether it can be one step of a path in HDF5."""
    return text not in ("", ".") and "/" not in text and text.isprintable()
