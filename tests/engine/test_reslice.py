import os
import signal
import subprocess
import sys
import tracemalloc
from functools import partial

import dask.array as da
import h5py
import numpy as np
import pytest
from scipy import ndimage

import tilestream as ts
from tests.helpers import Collect, assemble, eventually

VOLUME = np.random.default_rng(0).integers(0, 1000, (23, 17, 19)).astype(np.uint16)
median = partial(ndimage.median_filter, size=5)


def stored(folder, chunks, volume=VOLUME):
    if chunks == "array":
        return ts.open(volume)
    if chunks == "dask":
        return ts.open(da.from_array(volume, (5, 9, 19)))
    with h5py.File(folder / "volume.h5", "w") as file:
        file.create_dataset("data", data=volume, chunks=chunks, compression=chunks and "gzip")
    return ts.open(folder / "volume.h5")


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")


@pytest.fixture(scope="module")
def tight(engine, scratch):
    """The volume is three times its budget."""
    with ts.Engine(workers=2, memory=VOLUME.nbytes // 3, scratch=scratch) as tight:
        yield tight


@pytest.fixture(params=["inline", "engine", "tight"])
def runner(request, scratch):
    yield request.getfixturevalue(request.param)
    eventually(lambda: not any(scratch.iterdir()))


def read(engine, dataset):
    return assemble(dataset, engine.tiles(dataset))


@pytest.mark.parametrize(
    "chunks", [None, (1, 17, 19), (23, 1, 19), (4, 5, 6), "array", "dask"], ids=str
)
@pytest.mark.parametrize("axis", [1, 2])
def test_reslice_moves_an_axis_to_the_front(runner, tmp_path, chunks, axis):
    dataset, expected = stored(tmp_path, chunks).reslice(axis), np.moveaxis(VOLUME, axis, 0)
    np.testing.assert_array_equal(read(runner, dataset), expected)
    np.testing.assert_array_equal(runner.run(dataset, ts.Sum()), expected.sum(axis=0))
    np.testing.assert_array_equal(dataset[[9, 2], 3:], expected[[9, 2], 3:])
    some = np.isin(np.arange(len(expected)), [0, 1, 14])
    np.testing.assert_array_equal(
        read(runner, dataset.select(some).crop(slice(2, 9)))[some], expected[some, 2:9]
    )


@pytest.mark.parametrize("frames", [1, 3, 99])
def test_halos_before_and_after_a_reslice_equal_scipy_on_the_whole_volume(runner, tmp_path, frames):
    source = stored(tmp_path, (1, 17, 19))
    cases = [
        (source.map(median, halo=2), median(VOLUME)),
        (source.reslice(1).map(median, halo=2), median(VOLUME.swapaxes(0, 1))),
        (
            source.map(median, halo=2).reslice(1).map(median, halo=2).reslice(1),
            median(median(VOLUME)),
        ),
    ]
    for dataset, expected in cases:
        tiles = runner.run(dataset, Collect(), partition_size=frames * expected[0].nbytes)
        np.testing.assert_array_equal(assemble(dataset, tiles), expected)


@pytest.mark.parametrize("seed", range(20))
def test_stacked_halos_under_a_later_selection(inline, tmp_path, seed):
    rng = np.random.default_rng(seed)
    halos, selected = rng.integers(1, 30, 2), rng.random(23) < rng.random()
    dataset, expected = stored(tmp_path, (int(rng.integers(1, 9)), 17, 19)), VOLUME
    for halo in halos:
        blur = partial(
            ndimage.uniform_filter1d, size=2 * halo + 1, axis=0, output=float, mode="nearest"
        )
        dataset, expected = dataset.map(blur, halo=halo), blur(expected)
    dataset = dataset.select(selected).crop(slice(3, 5))
    actual = assemble(
        dataset, inline.run(dataset, Collect(), partition_size=int(rng.integers(1, 9999)))
    )
    np.testing.assert_allclose(actual[selected], expected[selected, 3:5])


def test_upstream_maps_run_once_a_frame_and_may_change_the_frame(runner, tmp_path):
    def noted(block):
        with open(tmp_path / "calls", "ab") as log:
            log.write(b"x" * len(block))
        return block[:, ::2] / 2

    dataset = stored(tmp_path, (2, 17, 19)).map(noted, dtype=float, sig_shape=(9, 19))
    dataset = dataset.reslice(1).map(np.negative).reslice(2)
    np.testing.assert_array_equal(read(runner, dataset), VOLUME[:, ::2].transpose(2, 1, 0) / -2)
    assert (tmp_path / "calls").stat().st_size == 23


def test_the_plan_says_how_a_reslice_goes(engine, tight, tmp_path):
    assert "exchange" not in str(tight.plan(stored(tmp_path, (23, 1, 19)).reslice(1)))
    sinograms = stored(tmp_path, (1, 17, 19)).reslice(1)
    assert "exchange" not in str(tight.plan(sinograms, ts.Sum()))
    assert "through the object store" in str(engine.plan(sinograms))
    assert "through scratch files" in str(tight.plan(sinograms))


def test_whole_frames_from_chunks_that_span_them_all_go_through_scratch(tight, tmp_path):
    volume = np.tile(VOLUME, (4, 1, 1))
    dataset = stored(tmp_path, (92, 1, 19), volume)
    assert "through scratch files" in str(tight.plan(dataset, ordered=True))
    np.testing.assert_array_equal(np.concatenate(list(tight.tiles(dataset, ordered=True))), volume)


@pytest.mark.parametrize("workers", [1, 2, 4])
def test_256_mib_are_resliced_under_a_budget_of_64(tmp_path, workers):
    volume = ts.MemoryDataset(shape=(512, 256, 512)).map(np.negative, dtype="f4")
    with ts.Engine("inline", workers=workers, memory="64MiB", scratch=tmp_path) as own:
        tracemalloc.start()
        try:
            columns = own.run(volume.reslice(1), ts.MapFrames(lambda sinogram: sinogram[:, 7]))
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    np.testing.assert_array_equal(columns, np.tile(-np.arange(1, 513), (256, 1)))
    assert peak < workers * 40 * 2**20  # each reader holds a band of 16 MiB and a few blocks


def fail(block):
    raise ValueError("no")


@pytest.mark.parametrize("where", ["before", "after"])
def test_scratch_is_removed_after_a_failure(tight, tmp_path, scratch, where):
    dataset = stored(tmp_path, (1, 17, 19))
    dataset = dataset.reslice(1) if where == "after" else dataset
    dataset = dataset.map(fail, dtype=float, sig_shape=dataset.sig_shape).reslice(1)
    with pytest.raises(ts.JobError, match=r"map\(fail\) raised ValueError"):
        tight.run(dataset, Collect())
    assert not any(scratch.iterdir())
    with pytest.raises(ts.JobError, match=r"map\(fail\) raised ValueError"):
        list(tight.tiles(dataset))


def slow_sinograms():
    return ts.MemoryDataset(shape=(2000, 8, 8), tile_delay=0.05).map(np.negative).reslice(1)


def test_scratch_is_removed_when_a_job_is_cancelled_or_a_stream_closed(tight, scratch):
    job = tight.submit(slow_sinograms(), Collect())
    eventually(lambda: any(scratch.glob("*/*")))
    job.cancel()
    assert not any(scratch.iterdir())
    with tight.tiles(slow_sinograms()):
        eventually(lambda: any(scratch.glob("*/*")))
    eventually(lambda: not any(scratch.iterdir()), seconds=5)


def test_scratch_is_removed_when_the_script_is_killed(tmp_path):
    script = (
        "import sys, tilestream as ts; from tests.engine.test_reslice import slow_sinograms\n"
        "list(ts.Engine('inline', memory=5000, scratch=sys.argv[1]).tiles(slow_sinograms()))"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, tmp_path],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    ) as process:
        eventually(lambda: any(tmp_path.glob("*/*")), seconds=60)
        process.send_signal(signal.SIGKILL)
    eventually(lambda: not any(tmp_path.iterdir()))


def test_a_reslice_says_before_starting_what_scratch_it_needs(tmp_path):
    huge = ts.MemoryDataset(shape=(10**4, 10**5, 10**4)).map(
        np.negative, dtype="f4", sig_shape=(10**5, 10**4)
    )
    with (
        ts.Engine("inline", scratch=tmp_path) as own,
        pytest.raises(ts.JobError, match=r"needs 36\.38 TiB.*has only"),
    ):
        own.submit(huge.reslice(1), Collect())


@pytest.mark.parametrize(
    ("view", "message"),
    [
        (lambda ds: ds.select(np.arange(23) > 0).reslice(1), "reslice cannot follow select"),
        (lambda ds: ds.select(np.arange(23) > 0).map(median, halo=1), "halo cannot reach across"),
        (lambda ds: ts.open(VOLUME, sync_offset=1).map(median, halo=1), "halo cannot reach across"),
        (lambda ds: ts.open(VOLUME[None]).reslice(1), "3-D stack"),
        (lambda ds: ds.reslice(3), "names no axis"),
        (lambda ds: ds.map(lambda block: block.sum(axis=0)), "as many frames"),
        (lambda ds: ds.rescale((2, 1)), "finite"),
        (lambda ds: ds.rescale((0, 1), float), "integers"),
    ],
)
def test_what_has_no_meaning_is_refused_by_name(view, message):
    with pytest.raises(ts.TilestreamError, match=message):
        view(ts.open(VOLUME))


def test_a_map_whose_dtype_changes_between_blocks_is_an_error_not_a_cast(inline):
    dataset = ts.open(VOLUME).map(lambda block: block if len(block) == 1 else block / 2)
    with pytest.raises(ts.JobError, match="Every block must give the same"):
        inline.run(dataset, Collect())


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_rescaling_from_global_stats(inline, dtype):
    data = VOLUME.astype(np.float32) / 7 - 20
    data[0, 0, :3] = np.nan, np.inf, -np.inf
    dataset, info = ts.open(data), np.iinfo(dtype)
    stats = inline.run(dataset, ts.Stats())
    shares = (data.astype(float) - float(stats.min)) / (float(stats.max) - float(stats.min))
    expected = np.rint(np.nan_to_num(shares).clip(0, 1) * (info.max - info.min)) + info.min
    actual = read(inline, dataset.rescale(stats, dtype))
    np.testing.assert_allclose(actual, expected, atol=1)
    assert (actual == expected).mean() > 0.99
    assert actual[0, 0, :3].tolist() == [info.min, info.max, info.min]
