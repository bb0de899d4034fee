import pickle
from collections import Counter

import numpy as np
import pytest

from tests.readers.checks import assert_reads, noise, read
from tilestream.core.errors import SourceError
from tilestream.core.shapes import whole
from tilestream.readers.formats import open_source

da = pytest.importorskip("dask.array")
DATA = noise((6, 5, 8, 7))
ARRAYS = {
    "frames": lambda: da.from_array(DATA, (1, 1, 8, 7)),
    "one block": lambda: da.from_array(DATA, -1),
    "cubes": lambda: da.from_array(DATA, (4, 2, 3, 4)),
    "uneven and empty": lambda: da.from_array(DATA, ((1, 0, 5), (3, 2), (0, 8), (2, 0, 5))),
    "fortran": lambda: da.from_array(np.asfortranarray(DATA), (2, 2, 8, 3)),
    "transposed": lambda: da.from_array(DATA.T.copy(), 3).T,
    "big-endian": lambda: da.from_array(DATA.astype(">u2"), 4),
    "with a shared step": lambda: (x := da.from_array(DATA, 3)) + x.max(0) - x.max(0)[None] * 1,
    "overlapped": lambda: da.from_array(DATA, 3).map_overlap(np.copy, 1, boundary="none"),
    "persisted": lambda: (da.from_array(DATA, 3) + 0).persist(scheduler="sync"),
    "computed": lambda: (da.from_array(DATA[::-1] + 1, 4) - 1)[::-1].rechunk((1, 3, 8, 7)),
}


@pytest.mark.parametrize("name", ARRAYS)
@pytest.mark.parametrize("sig_dims", [1, 2, 4])
def test_any_chunking(name, sig_dims):
    assert_reads(open_source(ARRAYS[name](), sig_dims=sig_dims), DATA)


@pytest.mark.parametrize("rechunk", [None, (1, 1, 8, 7)])
def test_each_block_is_computed_once_and_none_at_open(rechunk):
    calls = Counter()

    def count(block, block_id=None):
        calls[block_id] += 1
        return block

    array = da.from_array(DATA, (2, 5, 4, 4)).map_blocks(count, meta=DATA[:0, :0, :0, :0])
    source = open_source(array.rechunk(rechunk) if rechunk else array)
    part = source.part(np.arange(10, 30), whole((8, 7)))
    assert not calls
    with part.reading() as reader:
        frames = [reader(np.array([frame]), whole((8, 7))) for frame in range(10, 30)]
    np.testing.assert_array_equal(np.concatenate(frames), DATA.reshape(30, 8, 7)[10:])
    assert list(calls.values()) == [1] * 8


def test_a_part_ships_only_its_own_blocks():
    data = noise((400, 32, 32))
    part = open_source(da.from_array(data, (2, 32, 32)) + 1).part(np.arange(4), whole((32, 32)))
    assert len(pickle.dumps(part)) < data.nbytes / 20


def test_only_arrays_in_memory_ship_pixels():
    assert open_source(da.from_array(noise((8, 256, 256)), (2, 256, 256)) + 1).ships_pixels
    assert not open_source(da.ones((8, 256, 256), chunks=(2, 256, 256)) + 1).ships_pixels


def fail(block):
    raise ValueError("no such detector")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda block: block[:1], r"declares block \(0, 0, 0, 0\).*computed uint16 of shape \(1,"),
        (lambda block: block / 2, "as uint16 .* but computed float64"),
        (lambda block: np.ma.masked_less(block, 50), "masked"),
        (fail, "ValueError: no such detector"),
    ],
)
def test_blocks_that_lie_or_fail(function, message):
    array = da.from_array(DATA, (2, 5, 8, 7)).map_blocks(function, meta=DATA[:0, :0, :0, :0])
    with pytest.raises(SourceError, match=message):
        read(open_source(array))


def test_unknown_chunk_sizes():
    array = da.from_array(DATA, 3)
    with pytest.raises(SourceError, match="compute_chunk_sizes"):
        open_source(array[array[:, 0, 0, 0] > 9])
