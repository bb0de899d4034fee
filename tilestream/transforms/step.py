"""What a view does to pixels."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilestream.core.backends import convert
from tilestream.core.geometry import Edges
from tilestream.core.meta import Axis
from tilestream.core.shapes import Box, DType, Shape
from tilestream.core.tile import Tile


@dataclass(frozen=True, kw_only=True, eq=False)
class Step(ABC):
    """Turns frames into frames. Any part of the output is the same as that part of the whole."""

    sig_shape: Shape
    dtype: DType
    halo: int = 0
    """How many neighbouring frames `apply` needs on each side."""
    keeps_sparse: bool = False

    @abstractmethod
    def apply(self, data: Any, box: Box) -> Any:
        """The `box` of each output frame, from `input_box(box)` of each input frame."""

    def runs_on_gpu(self, dtype: DType) -> bool:
        """Whether `apply` takes CuPy arrays of this dtype too, and then gives one."""
        return False

    @property
    def needs_gpu(self) -> bool:
        return False

    def input(self, block: Tile) -> Any:
        """The block's pixels in a form that `apply` takes."""
        forms = ["numpy", *["scipy.sparse"] * self.keeps_sparse]
        return convert(
            block.data, block.shape, forms + ["cupy"] * self.runs_on_gpu(block.data.dtype)
        )

    def input_box(self, box: Box) -> Box:
        return box

    def edges(self, edges: tuple[Edges, ...]) -> tuple[Edges, ...]:
        """Where the input's chunks lie in the output."""
        return edges

    def axes(self, axes: list[Axis]) -> list[Axis]:
        """The calibration of the output's signal axes."""
        return axes


def moved_edges(edges: Edges, start: int, factor: int, length: int) -> Edges:
    """Edges along an axis whose index i is the old `start + i * factor`."""
    if isinstance(edges, range):
        return range(length + 1)
    return np.unique(np.clip((edges - start) // factor, 0, length))
