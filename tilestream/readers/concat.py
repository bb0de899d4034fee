"""Several sources as one, joined along the first navigation axis."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilestream.core.errors import SourceError
from tilestream.core.meta import axis
from tilestream.core.shapes import Array, Box, Frames, box_shape
from tilestream.readers.ranges import RangeSource
from tilestream.readers.source import Chunks, Packed, Read, Source, common_packed_frames


@dataclass(frozen=True, kw_only=True, eq=False)
class Concatenation(Source):
    """Holds one of its parts open at a time."""

    parts: tuple[Source, ...]
    firsts: Array
    """The index of each part's first frame."""

    @property
    def packed_frames(self) -> int:
        return common_packed_frames(self.parts, self)

    def packed(self, frames: Frames) -> Packed:
        owners = np.searchsorted(self.firsts, frames, side="right") - 1
        return Packed.among(self.parts, owners, frames - self.firsts[owners])

    @contextmanager
    def reading(self) -> Iterator[Read]:
        with ExitStack() as stack:
            opened: dict[int, Read] = {}

            def read_part(index: int, frames: Frames, sig: Box) -> Any:
                if index not in opened:
                    opened.clear()
                    stack.close()
                    opened[index] = stack.enter_context(self.parts[index].reading())
                return opened[index](frames - self.firsts[index], sig)

            def read(frames: Frames, sig: Box) -> Any:
                owners = np.searchsorted(self.firsts, frames, side="right") - 1
                order = np.argsort(owners, kind="stable")
                groups = np.split(order, np.flatnonzero(np.diff(owners[order])) + 1)
                pieces = (read_part(owners[rows[0]], frames[rows], sig) for rows in groups)
                first = next(pieces)
                if len(groups) == 1:
                    return first
                if not isinstance(first, np.ndarray):
                    from scipy.sparse import vstack

                    return vstack([first, *pieces], format="csr")[np.argsort(order)]
                out = np.empty((len(frames), *box_shape(sig)), self.dtype)
                for rows, piece in zip(groups, itertools.chain([first], pieces), strict=True):
                    out[rows] = piece
                return out

            yield read


def concatenate(parts: Sequence[Source], name: str) -> Source:
    """Parts that are one frame without navigation axes are stacked. Metadata is the first's."""
    first = parts[0]
    for part in parts:
        if _frame_type(part) != _frame_type(first):
            raise SourceError(
                f"{part.name} holds {part.dtype} frames of shape {part.sig_shape} at positions "
                f"{part.nav_shape}, but {first.name} holds {first.dtype} frames of shape "
                f"{first.sig_shape} at {first.nav_shape}. Open only files that match."
            )
    length = sum((part.nav_shape or (1,))[0] for part in parts)
    metadata = dict(first.metadata)
    if "axes" in metadata and not first.nav_shape:
        metadata["axes"] = [axis(), *metadata["axes"]]
    masks = [part.detector_mask for part in parts if part.detector_mask is not None]
    fields: dict[str, Any] = {
        "name": name,
        "shape": (length, *first.nav_shape[1:], *first.sig_shape),
        "files": tuple(dict.fromkeys(file for part in parts for file in part.files)),
        "metadata": metadata,
        "scan_shape": _scan_shape(parts),
        "blank": _blank(parts),
        "blanks_declared": all(part.blanks_declared or part.blank is None for part in parts),
        "detector_mask": np.logical_or.reduce(masks) if masks else None,
    }
    ranged = [part for part in parts if isinstance(part, RangeSource)]
    layouts = {(p.swapped, p.frame_header, p.frame_footer, p.packing) for p in ranged}
    if len(ranged) == len(parts) and len(layouts) == 1:
        extents = tuple(extent for part in ranged for extent in part.extents)
        return dataclasses.replace(ranged[0], extents=extents, **fields)
    return Concatenation(
        parts=tuple(parts),
        firsts=np.cumsum([0, *(part.frame_count for part in parts[:-1])]),
        sig_dims=first.sig_dims,
        dtype=first.dtype,
        chunks=_chunks(parts),
        storage=first.storage,
        **fields,
    )


def _frame_type(part: Source) -> tuple[Any, ...]:
    return part.nav_shape[1:], part.sig_shape, part.dtype


def _scan_shape(parts: Sequence[Source]) -> tuple[int, ...] | None:
    """Scans join row by row, where each is complete and their rows are alike."""
    rows = {part.scan_shape[1:] if part.scan_shape else None for part in parts}
    scans = [part.scan_shape for part in parts if part.scan_shape]
    if (
        len(rows) > 1
        or not scans
        or any(np.prod(p.scan_shape or 0) != p.frame_count for p in parts)
    ):
        return None
    return (sum(scan[0] for scan in scans), *scans[0][1:])


def _blank(parts: Sequence[Source]) -> Array | None:
    if all(part.blank is None for part in parts):
        return None
    return np.concatenate(
        [np.zeros(p.frame_count, bool) if p.blank is None else p.blank for p in parts]
    )


def _chunks(parts: Sequence[Source]) -> Chunks | None:
    if all(part.chunks is None for part in parts):
        return None
    lengths: list[int] = []
    others = set()
    for part in parts:
        chunks = part.chunks or (1,)
        along, *rest = chunks if part.nav_shape else (1, *(part.chunks or ()))
        if isinstance(along, int):
            count, last = divmod((part.nav_shape or (1,))[0], along)
            along = (along,) * count + (last,) * bool(last)
        lengths += along
        if rest:
            others.add(tuple(rest))
    whole = (*parts[0].nav_shape[1:], *parts[0].sig_shape)
    shared = [
        options[0] if len(set(options)) == 1 else length
        for length, *options in zip(whole, *others, strict=True)
    ]
    return (lengths[0] if len(set(lengths)) == 1 else tuple(lengths), *shared)
