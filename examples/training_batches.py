"""Batches for a training loop: a linear model learns a dark-field image from binned frames.

Usage: python examples/training_batches.py [FILE]
"""

import numpy as np
from simulated import BEAM_RADIUS, from_command_line

import tilestream as ts

BATCH = 32

scan = from_command_line()
ring = ts.masks.ring(scan.sig_shape, 1.5 * BEAM_RADIUS, 4 * BEAM_RADIUS)
out = ts.run(scan, {"labels": ts.Masks(ring), "mean": ts.Mean()})
labels = ((out["labels"] - np.nanmean(out["labels"])) / np.nanstd(out["labels"])).ravel()

# The readers prepare the next batches while this process trains.
inputs = scan.correct(dark=out["mean"]).bin(4)
held_out = np.random.default_rng(0).random(scan.nav_shape) < 0.2


def batches(positions):
    for tile in ts.tiles(inputs.select(positions), tile_shape=(BATCH, *inputs.sig_shape)):
        # For PyTorch or JAX, use their from_dlpack.
        yield np.from_dlpack(tile).reshape(len(tile), -1), labels[tile.frames]


weights = np.zeros(np.prod(inputs.sig_shape))
for epoch in range(3):
    for x, y in batches(~held_out):
        weights += 0.5 * x.T @ (y - x @ weights) / np.square(x).sum()
    errors = np.concatenate([y - x @ weights for x, y in batches(held_out)])
    print(f"Epoch {epoch}: mean squared error {np.square(errors).mean():.4f} on held-out frames")
