"""The base of the built-ins whose result is one frame."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilestream.consumers.base import Reduction
from tilestream.core.backends import array_module
from tilestream.core.meta import Meta
from tilestream.core.shapes import Array, BoxKey, Shape, box_key, box_shape, whole
from tilestream.core.tile import Tile


@dataclass(slots=True)
class Patch:
    """What has been gathered for one box of the frame. The last axes of `values` are the box's."""

    values: Array
    count: Any = 0
    """How many frames went in: one number, or one a pixel."""

    def borrowed(self) -> "Patch":
        """The same values, which are copied only if they come to be changed."""
        values = self.values.view()
        values.flags.writeable = False
        return Patch(values, self.count)

    def writable(self) -> "Patch":
        if isinstance(self.values, np.ndarray) and not self.values.flags.writeable:
            self.values = self.values.copy()
        return self


Patches = dict[BoxKey, Patch]


class PerPixel(Reduction[Patches]):
    """Keeps a patch for each box that it has seen, so a state is no larger than its tiles need."""

    whole_frames = False
    quick = True

    def setup(self, meta: Meta) -> None:
        self.dtype, self.sig_shape = meta.dtype, meta.sig_shape

    @abstractmethod
    def empty(self, shape: Shape, frames: int) -> Array:
        """The values before any frame, with room for `frames` of them."""

    @abstractmethod
    def update(self, patch: Patch, data: Any) -> None:
        """Take frames into the values. The count does not include them yet."""

    @abstractmethod
    def combine(self, a: Patch, b: Patch) -> Array:
        """The values of both patches together. Those of `a` may be overwritten."""

    @abstractmethod
    def result(self, patch: Patch) -> Array:
        """The result, for the pixels of a patch."""

    def zero(self, meta: Meta) -> Patches:
        return {}

    def add(self, state: Patches, tile: Tile) -> Patches:
        key = box_key(tile.sig)
        if key not in state:
            values = self.empty(box_shape(tile.sig), len(tile))
            state[key] = Patch(array_module(tile.data).asarray(values))
        self.update(state[key].writable(), tile.data)
        state[key].count += len(tile)
        return state

    def merge(self, a: Patches, b: Patches) -> Patches:
        for key, patch in b.items():
            if key in a:
                a[key] = Patch(self.combine(a[key].writable(), patch), a[key].count + patch.count)
            else:
                a[key] = patch.borrowed()
        return a

    def finish(self, state: Patches) -> Array:
        with np.errstate(invalid="ignore"):  # where no frame came, 0 / 0 is the answer
            if state.keys() == {box_key(whole(self.sig_shape))}:
                return self.result(next(iter(state.values())).writable())
            if not _is_mosaic(state, self.sig_shape):
                return self.result(self._overlaid(state))
            frame = np.empty(self.sig_shape, self.result(next(iter(state.values()))).dtype)
            for key, patch in state.items():
                frame[box_index(key)] = self.result(patch)
            return frame

    def _overlaid(self, state: Patches) -> Patch:
        values = self.empty(self.sig_shape, sum(patch.count for patch in state.values()))
        frame = Patch(values, np.zeros(self.sig_shape, np.int64))
        for key, patch in state.items():
            box = box_index(key)
            values[box] = self.combine(Patch(values[box], frame.count[box]), patch)
            frame.count[box] += patch.count
        return frame


def box_index(key: BoxKey) -> Any:
    return (..., *(slice(*bounds) for bounds in key))


def _is_mosaic(state: Patches, sig_shape: Shape) -> bool:
    """Whether each pixel is in exactly one patch."""
    covered = np.zeros(sig_shape, bool)
    for key in state:
        if (part := covered[box_index(key)]).any():
            return False
        part[...] = True
    return bool(covered.all())
