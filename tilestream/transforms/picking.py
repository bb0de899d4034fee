"""Some frames of a source, as a stack of their own with no gaps."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from tilestream.core.meta import axis
from tilestream.core.shapes import Box, Frames
from tilestream.readers.source import Chunks, Packed, Read
from tilestream.readers.wrapper import Wrapper
from tilestream.transforms.pipeline import Pipeline, scan_of


@dataclass(frozen=True, kw_only=True, eq=False)
class Picked(Wrapper):
    """Only renumbers frames, so they are decoded just as the inner source decodes them."""

    stored: Frames

    def inner_pixels(self, frames: Frames, sig: Box) -> tuple[Frames, Box]:
        return self.stored[frames], sig

    @property
    def packed_frames(self) -> int:
        return self.inner.packed_frames

    def packed(self, frames: Frames) -> Packed:
        return self.inner.packed(self.stored[frames])

    @contextmanager
    def reading(self) -> Iterator[Read]:
        with self.inner.reading() as read:
            yield lambda frames, sig: read(*self.inner_pixels(frames, sig))


def pick(pipeline: Pipeline, positions: Frames) -> Pipeline:
    """The same steps, on a flat stack of these positions: ascending, and none of them blank."""
    source, scan = pipeline.source, pipeline.scan
    if scan.shape == source.nav_shape == (len(positions),):
        return pipeline
    chunks: Chunks | None = None
    if source.chunks:
        starts = np.flatnonzero(np.diff(scan.chunk_numbers(positions), prepend=-1))
        lengths = tuple(np.diff(starts, append=len(positions)).tolist())
        chunks = (1 if max(lengths) == 1 else lengths, *source.chunks[-source.sig_dims :])
    metadata = dict(source.metadata)
    if "axes" in metadata:
        metadata["axes"] = [axis(), *metadata["axes"][-source.sig_dims :]]
    picked = Picked.around(
        source,
        shape=(len(positions), *source.sig_shape),
        chunks=chunks,
        metadata=metadata,
        scan_shape=None,
        blank=None,
        stored=positions + scan.offset,
    )
    return Pipeline(picked, scan_of(picked, picked.nav_shape), pipeline.steps)
