"""Calculus on values over a scan, in which NaN marks the positions that are missing."""

import numpy as np

from tilestream.core.shapes import Array


def derivative(values: Array, axis: int) -> Array:
    """Central differences, and one-sided ones at the edge of the scan or of a gap."""
    steps = np.moveaxis(np.diff(values, axis=axis, prepend=np.nan, append=np.nan), axis, 0)
    before, after = steps[:-1], steps[1:]
    slopes = np.where(
        np.isnan(before), after, np.where(np.isnan(after), before, (before + after) / 2)
    )
    return np.moveaxis(slopes, 0, axis)


def without_trend(vectors: Array, known: Array, *, plane: bool) -> Array:
    """Subtract from the `known` vectors their mean, or the plane that fits them best."""
    flat = vectors[known]
    if not len(flat):
        return vectors
    flat -= flat.mean(axis=0)
    if plane:
        positions = np.argwhere(known).astype(np.float64)
        positions -= positions.mean(axis=0)
        flat -= positions @ np.linalg.lstsq(positions, flat)[0]
    vectors = vectors.copy()
    vectors[known] = flat
    return vectors


def potential(gradient: Array) -> Array:
    """The surface of mean 0 whose steps best fit `gradient`, which is (y, x, 2).

    This is least squares over the pairs of neighbours that are both known, so it assumes nothing
    periodic. A cosine transform solves a full scan outright, and preconditions one with gaps.
    """
    from scipy.fft import dctn, idctn
    from scipy.sparse.linalg import LinearOperator, cg

    known = np.asarray(np.isfinite(gradient).all(axis=-1))
    if not known.any():
        return np.full(known.shape, np.nan)
    down, across = np.moveaxis(np.where(known[..., None], gradient, np.nan), -1, 0)
    steps = (down[:-1] + down[1:]) / 2, (across[:, :-1] + across[:, 1:]) / 2
    linked = [np.isfinite(step) for step in steps]
    eigenvalues = np.add.outer(*(2 - 2 * np.cos(np.pi * np.arange(n) / n) for n in known.shape))
    eigenvalues[0, 0] = 1

    def inflow(steps: tuple[Array, ...]) -> Array:
        flows = (np.where(link, step, 0) for link, step in zip(linked, steps, strict=True))
        return -np.ravel(sum(np.diff(f, axis=i, prepend=0, append=0) for i, f in enumerate(flows)))

    def laplacian(surface: Array) -> Array:
        return inflow(tuple(np.diff(surface.reshape(known.shape), axis=i) for i in (0, 1)))

    def solve_without_gaps(sources: Array) -> Array:
        return np.ravel(idctn(dctn(sources.reshape(known.shape)) / eigenvalues))

    system, inverse = (
        LinearOperator((known.size, known.size), apply, dtype=np.float64)
        for apply in (laplacian, solve_without_gaps)
    )
    surface = cg(system, inflow(steps), rtol=1e-10, M=inverse)[0].reshape(known.shape)
    return np.where(known, surface - surface[known].mean(), np.nan)
