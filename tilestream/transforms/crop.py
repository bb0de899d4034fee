"""A part of each frame. The source reads only that part, so nothing is left to do to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from tilestream.core.errors import SourceError
from tilestream.core.geometry import Edges
from tilestream.core.meta import Axis, axis
from tilestream.core.shapes import Box, DType, Shape, box_shape
from tilestream.transforms.step import Step, moved_edges


@dataclass(frozen=True, kw_only=True, eq=False)
class Crop(Step):
    box: Box

    @classmethod
    def of(cls, sig_shape: Shape, dtype: DType, slices: Sequence[slice]) -> Self:
        if len(slices) > len(sig_shape) or not all(
            isinstance(part, slice) and part.step in (None, 1) for part in slices
        ):
            raise SourceError(
                f"crop takes up to {len(sig_shape)} slices without a step, one for each signal "
                f"axis, as in crop(slice(10, 50)), but got {tuple(slices)}."
            )
        padded = [*slices, *[slice(None)] * (len(sig_shape) - len(slices))]
        box = tuple(slice(*s.indices(n)[:2]) for s, n in zip(padded, sig_shape, strict=True))
        if min(box_shape(box)) < 1:
            raise SourceError(f"crop{tuple(slices)} leaves no pixel of a {sig_shape} frame.")
        return cls(sig_shape=box_shape(box), dtype=dtype, box=box, keeps_sparse=True)

    def apply(self, data: Any, box: Box) -> Any:
        return data

    def runs_on_gpu(self, dtype: DType) -> bool:
        return True

    def input_box(self, box: Box) -> Box:
        return tuple(
            slice(part.start + origin.start, part.stop + origin.start)
            for part, origin in zip(box, self.box, strict=True)
        )

    def edges(self, edges: tuple[Edges, ...]) -> tuple[Edges, ...]:
        return tuple(
            moved_edges(old, part.start, 1, part.stop - part.start)
            for old, part in zip(edges, self.box, strict=True)
        )

    def axes(self, axes: list[Axis]) -> list[Axis]:
        return [
            axis(old["name"], old["scale"], old["offset"] + part.start * old["scale"], old["units"])
            for old, part in zip(axes, self.box, strict=True)
        ]

    def __str__(self) -> str:
        return f"crop({', '.join(f'{part.start}:{part.stop}' for part in self.box)})"
