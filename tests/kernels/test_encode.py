import io
from itertools import pairwise

import blosc2
import h5py
import hdf5plugin
import numcodecs
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tilestream.kernels.encode import bitshuffle_lz4

DTYPES = ["u1", "u2", "u4", "u8", "c16"]
LENGTHS = [*range(1, 42), 127, 128, 511, 512, 520, 4095, 4096, 4104, 8193, 16384, 16392, 70_001]


def chunks_of(dtype, length):
    """Noise, constants, sparse and dense counts, a ramp, and repeats at short distances."""
    rng, size = np.random.default_rng(length), length * np.dtype(dtype).itemsize
    return np.stack(
        [
            rng.integers(0, 256, size, "u1").view(dtype),
            np.zeros(length, dtype),
            np.full(size, 255, "u1").view(dtype),
            *(rng.poisson(mean, length).astype(dtype) for mean in (0.003, 0.1, 30)),
            np.arange(length).astype(dtype),
            np.resize(rng.integers(0, 256, 24).astype(dtype), length),
        ]
    )


def encoded(chunks, blosc):
    data, ends = bitshuffle_lz4(chunks, blosc=blosc)
    assert ends[-1] == len(data)
    return [data[start:end].tobytes() for start, end in pairwise([0, *ends])]


def stored_by_hdf5plugin(file, chunks):
    shape = (1, chunks.shape[1])
    return file.create_dataset(None, data=chunks, chunks=shape, **hdf5plugin.Bitshuffle())


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_bitshuffle_filter_decodes_it(dtype):
    for length in LENGTHS:
        chunks = chunks_of(dtype, length)
        with h5py.File(io.BytesIO(), "w", rdcc_nbytes=0) as file:
            array = stored_by_hdf5plugin(file, np.ones_like(chunks))
            for row, data in enumerate(encoded(chunks, blosc=False)):
                array.id.write_direct_chunk((row, 0), data)
            assert_array_equal(array[()].view("u1"), chunks.view("u1"))


@pytest.mark.parametrize("dtype", DTYPES)
def test_both_versions_of_blosc_decode_it(dtype):
    for length in LENGTHS:
        chunks = chunks_of(dtype, length)
        for chunk, data in zip(chunks, encoded(chunks, blosc=True), strict=True):
            assert numcodecs.Blosc().decode(data) == blosc2.decompress(data) == chunk.tobytes()
            assert len(data) <= chunk.nbytes + 16


@pytest.mark.parametrize("blosc", [False, True])
@pytest.mark.parametrize("mean", [0.002, 0.1, 1, 100])
def test_it_compresses_about_as_well_as_the_stock_filter(blosc, mean):
    chunks = np.random.default_rng(0).poisson(mean, (2, 2**16)).astype("u2")
    ours = encoded(chunks, blosc)
    assert ours[1:] == encoded(chunks[1:], blosc)
    with h5py.File(io.BytesIO(), "w", rdcc_nbytes=0) as file:
        assert sum(map(len, ours)) < 1.1 * stored_by_hdf5plugin(file, chunks).id.get_storage_size()
