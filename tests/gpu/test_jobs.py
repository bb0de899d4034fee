"""Whole jobs with device="gpu", in this process, against the same with device="cpu"."""

import dataclasses

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, sparse

import tilestream as ts
from tests.helpers import Collect, assemble
from tests.readers.hdf5.building import BITSHUFFLE, DIRECT, counts, ramp, write, write_master

DATA = counts((6, 7, 25, 37))
RINGS = np.stack([ts.masks.ring((25, 37), inner, inner + 5) for inner in (0, 5, 100)])


@pytest.fixture(scope="module")
def gpu(cupy):
    with ts.Engine("inline", device="gpu") as engine:
        yield engine


@pytest.fixture(scope="module")
def cpu():
    with ts.Engine("inline", device="cpu") as engine:
        yield engine


@pytest.fixture
def scan(tmp_path):
    return ts.open(write(tmp_path / "scan.h5", DATA, chunks=(1, 1, 25, 37), **BITSHUFFLE))


@pytest.fixture
def no_cpu_decoding(monkeypatch):
    monkeypatch.delattr("tilestream.kernels.decode.gather.gather")


def fields(result):
    return dataclasses.astuple(result) if dataclasses.is_dataclass(result) else (result,)


def test_every_built_in_reduction_matches_numpy(gpu, scan, no_cpu_decoding):
    roi = np.random.default_rng(0).random((6, 7)) < 0.8
    weights = np.random.default_rng(1).normal(size=(2, 25, 37))
    spots = sparse.random_array((40, 25 * 37), density=0.01, rng=np.random.default_rng(2))
    kinds = [ts.Sum, ts.Mean, ts.Std, ts.Min, ts.Max, ts.LogSum, ts.Stats, ts.FrameSum]
    jobs = {kind.__name__: kind() for kind in [*kinds, ts.CenterOfMass, ts.RadialProfile]}
    jobs |= {"rings": ts.Masks(RINGS), "weights": ts.Masks(weights), "spots": ts.Masks(spots)}
    jobs |= {"bright": ts.Sparsify(3000), "bins": ts.Histogram(5000, (0, 5000))}
    job = gpu.submit(scan.select(roi), jobs, partition_size="32KiB")
    out, frames = job.result(), DATA[roi]

    assert "On the CPU" not in str(job.plan)
    for name in ("Sum", "Min", "Max"):
        assert_array_equal(out[name], getattr(np, name.lower())(frames, axis=0), strict=True)
    assert_allclose(out["Mean"], frames.mean(0), 1e-13)
    assert_allclose(out["Std"], frames.std(0), 1e-13)
    assert_allclose(out["LogSum"], np.log(frames - frames.min((1, 2), keepdims=True) + 1.0).sum(0))
    assert fields(out["Stats"])[:3] == (frames.min(), frames.max(), frames.sum())
    assert_array_equal(out["bins"].counts, np.histogram(frames, 5000, (0, 5000))[0])
    assert_array_equal(out["bright"]["value"], frames[frames > 3000])
    assert_array_equal(out["FrameSum"][roi], frames.sum((1, 2)))
    assert np.isnan(out["FrameSum"][~roi]).all()
    masks = {"rings": RINGS, "weights": weights, "spots": spots.toarray().reshape(-1, 25, 37)}
    for name, stack in masks.items():
        expected = np.einsum("fyx,kyx->fk", frames.astype(float), stack)
        assert_allclose(out[name][roi], expected, 0 if name == "rings" else 1e-11)
    lit = roi & DATA.any((2, 3))
    centres = np.array([ndimage.center_of_mass(frame) for frame in DATA[lit]])
    assert_allclose(out["CenterOfMass"].shift[lit], centres - (12, 18), atol=1e-12)
    assert_allclose(
        out["RadialProfile"][roi][:, 7], frames[:, ts.masks.ring((25, 37), 7, 8)].mean(1)
    )


def test_floats_that_are_odd_and_tiles_that_are_parts(gpu, cpu):
    data = np.random.default_rng(0).normal(1e6, 1, (30, 25, 37)).astype("f4")
    data[3, 0, 0], data[4, 0, 1], data[:, 1, 1] = np.nan, np.inf, 1e-42
    scan = ts.MemoryDataset(data, tile_shape=(11, 13, 20), partitions=2)
    kinds = [ts.Sum, ts.Std, ts.Min, ts.Max, ts.Stats, ts.Histogram]
    jobs = {kind.__name__: kind() for kind in kinds} | {"rings": ts.Masks(RINGS)}
    ours, theirs = gpu.run(scan, jobs), cpu.run(scan, jobs)
    assert np.isfinite(ours["rings"]).all()
    for name in jobs:
        for a, b in zip(fields(ours[name]), fields(theirs[name]), strict=True):
            assert_allclose(a, b, 1e-9, err_msg=name)


def test_views_give_the_bits_of_the_cpu(gpu, cpu, scan):
    rng = np.random.default_rng(0)
    dark, gain = rng.random((2, 25, 37))
    view = (
        scan.correct(dark, gain * 1e-40, rng.random((25, 37)) < 0.3).crop(slice(3, 24)).bin((2, 3))
    )
    views = [view, view.rescale((0, 1e-36), "u1"), scan.astype("f4").bin(2)]
    for each in views:
        assert "On the CPU" not in str(gpu.plan(each))
        assert_array_equal(assemble(each, gpu.tiles(each)), assemble(each, cpu.tiles(each)))


def test_projections_are_picked_and_normalised(gpu, tmp_path, no_cpu_decoding):
    stack, dark, flat = DATA.reshape(-1, 25, 37), np.ones((1, 25, 37)), np.full((1, 25, 37), 4000)
    path = write(tmp_path / "tomo.h5", stack, chunks=(1, 25, 37), **BITSHUFFLE)
    scan = ts.tomo.open(
        path, key="data", darks=dark, flats=flat, angles=np.arange(42), skip_projections=[3]
    )
    view = scan.normalize()
    expected = -np.log(np.maximum((np.delete(stack, 3, axis=0) - 1.0) / 3999, 1e-7))
    assert "On the CPU" not in str(gpu.plan(view))
    assert_allclose(assemble(view, gpu.tiles(view)), expected, 1e-6, 1e-6)


def test_a_master_with_a_mask(gpu, tmp_path, no_cpu_decoding):
    mask = np.zeros((4, 6), "u4")
    mask[1, 2:] = mask[3, 0] = 1
    scan = ts.open(write_master(tmp_path, mask=mask))
    assert_array_equal(assemble(scan, gpu.tiles(scan)), ramp(24) * (mask == 0))


def test_real_files(gpu, cpu, samples):
    files = sorted((samples / "eiger").glob("eiger2_*_data_*.h5"))
    for scan in (ts.open(samples / "eiger/arina/test_00_master.h5"), ts.open(files)):
        assert "The GPU decodes" in str(gpu.plan(scan, ts.Sum()))
        assert_array_equal(gpu.run(scan, ts.Sum()), cpu.run(scan, ts.Sum()))


def test_chunks_of_many_frames_stored_out_of_order(gpu, tmp_path, monkeypatch, no_cpu_decoding):
    monkeypatch.setattr("tilestream.gpu.chunks.PIECE_BYTES", 5000)
    with h5py.File(tmp_path / "scan.h5", "w", rdcc_nbytes=0) as file:
        data = file.create_dataset("data", DATA.shape, "u2", chunks=(2, 2, 25, 37), **BITSHUFFLE)
        for row in (4, 0, 2):
            data[row : row + 2] = DATA[row : row + 2]
    scan = ts.open(tmp_path / "scan.h5").crop(slice(2, 20), slice(5, None))
    for ordered in (False, True):
        tiles = gpu.tiles(scan, ordered=ordered)
        assert_array_equal(assemble(scan, tiles), DATA[..., 2:20, 5:])


def test_a_chunk_that_skipped_the_filter(gpu, tmp_path):
    path = write(tmp_path / "scan.h5", DATA[0], chunks=(1, 25, 37), **BITSHUFFLE)
    with h5py.File(path, "r+") as file:
        file["data"].id.write_direct_chunk((3, 0, 0), DATA[0, 3].tobytes(), filter_mask=1)
    assert_array_equal(gpu.run(ts.open(path), ts.Sum()), DATA[0].sum(0))


@pytest.mark.parametrize(
    "damage",
    [lambda chunk: chunk[:-9], lambda chunk: chunk[:16] + b"\x0f\x00\x00" + chunk[19:]],
    ids=["cut short", "a match before the start"],
)
def test_damage_gives_the_error_of_the_cpu(gpu, cpu, tmp_path, damage):
    path = write(tmp_path / "scan.h5", DATA[0], chunks=(1, 25, 37), **BITSHUFFLE)
    with h5py.File(path, "r+") as file:
        chunk = file["data"].id.read_direct_chunk((5, 0, 0))[1]
        file["data"].id.write_direct_chunk((5, 0, 0), damage(chunk))
    messages = set()
    for engine in (gpu, cpu):
        with pytest.raises(ts.SourceError, match=r"damaged.*\(5, 0, 0\)") as caught:
            engine.run(ts.open(path), ts.Sum())
        messages.add(str(caught.value))
    assert len(messages) == 1
    assert_array_equal(gpu.run(ts.open(DATA), ts.Max()), DATA.max((0, 1)))


def test_what_has_no_kernel_runs_on_the_cpu_and_the_plan_says_so(gpu, scan, tmp_path):
    class Own(ts.Sum):
        def update(self, patch, data):
            super().update(patch, np.asarray(data))

    jobs = {"max": ts.Max(), "own": Own(), "each": ts.MapFrames(np.ptp), "tiles": Collect()}
    job = gpu.submit(scan, jobs)
    out = job.result()
    assert_array_equal(out["own"], DATA.sum((0, 1)))
    assert_array_equal(out["each"], np.ptp(DATA, (2, 3)))
    assert {type(tile.data) for tile in out["tiles"]} == {np.ndarray}
    assert "On the GPU: Max 'max'." in str(job.plan)
    assert "MapFrames 'each' (it takes no CuPy arrays of uint16)" in str(job.plan)

    job = gpu.submit(scan.map(np.negative).bin(1), ts.Max())
    assert_array_equal(job.result(), (-DATA).max((0, 1)))
    assert "Max (its input is on the host)" in str(job.plan)

    zipped = ts.open(write(tmp_path / "zipped.h5", DATA, **DIRECT["gzip"]))
    assert "The CPU decodes" in str(gpu.plan(zipped, ts.Sum()))
    assert_array_equal(gpu.run(zipped, ts.Sum()), DATA.sum((0, 1)))
    assert "No GPU is used" in str(gpu.plan(ts.open(DATA * 1j), ts.Sum()))


class Vandal(ts.Reduction):
    """Its state is a CuPy array, and it writes to its tiles."""

    backend = "cupy"

    def zero(self, meta):
        return 0

    def add(self, state, tile):
        total = state + tile.data.sum(axis=0)
        tile.data[...] = 0
        return total

    def merge(self, a, b):
        return a + b


class Kinds(ts.Consumer):
    backend = "cupy"
    kinds = frozenset()

    def consume(self, tile):
        self.kinds |= {type(tile.data).__module__}

    def close(self):
        return self.kinds


@pytest.mark.parametrize("fuse", [True, False])
def test_consumers_get_cupy_arrays_and_states_come_back_as_numpy(gpu, scan, fuse):
    out = gpu.run(scan, {"own": Vandal(), "sum": ts.Sum(), "kinds": Kinds()}, fuse=fuse)
    assert out["kinds"] == {"cupy"}
    for name in ("own", "sum"):
        assert type(out[name]) is np.ndarray
        assert_array_equal(out[name], DATA.sum((0, 1)))


def test_tiles_and_map_give_cupy_arrays(cupy, gpu, scan):
    tiles = list(gpu.tiles(scan, backend="cupy", tile_shape=(5, 25, 20)))
    assert {type(tile.data) for tile in tiles} == {cupy.ndarray}
    assert_array_equal(assemble(scan, tiles), DATA)

    def steps(block):
        assert type(block) is cupy.ndarray
        block[1:] = block[1:] - block[:-1]
        return block

    stack = DATA.reshape(-1, 25, 37)
    mapped = ts.MemoryDataset(stack, partitions=3).map(steps, halo=1, backend="cupy")
    expected = np.concatenate([stack[:1], np.diff(stack, axis=0)])
    assert_array_equal(gpu.run(mapped, ts.Sum()), expected.sum(0))
    assert_array_equal(mapped[7], expected[7])
    assert_array_equal(gpu.run(mapped.reslice(1), ts.Max()), expected.max(1))


def test_an_engine_without_gpus_refuses_cupy_in_its_readers(cpu, scan):
    with pytest.raises(ts.JobError, match=r'Vandal has backend="cupy".*device="cpu"'):
        cpu.run(scan, Vandal())


def test_corrected_half_floats_are_summed_though_no_kernel_takes_them_raw(gpu):
    data = (DATA % 100).astype(np.float16)
    total = gpu.run(ts.open(data).correct(dark=1.0), {"sum": ts.Sum(), "mean": ts.Mean()})
    assert_array_equal(total["sum"], (data.astype(float) - 1).sum((0, 1)))
