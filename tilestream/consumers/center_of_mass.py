"""Where each frame's intensity lies, and what follows from that over a scan."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from tilestream.consumers.aperture import Aperture
from tilestream.consumers.fields import derivative, potential, without_trend
from tilestream.consumers.mask_plans import Plans, plan_moments
from tilestream.consumers.per_frame import PerFrame, Pieces
from tilestream.consumers.pixels import flat_pixels, require_real
from tilestream.core.backends import on_gpu
from tilestream.core.errors import JobError, TilestreamError
from tilestream.core.meta import Meta
from tilestream.core.shapes import Array, box_key
from tilestream.core.tile import Tile
from tilestream.masks import Point


@dataclass(frozen=True, eq=False)
class CenterOfMassResult:
    """Maps over the scan. `divergence`, `curl` and `phase` are None unless it has two axes."""

    shift: Array
    """`nav_shape + (2,)`: the (y, x) shift from the centre, in pixels; 0 for an empty frame."""
    magnitude: Array
    intensity: Array
    """The sum of the pixels that were used."""
    divergence: Array | None
    curl: Array | None

    @cached_property
    def phase(self) -> Array | None:
        """The integral of `shift` over the scan, in pixels times scan steps, with mean 0."""
        return None if self.curl is None else potential(self.shift)


class CenterOfMass(PerFrame):
    """The centre of mass of each frame, as a `CenterOfMassResult`.

    Shifts are from `center`, which is (y, x) and by default `sig_shape // 2`. Only pixels within
    `radius` of it, and that the boolean `mask` keeps, are used. `flip_y` applies first, and then
    `rotation`, in degrees. `descan` removes the shifts' "mean", or the "plane" that fits them best.
    """

    whole_frames = False
    quick = True
    cuda_kernels = reads_in_place = True
    value_shape = (3,)

    def __init__(
        self,
        center: Point | None = None,
        *,
        radius: float | None = None,
        mask: ArrayLike | None = None,
        rotation: float = 0.0,
        flip_y: bool = False,
        descan: Literal["mean", "plane"] | None = None,
    ) -> None:
        if descan not in (None, "mean", "plane"):
            raise TilestreamError(f'CenterOfMass has no descan={descan!r}. Use "mean" or "plane".')
        self.center, self.radius, self.mask, self.descan = center, radius, mask, descan
        cos, sin = math.cos(math.radians(rotation)), math.sin(math.radians(rotation))
        self.orientation = np.array([[cos, sin], [-sin, cos]]) * (-1 if flip_y else 1, 1)

    def setup(self, meta: Meta) -> None:
        require_real(self, meta)
        if len(meta.sig_shape) != 2:
            raise JobError(
                f"CenterOfMass needs 2-D frames, but these have shape {meta.sig_shape}. "
                "Open the data with sig_dims=2 or a sig_shape."
            )
        self.aperture = Aperture.checked(self, meta.sig_shape, self.center, self.radius, self.mask)
        self.plans = Plans()

    def compute(self, tile: Tile) -> Array:
        pixels = flat_pixels(tile.data)
        if (key := (box_key(tile.sig), on_gpu(pixels))) not in self.plans:
            kept, (top, left) = self.aperture.keeps(tile.sig), (part.start for part in tile.sig)
            if on_gpu(pixels):
                from tilestream.kernels.cuda.framewise import ListedSums

                self.plans[key] = ListedSums.moments(kept, top, left)
            else:
                self.plans[key] = plan_moments(kept, top, left, pixels.dtype)
        return self.plans[key](pixels)

    def finish(self, state: Pieces) -> CenterOfMassResult:
        moments = super().finish(state)
        intensity, corner = moments[..., 0], [axis[0] for axis in self.aperture.offsets]
        with np.errstate(invalid="ignore", divide="ignore"):
            shift = (moments[..., 1:] / moments[..., :1] + corner) @ self.orientation.T
        if self.descan:
            known = np.isfinite(shift).all(axis=-1)
            shift = without_trend(shift, known, plane=self.descan == "plane")
        shift[intensity == 0] = 0
        y, x = shift[..., 0], shift[..., 1]
        divergence = curl = None
        if intensity.ndim == 2:
            divergence = derivative(y, 0) + derivative(x, 1)
            curl = derivative(y, 1) - derivative(x, 0)
        return CenterOfMassResult(shift, np.hypot(y, x), intensity.copy(), divergence, curl)
