"""Tiles and datasets in the hands of other libraries: DLPack, Arrow, dask and NumPy."""

import pickle

import h5py
import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse

import tilestream as ts

DTYPES = ["?", "u1", ">u2", "i4", "u8", "f2", "f4", "c8", "c16"]


def frames(dtype):
    values = np.random.default_rng(0).integers(0, 5, (6, 4, 5))
    return (values * (1 + 2j) if np.dtype(dtype).kind == "c" else values).astype(dtype)


class OldTaker:
    """Asks as libraries from before DLPack 1.0 do, with no version."""

    def __init__(self, tile):
        self.tile = tile

    def __dlpack__(self, **_):
        return self.tile.__dlpack__(stream=None)

    def __dlpack_device__(self):
        return self.tile.__dlpack_device__()


@pytest.mark.parametrize("dtype", DTYPES)
def test_dlpack_shares_a_tile_only_with_takers_that_know_it_is_read_only(inline, dtype):
    data = frames(dtype)
    for tile in inline.tiles(ts.open(data)):
        shared, own = np.from_dlpack(tile), np.from_dlpack(OldTaker(tile))
        np.testing.assert_array_equal(shared, data[tile.frames])
        np.testing.assert_array_equal(own, shared)
        assert np.shares_memory(shared, tile.data)
        assert not shared.flags.writeable
        assert not np.shares_memory(own, tile.data)


@pytest.mark.parametrize("dtype", DTYPES)
def test_arrow_shares_parts_of_frames_of_any_dtype(inline, dtype):
    data = frames(dtype)
    for tile in inline.tiles(ts.open(data), tile_shape=(4, 3, 2)):
        batch = tile.to_arrow()
        batch.validate(full=True)
        expected = data[batch["frame"].to_numpy(), *tile.sig]
        if data.dtype.kind == "c":
            expected = np.stack([expected.real, expected.imag], axis=-1)
        np.testing.assert_array_equal(batch["data"].to_numpy_ndarray(), expected)
        assert np.shares_memory(batch["data"].to_numpy_ndarray(), tile.data)


def test_sparse_tiles_are_handed_over_dense(inline):
    data = frames("f4")
    dataset = ts.open(scipy.sparse.csr_array(data.reshape(6, 20)), sig_shape=(4, 5))
    for tile in inline.tiles(dataset, backend="scipy.sparse"):
        for array in (np.from_dlpack(tile), tile.to_arrow()["data"].to_numpy_ndarray()):
            np.testing.assert_array_equal(array, data[tile.frames])


def test_arrow_batches_go_through_an_ipc_file(inline, tmp_path):
    data = frames("u2")
    table = pa.Table.from_batches(t.to_arrow() for t in inline.tiles(ts.open(data), ordered=True))
    with pa.ipc.new_file(tmp_path / "a.arrow", table.schema) as file:
        file.write_table(table)
    again = pa.ipc.open_file(tmp_path / "a.arrow").read_all()
    np.testing.assert_array_equal(again["data"].combine_chunks().to_numpy_ndarray(), data)


def test_a_dask_array_is_lazy_and_reads_only_what_is_sliced():
    faults = {0: ts.testing.Fault("damage", None)}
    array = ts.MemoryDataset(shape=(10**5, 512, 512), faults=faults).to_dask()
    assert (array.shape, array.dtype) == ((10**5, 512, 512), np.float32)
    assert array.chunksize[1:] == (512, 512)
    assert array[99_990:, 3, 4].compute().tolist() == list(range(99_991, 100_001))
    with pytest.raises(ts.SourceError, match="injected fault"):
        array[0].compute()


def test_a_dask_array_pickles_and_follows_the_stored_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr("tilestream.dataset.dask_array.CHUNK_BYTES", 400)
    data = frames("u2")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("data", data=data, chunks=(2, 4, 5), compression="gzip")
    array = ts.open(tmp_path / "a.h5").select(np.arange(6) != 3).to_dask()
    assert array.chunks == ((4, 2), (4,), (5,))
    expected = np.where(np.arange(6)[:, None, None] != 3, data, np.nan)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(array)).compute(), expected)


def test_numpy_reads_a_whole_dataset():
    np.testing.assert_array_equal(np.asarray(ts.open(frames("u2")), "f4"), frames("f4"))
