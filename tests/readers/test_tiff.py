import os

import numpy as np
import pytest
import tifffile

from tests.readers.checks import assert_reads, noise, read
from tilestream.core.errors import SourceError
from tilestream.readers.formats import open_source
from tilestream.readers.ranges import RangeSource

DATA = noise((2, 5, 32, 48))
FRAMES = DATA.reshape(10, 32, 48)
STACKS = {
    "plain": {},
    "big-endian BigTIFF": {"byteorder": ">", "bigtiff": True},
    "ImageJ": {"imagej": True},
    "one page for all": {"imagej": True, "truncate": True},
    "OME": {"ome": True},
    "tiled": {"tile": (16, 16)},
    "LZW": {"compression": "lzw", "predictor": True, "byteorder": ">"},
    "zstd strips": {"compression": "zstd", "rowsperstrip": 5},
}


@pytest.mark.parametrize("name", STACKS)
def test_stacks(tmp_path, name):
    tifffile.imwrite(path := tmp_path / "a.TIF", DATA, **STACKS[name])
    source = open_source(path)
    assert isinstance(source, RangeSource) == (not {"tile", "compression"} & set(STACKS[name]))
    assert_reads(source, DATA)


@pytest.mark.parametrize("name", STACKS)
@pytest.mark.parametrize("kept", [0.5, 0.97])
def test_a_cut_stack_is_refused_at_open(tmp_path, name, kept):
    tifffile.imwrite(path := tmp_path / "a.tif", DATA, **STACKS[name])
    os.truncate(path, int(path.stat().st_size * kept))
    with pytest.raises(SourceError, match=r"a\.tif"):
        open_source(path)


@pytest.mark.parametrize("options", [{}, {"metadata": None}, {"compression": "zlib"}])
def test_appended_pages_are_one_stack_without_the_preview(tmp_path, options):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as writer:
        writer.write(FRAMES[0, ::4, ::4], **options)
        for number, frame in enumerate(FRAMES):
            writer.write(frame, software="x" * (number // 4 * 50), **options)
    assert_reads(open_source(path), FRAMES)


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_page_taller_than_its_strips_is_refused(tmp_path, compression):
    tifffile.imwrite(path := tmp_path / "a.tif", FRAMES[0], metadata=None, compression=compression)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages[0].tags["ImageLength"].overwrite(64)
    with pytest.raises(SourceError, match=r"a\.tif is cut short"):
        open_source(path)


def test_series_that_differ_need_a_key(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as writer:
        writer.write(FRAMES)
        writer.write(FRAMES.astype("f4"))
    with pytest.raises(SourceError, match=r"1: .*float32.*key="):
        open_source(path)
    assert_reads(open_source(path, key="1"), FRAMES.astype("f4"))


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_colour_planes_and_single_images(tmp_path, compression):
    def opened(data, **options):
        tifffile.imwrite(tmp_path / "a.tif", data, compression=compression, **options)
        return open_source(tmp_path / "a.tif")

    colour = noise((2, 6, 7, 3), "u1")
    assert_reads(source := opened(colour, photometric="rgb"), colour)
    assert source.sig_dims == 3
    assert_reads(opened(FRAMES[:3], photometric="rgb", planarconfig="separate"), FRAMES[:3])
    assert_reads(opened(FRAMES[0]), FRAMES[:1])
    assert_reads(opened(FRAMES[:1]), FRAMES[:1])
    assert_reads(opened(FRAMES > 50), FRAMES > 50)


def test_calibration(tmp_path):
    options = {"imagej": True, "resolution": (4, 2), "metadata": {"unit": "nm"}}
    tifffile.imwrite(tmp_path / "a.tif", FRAMES, **options)
    axes = open_source(tmp_path / "a.tif").metadata["axes"]
    assert [(axis["scale"], axis["units"]) for axis in axes[1:]] == [(0.5, "nm"), (0.25, "nm")]


@pytest.mark.parametrize("odd", [{}, {"byteorder": ">"}, {"compression": "zlib"}])
def test_folders(tmp_path, odd):
    for number, frame in enumerate(FRAMES):
        tifffile.imwrite(tmp_path / f"p{number + 5}.tiff", frame, **(odd if number == 3 else {}))
    assert_reads(open_source(tmp_path), FRAMES)
    tifffile.imwrite(tmp_path / "p99.tiff", FRAMES[0].T)
    with pytest.raises(SourceError, match=r"p99\.tiff"):
        open_source(tmp_path)


def test_damage_and_change_under_compression(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", FRAMES, compression="zlib")
    with tifffile.TiffFile(path) as tiff:
        start = tiff.pages[4].dataoffsets[0]
    source, raw = open_source(path), path.read_bytes()
    path.write_bytes(raw[:start] + bytes(40) + raw[start + 40 :] + b"more")
    with pytest.raises(SourceError, match="since it was opened"):
        read(source)
    with pytest.raises(SourceError, match=r"Page 4 of .*a\.tif"):
        read(open_source(path))
    np.testing.assert_array_equal(read(open_source(path), [3]), FRAMES[[3]])
