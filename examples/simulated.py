"""The data of the other examples: the file named on the command line, or a small simulation."""

import sys

import numpy as np

import tilestream as ts

BEAM_RADIUS = 8
"""In pixels, with room for the beam's deflection."""


def open_scan(path=None):
    return ts.open(path or simulate())


def from_command_line():
    return open_scan(*sys.argv[1:2])


def simulate():
    """A 4D-STEM scan of three crystalline particles, which deflect and diffract the beam."""
    positions = np.moveaxis(np.mgrid[:32, :40], 0, -1)
    centers = np.array([(9, 10), (21, 17), (12, 30)])
    distances = np.linalg.norm(positions[:, :, None] - centers, axis=-1)
    thickness = np.exp(-((distances / 5) ** 2)).sum(axis=-1)
    slopes = np.stack(np.gradient(thickness), axis=-1).reshape(-1, 2)

    def spot(y, x):
        return np.clip(6 - ts.masks.distances((64, 64), (32 + y, 32 + x)), 0, 1)

    reflections = spot(-20, 0) + spot(20, 0) + spot(0, -20) + spot(0, 20)
    frames = [
        100 * (1 - t / 2) * spot(*8 * slope) + 12 * t * reflections + 0.05
        for t, slope in zip(thickness.ravel(), slopes, strict=True)
    ]
    return np.random.default_rng(0).poisson(frames).astype(np.uint16).reshape(32, 40, 64, 64)


if __name__ == "__main__":
    print(from_command_line())
