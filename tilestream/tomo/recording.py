"""One file's frames, each with its kind and its angle."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import h5py
import numpy as np

from tilestream.core.errors import SourceError, TilestreamWarning
from tilestream.core.shapes import Array, Frames
from tilestream.dataset.opening import open as open_dataset
from tilestream.dataset.views import Dataset
from tilestream.readers.files import blaming
from tilestream.readers.hdf5 import tomography
from tilestream.readers.hdf5.access import Files, Node
from tilestream.readers.hdf5.tomography import INVALID, PROJECTION, Layout
from tilestream.tomo.scan import ANGLE_AXIS


def warn(message: str) -> None:
    warnings.warn(message, TilestreamWarning, stacklevel=4)


@dataclass(frozen=True)
class Recording:
    """A source, and what its convention says of it. `path` is None unless it is one HDF5 file."""

    source: Any
    path: str | None
    layout: Layout | None

    @classmethod
    def of(cls, source: Any, key: str | None = None) -> Self:
        path = os.path.expanduser(source) if isinstance(source, str | os.PathLike) else ""
        with blaming(path, "HDF5"):
            if not os.path.isfile(path) or not h5py.is_hdf5(path):
                return cls(source, None, None)
        with _opened(path) as (files, root):
            return cls(source, path, tomography.find_layout(files, root, key))

    def stack(self, key: str | None = None, **options: Any) -> Dataset:
        """The array at `key`, or else the main one, as images along a first axis of angles."""
        key = key or (self.layout.data if self.layout else None)
        stack = open_dataset(self.source, key=key, sig_dims=2, **options)
        names = [each["name"] for each in stack.pipeline.metadata.get("axes", ())]
        is_sinograms = len(names) == 3 and names[1].startswith(("theta", ANGLE_AXIS))
        return stack.reslice(1) if is_sinograms else stack

    def keys(self, stack: Dataset, key: str | None = None) -> Array:
        """The kind of each position of the main stack."""
        count = stack.meta.positions
        if not (key := key or (self.layout.image_key if self.layout else None)):
            return np.full(count, PROJECTION)
        with _opened(self._hdf5("image_key")) as (files, root):
            keys = tomography.read_keys(files, root, key)
        counts = f"{self.path} has {len(keys)} image keys for {count} frames"
        if stack.pipeline.scan.holds(np.arange(len(keys), count)).any():
            raise SourceError(f"{counts}. Name the right ones with image_key=.")
        if len(keys) > count:
            warn(f"{counts}, as after a scan that was stopped. The first {count} are used.")
        return np.append(keys, np.full(max(count - len(keys), 0), INVALID))[:count]

    def angles(self, stack: Dataset, taken: Frames, key: str | None) -> Array | None:
        """In radians, for the projections that were taken at these positions."""
        layout, count = self.layout or Layout(""), stack.meta.positions
        if not (key := key or layout.angles):
            if (saved := stack.pipeline.metadata.get("angles")) is not None:
                return fitted(np.array(saved), count, taken, stack.meta.source)
            if layout.is_exchange:
                warn(
                    f"{self.path} has no theta, so its angles are taken to be evenly spaced from "
                    "0 to 180 degrees inclusive. tomo.open takes angles=."
                )
                return np.linspace(0, np.pi, count)[taken]
            return None
        with _opened(self._hdf5("angles_key")) as (files, root):
            angles, stated = tomography.read_angles(files, root, key, layout.angle_units)
            if layout.is_exchange and len(angles) > count:
                saved = tomography.triggers(files, root, layout.data)
                if saved is not None and len(saved) == count and saved[-1] < len(angles):
                    warn(f"{self.path} lacks {len(angles) - count} of its planned projections.")
                    angles = angles[saved]
            elif layout.image_key and len(angles) > count:  # stopped early, like the keys
                planned = len(tomography.read_keys(files, root, layout.image_key))
                angles = angles[:count] if len(angles) == planned else angles
        angles = fitted(angles, count, taken, f"{self.path}:{key}")
        span = np.degrees(np.ptp(angles))
        if not stated and layout.angle_units == "degrees" and 3 < span < 6.3:
            warn(
                f"{self.path}:{key} has no units, so it is read as {span:.3g} degrees of rotation. "
                "If it holds radians, give them as angles=."
            )
        return angles

    def _hdf5(self, option: str) -> str:
        if self.path is None:
            raise SourceError(f"{option}= names an array in an HDF5 file, but the scan is not one.")
        return self.path


def fitted(angles: Array, count: int, taken: Frames, name: str) -> Array:
    """From a list with one angle for each of `count` frames, or for each projection."""
    if angles.ndim != 1 or len(angles) not in (count, len(taken)):
        frames = f" among {count} frames" if count != len(taken) else ""
        raise SourceError(
            f"{name} has {angles.size} angles for {len(taken)} projections{frames}. Give angles= "
            "a list with one for each, in radians."
        )
    return angles if len(angles) == len(taken) else angles[taken]


@contextmanager
def _opened(path: str) -> Iterator[tuple[Files, Node]]:
    with blaming(path, "HDF5"), Files() as files:
        yield files, files.root(os.path.abspath(path))
