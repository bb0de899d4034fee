"""The part of the frame that an analysis around a centre looks at."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from tilestream.core.errors import JobError, TilestreamError
from tilestream.core.shapes import Array, Box, Shape, box_shape
from tilestream.masks import Point, lengths, offsets


@dataclass(frozen=True)
class Aperture:
    """The pixels within `radius` of a centre that `mask` also keeps."""

    offsets: list[Array]
    """For each axis, its indices less the centre's."""
    radius: float | None
    mask: Array | None

    @classmethod
    def checked(
        cls,
        owner: object,
        shape: Shape,
        center: Point | None,
        radius: float | None,
        mask: ArrayLike | None,
    ) -> "Aperture":
        try:
            if radius is not None and not radius > 0:
                raise TilestreamError(f"radius={radius} keeps nothing. Give a positive one.")
            if mask is not None:
                mask = np.asarray(mask)
                if mask.shape != shape or not np.array_equal(mask, mask != 0):
                    raise TilestreamError(
                        f"mask must be a boolean array of the frames' shape {shape}, but it is "
                        f"{mask.dtype} of {mask.shape}. For weights, use Masks."
                    )
                mask = mask.astype(bool)
            return cls(offsets(shape, center), radius, mask)
        except TilestreamError as error:
            raise JobError(f"{type(owner).__name__}: {error}") from None

    def distances(self, box: Box) -> Array:
        return lengths([axis[part] for axis, part in zip(self.offsets, box, strict=True)])

    def keeps(self, box: Box) -> Array:
        kept = np.ones(box_shape(box), bool) if self.mask is None else self.mask[box]
        return kept if self.radius is None else kept & (self.distances(box) <= self.radius)
