"""Writers on real Ray, and their outputs opened again."""

import os
import signal

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from scipy.ndimage import maximum_filter1d

import tilestream as ts
from tests.consumers.writers.driving import (
    ARRAY_WRITERS,
    DTYPES,
    counts,
    pixel_rows,
    read,
    with_blanks,
    write,
)
from tilestream.core.meta import axis

pytestmark = pytest.mark.filterwarnings("error::tilestream.core.errors.TilestreamWarning")


def every_writer(folder):
    return {name: writer(folder / name) for name, writer in ARRAY_WRITERS.items()}


def gather(engine, dataset):
    """The dataset's pixels, with the fill value at blanks, and its blank positions."""
    data = np.zeros((int(np.prod(dataset.nav_shape)), *dataset.sig_shape), dataset.dtype)
    blank = np.ones(len(data), bool)
    for tile in engine.tiles(dataset):
        data[tile.frames], blank[tile.frames] = tile.data, False
    return with_blanks(data, blank).reshape(dataset.shape), blank.reshape(dataset.nav_shape)


def test_one_pass_into_every_writer_and_back(engine, inline, tmp_path):
    data = counts((5, 7, 12, 10), "f4")
    roi = np.random.default_rng(0).random((5, 7)) < 0.6
    roi[1] = False
    scan = ts.MemoryDataset(data, tile_shape=(3, 12, 10), partitions=4).select(roi)
    writers = every_writer(tmp_path)
    writers["out.zarr"] = ts.WriteZarr(tmp_path / "out.zarr", "zstd", chunks=(2, 3, 5, 10))
    table = ts.WriteParquet(tmp_path / "out.parquet", ts.Sparsify(2))
    paths = engine.run(scan, writers | {"table": table})
    assert sorted(tmp_path.iterdir()) == sorted(paths.values())
    expected = with_blanks(data, ~roi)
    assert_array_equal(pq.read_table(paths.pop("table"))["value"], expected[expected > 2])
    for path in paths.values():
        assert_array_equal(read(path), expected, strict=True)
        pixels, blank = gather(inline, ts.open(path))
        assert_array_equal(pixels, expected, strict=True)
        assert_array_equal(blank, ~roi)


@pytest.mark.parametrize("name", ARRAY_WRITERS)
@pytest.mark.parametrize(
    ("shape", "sig_dims"),
    [((7,), 1), ((5, 6), 2), ((3, 4, 5), 3), ((6, 11), 1), ((2, 3, 11), 1), ((2, 3, 2, 4, 3), 3)],
)
def test_axes_and_calibration_come_back(inline, tmp_path, name, shape, sig_dims):
    data = counts(shape)
    metadata = {"axes": [axis(f"a{i}", i + 0.5, -i, "nm") for i in range(len(shape))], "kV": 200}
    blank = np.arange(np.prod(shape[:-sig_dims], dtype=int)).reshape(shape[:-sig_dims]) == 1
    again = ts.open(
        write(ARRAY_WRITERS[name](tmp_path / name), data, sig_dims, blank, metadata=metadata)
    )
    assert again.sig_shape == shape[-sig_dims:]
    pixels, found = gather(inline, again)
    assert_array_equal(pixels, with_blanks(data, blank), strict=True)
    assert_array_equal(found, blank)
    assert metadata.items() <= again.metadata.items()


@pytest.mark.parametrize("name", ARRAY_WRITERS)
def test_every_dtype_comes_back(inline, tmp_path, name):
    for dtype in DTYPES:
        data = counts((3, 9, 7), dtype)
        path = write(ARRAY_WRITERS[name](tmp_path / f"{data.dtype}_{name}"), data)
        as_bytes = dtype == "?" and ARRAY_WRITERS[name] is ts.WriteTiff
        expected = data.astype("u1" if as_bytes else dtype)
        assert_array_equal(gather(inline, ts.open(path))[0], expected, strict=True)


def test_a_source_chunked_across_the_scan(engine, tmp_path):
    data = counts((16, 16, 32, 32))
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("data", data=data, chunks=(8, 8, 8, 8), compression="gzip")
    scan = ts.open(tmp_path / "in.h5")
    writers = {
        "a": ts.WriteHDF5(tmp_path / "a.h5", chunk_axis=2),
        "b": ts.WriteNpy(tmp_path / "b.npy"),
    }
    for path in engine.run(scan, writers, partition_size="128KiB").values():
        assert_array_equal(read(path), data)
    with pytest.raises(ts.JobError, match="it is the input"):
        engine.run(scan, ts.WriteHDF5(tmp_path / "in.h5", overwrite=True))


def dying(base, deaths):
    """A writer whose actor is killed at its second tile, as often as `deaths` has files."""

    class Dying(base):
        tiles = 0

        def consume(self, tile):
            super().consume(tile)
            self.tiles += 1
            if self.tiles == 2 and (left := list(deaths.iterdir())):
                left[0].unlink()
                os.kill(os.getpid(), signal.SIGKILL)

    return Dying


def test_every_killed_writer_starts_again(engine, tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("out"), counts((10, 6, 6))
    deaths = {name: tmp_path_factory.mktemp("deaths") for name in [*ARRAY_WRITERS, "table"]}
    for each in deaths.values():
        (each / "once").touch()
    writers = {name: dying(cls, deaths[name])(folder / name) for name, cls in ARRAY_WRITERS.items()}
    writers["table"] = dying(ts.WriteParquet, deaths["table"])(folder / "table", pixel_rows)
    with ts.Engine(workers=1) as own:
        paths = own.run(ts.MemoryDataset(data, tile_shape=(2, 6, 6), partitions=5), writers)
    assert not any(list(each.iterdir()) for each in deaths.values())
    assert sorted(folder.iterdir()) == sorted(paths.values())
    assert_array_equal(pq.read_table(paths.pop("table"))["value"], data.reshape(-1))
    for path in paths.values():
        assert_array_equal(read(path), data)


def test_a_writer_that_keeps_dying_leaves_the_earlier_file(engine, tmp_path_factory):
    folder, deaths, data = *(tmp_path_factory.mktemp(n) for n in "ab"), counts((10, 6, 6))
    for death in range(50):
        (deaths / str(death)).touch()
    path = write(ts.WriteHDF5(folder / "out.h5"), data + 1)
    scan = ts.MemoryDataset(data, tile_shape=(2, 6, 6), partitions=5)
    with ts.Engine(workers=1) as own, pytest.raises(ts.JobError):
        own.run(scan, dying(ts.WriteHDF5, deaths)(path, compression=None, chunks=2, overwrite=True))
    assert_array_equal(read(path), data + 1)
    assert list(folder.iterdir()) == [path]


def test_a_failed_job_leaves_nothing(engine, tmp_path):
    def failing(tile):
        if 8 in tile.frames:
            raise ValueError("no good")

    scan = ts.MemoryDataset(counts((10, 6, 6)), tile_shape=(2, 6, 6), partitions=5)
    table = ts.WriteParquet(tmp_path / "out.parquet", failing)
    with pytest.raises(ts.JobError, match="no good"):
        engine.run(scan, every_writer(tmp_path) | {"table": table})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("halo", [0, 1])
def test_tiles_of_4_4_2_with_four_frames_a_chunk(engine, tmp_path, halo):
    data = counts((10, 6, 6), "f4")

    def smooth(frames):
        return maximum_filter1d(frames, 2 * halo + 1, axis=0)

    scan = ts.MemoryDataset(data, tile_shape=(4, 6, 6)).map(smooth, halo=halo)
    assert_array_equal(
        read(engine.run(scan, ts.WriteHDF5(tmp_path / "a.h5", chunks=4))), smooth(data)
    )


@pytest.mark.parametrize("reslices", [(1,), (2,), (1, 1), (2, 1)])
def test_httomo_layout_undoes_reslices(inline, tmp_path, reslices):
    volume, angles = counts((7, 5, 6), "f4"), np.linspace(0, 3, 7).tolist()
    scan = ts.open(write(ts.WriteNpy(tmp_path / "in.npy"), volume, metadata={"angles": angles}))
    for index in reslices:
        scan = scan.reslice(index)
    path = inline.run(scan, ts.WriteHDF5(tmp_path / "out.h5", layout="httomo"))
    assert_array_equal(read(path), volume)
    again = ts.open(path)
    assert (again.shape, again.metadata["angles"]) == (volume.shape, angles)


def test_two_writers_cannot_share_a_path(inline, tmp_path):
    path = tmp_path / "out"
    writers = {"a": ts.WriteNpy(path, overwrite=True), "b": ts.WriteHDF5(path, overwrite=True)}
    with pytest.raises(ts.JobError, match="2 of the job's writers"):
        inline.run(ts.MemoryDataset(shape=(2, 4, 4)), writers)
    assert not list(tmp_path.iterdir())
