"""Plain consumers and waits that tests share. Workers import this module."""

import os
import time

import numpy as np

import tilestream as ts


def ramp(count, sig_shape=(4, 4), dtype=np.float32):
    return np.arange(1, count + 1, dtype=dtype).reshape(-1, *[1] * len(sig_shape)) * np.ones(
        sig_shape, dtype
    )


def assemble(dataset, tiles):
    """The frames that the tiles hold, NaN elsewhere. No pixel may come twice."""
    frames = np.full(
        (int(np.prod(dataset.nav_shape)), *dataset.sig_shape),
        np.nan,
        np.result_type(float, dataset.dtype),
    )
    seen = np.zeros(frames.shape, bool)
    for tile in tiles:
        assert len(tile) > 0
        assert tile.data.dtype == dataset.dtype
        assert not seen[tile.frames, *tile.sig].any()
        seen[tile.frames, *tile.sig] = True
        frames[tile.frames, *tile.sig] = np.asarray(tile)
    return frames.reshape(dataset.shape)


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


class KeepTiles(ts.Reduction):
    """Holds on to every tile, and looks at none."""

    whole_frames = False

    def zero(self, meta):
        return []

    def add(self, state, tile):
        return [*state, tile]

    def merge(self, a, b):
        return a + b


class Pids(ts.Reduction):
    def zero(self, meta):
        return set()

    def add(self, state, tile):
        return state | {os.getpid()}

    def merge(self, a, b):
        return a | b


class Collect(ts.Consumer):
    def __init__(self, **wishes):
        self.__dict__.update(wishes)
        self.tiles = []

    def consume(self, tile):
        self.tiles.append(tile)

    def close(self):
        return self.tiles


class Gated(ts.Consumer):
    """Takes no tile until the file `gate` exists. Gives the number of frames."""

    def __init__(self, gate):
        self.gate, self.count = gate, 0

    def consume(self, tile):
        eventually(self.gate.exists, 120)
        self.count += len(tile)

    def close(self):
        return self.count
