import os
import tracemalloc

import h5py
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import tilestream as ts
from tests.consumers.writers.driving import (
    ARRAY_WRITERS,
    COMPRESSIONS,
    Job,
    counts,
    meta_of,
    read,
    tiles_of,
    with_blanks,
    write,
)
from tilestream.consumers.writers import assembly
from tilestream.consumers.writers.grid import choose_grid

both_writers = pytest.mark.parametrize("name", ["out.h5", "out.zarr"])


@both_writers
@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_every_compression_with_ragged_edges(tmp_path, name, compression):
    for dtype in ["?", "u2", "f2", "f4", "i8", "c16"]:
        data = counts((5, 70, 131), dtype)
        path = tmp_path / f"{data.dtype}_{name}"
        write(ARRAY_WRITERS[name](path, compression=compression, chunks=(3, 61, 99)), data)
        assert_array_equal(read(path), data, strict=True)


@both_writers
def test_ten_frames_as_4_4_2_with_four_a_chunk(tmp_path, name):
    data = np.broadcast_to(np.arange(1, 11, dtype="u2")[:, None, None], (10, 6, 6))
    assert_array_equal(read(write(ARRAY_WRITERS[name](tmp_path / name, chunks=4), data)), data)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_any_chunks_blanks_and_arrival(tmp_path_factory, draws):
    shape = draws.draw(st.lists(st.integers(1, 6), min_size=1, max_size=5))
    sig_dims = draws.draw(st.integers(1, min(3, len(shape))))
    chunks = tuple(draws.draw(st.integers((length + 2) // 3, 7)) for length in shape)
    data = np.arange(np.prod(shape), dtype="f4").reshape(shape)
    share = draws.draw(st.sampled_from([0, 0.2, 0.8]))
    blank = np.asarray(np.random.default_rng(0).random(shape[:-sig_dims]) < share)
    writer = ts.WriteHDF5(tmp_path_factory.mktemp("any") / "out.h5", chunks=chunks)
    arrival = draws.draw(st.integers(1, 30)), draws.draw(st.sampled_from([None, "tiles", "frames"]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(assembly, "SLAB_BYTES", draws.draw(st.sampled_from([1, 100, 10**6])))
        path = write(writer, data, sig_dims, blank, *arrival)
    assert_array_equal(read(path), with_blanks(data, blank))


def test_wholly_blank_chunks_are_not_stored(tmp_path):
    data, blank = counts((12, 4, 4)), np.arange(12) >= 5
    with h5py.File(write(ts.WriteHDF5(tmp_path / "a.h5", chunks=4), data, blank=blank)) as file:
        assert file["data"].id.get_num_chunks() == 2
    path = write(ts.WriteZarr(tmp_path / "a.zarr", chunks=4), data, blank=blank)
    assert zarr.open_array(path, mode="r").nchunks_initialized == 2


@pytest.mark.parametrize("options", [{"chunk_axis": 1}, {"chunk_axis": 2}, {"chunks": 8}])
def test_memory_is_bounded_in_any_order(tmp_path, monkeypatch, options):
    monkeypatch.setattr(assembly, "SLAB_BYTES", 2**19)
    data = np.resize(counts(100_003), (1024, 128, 128))
    meta = meta_of(data)
    writer = ts.WriteHDF5(tmp_path / "out.h5", compression=None, **{"chunks": "256KiB", **options})
    job = Job(writer, meta).open()
    tracemalloc.start()
    path = job.feed(tiles_of(data, meta, size=8, shuffle="frames")).close()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.nbytes / 8
    assert_array_equal(read(path), data)


def test_scratch_is_reused(tmp_path):
    data = counts((100, 8, 8))
    meta = meta_of(data)
    grid = choose_grid(meta, 4, None, "test")
    with open(tmp_path / "scratch", "w+b") as scratch:
        assembler = assembly.Assembler(grid, scratch)
        loose = [assembly.split(grid, t.frames, t.data)[1] for t in tiles_of(data, meta, size=3)]
        assert sum(len(list(assembler.add(frames))) for frames in loose) == 25
        assert os.fstat(scratch.fileno()).st_size <= 2 * grid.chunk_bytes


def big_meta(nav, sig=(256, 256)):
    return ts.Meta(nav, sig, np.dtype("u2"), int(np.prod(nav)))


@pytest.mark.parametrize(
    ("meta", "chunks", "axis", "expected", "align"),
    [
        (big_meta((64, 128)), None, None, (1, 8, 256, 256), 8),
        (big_meta((64, 90)), None, None, (1, 6, 256, 256), 6),
        (big_meta((64, 101)), None, None, (1, 8, 256, 256), 101),
        (big_meta((1009,)), None, None, (8, 256, 256), 8),
        (big_meta((64, 128), (16, 16)), None, None, (16, 128, 16, 16), 2048),
        (big_meta((9,), (2048, 2048)), None, None, (1, 2048, 2048), 1),
        (big_meta((9,), (16384, 16384)), None, None, (1, 2048, 16384), 1),
        (big_meta((9,)), "32KiB", None, (1, 64, 256), 1),
        (big_meta((10, 10)), 25, None, (2, 10, 256, 256), 20),
        (big_meta((900,)), 2, 1, (900, 2, 256), 1),
        (big_meta((900,)), "2MiB", -1, (900, 256, 4), 1),
        (big_meta((9,)), (20, -1, 10), None, (9, 256, 10), 9),
    ],
)
def test_chunk_shape(meta, chunks, axis, expected, align):
    grid = choose_grid(meta, chunks, axis, "test")
    assert (grid.chunk, grid.align) == (expected, align)


@pytest.mark.parametrize("chunks", [None, 4, (2, 2, 3, 3)])
def test_aligned_tiles_leave_the_writer_nothing_to_assemble(chunks):
    data, blank = counts((5, 7, 4, 4)), np.arange(35) % 3 == 1
    meta = meta_of(data, blank=blank)
    grid = choose_grid(meta, chunks, None, "test")
    for tile in tiles_of(data, meta, size=grid.align):
        kept = ~blank[tile.frames]
        assert assembly.split(grid, tile.frames[kept], tile.data[kept])[1] is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chunks": 0}, "does not fit"),
        ({"chunks": True}, "does not fit"),
        ({"chunks": 1.5}, "does not fit"),
        ({"chunks": (1, 2)}, "does not fit"),
        ({"chunks": (1, 0, 2)}, "does not fit"),
        ({"chunks": (1, 2, 2), "chunk_axis": 1}, "does not fit"),
        ({"chunk_axis": 3}, "not one of the axes"),
        ({"chunks": "big"}, "not a positive size"),
        ({"chunks": (-1, -1, -1)}, "limits"),
        ({"chunks": (1, 1, 1)}, "limits"),
        ({"compression": "lzma"}, "unknown"),
    ],
)
def test_bad_options(tmp_path, options, message):
    with pytest.raises(ts.TilestreamError, match=message):
        ts.WriteZarr(tmp_path / "out.zarr", **options).setup(big_meta((100_000,)))
