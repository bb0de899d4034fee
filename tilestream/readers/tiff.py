"""TIFF stacks and folders. Uncompressed pages go by read ranges, others through tifffile."""

import dataclasses
import math
import os
import re
import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from tilestream.core.errors import SourceError
from tilestream.core.meta import axis
from tilestream.core.shapes import Array, Box, Frames, Shape
from tilestream.core.sizes import KiB
from tilestream.readers.blocks import Grid, Piece, assemble
from tilestream.readers.concat import concatenate
from tilestream.readers.description import FOLDER_FILE, KEY, restore
from tilestream.readers.files import Stamp, blaming, read_sidecar
from tilestream.readers.paths import listing, naturally
from tilestream.readers.ranges import RangeSource, array_source, extents_at, range_source
from tilestream.readers.source import Read, Source

MAX_SHARED_HEADER = 64 * KiB
_PER_UNIT = {2: "inch", 3: "cm", 4: "mm", 5: "µm"}


@dataclass(frozen=True, kw_only=True, eq=False)
class PagedSource(Source):
    file: Stamp
    pages: Array
    """The byte at which each page's tags start."""
    page_chunk: Shape
    """One page's shape, with a length for each axis of the source."""

    @contextmanager
    def reading(self) -> Iterator[Read]:
        grid = Grid.regular(self.shape, self.page_chunk, self.sig_dims)
        counts = [length // step for length, step in zip(self.shape, self.page_chunk, strict=True)]
        self.file.check()
        with blaming(self.file.path, "TIFF"):
            tiff = tifffile.TiffFile(self.file.path)

        def load(piece: Piece, _: Array | None) -> Array:
            number = int(np.ravel_multi_index(piece.block, counts))
            with blaming(f"Page {number} of {self.file.path}", "TIFF"):
                tiff.filehandle.seek(int(self.pages[number]))
                page = tifffile.TiffPage(tiff, index=number)
                if page.dtype != self.dtype or page.size != math.prod(piece.shape):
                    raise ValueError(f"it holds {page.dtype} in shape {page.shape}")
                return page.asarray(maxworkers=1).reshape(piece.shape)

        def read(frames: Frames, sig: Box) -> Array:
            self.file.check()
            return assemble(grid.pieces(frames, sig), len(frames), sig, self.dtype, load)

        with tiff:
            yield read
        self.file.check()


def open_source(path: Path, *, key: str | int | None = None) -> Source:
    """`key` is a series' name or number."""
    return _described(_open(Stamp.of(path), key), [path])


def open_set(paths: Sequence[Path], name: str, *, key: str | int | None = None) -> Source:
    """A file that equals the one before it in all but its pixels is not parsed again."""
    parts: list[Source] = []
    header = None
    for file in map(Stamp.of, paths):
        if header and isinstance(last := parts[-1], RangeSource) and _header(last, file) == header:
            extents = (last.extents[0]._replace(file=file),)
            parts.append(
                dataclasses.replace(last, name=file.path, files=(file.path,), extents=extents)
            )
        else:
            parts.append(part := _open(file, key))
            header = _header(part, file) if isinstance(part, RangeSource) else None
    return _described(concatenate(parts, name), paths)


def _header(like: RangeSource, file: Stamp) -> tuple[bytes, bytes] | None:
    """What `file` holds before and after the place where `like` has its pixels."""
    first, start, frames = like.extents[0]
    stop = start + frames * like.stride
    plain = len(like.extents) == 1 and not like.frame_footer and file.size == first.size
    if not plain or start + file.size - stop > MAX_SHARED_HEADER:
        return None
    return file.read(start), file.read(file.size - stop, stop) if stop < file.size else b""


def _described(source: Source, paths: Sequence[Path]) -> Source:
    """Apply the description in a folder that tilestream wrote, if `paths` are all of it."""
    folder = paths[0].parent
    if not os.path.isfile(sidecar := folder / FOLDER_FILE):
        return source
    names = naturally(name for name in listing(folder) if name.endswith(".tif"))
    if [folder / name for name in names] != list(paths):
        return source
    saved = restore(read_sidecar(sidecar), str(sidecar))
    if not isinstance(source, RangeSource) or math.prod(saved["shape"]) != math.prod(source.shape):
        raise SourceError(
            f"{sidecar} describes data of shape {saved['shape']}, but the {len(paths)} files "
            f"there hold {source.shape}. Restore the files as they were written, or remove it."
        )
    extents = tuple(extent._replace(frames=1) for extent in source.extents)
    files = (*source.files, str(sidecar))
    return dataclasses.replace(source, extents=extents, files=files, blanks_declared=True, **saved)


def _open(file: Stamp, key: str | int | None) -> Source:
    with blaming(file.path, "TIFF"):
        # Each file stands alone, though its metadata may name others.
        with tifffile.TiffFile(file.path, is_mmstack=False, is_ndtiff=False) as tiff:
            if len(set(re.findall(r'FileName="([^"]*)"', tiff.ome_metadata or ""))) < 2:
                return _source(file, tiff, key)
        with tifffile.TiffFile(file.path, is_ome=False, is_mmstack=False, is_ndtiff=False) as tiff:
            return _source(file, tiff, key)


def _source(file: Stamp, tiff: Any, key: str | int | None) -> Source:
    chosen = _choose(file, tiff, key)
    first, keyframe = chosen[0], chosen[0].keyframe
    dtype = first.dtype.newbyteorder(tiff.byteorder)
    fields = _frames(file, tiff, chosen)
    fields["storage"] = {"format": "tiff"}
    shape, sig_dims = fields["shape"], fields["sig_dims"]
    if len(chosen) == 1 and first.dataoffset is not None and keyframe.is_final:
        return array_source(file, first.dataoffset, dtype=dtype, **fields)

    pages = [page for series in chosen for page in series.pages]
    page_size = math.prod(keyframe.shape)
    if None in pages or len(pages) * page_size != math.prod(shape):
        raise _cut_short(file, f"it lacks some pages of its shape {shape}")
    for page in pages:
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        # tifffile reads strips and tiles that are not listed, or are empty, as zeros.
        listed = np.count_nonzero(page.databytecounts) >= math.prod(page.keyframe.chunked)
        if not listed or max(ends) > file.size:
            raise _cut_short(file, f"page {page.index} lacks some of its pixels")
    size = page_size * dtype.itemsize
    if page_size == math.prod(shape[-sig_dims:]) and all(_is_plain(page, size) for page in pages):
        extents, footer = extents_at(file, np.array([page.dataoffsets[0] for page in pages]), size)
        return range_source(extents, dtype, frame_footer=footer, **fields)
    inner = next(n for n in range(len(shape), -1, -1) if math.prod(shape[n:]) == page_size)
    chunk = (1,) * inner + shape[inner:]
    fields["storage"]["codec"] = str(getattr(keyframe.compression, "name", "unknown")).lower()
    if keyframe.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise SourceError(
            f"{file.path} has the unknown compression {keyframe.compression}. Convert it."
        )
    return PagedSource(
        name=file.path,
        dtype=dtype.newbyteorder("="),
        chunks=chunk,
        files=(file.path,),
        file=file,
        pages=np.array([page.offset for page in pages]),
        page_chunk=chunk,
        **fields,
    )


def _is_plain(page: Any, size: int) -> bool:
    offsets, counts = page.dataoffsets, page.databytecounts
    joined = all(a + n == b for a, n, b in zip(offsets, counts, offsets[1:], strict=False))
    kind = page.keyframe
    complex128 = kind.bitspersample == 128 and kind.compression == 1 and not kind.is_tiled
    return bool((kind.is_final or complex128) and joined and sum(counts) >= size)


def _choose(file: Stamp, tiff: Any, key: str | int | None) -> list[Any]:
    """The series that hold the frames. Writers that append make a new one each time."""
    everything = tiff.series
    # Where the chain of pages breaks, tifffile keeps those before the break and carries on.
    link = file.read(tiff.tiff.offsetsize, tiff.pages.next_page_offset) if everything else b""
    if len(link) < tiff.tiff.offsetsize or struct.unpack(tiff.tiff.offsetformat, link)[0]:
        raise _cut_short(file, f"its chain of pages breaks after {len(tiff.pages)}")
    images = (tiff.imagej_metadata or {}).get("images", 0)
    if images > sum(series.size // series.keyframe.size for series in everything):
        raise _cut_short(file, f"it lacks some of its {images} images")
    groups = defaultdict(list)
    for number, series in enumerate(everything):
        if key is None or str(key) in (str(number), series.name):
            groups[series.keyframe.shape, series.dtype].append(series)
    ranked = sorted(groups.values(), key=lambda group: -group[0].keyframe.size)
    previews = all(
        group[0].keyframe.is_reduced
        or sum(series.size for series in group) * 4 <= ranked[0][0].keyframe.size
        for group in ranked[1:]
    )
    if not ranked or not previews or (tiff.is_ome and len(ranked[0]) > 1):
        listed = [f"{n}: {s.name} {s.shape} {s.dtype}" for n, s in enumerate(everything[:20])]
        raise SourceError(f"{file.path} has these series: {listed}. Choose a number, with key=.")
    return ranked[0]


def _frames(file: Stamp, tiff: Any, chosen: list[Any]) -> dict[str, Any]:
    """The `Source` fields that give the shape and its meaning."""
    first = chosen[0]
    stored = (tiff.shaped_metadata or [{}])[0].get(KEY)
    if stored is not None and len(tiff.series) == 1:
        saved = restore(stored, file.path)
        if math.prod(saved["shape"]) == first.size:
            return saved | {"blanks_declared": True}
    colour = first.keyframe.axes.endswith("S")
    sig_dims = 3 if colour else 2
    shape = tuple(first.shape)
    sig_shape = first.keyframe.shape[-sig_dims:]
    if len(chosen) > 1 or len(shape) <= sig_dims or shape[-sig_dims:] != sig_shape:
        shape = (sum(series.size for series in chosen) // math.prod(sig_shape), *sig_shape)
    per_unit = first.keyframe.resolution[::-1]
    units = (tiff.imagej_metadata or {}).get("unit", _PER_UNIT.get(first.keyframe.resolutionunit))
    calibrated = units and min(per_unit) > 0 and tuple(per_unit) not in ((1, 1), (72, 72))
    if not calibrated:
        return {"shape": shape, "sig_dims": sig_dims}
    image = [axis(name, 1 / n, units=str(units)) for name, n in zip("yx", per_unit, strict=True)]
    axes = [axis()] * (len(shape) - sig_dims) + image + [axis("sample")] * colour
    return {"shape": shape, "sig_dims": sig_dims, "metadata": {"axes": axes}}


def _cut_short(file: Stamp, evidence: str) -> SourceError:
    return SourceError(f"{file.path} is cut short or damaged: {evidence}. Copy the file again.")
