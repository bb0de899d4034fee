import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import tilestream as ts
from tests.consumers.writers.driving import counts, write
from tilestream.consumers.writers import parquet
from tilestream.readers.description import restore


@pytest.mark.parametrize("compression", ["zstd", "snappy", "lz4", "gzip", None])
def test_sparsify_streams_in_row_groups(tmp_path, monkeypatch, compression):
    monkeypatch.setattr(parquet, "ROW_GROUP_BYTES", 2000)
    data, blank = counts((30, 9, 11)), np.arange(30) % 7 == 0
    writer = ts.WriteParquet(tmp_path / "out.parquet", ts.Sparsify(2), compression)
    file = pq.ParquetFile(write(writer, data, blank=blank))
    assert file.num_row_groups > 2
    table, where = file.read(), np.nonzero((data > 2) & ~blank[:, None, None])
    assert_array_equal([table[name] for name in ("frame", "y", "x")], where)
    assert_array_equal(table["value"].to_numpy(), data[where], strict=True)
    assert_array_equal(restore(file.metadata.metadata[b"tilestream"], "out")["blank"], blank)


def test_no_rows_keep_their_columns(tmp_path):
    writer = ts.WriteParquet(tmp_path / "out.parquet", ts.Sparsify(2))
    table = pq.read_table(write(writer, counts((3, 4, 4)), blank=np.ones(3, bool)))
    assert (table.num_rows, table.column_names) == (0, ["frame", "y", "x", "value"])


def test_a_function_that_often_finds_nothing(tmp_path):
    def late_frames(tile):
        return {"frame": [int(p) for p in tile.frames if p > 8]} if tile.frames[0] else None

    path = write(ts.WriteParquet(tmp_path / "out.parquet", late_frames), counts((11, 2, 2)))
    assert pq.read_table(path).to_pydict() == {"frame": [9, 10]}
    assert json.loads(pq.read_metadata(path).metadata[b"tilestream"])["format_version"] == 1


def test_map_frames_and_tiles_as_tables(tmp_path):
    data = counts((6, 3, 3))
    peaks = ts.MapFrames(lambda frame: {"value": frame[frame > 2]})
    table = pq.read_table(write(ts.WriteParquet(tmp_path / "a.parquet", peaks), data))
    assert_array_equal(table["frame"], np.nonzero(data > 2)[0])
    assert_array_equal(table["value"], data[data > 2])
    table = pq.read_table(write(ts.WriteParquet(tmp_path / "b.parquet", ts.Tile.to_arrow), data))
    assert_array_equal(table["data"].combine_chunks().to_numpy_ndarray(), data)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (ts.Sum(), "gives no rows"),
        (lambda tile: 3, "is no table"),
        (lambda tile: {f"column{tile.frames[0]}": [1]}, "one schema"),
        (lambda tile: {"a": ["x" if tile.frames[0] else 1]}, "one schema"),
    ],
)
def test_bad_tables(tmp_path, table, message):
    with pytest.raises(ts.TilestreamError, match=message):
        write(ts.WriteParquet(tmp_path / "out.parquet", table), counts((9, 2, 2)))
    assert not list(tmp_path.iterdir())


def test_later_rows_are_never_narrowed(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "ROW_GROUP_BYTES", 1)

    def wider_later(tile):
        return {"a": np.array([0.1], "f8" if tile.frames[0] else "f4")}

    with pytest.raises(ts.JobError, match="wider"):
        write(ts.WriteParquet(tmp_path / "out.parquet", wider_later), counts((9, 2, 2)))
