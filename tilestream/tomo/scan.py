"""A dataset of projections that knows its darks, flats and angles."""

import warnings
from typing import Self

import numpy as np

from tilestream.consumers.sums import Mean
from tilestream.core.errors import SourceError, TilestreamWarning
from tilestream.core.region import Region
from tilestream.core.shapes import Array, whole
from tilestream.dataset.views import Dataset
from tilestream.transforms.binning import Bin
from tilestream.transforms.crop import Crop
from tilestream.transforms.mapping import Map
from tilestream.transforms.normalize import Normalize
from tilestream.transforms.pipeline import Pipeline

ANGLE_AXIS = "angle"
"""The name of the projections' axis, which also tells saved sinograms from projections."""


class Scan(Dataset):
    """The projections of a tomography scan. Made by `tomo.open`.

    Views that come before `normalize` apply to the darks and flats too.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        views: tuple[str, ...],
        darks: Dataset | None,
        flats: Dataset | None,
    ) -> None:
        super().__init__(pipeline, views)
        self._opened, self._darks, self._flats = pipeline, darks, flats

    @property
    def projections(self) -> Self:
        """The scan itself."""
        return self

    @property
    def darks(self) -> Dataset | None:
        return self._alike(self._darks)

    @property
    def flats(self) -> Dataset | None:
        return self._alike(self._flats)

    @property
    def angles(self) -> Array:
        """Of each projection, in radians."""
        if (angles := self.pipeline.metadata.get("angles")) is None:
            raise SourceError(
                f"{self.pipeline.source.name} has no angles under a known name. Give tomo.open "
                "angles=, in radians, or angles_key=."
            )
        return np.array(angles, np.float64)

    def normalize(self, minus_log: bool = True, *, clip: tuple[float, float] | None = None) -> Self:
        """The -log of (frame - dark) / (flat - dark), in float32 and always finite.

        The darks and flats are read and averaged here and now.

        Args:
            minus_log: False gives the transmission itself.
            clip: The lowest and the highest transmission. Default: with the -log, at least 1e-7.
        """
        name = self.pipeline.source.name
        darks, flats = self.darks, self.flats
        if any(isinstance(step, Normalize) for step in self.pipeline.steps):
            raise SourceError(f"{name} is already normalised. Call normalize once.")
        if flats is None:
            message = f"{name} has no flats, so it is divided by 1. tomo.open takes flats=."
            warnings.warn(message, TilestreamWarning, stacklevel=2)
        dark = np.zeros(self.sig_shape) if darks is None else _mean(darks)
        flat = None if flats is None else _mean(flats)
        return self.then(Normalize.of(self.dtype, dark, flat, minus_log, clip))

    def _alike(self, fields: Dataset | None) -> Dataset | None:
        """The darks or flats after the projections' views. Their dtype may be another."""
        if self.pipeline.source is not self._opened.source:
            raise SourceError(
                "Darks and flats do not fit resliced frames. Call normalize before reslice."
            )
        if fields is None:
            return None
        normalized = False
        for step in self.pipeline.steps[len(self._opened.steps) :]:
            normalized = normalized or isinstance(step, Normalize)
            if isinstance(step, Crop):
                fields = fields.crop(*step.box)
            elif isinstance(step, Bin):
                fields = fields.bin(step.factors)
            elif normalized:
                if fields.sig_shape != step.sig_shape:
                    break
            elif isinstance(step, Map) and not step.dtype_given:
                fields = fields.map(step.fn, step.halo)
            else:
                fields = fields.then(step)
        return fields


def _mean(fields: Dataset) -> Array:
    mean, pipeline = Mean(), fields.pipeline
    mean.setup(fields.meta)
    state = mean.zero(fields.meta)
    for block in pipeline.read(Region(pipeline.scan.positions(), whole(fields.sig_shape))):
        state = mean.add(state, block)
    return np.asarray(mean.finish(state))
