"""Zarr 2 and 3, in folders and ZIP archives, and HyperSpy's .zspy."""

import math
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tilestream.core.errors import SourceError, TilestreamWarning
from tilestream.core.shapes import Array, Shape, grid_shape, whole
from tilestream.readers.description import KEY
from tilestream.readers.files import Stamp
from tilestream.readers.saved import saved_fields
from tilestream.readers.source import Source, default_sig_dims
from tilestream.readers.zarr.decode import ABSENT, Encoding, parse_encoding
from tilestream.readers.zarr.find import conventions, find_array
from tilestream.readers.zarr.source import Objects, ZarrSource, open_array
from tilestream.readers.zarr.store import Store, open_store

MAX_CHUNKS = 50_000_000
MAX_FRAMES = 2**31
MAX_CHUNK_BYTES = 2**33


def open_source(
    path: Path, *, key: str | None = None, sig_dims: int | None = None, unwritten: str = "auto"
) -> Source:
    """`unwritten` says whether frames without any chunk are "blank" or hold the "fill" value."""
    if unwritten not in ("auto", "blank", "fill"):
        raise SourceError(f'{path}: unwritten={unwritten!r} is not "auto", "blank" or "fill".')
    with open_store(path) as store:
        node, others = find_array(store, key)
        name, document = f"{path}:/{node}" if node else str(path), store.metadata_name(node) or ""
        stamp = Stamp.of(path / node / document if path.is_dir() else path)
        stored = store.document(node, document) or {}
        codecs = _codec_names(name, stored)
        with open_array(str(path), node, stored["zarr_format"]) as array:
            shape, chunk, dtype = tuple(array.shape), tuple(array.chunks), np.dtype(array.dtype)
            fill, shard = array.fill_value, tuple(array.shards or chunk)
        _check_size(name, shape, chunk, dtype.itemsize)
        own_sig_dims, metadata = conventions(store, node, shape)
        default = own_sig_dims or default_sig_dims(shape)
        fields = saved_fields(store.attributes(node).get(KEY), name, shape, sig_dims, default)
        fields.setdefault("metadata", metadata)
        objects = _objects(store, node, stored, shape, shard)
    encoding = parse_encoding(stored, dtype)
    if encoding and encoding.sharding and not path.is_dir():
        encoding = None  # a ZIP member cannot be read in parts
    if unwritten != "fill" and 0 < fields["sig_dims"] <= len(shape):
        is_saved = "blank" in fields
        blank = _blank(name, objects, encoding, shape, fields["sig_dims"], need_all=is_saved)
        if is_saved:
            fields["blank"] = _with_lost(name, fields["blank"], blank, unwritten)
        elif unwritten == "auto" and blank is not None and fill == 0 and _has_gaps(blank):
            warnings.warn(
                f"{blank.sum()} of the {blank.size} frames of {name} have no chunk, and read as "
                "zeros, since zarr stores no chunk that holds only zeros. If they are missing "
                'instead, pass unwritten="blank". To confirm the zeros, pass unwritten="fill".',
                TilestreamWarning,
                stacklevel=2,
            )
        else:
            fields |= {"blank": blank, "blanks_declared": unwritten == "blank"}
    storage = {"format": "zarr", "key": f"/{node}", "codec": codecs, "other_arrays": others}
    return ZarrSource(
        name=name,
        shape=shape,
        dtype=dtype.newbyteorder("="),
        chunks=chunk if encoding else shard,
        files=(str(path),),
        storage=storage,
        store=str(path),
        node=node,
        zarr_format=stored["zarr_format"],
        stamp=stamp,
        objects=objects,
        chunk=chunk,
        fill=0 if fill is None else fill,
        encoding=encoding,
        **fields,
    )


def _codec_names(name: str, stored: Mapping[str, Any]) -> str:
    def names(codecs: Any) -> list[str]:
        found = []
        for codec in filter(None, codecs):
            settings: Any = {"name": codec} if isinstance(codec, str) else codec
            inner = settings.get("configuration") or {}
            found += [settings.get("name") or settings["id"], *names(inner.get("codecs", ()))]
        return found

    found = names(stored.get("codecs") or [*(stored.get("filters") or ()), stored["compressor"]])
    if "O" in str(stored.get("dtype", "")) or re.search(r"'(numcodecs\.)?pickle'", repr(found)):
        raise SourceError(
            f"{name} holds Python objects, which are never unpickled. Choose a numeric array."
        )
    return "+".join(codec for codec in found if codec != "bytes") or "none"


def _check_size(name: str, shape: Shape, chunk: Shape, itemsize: int) -> None:
    count = math.prod(grid_shape(shape, chunk))
    if not shape or count > MAX_CHUNKS or math.prod(chunk) * itemsize > MAX_CHUNK_BYTES:
        raise SourceError(
            f"{name} has shape {shape} in chunks of {chunk}. An array needs an axis, and the "
            f"limits are {MAX_CHUNKS:,} chunks of 8 GiB. Choose another array, or rechunk it."
        )


def _objects(store: Store, node: str, stored: Any, shape: Shape, shard: Shape) -> Objects:
    if stored["zarr_format"] == 2:
        prefix, separator = "", stored.get("dimension_separator") or "."
    else:
        keys = stored["chunk_key_encoding"]
        keys = {"name": keys} if isinstance(keys, str) else keys
        modern = keys["name"] == "default"
        separator = (keys.get("configuration") or {}).get("separator", "/" if modern else ".")
        prefix = f"c{separator}" if modern else ""
    found = dict(store.objects(node, len(shape)))
    # Stores from before the separator was recorded show it only in their folders.
    if stored["zarr_format"] == 2 and any(re.fullmatch(r"\d+(/\d+)+", key) for key in found):
        separator = "/"
    grid = grid_shape(shape, shard)
    versions = np.zeros(grid, np.int64)
    pattern = re.compile(re.escape(prefix) + re.escape(separator).join(["([0-9]+)"] * len(shape)))
    for key, version in found.items():
        index = tuple(map(int, match.groups())) if (match := pattern.fullmatch(key)) else grid
        if all(map(int.__lt__, index, grid)):  # a shrunken array may leave chunks behind
            versions[index] = version
    return Objects(str(store.path / node), prefix, separator, shard, versions)


def _has_gaps(unwritten: Array) -> bool:
    """Whether a stored frame follows an unwritten one, as none does in a scan that was stopped."""
    return bool((unwritten[:-1] & ~unwritten[1:]).any())


def _with_lost(
    name: str, saved: Array | None, lacking: Array | None, unwritten: str
) -> Array | None:
    """`WriteZarr` stores every chunk of a frame that is not blank, so an absent one is lost."""
    if lacking is None:
        return saved
    lost = lacking if saved is None else lacking & ~saved
    if lost.any() and unwritten == "auto":
        raise SourceError(
            f"{name} has lost chunks of {lost.sum()} of its frames, the first being frame "
            f'{lost.argmax()}. Copy it again, or pass unwritten="blank" to leave them out. If '
            'another tool dropped them for holding only the fill value, pass unwritten="fill".'
        )
    return lacking if saved is None else lacking | saved


def _blank(
    name: str,
    objects: Objects,
    encoding: Encoding | None,
    shape: Shape,
    sig_dims: int,
    *,
    need_all: bool,
) -> Array | None:
    """The frames that have no chunk, or with `need_all`, that lack one."""
    written, chunk = objects.versions != 0, objects.shape
    if encoding and (sharding := encoding.sharding):
        chunk = tuple(a // b for a, b in zip(chunk, sharding.counts, strict=True))
        shards, written = (
            np.argwhere(written),
            np.zeros(np.multiply(written.shape, sharding.counts), bool),
        )
        for index in shards.tolist():
            box = (slice(i * n, (i + 1) * n) for i, n in zip(index, sharding.counts, strict=True))
            written[*box] = objects.table(sharding, tuple(index))[..., 0] != ABSENT
    written = written[whole(grid_shape(shape, chunk))]  # the last shards may overhang
    written = (written.all if need_all else written.any)(axis=tuple(range(-sig_dims, 0)))
    nav_shape = shape[:-sig_dims]
    if written.all():
        return None
    if math.prod(nav_shape) > MAX_FRAMES:
        raise SourceError(
            f"{name} has unwritten chunks, and more than the limit of {MAX_FRAMES:,} frames. "
            'Give a higher sig_dims, or unwritten="fill".'
        )
    owners = (np.arange(length) // step for length, step in zip(nav_shape, chunk, strict=False))
    blank = ~np.ravel(written[np.ix_(*owners)])
    return blank if blank.any() else None
