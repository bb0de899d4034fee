"""The ways in which tiles leave the readers. The receiver looks at one pixel of each frame, so
these cells time the transport. Ray's own tools read the same mapped file in as many workers, and
the best of three item sizes counts. They run twice: on a Ray with its default settings, as their
users have it, and "tuned", with the settings that tilestream gives its own Ray. Those free used
objects at once, which saves the page faults of fresh store memory."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import ray

import tilestream as ts
from benchmarks import jobs, tools
from benchmarks.cells import Bench, Cell, Entry, Race
from benchmarks.files import Npy
from benchmarks.hdf5_files import Hdf5
from benchmarks.machine import CORES
from benchmarks.races import in_dask, race
from benchmarks.scans import Array, Scan
from tilestream.actors import private_ray

ITEM_MIB = (32, 64, 128)


def cells(bench: Bench) -> Iterator[Cell]:
    scan = Scan(bench.size)
    npy, packed = Npy(bench.data, scan), Hdf5(bench.data, scan)

    def transport(name: str, run: Any, *peers: Entry) -> Race:
        entry = Entry("tilestream", tools.engine, lambda engine: run(engine, npy.open()))
        return Race(
            name,
            scan.nbytes,
            entry,
            peers,
            needs=[npy.make],
            expected=lambda: _look([scan.pool[:, 128:129, 128:129][scan.order.ravel()]]),
            check=np.testing.assert_equal,
        )

    def at_each_size(name: str, run: Any, target: float) -> list[Entry]:
        return [
            Entry(title, tool, partial(run, npy, mib), f"{mib} MiB", target)
            for title, tool in ((name, default_ray), (f"tuned {name}", bare_ray))
            for mib in ITEM_MIB
        ]

    yield transport(
        "To a consumer actor",
        lambda engine, dataset: engine.run(dataset, Looker()),
        *at_each_size("ray.util.queue", _through_queue, 2),
    )
    yield transport(
        "To the driver, by tiles",
        lambda engine, dataset: _look_at_tiles(engine.tiles(dataset)),
        *at_each_size("Ray Data", _through_ray_data, 3),
    )
    yield transport(
        "To the driver, in order",
        lambda engine, dataset: _look_at_tiles(engine.tiles(dataset, ordered=True)),
    )
    yield transport("To two Ray tasks, by split", _through_split)
    to_ray = Entry("tilestream", bare_ray, lambda _: _look_at_batches(npy.open().to_ray()))
    yield replace(transport("To the driver, by to_ray", None), ours=to_ray)

    unfused = jobs.Job(
        "Sum, not fused",
        lambda engine, data: engine.run(data, ts.Sum(), fuse=False),
        expected=jobs.total,
    )
    yield race(unfused, packed)
    as_dask = jobs.Job(
        "Sum by to_dask", lambda _, data: data.to_dask().sum((0, 1)).compute(num_workers=CORES)
    )
    yield race(as_dask, packed, in_dask(jobs.SUM, packed))

    separate = Entry("five passes", tools.engine, partial(_five_passes, packed), target=2)
    five = jobs.Job("Five analyses in one pass", lambda engine, data: engine.run(data, _five(data)))
    yield replace(race(five, packed, separate), check=_same_analyses)


def bare_ray() -> ts.Engine:
    """A Ray of their own for Ray's tools, with the settings that tilestream gives itself."""
    return ts.Engine(workers=1, device="cpu")


def default_ray() -> ts.Engine:
    """As quiet as that one, with no other setting changed."""
    with mock.patch.dict(private_ray.SETTINGS, clear=True):
        return bare_ray()


def _look(stacks: Iterable[Array]) -> int:
    return sum(
        int(frames[:, frames.shape[1] // 2, frames.shape[2] // 2].sum()) for frames in stacks
    )


def _look_at_tiles(tiles: Iterable[ts.Tile]) -> int:
    return _look(tile.data for tile in tiles)


def _look_at_batches(dataset: Any) -> int:
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    ray.data.DataContext.get_current().enable_progress_bars = False
    return _look(batch["data"] for batch in dataset.iter_batches(batch_size=None))


class Looker(ts.Consumer):
    total = 0

    def consume(self, tile: ts.Tile) -> None:
        self.total += _look([tile.data])

    def close(self) -> int:
        return self.total


def _through_split(engine: ts.Engine, dataset: ts.Dataset) -> int:
    task = ray.remote(num_cpus=0)(_look_at_tiles)
    return sum(ray.get([task.remote(stream) for stream in engine.split(dataset, 2)]))


def _items(file: Npy, mib: int) -> list[slice]:
    step = max(mib * 2**20 // file.scan.frame_bytes, 1)
    return [slice(start, start + step) for start in range(0, file.scan.count, step)]


def _read(file: Npy, item: slice) -> Array:
    return np.asarray(file.array()).reshape(-1, *file.scan.sig_shape)[item]


def _put_all(queue: Any, file: Npy, items: list[slice]) -> None:
    for item in items:
        queue.put(_read(file, item))


def _get_all(queue: Any, count: int) -> int:
    return _look(queue.get() for _ in range(count))


_queues: dict[object, Any] = {}


def _through_queue(file: Npy, mib: int, engine: ts.Engine) -> int:
    from ray.util.queue import Queue

    if (engine, mib) not in _queues:  # its actor stays warm, as ours do
        _queues[engine, mib] = Queue(256 // mib, actor_options={"num_cpus": 0})
    queue, items = _queues[engine, mib], _items(file, mib)
    put, get = ray.remote(num_cpus=0)(_put_all), ray.remote(num_cpus=0)(_get_all)
    puts = [put.remote(queue, file, items[core::CORES]) for core in range(CORES)]
    total = get.remote(queue, len(items))
    ray.get(puts)
    return ray.get(total)


def _through_ray_data(file: Npy, mib: int, _: ts.Engine) -> int:
    items = _items(file, mib)
    numbers = ray.data.range(len(items), override_num_blocks=len(items))
    return _look_at_batches(
        numbers.map_batches(lambda row: {"data": _read(file, items[row["id"][0]])}, batch_size=None)
    )


def _five(dataset: ts.Dataset) -> dict[str, Any]:
    return {
        "sum": ts.Sum(),
        "max": ts.Max(),
        "frames": ts.FrameSum(),
        "rings": ts.Masks(jobs.rings(dataset.sig_shape)),
        "center": ts.CenterOfMass(),
    }


def _five_passes(file: Hdf5, engine: ts.Engine) -> dict[str, Any]:
    dataset = file.open()
    return {name: engine.run(dataset, analysis) for name, analysis in _five(dataset).items()}


def _same_analyses(one: dict[str, Any], other: dict[str, Any]) -> None:
    for name, result in one.items():
        np.testing.assert_equal(*(getattr(each, "shift", each) for each in (result, other[name])))
