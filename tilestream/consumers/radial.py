"""The mean of each frame in rings around a centre."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tilestream.consumers.aperture import Aperture
from tilestream.consumers.mask_plans import Plan, plan_labelled
from tilestream.consumers.per_frame import Pieces
from tilestream.consumers.pixels import float_dtype
from tilestream.consumers.virtual_detectors import MaskSums
from tilestream.core.errors import JobError
from tilestream.core.meta import Meta
from tilestream.core.shapes import Array, Box, DType, whole
from tilestream.masks import Point

MAX_RINGS = 1_000_000


class RadialProfile(MaskSums):
    """The mean of each frame in rings of `width` pixels, with shape `nav_shape + (rings,)`.

    Ring i holds the pixels with i * width < d <= (i + 1) * width, and ring 0 the centre too. They
    reach `radius`, or else the farthest corner. Only pixels that the boolean `mask` keeps count,
    and a ring with none is NaN.
    """

    cuda_kernels = reads_in_place = True

    def __init__(
        self,
        center: Point | None = None,
        *,
        width: float = 1.0,
        radius: float | None = None,
        mask: ArrayLike | None = None,
    ) -> None:
        self.center, self.width, self.radius, self.mask = center, width, radius, mask

    def setup(self, meta: Meta) -> None:
        super().setup(meta)
        self.aperture = Aperture.checked(self, meta.sig_shape, self.center, self.radius, self.mask)
        corner = math.sqrt(sum(float(np.max(axis**2)) for axis in self.aperture.offsets))
        reach = self.radius or corner
        if not (self.width > 0 and reach / self.width <= MAX_RINGS):
            raise JobError(
                f"RadialProfile cannot reach a radius of {reach:g} with width={self.width}. "
                f"Give a positive width that makes at most {MAX_RINGS:,} rings."
            )
        self.rings = max(1, math.ceil(reach / self.width))
        self.value_shape, self.value_dtype = (self.rings,), float_dtype(meta.dtype)

    def _labels(self, box: Box) -> Array:
        """The ring of each pixel in the box, or one past the last for those that do not count."""
        rings = np.maximum(np.ceil(self.aperture.distances(box) / self.width) - 1, 0)
        return np.where(self.aperture.keeps(box), rings, self.rings).astype(np.intp).reshape(-1)

    def plan(self, box: Box, dtype: DType) -> Plan:
        return plan_labelled(self.rings, self._labels(box), dtype)

    def matrix(self, box: Box) -> Any:
        from scipy.sparse import eye_array

        return eye_array(self.rings, self.rings + 1, format="csc")[:, self._labels(box)]

    def finish(self, state: Pieces) -> Array:
        sizes = np.bincount(self._labels(whole(self.sig_shape)), minlength=self.rings)
        profiles: Array = super().finish(state)
        with np.errstate(invalid="ignore"):
            profiles /= sizes[: self.rings]
        return profiles
