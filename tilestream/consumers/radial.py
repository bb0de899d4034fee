"""The mean of each frame in rings around a centre."""

import math

import numpy as np
from numpy.typing import ArrayLike

from tilestream.consumers.aperture import Aperture
from tilestream.consumers.mask_stacks import Stack, as_stack
from tilestream.consumers.per_frame import Pieces
from tilestream.consumers.pixels import float_dtype
from tilestream.consumers.virtual_detectors import MaskSums
from tilestream.core.errors import JobError
from tilestream.core.meta import Meta
from tilestream.core.shapes import Array, Box, whole
from tilestream.masks import Point

MAX_RINGS = 1_000_000


class RadialProfile(MaskSums):
    """The mean of each frame in rings of `width` pixels, with shape `nav_shape + (rings,)`.

    Ring i holds the pixels with i * width < d <= (i + 1) * width, and ring 0 the centre too. They
    reach `radius`, or else the farthest corner. Only pixels that the boolean `mask` keeps count,
    and a ring with none is NaN.
    """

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
        self.value_shape = (max(1, math.ceil(reach / self.width)),)
        self.value_dtype = float_dtype(meta.dtype)

    def _rings(self, box: Box) -> tuple[Array, Array]:
        """Which pixels of the box count, and the ring of each that does."""
        kept = self.aperture.keeps(box)
        rings = np.ceil(self.aperture.distances(box)[kept] / self.width).astype(np.int32)
        return kept.reshape(-1), np.maximum(rings - 1, 0)

    def stack_for(self, box: Box) -> Stack:
        from scipy.sparse import csc_array

        kept, rings = self._rings(box)
        columns = np.cumulative_sum(kept, include_initial=True)
        ones = np.ones(len(rings), bool)
        return as_stack(csc_array((ones, rings, columns), (*self.value_shape, len(kept))))

    def finish(self, state: Pieces) -> Array:
        sizes = np.bincount(self._rings(whole(self.sig_shape))[1], minlength=self.value_shape[0])
        profiles: Array = super().finish(state)
        with np.errstate(invalid="ignore"):
            profiles /= sizes
        return profiles
