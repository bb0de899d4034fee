import json
import os
import shutil

import numcodecs
import numpy as np
import pytest
import zarr
from zarr import codecs

import tilestream as ts
from tests.readers.checks import assert_reads, noise, read
from tilestream.core.errors import SourceError, TilestreamWarning
from tilestream.readers.formats import open_source

DATA = noise((5, 4, 6, 7)) + 1
V2 = {"zarr_format": 2}
DIRECT = {
    "zstd": {},
    "plain": {"compressors": None},
    "blosc": {"compressors": codecs.BloscCodec(cname="lz4", shuffle="bitshuffle")},
    "gzip": {"compressors": codecs.GzipCodec(), "serializer": codecs.BytesCodec(endian="big")},
    "dots": {"chunk_key_encoding": {"name": "default", "separator": "."}},
    "sharded": {"shards": (4, 6, 12, 14)},
    "v2 blosc": V2 | {"compressors": numcodecs.Blosc()},
    "v2 zlib": V2 | {"compressors": numcodecs.Zlib()},
    "v2 nested": V2 | {"chunk_key_encoding": {"name": "v2", "separator": "/"}},
}
LIBRARY = {
    "transposed": {"filters": [codecs.TransposeCodec(order=(3, 1, 0, 2))]},
    "sharded crc": {"shards": (4, 6, 12, 14), "compressors": codecs.Crc32cCodec()},
    "v2 delta": V2 | {"filters": [numcodecs.Delta("u2")]},
    "v2 fortran": V2 | {"order": "F"},
}


def write(path, data=DATA, chunks=(1, 1, 6, 7), **options):
    zarr.create_array(path, data=data, chunks=chunks, **options)
    return path


@pytest.mark.parametrize("name", DIRECT | LIBRARY)
@pytest.mark.parametrize("chunks", [(1, 2, 6, 7), (2, 3, 4, 7)])
def test_encodings(tmp_path, name, chunks):
    source = open_source(write(tmp_path / "a", chunks=chunks, **(DIRECT | LIBRARY)[name]))
    assert (source.encoding is not None) == (name in DIRECT)
    assert source.blank is None
    assert_reads(source, DATA, rounds=4)


@pytest.mark.parametrize("sig_dims", [1, 2, 3, 4])
@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("options", [V2, V2 | {"order": "F"}, {"shards": (3, 6, 8, 8)}])
def test_any_frame_from_a_folder_or_archive(tmp_path, sig_dims, zipped, options):
    data = DATA.astype(">f4")
    path = write(tmp_path / "a.zarr", data, (3, 3, 4, 4), **options)
    if zipped:
        path = shutil.make_archive(path, "zip", path)
    assert_reads(open_source(path, sig_dims=sig_dims), data, rounds=4)


@pytest.mark.parametrize("options", [{}, V2, {"shards": (4, 4, 4)}, V2 | {"order": "F"}])
def test_unwritten_frames_are_blank_and_other_gaps_are_filled(tmp_path, options):
    layout = {"shape": (9, 4, 4), "chunks": (2, 2, 4), "dtype": "i2", "fill_value": -3}
    array = zarr.create_array(tmp_path / "a", **layout, **options)
    array[:2], array[4:6, :2] = 7, 8
    source = open_source(tmp_path / "a")
    np.testing.assert_array_equal(np.flatnonzero(~source.blank), [0, 1, 4, 5])
    filled = open_source(tmp_path / "a", unwritten="fill")
    assert filled.blank is None
    assert_reads(filled, array[:])


@pytest.mark.parametrize("options", [{}, V2, {"shards": (5, 4, 6, 7)}])
def test_frames_of_zeros_that_zarr_left_out_are_data(tmp_path, options):
    data = DATA * (np.arange(20) % 6 != 1).reshape(5, 4, 1, 1)
    path = write(tmp_path / "a", data, **options)
    with pytest.warns(TilestreamWarning, match="4 of the 20 frames .* read as zeros"):
        source = open_source(path)
    assert source.blank is None
    assert_reads(source, data, rounds=1)
    assert np.flatnonzero(open_source(path, unwritten="blank").blank).tolist() == [1, 7, 13, 19]


def test_the_frames_after_a_scan_was_stopped_are_blank(tmp_path):
    array = zarr.create_array(tmp_path / "a", shape=DATA.shape, chunks=(1, 1, 6, 7), dtype="u2")
    array[:3], array[3, :1] = DATA[:3], DATA[3, :1]
    assert np.flatnonzero(open_source(tmp_path / "a").blank).tolist() == list(range(13, 20))


def test_a_chunk_lost_from_our_own_output_is_not_read_as_zeros(inline, tmp_path):
    data, path = DATA.reshape(20, 6, 7).copy(), tmp_path / "a.zarr"
    data[4:6] = 0
    inline.run(ts.open(data).select(np.arange(20) > 2), ts.WriteZarr(path, chunks=(2, 4, 7)))
    assert np.flatnonzero(open_source(path).blank).tolist() == [0, 1, 2]
    (path / "c.4.1.0").unlink()
    with pytest.raises(
        SourceError, match="lost chunks of 2 of its frames, the first being frame 8"
    ):
        open_source(path)
    assert np.flatnonzero(open_source(path, unwritten="blank").blank).tolist() == [0, 1, 2, 8, 9]
    assert np.flatnonzero(open_source(path, unwritten="fill").blank).tolist() == [0, 1, 2]


def test_the_stack_is_found_or_chosen(tmp_path):
    group = zarr.create_group(tmp_path / "a.zarr")
    group.create_array("raw/frames", data=DATA)
    group.create_array("dark", data=DATA[0])
    group.create_array("table", data=noise((90, 90)))
    source = open_source(tmp_path / "a.zarr")
    assert_reads(source, DATA, rounds=0)
    assert len(source.storage["other_arrays"]) == 2
    assert_reads(open_source(tmp_path / "a.zarr", key="/dark"), DATA[0], rounds=0)
    group.create_array("copy", data=DATA)
    with pytest.raises(SourceError, match=r"several.*/copy.*/raw/frames"):
        open_source(tmp_path / "a.zarr")
    with pytest.raises(SourceError, match=r"key='drak'.*/dark"):
        open_source(tmp_path / "a.zarr", key="drak")


def test_stores_join(tmp_path):
    write(tmp_path / "s2.zarr", DATA[:3], (2, 4, 6, 7)), write(tmp_path / "s10.zarr", DATA[3:])
    source = open_source(tmp_path / "*.zarr")
    assert_reads(source, DATA)
    assert source.chunks == ((2, 1, 1, 1), 4, 6, 7)


def test_hyperspy_axes(samples):
    source = open_source(samples / "zarr/signal2d_20x10x10-ragged_markers.zspy")
    assert source.storage["key"] == "/Experiments/__unnamed__/data"
    assert len(source.metadata["axes"]) == 3


@pytest.mark.parametrize("name", ["zstd", "plain", "blosc", "gzip", "sharded", "transposed"])
@pytest.mark.parametrize("when", ["before", "after", "removed"])
def test_a_damaged_chunk_is_an_error_that_names_it(tmp_path, name, when):
    path = write(tmp_path / "a", **(DIRECT | LIBRARY)[name])
    source, chunk = open_source(path), path / "c/1/0/0/0"
    os.remove(chunk) if when == "removed" else os.truncate(chunk, chunk.stat().st_size - 5)
    with pytest.raises(SourceError, match="c/1/0/0/0"):
        read(open_source(path) if when == "before" else source)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dtype": "|O"}, "never unpickled"),
        ({"filters": [{"id": "pickle"}]}, "never unpickled"),
        ({"compressor": {"id": "unheard-of"}}, "unheard-of"),
        ({"shape": [10**9, 10**9, 6, 7]}, "limits"),
    ],
)
def test_refusals(tmp_path, change, message):
    document = write(tmp_path / "a.zarr", **V2) / ".zarray"
    document.write_text(json.dumps(json.loads(document.read_text()) | change))
    with pytest.raises(SourceError, match=rf"a\.zarr.*{message}"):
        open_source(tmp_path / "a.zarr")
