"""The jobs of the matrix, as tilestream and each peer would write them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np
from scipy import sparse

import tilestream as ts
from benchmarks.scans import Array, Scan
from tilestream.core.shapes import Shape


@dataclass(frozen=True)
class Job:
    name: str
    ours: Callable[[ts.Engine, ts.Dataset], Any]
    libertem: Callable[[Any, Any], Any] | None = None
    """Takes a context and a dataset."""
    dask: Callable[[Any], Any] | None = None
    """From a dask array to its result, not yet computed."""
    expected: Callable[[Scan], Any] | None = None


def running(consumer: Callable[[], Any]) -> Callable[[ts.Engine, ts.Dataset], Any]:
    return lambda engine, dataset: engine.run(dataset, consumer())


def _udf(module: str, name: str, buffer: str) -> Callable[..., Any]:
    def run(context: Any, dataset: Any, **options: Any) -> Any:
        udf = getattr(import_module(f"libertem.udf.{module}"), name)()
        return context.run_udf(dataset, udf, **options)[buffer].data

    return run


_libertem_sum = _udf("sum", "SumUDF", "intensity")


def total(scan: Scan, selected: Any = ...) -> Array:
    pool = scan.pool
    counts = np.bincount(scan.order[selected].ravel(), minlength=len(pool))
    return np.asarray(np.einsum("f,fyx->yx", counts.astype(np.float64), pool))


def _histogram(scan: Scan) -> Array:
    frames = zip(scan.pool, np.bincount(scan.order.ravel()), strict=False)
    return np.asarray(sum(count * np.histogram(frame, 64, (0, 64))[0] for frame, count in frames))


def _libertem_masks(context: Any, dataset: Any, masks: Any, **options: Any) -> Any:
    from libertem.udf.masks import ApplyMasksUDF

    is_sparse = sparse.issparse(masks)
    if is_sparse:
        import sparse as pydata

        masks = pydata.COO.from_scipy_sparse(masks).reshape((-1, *dataset.shape.sig))
    udf = ApplyMasksUDF(
        lambda: masks,
        use_sparse="scipy.sparse" if is_sparse else False,
        mask_count=len(masks),
        mask_dtype=np.float32,
    )
    return context.run_udf(dataset, udf, **options)["intensity"].data


def _masks(name: str, make: Callable[[Shape], Any]) -> Job:
    def in_dask(array: Any) -> Any:
        matrix = make(array.shape[2:]).reshape(-1, math.prod(array.shape[2:])).T.astype(np.float32)
        return array.map_blocks(
            lambda block: block.reshape(*block.shape[:2], -1).astype(np.float32) @ matrix,
            drop_axis=3,
            chunks=(*array.chunks[:2], matrix.shape[1]),
            meta=np.empty((0, 0, 0), np.float32),
        )

    return Job(
        name,
        lambda engine, dataset: engine.run(dataset, ts.Masks(make(dataset.sig_shape))),
        lambda context, dataset: _libertem_masks(context, dataset, make(tuple(dataset.shape.sig))),
        in_dask,
    )


@cache
def rings(shape: Shape) -> Array:
    """Bright field, and a low-angle and a high-angle dark field."""
    radii = np.array([[0, 0.08], [0.12, 0.24], [0.24, 0.48]]) * min(shape)
    return np.stack([ts.masks.ring(shape, inner, outer) for inner, outer in radii])


@cache
def _dense(count: int, shape: Shape) -> Array:
    return np.random.default_rng(2).random((count, *shape), np.float32)


@cache
def _spots(shape: Shape) -> Any:
    """64 small disks."""
    centres = np.random.default_rng(3).random((64, 2)) * shape
    disks = [ts.masks.disk(shape, 4, tuple(centre)).ravel() for centre in centres]
    return sparse.csr_array(np.array(disks, np.float32))


@cache
def _dark_and_gain(shape: Shape) -> dict[str, Any]:
    dark, gain = _dense(2, shape)
    return {"dark": dark / 8, "gain": gain + 0.5}


def _corrections(dataset: Any) -> Any:
    from libertem.io.corrections import CorrectionSet

    return CorrectionSet(**_dark_and_gain(tuple(dataset.shape.sig)))


def _corrected(job: Job) -> Callable[[ts.Engine, ts.Dataset], Any]:
    return lambda engine, data: job.ours(engine, data.correct(**_dark_and_gain(data.sig_shape)))


@cache
def tenth(nav_shape: Shape) -> Array:
    """A tenth of the positions, at random."""
    ranks = np.random.default_rng(4).permutation(math.prod(nav_shape))
    return ranks.reshape(nav_shape) < len(ranks) / 10


def _libertem_center(context: Any, dataset: Any) -> Any:
    from libertem.udf.com import CoMUDF

    return context.run_udf(dataset, CoMUDF.with_params())["raw_shifts"].data


class Brightest(ts.Reduction[Array]):
    def zero(self, meta: ts.Meta) -> Array:
        return np.zeros(meta.sig_shape, meta.dtype)

    def add(self, state: Array, tile: ts.Tile) -> Array:
        return self.merge(state, tile.data.max(axis=0))

    def merge(self, a: Array, b: Array) -> Array:
        return np.asarray(np.maximum(a, b))


def _libertem_brightest(context: Any, dataset: Any) -> Any:
    from libertem.udf import UDF

    class BrightestUDF(UDF):  # type: ignore[misc]
        def get_preferred_input_dtype(self) -> Any:
            return self.USE_NATIVE_DTYPE

        def get_result_buffers(self) -> Any:
            return {"most": self.buffer("sig", dtype=self.meta.input_dtype)}

        def process_tile(self, tile: Array) -> None:
            self.results.most[:] = np.maximum(self.results.most, tile.max(axis=0))

        def merge(self, dest: Any, src: Any) -> None:
            dest.most[:] = np.maximum(dest.most, src.most)

    return context.run_udf(dataset, BrightestUDF())["most"].data


def _radial(scan: Scan) -> Array:
    ring = np.maximum(np.ceil(ts.masks.distances(scan.sig_shape)) - 1, 0).astype(int).ravel()
    means = [np.bincount(ring, frame.ravel()) / np.bincount(ring) for frame in scan.pool]
    return np.asarray(np.array(means)[scan.order])


def _stats(engine: ts.Engine, dataset: ts.Dataset) -> list[float]:
    stats = engine.run(dataset, ts.Stats())
    return [stats.min, stats.max, stats.mean]


_SCAN = (0, 1)

SUM = Job("Sum", running(ts.Sum), _libertem_sum, lambda array: array.sum(_SCAN), total)
RINGS = _masks("3 rings", rings)
DENSE_3 = _masks("3 dense masks", partial(_dense, 3))
DENSE_16 = _masks("16 dense masks", partial(_dense, 16))
SPOTS = _masks("64 sparse masks", _spots)
CENTER = Job(
    "CenterOfMass", lambda engine, data: engine.run(data, ts.CenterOfMass()).shift, _libertem_center
)
FRAME_SUM = Job(
    "FrameSum",
    running(ts.FrameSum),
    _udf("sumsigudf", "SumSigUDF", "intensity"),
    lambda array: array.sum((2, 3)),
)
MEAN = Job(
    "Mean",
    running(ts.Mean),
    lambda context, dataset: _libertem_sum(context, dataset) / dataset.shape.nav.size,
    lambda array: array.mean(_SCAN),
)
STD = Job("Std", running(ts.Std), _udf("stddev", "StdDevUDF", "std"))
LOG_SUM = Job("LogSum", running(ts.LogSum), _udf("logsum", "LogsumUDF", "logsum"))
MIN = Job("Min", running(ts.Min), dask=lambda array: array.min(_SCAN))
MAX = Job("Max", running(ts.Max), dask=lambda array: array.max(_SCAN))
STATS = Job("Stats", _stats, dask=lambda array: [array.min(), array.max(), array.mean()])
HISTOGRAM = Job(
    "Histogram",
    lambda engine, dataset: engine.run(dataset, ts.Histogram(64, (0, 64))).counts,
    expected=_histogram,
)
RADIAL = Job("RadialProfile", running(ts.RadialProfile), expected=_radial)
SPARSIFY = Job(
    "Sparsify",
    lambda engine, dataset: engine.run(dataset, ts.Sparsify(0)).num_rows,
    expected=lambda scan: np.count_nonzero(scan.pool, axis=(1, 2))[scan.order].sum(),
)
REDUCTION = Job("A user's Reduction", running(Brightest), _libertem_brightest)
MAP_FRAMES = Job(
    "MapFrames",
    running(partial(ts.MapFrames, np.max)),
    lambda context, dataset: context.map(dataset, np.max).data,
)
SUM_OF_TENTH = Job(
    "Sum of a 10% ROI",
    lambda engine, data: engine.run(data.select(tenth(data.nav_shape)), ts.Sum()),
    lambda context, data: _libertem_sum(context, data, roi=tenth(tuple(data.shape.nav))),
    expected=lambda scan: total(scan, tenth(scan.nav_shape)),
)
CORRECTED_SUM = Job(
    "Sum with dark and gain",
    _corrected(SUM),
    lambda context, dataset: _libertem_sum(context, dataset, corrections=_corrections(dataset)),
)
CORRECTED_RINGS = Job(
    "3 rings with dark and gain",
    _corrected(RINGS),
    lambda context, data: _libertem_masks(
        context, data, rings(tuple(data.shape.sig)), corrections=_corrections(data)
    ),
)
