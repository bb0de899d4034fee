"""A dataset for tests of backpressure and recovery."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tilestream.core.errors import SourceError
from tilestream.core.geometry import Forced
from tilestream.core.tiling import checked_tile_shape
from tilestream.dataset.opening import arrange, as_shape
from tilestream.dataset.views import Dataset
from tilestream.readers import array
from tilestream.readers.memory import Fault, Ramp, Troubled
from tilestream.readers.reframe import reframe
from tilestream.readers.source import Source, default_sig_dims


class MemoryDataset(Dataset):
    """An array, or a ramp of any `shape` made as it is read, in which frame i holds i + 1.

    Args:
        dtype: The ramp's dtype.
        tile_shape: The tiles of each stream and consumer that names none, as (frames, *signal
            part). A consumer that needs whole frames takes only the frame count from it.
        partitions: How many partitions every job cuts it into.
        tile_delay: Seconds that reading a tile takes.
        jitter: Up to this many more seconds a tile, at random but fixed by `seed`.
        faults: What goes wrong, by stored frame. See `tilestream.testing.Fault`.

    The other arguments are those of `open`.
    """

    def __init__(
        self,
        data: ArrayLike | None = None,
        *,
        shape: Sequence[int] | None = None,
        dtype: DTypeLike = np.float32,
        tile_shape: Sequence[int] | None = None,
        partitions: int | None = None,
        tile_delay: float = 0.0,
        jitter: float = 0.0,
        seed: int = 0,
        faults: Mapping[int, Fault] | None = None,
        sig_dims: int | None = None,
        nav_shape: Sequence[int] | None = None,
        sig_shape: Sequence[int] | None = None,
        sync_offset: int = 0,
    ) -> None:
        source: Source
        if data is not None and shape is None:
            source = array.open_source(np.asanyarray(data), sig_dims=sig_dims)
        elif data is None and (ramp_shape := as_shape("shape", shape)):
            source = Ramp(
                name="the ramp",
                shape=ramp_shape,
                sig_dims=default_sig_dims(ramp_shape) if sig_dims is None else sig_dims,
                dtype=np.dtype(dtype).newbyteorder("="),
            )
        else:
            raise SourceError("MemoryDataset takes either an array or shape=, and not both.")
        if min(tile_delay, jitter) < 0 or (partitions is not None and partitions < 1):
            raise SourceError("MemoryDataset needs delays of 0 or more, and at least 1 partition.")
        source = reframe(source, sig_dims, as_shape("sig_shape", sig_shape))
        tiles = None if tile_shape is None else checked_tile_shape(tile_shape, source.sig_shape)
        if tile_delay or jitter or faults:
            source = Troubled.around(
                source,
                tile_shape=tiles,
                delay=tile_delay,
                jitter=jitter,
                seed=seed,
                faults=dict(faults or {}),
            )
        forced = Forced(tiles, partitions, trickle=bool(tile_delay or jitter))
        super().__init__(*arrange(source, nav_shape, sync_offset, detector_mask=False), forced)
