"""Seeded diffraction data: a bright disk, Bragg disks and a diffuse halo, with Poisson noise."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

POOL_PIXELS = 2**24
"""Noise is slow to draw, so a scan repeats this many pixels' worth of frames, in random order.
That is far more than any codec's window or any branch predictor can remember."""


@dataclass(frozen=True)
class Scan:
    size: int
    """The least number of bytes."""
    sig_shape: tuple[int, int] = (256, 256)
    dtype: str = "<u2"
    dose: float = 1.0
    """The mean count of a pixel."""

    @property
    def nav_shape(self) -> tuple[int, int]:
        frames = math.ceil(self.size / self.frame_bytes)
        rows = 2 ** (frames.bit_length() - 1 >> 1)
        return rows, math.ceil(frames / rows)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.nav_shape + self.sig_shape

    @property
    def count(self) -> int:
        return math.prod(self.nav_shape)

    @property
    def frame_bytes(self) -> int:
        return math.prod(self.sig_shape) * np.dtype(self.dtype).itemsize

    @property
    def nbytes(self) -> int:
        return self.count * self.frame_bytes

    @property
    def stem(self) -> str:
        dtype = self.dtype.replace("<", "").replace(">", "be_")
        return f"{'x'.join(map(str, self.shape))}-{dtype}-dose{self.dose:g}"

    def peculiarities(self) -> list[str]:
        """How it differs from the ordinary scan, for the name of a cell."""
        dtype, usual = np.dtype(self.dtype), Scan(self.size)
        remarks = {
            "x".join(map(str, self.sig_shape)): self.sig_shape != usual.sig_shape,
            dtype.name: dtype.name != np.dtype(usual.dtype).name,
            "big-endian": self.dtype.startswith(">"),
            f"dose {self.dose:g}": self.dose != usual.dose,
        }
        return [remark for remark, applies in remarks.items() if applies]

    @property
    def pool(self) -> Array:
        """The distinct frames."""
        count = min(self.count, max(2, POOL_PIXELS // math.prod(self.sig_shape)))
        return _draw(count, self.sig_shape, self.dose).astype(self.dtype)

    @property
    def order(self) -> Array:
        """Which of the distinct frames is at each position."""
        return np.random.default_rng(1).integers(len(self.pool), size=self.nav_shape)

    def rows(self, count: int = 1) -> Iterator[Array]:
        """The scan, `count` rows at a time."""
        pool, order = self.pool, self.order
        for start in range(0, len(order), count):
            yield pool[order[start : start + count]]


def made_once(path: Path, write: Callable[[Path], object]) -> Path:
    """`path`, written first if it is not there. An interrupted run leaves no half of it."""
    if not path.exists():
        partial = path.with_name(f"partial-{path.name}")
        write(partial)
        partial.rename(path)
    return path


@functools.cache
def _draw(count: int, sig_shape: tuple[int, int], dose: float) -> Array:
    rng = np.random.default_rng(0)
    height, width = sig_shape
    y = np.linspace(-1, 1, height, dtype=np.float32)[:, None]
    x = np.linspace(-1, 1, width, dtype=np.float32)
    patterns = []
    for dy, dx in rng.normal(0, 0.02, (min(count, 8), 2)).astype(np.float32):
        squared = (y - dy) ** 2 + (x - dx) ** 2
        in_disk = ((y - dy + 0.2) % 0.4 - 0.2) ** 2 + ((x - dx + 0.2) % 0.4 - 0.2) ** 2 < 0.12**2
        pattern = 1 / (1 + 12 * squared) + in_disk * (20 * np.exp(-12 * squared))
        patterns.append(pattern * (dose / pattern.mean()))
    frames = np.empty((count, *sig_shape), np.uint16)
    for i, pattern in enumerate(patterns):
        share = frames[i :: len(patterns)]
        share[...] = rng.poisson(pattern, share.shape)
    return frames
