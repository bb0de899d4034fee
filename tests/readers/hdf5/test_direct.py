import ctypes
import os
import pickle
import re
import subprocess
import sys

import h5py
import hdf5plugin
import numpy as np
import pytest

import tilestream as ts
from tests.readers.checks import assert_reads, read
from tests.readers.hdf5.building import BITSHUFFLE, DIRECT, chunked, counts, create, ramp, write
from tilestream.readers.hdf5 import open_source

DTYPES = ["?", "u1", "i1", "u2", ">u2", "i4", ">u4", "u8", "f2", ">f2", "f4", ">f8", "c8", ">c16"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a scan é.h5"


def assert_direct(path, expected, **options):
    source = open_source(path, **options)
    assert source.storage["direct"]
    assert_reads(source, expected, rounds=4)
    return source


@pytest.mark.parametrize("seed", range(6))
def test_any_dtype_shape_chunking_and_codec_equals_numpy(path, seed):
    rng = np.random.default_rng(seed)
    for name, codec in {"contiguous": {}, **DIRECT, "blosc2": hdf5plugin.Blosc2()}.items():
        rank = rng.integers(2, 6)
        shape = tuple(rng.integers(1, [0, 0, 300, 60, 20, 10][rank], rank).tolist())
        chunks = tuple(int(rng.choice([1, n, rng.integers(1, n + 1)])) for n in shape)
        if name == "contiguous":
            chunks = None
        elif np.prod(shape) > 500 * np.prod(chunks):
            chunks = tuple(-(-n // 3) for n in shape)
        data = counts(shape, rng.choice(DTYPES), seed)
        write(path, data, chunks=chunks, libver=rng.choice(["earliest", "v108", "v110"]), **codec)
        source = open_source(path, sig_dims=int(rng.integers(1, rank + 1)))
        assert source.chunks == chunks
        assert source.storage["direct"] == (name != "blosc2")
        assert_reads(source, data, rounds=4)


@pytest.mark.parametrize("codec", DIRECT)
def test_chunks_of_many_blocks(path, codec):
    for dtype, shape in (("u2", (4, 256, 256)), ("u4", (3, 201, 133)), ("u1", (2, 301, 999))):
        data = counts(shape, dtype)
        assert_direct(write(path, data, chunks=(2, *shape[1:]), **DIRECT[codec]), data)


def test_cubes_are_each_fetched_once(path, monkeypatch):
    from tilestream.kernels.decode import gather

    data = counts((16, 16, 32, 32))
    source = open_source(write(path, data, chunks=(8, 8, 8, 8), compression="gzip"))
    offsets, real = [], gather.gather
    monkeypatch.setattr(gather, "gather", lambda *a: offsets.extend(a[0][:, 0]) or real(*a))
    frames = np.random.default_rng(0).permutation(256)
    np.testing.assert_array_equal(read(source, frames), data.reshape(256, 32, 32)[frames])
    assert len(offsets) == len(set(offsets)) == 64


@pytest.mark.parametrize("libver", ["earliest", "v108", "v110"])
def test_an_index_of_several_levels(path, libver):
    data = counts((5000, 2, 4))
    with h5py.File(path, "w", libver=libver) as file:
        dataset = file.create_dataset("data", data=data, chunks=(1, 1, 4), track_order=True)
        dataset.attrs.update({f"note {index}": "x" * 50 for index in range(20)})
    assert len(pickle.dumps(assert_direct(path, data))) < 13 * 10_000


@pytest.mark.parametrize("libver", ["earliest", "v110", "latest"])
@pytest.mark.parametrize("unlimited", [(0,), (1,), (2,), (0, 2)])
def test_unlimited_axes_which_hdf5_may_index_wrong(path, libver, unlimited):
    data = counts((6, 7, 9), ">u2") + np.array(1, ">u2")
    maxshape = tuple(None if axis in unlimited else n for axis, n in enumerate(data.shape))
    with h5py.File(path, "w", libver=libver) as file:
        options = {"chunks": (2, 2, 2), "maxshape": maxshape, **BITSHUFFLE}
        file.create_dataset("data", data.shape, ">u2", **options)[:4] = data[:4]
    data[4:] = 0
    assert assert_direct(path, data).blank.tolist() == [False] * 4 + [True] * 2


@pytest.mark.parametrize("compressed", [False, True])
def test_partial_chunks_that_were_stored_unfiltered(path, compressed):
    properties = chunked((2, 4, 4))
    properties.set_shuffle()
    if compressed:
        properties.set_deflate(4)
    ctypes.CDLL(h5py.h5p.__file__).H5Pset_chunk_opts(ctypes.c_int64(properties.id), 2)
    data = np.arange(5 * 8 * 7, dtype="u2").reshape(5, 8, 7)
    with h5py.File(path, "w", libver="v110") as file:
        dataset = create(file, data.shape, properties)
        dataset[...] = data
        mask, stored = dataset.id.read_direct_chunk((4, 0, 0))
        assert (mask, stored[:8]) == (0, data[4, 0, :4].tobytes())
    assert_direct(path, data)


@pytest.mark.parametrize("libver", ["earliest", "v110"])
@pytest.mark.parametrize("chunks", [None, (2, 3, 6)])
def test_a_user_block(path, libver, chunks):
    assert_direct(write(path, ramp(5), libver=libver, userblock=1024, chunks=chunks), ramp(5))


@pytest.mark.parametrize("dtype", ["u2", ">u2"])
def test_filters_that_a_chunk_skipped(path, dtype):
    data = np.random.default_rng(0).integers(0, 2**16, (3, 32, 32)).astype(dtype)
    with h5py.File(path, "w") as file:
        options = {"chunks": (1, 32, 32), "shuffle": True, "compression": "lzf"}
        dataset = file.create_dataset("data", data=data, **options)
        dataset.id.write_direct_chunk((1, 0, 0), data[1].tobytes(), filter_mask=3)
        assert dataset.id.read_direct_chunk((0, 0, 0))[0] == 2
    assert_direct(path, data)


@pytest.mark.parametrize("codec", [BITSHUFFLE, hdf5plugin.Blosc2()])
def test_unwritten_frames_are_blank_and_other_gaps_hold_the_fill_value(path, codec):
    expected = np.full((3, 3, 4, 6), -7, ">i2")
    expected[0, 2], expected[2, :2, :2] = 1, 2
    with h5py.File(path, "w") as file:
        options = {"chunks": (1, 2, 2, 6), "fillvalue": -7, **codec}
        dataset = file.create_dataset("data", expected.shape, ">i2", **options)
        dataset[0, 2], dataset[2, :2, :2] = 1, 2
    source = open_source(path)
    assert np.flatnonzero(~source.blank).tolist() == [2, 6, 7]
    assert_reads(source, expected)


@pytest.mark.parametrize("chunks", [None, (1, 4, 6)])
def test_a_dataset_that_was_never_written(path, chunks):
    assert open_source(write(path, shape=(3, 4, 6), dtype="u2", chunks=chunks)).blank.all()


def test_a_dataset_that_was_shrunk(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("data", data=ramp(9), chunks=(2, 3, 4), **BITSHUFFLE).resize((5, 3, 5))
    assert_direct(path, ramp(5, sig=(3, 5)))


def test_a_checksum_before_the_compression_as_netcdf_writes_it(path):
    properties = chunked((2, 3, 5))
    properties.set_fletcher32()
    properties.set_shuffle()
    properties.set_deflate(1)
    data = counts((5, 7, 9), "u8", seed=3)
    with h5py.File(path, "w") as file:
        create(file, data.shape, properties, h5py.h5t.NATIVE_UINT64)[...] = data
    assert_direct(path, data)


def test_a_checksum_of_a_chunk_that_compression_made_bigger(path):
    data = np.random.default_rng(0).integers(0, 256, (2, 200, 200), "u1")
    codec = hdf5plugin.Bitshuffle(nelems=8)
    assert_direct(write(path, data, chunks=(1, 200, 200), fletcher32=True, **codec), data)


@pytest.mark.parametrize("value", [0, 255, 1])
def test_checksums_at_the_edges_of_their_range(path, value):
    data = np.full((2, 255, 257), value, "u1")
    assert_direct(write(path, data, chunks=(1, 255, 257), fletcher32=True), data)


@pytest.mark.parametrize("codec", [name for name in DIRECT if name != "none"])
def test_a_truncated_chunk_names_its_file_and_place(path, codec):
    with h5py.File(
        write(path, ramp(3, sig=(40, 40)), chunks=(1, 40, 40), **DIRECT[codec]), "a"
    ) as f:
        mask, stored = f["data"].id.read_direct_chunk((1, 0, 0))
        f["data"].id.write_direct_chunk((1, 0, 0), stored[:-3], mask)
    source = open_source(path)
    assert read(source, [0, 2])[:, 0, 0].tolist() == [1, 3]
    with pytest.raises(ts.SourceError, match=r"scan é.h5 is damaged.* /data at \(1, 0, 0\)"):
        read(source)


def test_a_flipped_bit_fails_its_checksum(path):
    with h5py.File(write(path, ramp(3), chunks=(1, 4, 6), fletcher32=True)) as file:
        offset = file["data"].id.get_chunk_info(2).byte_offset
    with open(path, "r+b") as file:
        os.pwrite(file.fileno(), b"\x07", offset + 10)
    with pytest.raises(ts.SourceError, match="fletcher32"):
        read(open_source(path))


def test_a_crop_decodes_only_the_blocks_that_it_touches(path):
    data = counts((1, 256, 256))
    with h5py.File(write(path, data, chunks=data.shape, **BITSHUFFLE), "a") as file:
        stored = bytearray(file["data"].id.read_direct_chunk((0, 0, 0))[1])
        stored[16:20] = b"\x00\xff\xff\x00"  # The first block now starts by looking far back.
        file["data"].id.write_direct_chunk((0, 0, 0), bytes(stored))
    box = (slice(16, 40), slice(3, 9))
    np.testing.assert_array_equal(read(open_source(path), sig=box), data[:, *box])
    with pytest.raises(ts.SourceError, match="damaged"):
        read(open_source(path))


def test_a_damaged_index_is_refused(path):
    original = write(path, ramp(150), chunks=(1, 4, 6), **BITSHUFFLE).read_bytes()
    node = original.rindex(b"TREE\x01")
    # The signature, the level, and the first entry's size, origin and address.
    for at in (0, 5, 27, 32, 41, 70):
        damaged = bytearray(original)
        damaged[node + at] ^= 1
        path.write_bytes(damaged)
        with pytest.raises(ts.SourceError, match="scan é"):
            read(open_source(path))


def test_random_damage_to_the_index_never_escapes_as_another_error(path):
    original = write(path, ramp(150), chunks=(1, 4, 6), **BITSHUFFLE).read_bytes()
    nodes = [match.start() for match in re.finditer(b"TREE\x01", original)]
    rng, refused = np.random.default_rng(0), 0
    for _ in range(200):
        damaged = bytearray(original)
        damaged[rng.choice(nodes) + rng.integers(170)] = rng.integers(256)
        path.write_bytes(damaged)
        try:
            read(open_source(path))
        except ts.SourceError:
            refused += 1
    assert refused > 100


def test_a_damaged_chunk_fails_its_job_and_not_the_next(path, engine):
    with h5py.File(write(path, ramp(8), chunks=(1, 4, 6), **DIRECT["lz4"]), "a") as file:
        stored = file["data"].id.read_direct_chunk((5, 0, 0))[1]
        file["data"].id.write_direct_chunk((5, 0, 0), stored[:-2])
    with pytest.raises(ts.TilestreamError, match="is damaged"):
        engine.run(ts.open(path), ts.Sum())
    assert (engine.run(ts.open(path).select(np.arange(8) != 5), ts.Sum()) == 30).all()


@pytest.mark.parametrize("codec", [None, BITSHUFFLE, hdf5plugin.Blosc2()])
@pytest.mark.parametrize("change", ["replace", "rewrite", "truncate", "delete"])
def test_a_file_that_changed_since_it_was_opened(path, tmp_path, codec, change):
    source = open_source(write(path, ramp(4), **codec or {}))
    if change == "replace":
        os.replace(write(tmp_path / "other.h5", ramp(4, 9), **codec or {}), path)
    elif change == "rewrite":
        with h5py.File(path, "a") as file:
            file["data"][0] = 9
        os.utime(path, ns=(0, 0))
    elif change == "truncate":
        os.truncate(path, 2000)
    else:
        path.unlink()
    with pytest.raises(ts.SourceError, match="scan é"):
        read(source)


def test_a_file_that_is_cut_short(path):
    os.truncate(write(path, counts((9, 99, 99)), **BITSHUFFLE), path.stat().st_size - 9)
    with pytest.raises(ts.SourceError, match=r"scan é.*truncated"):
        open_source(path)


def test_too_many_chunks_are_refused(path):
    write(path, shape=(10**12, 4, 6), dtype="u2", chunks=(1, 4, 6))
    with pytest.raises(ts.SourceError, match="chunks, past the limit"):
        open_source(path)


def test_opening_compiles_nothing(path):
    script = "import sys, tilestream as ts; ts.open(sys.argv[1]); sys.exit('numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, write(path, ramp(2), **BITSHUFFLE)], check=True)
