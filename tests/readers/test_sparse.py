import os
import pickle

import numpy as np
import pytest
import scipy.sparse

from tests.readers.builders import write_csr
from tests.readers.checks import assert_reads, noise, read
from tilestream.core.errors import SourceError
from tilestream.core.shapes import whole
from tilestream.readers.formats import open_source

DATA = noise((3, 4, 6, 7)) * (noise((3, 4, 6, 7), seed=1) < 10)
DATA[1] = 0
FRAMES = DATA.reshape(12, 6, 7)


def rows():
    return scipy.sparse.csr_array(DATA.reshape(12, 42))


@pytest.mark.parametrize("kind", ["csr_array", "csr_matrix", "csc_array", "coo_array", "lil_array"])
def test_scipy(kind):
    array = getattr(scipy.sparse, kind)(rows())
    assert_reads(open_source(array), DATA.reshape(12, 42))
    assert_reads(source := open_source(array, sig_shape=(6, 7)), FRAMES)
    assert read(source).format == "csr"


def test_arrays_of_more_axes():
    sparse = pytest.importorskip("sparse")
    assert_reads(open_source(sparse.COO(DATA)), DATA)
    assert_reads(open_source(sparse.COO(DATA), sig_dims=3), DATA)
    assert_reads(open_source(scipy.sparse.coo_array(DATA)), DATA)
    with pytest.raises(SourceError, match="fill value"):
        open_source(sparse.COO.from_numpy(DATA, fill_value=1))


def test_duplicates_add_up_and_the_input_is_untouched():
    array = scipy.sparse.csr_array(([1, 2, 4], [3, 0, 3], [0, 3]), shape=(1, 4))
    assert read(open_source(array)).data.tolist() == [2, 5]
    assert array.indices.tolist() == [3, 0, 3]


def test_huge_frames_stay_sparse_and_parts_stay_small():
    array = scipy.sparse.random_array((1000, 2**30), density=1e-7, format="csr", rng=0)
    source = open_source(array, sig_shape=(2**15, 2**15))
    assert read(source).nnz == array.nnz
    assert len(pickle.dumps(source.part(np.arange(5), whole(source.sig_shape)))) < 20_000


@pytest.mark.parametrize(("name", "value"), [("indices", 42), ("indices", -1), ("indptr", 10**6)])
def test_bad_indices_are_refused(tmp_path, name, value):
    getattr(array := rows(), name)[2] = value
    with pytest.raises(SourceError, match=name):
        open_source(array)
    with pytest.raises(SourceError, match=rf"sparse\.toml.*{name}"):
        read(open_source(write_csr(tmp_path, array, (3, 4), (6, 7))))


@pytest.mark.parametrize("index", ["<i4", ">u8", "<u2"])
def test_raw_csr(tmp_path, index):
    source = open_source(path := write_csr(tmp_path, rows(), (3, 4), (6, 7), index))
    assert_reads(source, FRAMES, rounds=20)
    assert source.scan_shape == (3, 4)
    assert read(source, [4, 5]).nnz == 0
    assert_reads(open_source([path, path]), np.concatenate([FRAMES, FRAMES]))
    os.truncate(tmp_path / "data.dat", 10)
    with pytest.raises(SourceError, match=r"data\.dat"):
        read(source)
    with pytest.raises(SourceError, match=r"data\.dat.*cut short"):
        open_source(path)


def test_a_key_that_the_toml_file_lacks_is_named(tmp_path):
    path = write_csr(tmp_path, rows(), (3, 4), (6, 7))
    path.write_text(path.read_text().replace("data_dtype", "dtype"))
    with pytest.raises(SourceError, match="gives no data_dtype"):
        open_source(path)
