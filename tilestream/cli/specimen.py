"""The demo's scan: letters of polycrystalline gold on a carbon film, under a nanobeam."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilestream.core.meta import axis
from tilestream.core.shapes import Array, Box, Frames
from tilestream.dataset.opening import arrange
from tilestream.dataset.views import Dataset
from tilestream.masks import offsets
from tilestream.readers.source import Read, Source

NAV_SHAPE, SIG_SHAPE = (64, 96), (96, 96)
BEAM_RADIUS = 5
"""In pixels, with room for its deflection."""
_STEP_NM, _PIXEL_PER_NM, _GOLD_200_PER_NM = 2.0, 0.25, 4.90
_ELECTRONS = 20_000
_GRAINS = 160


@dataclass(frozen=True, kw_only=True, eq=False)
class Simulation(Source):
    """Frames that the readers compute as they go, and that are the same each time."""

    probes: Array
    """At each position: the share that gold scatters, its grain's angle, and its slope (y, x)."""

    def reading(self) -> AbstractContextManager[Read]:
        return nullcontext(self._read)

    def _read(self, frames: Frames, box: Box) -> Array:
        y, x = np.ix_(*offsets(SIG_SHAPE, None))
        distance = np.hypot(y, x)
        carbon = 0.05 * _unit(np.exp(-distance / 12) + 0.1 * np.exp(-(((distance - 19) / 3) ** 2)))
        spacing = _GOLD_200_PER_NM / _PIXEL_PER_NM
        counts = np.empty((len(frames), *SIG_SHAPE), self.dtype)
        for out, frame in zip(counts, frames, strict=True):
            scattered, angle, dy, dx = self.probes[frame]
            # An edge is a wedge, which deflects the beam.
            pattern = carbon + (1 - scattered) * _unit(_disk(np.hypot(y - 2 * dy, x - 2 * dx)))
            if scattered:
                u = (y * np.cos(angle) + x * np.sin(angle)) / spacing
                v = (x * np.cos(angle) - y * np.sin(angle)) / spacing
                order = np.hypot(u.round(), v.round())
                spots = _disk(spacing * np.hypot(u - u.round(), v - v.round()))
                pattern += scattered * _unit(spots * (order > 0) * np.exp(-1.5 * order))
            out[:] = np.random.default_rng(frame).poisson(_ELECTRONS * pattern)
        return np.ascontiguousarray(counts[:, *box])


def scan() -> Dataset:
    rng, thickness = np.random.default_rng(0), _letters()
    positions = np.argwhere(np.ones(NAV_SHAPE))
    centres = rng.uniform(0, NAV_SHAPE, (_GRAINS, 2))
    grain = np.linalg.norm(positions[:, None] - centres, axis=-1).argmin(axis=-1)
    angle, strength = rng.uniform((0, 0.3), (np.pi / 2, 0.65), (_GRAINS, 2))[grain].T
    slopes = map(np.ravel, np.gradient(thickness))
    axes = [axis(name, _STEP_NM, 0, "nm") for name in ("scan_y", "scan_x")]
    axes += [
        axis(name, _PIXEL_PER_NM, -(length // 2) * _PIXEL_PER_NM, "1/nm")
        for name, length in zip(("qy", "qx"), SIG_SHAPE, strict=True)
    ]
    source = Simulation(
        name="a simulation by tilestream demo",
        shape=NAV_SHAPE + SIG_SHAPE,
        sig_dims=2,
        dtype=np.dtype(np.uint16),
        metadata={"axes": axes},
        probes=np.column_stack([thickness.ravel() * strength, angle, *slopes]),
    )
    return Dataset(*arrange(source, None, 0, False))


def _disk(distance: Array) -> Array:
    return np.clip(BEAM_RADIUS - 1.5 - distance, 0, 1)


def _unit(pattern: Array) -> Array:
    return np.asarray(pattern / pattern.sum())


def _letters() -> Array:
    """How much of each position the letters cover."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    figure = Figure(NAV_SHAPE[::-1], dpi=4, facecolor="black")
    style = {"family": "DejaVu Sans", "weight": "bold", "size": 1600, "linespacing": 1.0}
    figure.text(0.5, 0.5, "tile\nstream", style, color="white", ha="center", va="center")
    canvas: Any = FigureCanvasAgg(figure)
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())[..., 0] / 255
    return np.asarray(pixels.reshape(NAV_SHAPE[0], 4, NAV_SHAPE[1], 4).mean(axis=(1, 3)))
