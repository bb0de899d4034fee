"""Seeded NXtomo scans: an absorbing cylinder in an uneven beam, with Poisson noise."""

import functools
import math
from dataclasses import dataclass
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np

from benchmarks.scans import Array, made_once

DATA, KEYS = "entry/instrument/detector/data", "entry/instrument/detector/image_key"
PROJECTION, FLAT, DARK = range(3)
POOL = 12
"""Noise is slow to draw, so a scan repeats this many frames of each kind, in random order."""


@dataclass(frozen=True)
class TomographyScan:
    folder: Path
    size: int
    """The least number of bytes of projections."""

    @property
    def sig_shape(self) -> tuple[int, int]:
        return (800, 1280) if self.size >= 2**27 else (100, 160)

    @property
    def count(self) -> int:
        return math.ceil(self.size / (2 * math.prod(self.sig_shape)))

    @property
    def nbytes(self) -> int:
        return 2 * self.count * math.prod(self.sig_shape)

    @property
    def path(self) -> Path:
        return self.folder / f"tomo-{self.count}x{'x'.join(map(str, self.sig_shape))}.nxs"

    @property
    def order(self) -> Array:
        """Which of the distinct projections is at each angle."""
        return np.random.default_rng(1).integers(POOL, size=self.count)

    def pool(self, kind: int) -> Array:
        return _draw(kind, self.sig_shape)

    def stored_bytes(self) -> int:
        return self.path.stat().st_size

    def make(self) -> Path:
        return made_once(self.path, self._write)

    def _write(self, path: Path) -> None:
        keys = np.repeat([DARK, FLAT, PROJECTION], [POOL, POOL, self.count])
        storage = {"chunks": (1, *self.sig_shape), **hdf5plugin.Bitshuffle()}
        with h5py.File(path, "w") as file, h5py.File.in_memory() as memory:
            frames = np.concatenate([self.pool(kind) for kind in (DARK, FLAT, PROJECTION)])
            distinct = memory.create_dataset("frames", data=frames, **storage)
            data = file.create_dataset(DATA, (len(keys), *self.sig_shape), "u2", **storage)
            for at, source in enumerate([*range(2 * POOL), *(2 * POOL + self.order)]):
                chunk = distinct.id.read_direct_chunk((source, 0, 0))[1]
                data.id.write_direct_chunk((at, 0, 0), chunk)
            file["entry/definition"], file[KEYS] = "NXtomo", keys
            file["entry/sample/rotation_angle"] = np.linspace(0, 180, len(keys))


@functools.cache
def _draw(kind: int, sig_shape: tuple[int, int]) -> Array:
    rng = np.random.default_rng(kind)
    y, x = np.linspace(-1, 1, sig_shape[0])[:, None], np.linspace(-1, 1, sig_shape[1])
    beam = 4000 * np.exp(-0.5 * y**2 - 0.2 * x**2) * (kind != DARK)
    centres = np.linspace(-0.2, 0.2, POOL).reshape(-1, 1, 1)
    thickness = np.sqrt(np.maximum(0.5 - (x - centres) ** 2, 0)) * (kind == PROJECTION)
    return np.asarray(rng.poisson(100 + beam * np.exp(-2 * thickness)).astype(np.uint16))
