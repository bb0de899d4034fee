"""What every format provides. Selection, offsets and corrections are written above it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tilestream.core.errors import SourceError
from tilestream.core.shapes import Array, Box, DType, Frames, Shape
from tilestream.core.sizes import GiB, format_size
from tilestream.readers.files import Stamp

MAX_FRAME_BYTES = 16 * GiB

Chunks: TypeAlias = tuple[int | tuple[int, ...], ...]
"""For each axis, the length of its chunks, or every chunk's length where they differ."""

Read: TypeAlias = Callable[[Frames, Box], Any]
"""Gives one part of some stored frames: distinct, at least one, in any order.

The result has shape (n, *part) and the source's dtype, and is C-contiguous and aligned. It may be
a read-only view, but no later call changes it. A sparse source gives a SciPy CSR array with one
flat row a frame instead. One call decodes each chunk that it touches once, and holds little more
than its result and one chunk. Missing or damaged data raises a `SourceError`, chained to the
`OSError` if there was one.
"""


View: TypeAlias = Callable[[Frames, Box], Array | None]
"""Gives the same pixels as `Read` where they lie, or None if that is impossible or slower.

They are read-only and aligned. Each frame is contiguous, but frames may lie apart, and be in
either byte order.
"""


class Packed(NamedTuple):
    """Where some frames lie in bitshuffle-LZ4 chunks, for a GPU to decode."""

    files: list[Stamp]
    places: Array
    """For each frame: its file, its chunk's offset and size, and its index in that chunk.

    The size is 0 where the chunk is unwritten, or was stored without the filter.
    """

    @classmethod
    def among(cls, parts: "Sequence[Source]", owners: Array, frames: Frames) -> Self:
        """For frames that are each counted within the part that owns them."""
        files: list[Stamp] = []
        places = np.empty((len(frames), 4), np.int64)
        for owner in np.unique(owners):
            rows = np.flatnonzero(owners == owner)
            own = parts[owner].packed(frames[rows])
            places[rows] = own.places + np.array([len(files), 0, 0, 0])
            files += own.files
        return cls(files, places)


@dataclass(frozen=True, kw_only=True, eq=False)
class Source(ABC):
    """A stack of stored frames. It is pickled to the readers, so it holds nothing open."""

    name: str
    """What messages call it: usually the path."""
    shape: Shape
    sig_dims: int
    dtype: DType
    """In native byte order."""
    chunks: Chunks | None = None
    """What can only be decoded whole. None where any pixels can be read on their own."""
    files: tuple[str, ...] = ()
    """The absolute path of each file or folder that it reads."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """Plain JSON values. Calibration goes under "axes", as an `Axis` for each axis of `shape`."""
    storage: Mapping[str, Any] = field(default_factory=dict)
    """Plain JSON values on how it is stored: "format", "key", "codec", "other_arrays"."""
    scan_shape: Shape | None = None
    """The scan that the file declares, where `shape` does not show it: the default `nav_shape`."""
    blank: NDArray[np.bool_] | None = None
    """For each stored frame, flat, whether it holds no data. Such frames are never read."""
    blanks_declared: bool = False
    """Whether the file itself lists its blank frames, so that they need no warning."""
    detector_mask: NDArray[np.bool_] | None = None
    """For each pixel, whether the file's own mask rejects it. Reads do not apply it."""

    def __post_init__(self) -> None:
        check_dtype(self.dtype, self.name)
        if not 1 <= self.sig_dims <= len(self.shape):
            raise SourceError(
                f"{self.name} has shape {self.shape}, so a frame cannot have {self.sig_dims} "
                f"axes. Give sig_dims between 1 and {len(self.shape)}."
            )
        if min(self.shape) < 1:
            raise SourceError(f"{self.name} holds no pixels: its shape is {self.shape}.")
        if self.frame_bytes > MAX_FRAME_BYTES:
            raise SourceError(
                f"{self.name} has frames of shape {self.sig_shape}, past the limit of "
                f"{format_size(MAX_FRAME_BYTES)} each. Check the file, or give a lower sig_dims."
            )

    @classmethod
    def like(cls, other: "Source", **changes: Any) -> Self:
        """Described as `other` is, but for `changes`."""
        return cls(**{each.name: getattr(other, each.name) for each in fields(Source)} | changes)

    @property
    def nav_shape(self) -> Shape:
        return self.shape[: -self.sig_dims]

    @property
    def sig_shape(self) -> Shape:
        return self.shape[-self.sig_dims :]

    @property
    def frame_count(self) -> int:
        return math.prod(self.nav_shape)

    @property
    def frame_bytes(self) -> int:
        return math.prod(self.sig_shape) * self.dtype.itemsize

    @abstractmethod
    def reading(self) -> AbstractContextManager[Read]:
        """Open what reading needs, for the calls of one thread: about a partition's worth.

        Arrays that were read stay valid after it closes.
        """

    def viewing(self) -> AbstractContextManager[View]:
        """As `reading`, for those who need no copy."""
        return nullcontext(lambda frames, sig: None)

    @property
    def shipped(self) -> bool:
        """Whether it lives in the caller's memory, so that readers are sent its `part`s instead."""
        return False

    @property
    def ships_pixels(self) -> bool:
        """Whether its `part`s are about as big as their frames, and not just recipes for them."""
        return self.shipped

    def addresses(self) -> Array | None:
        """For each frame, flat, where it lies in this process, if all lie there ready to use."""
        return None

    @property
    def runs_user_code(self) -> bool:
        """Whether a read runs the user's functions, which may rightly take any time."""
        return False

    @property
    def packed_frames(self) -> int:
        """How many whole frames each chunk holds, if a GPU can decode the chunks. Else 0."""
        return 0

    def packed(self, frames: Frames) -> Packed:
        """Where their chunks are. Only for a source that has `packed_frames`."""
        raise NotImplementedError

    def part(self, frames: Frames, sig: Box) -> "Source":
        """A stand-in that can read just these pixels, under the same indices, and pickles small."""
        return self


def common_packed_frames(parts: Sequence[Source], whole: Source) -> int:
    """The `packed_frames` of a source whose frames are all frames of its parts."""
    kind = parts[0].packed_frames if parts else 0, whole.sig_shape, whole.dtype
    alike = kind[0] and all((p.packed_frames, p.sig_shape, p.dtype) == kind for p in parts)
    return kind[0] if alike else 0


def check_dtype(dtype: DType, name: str) -> None:
    if dtype.kind not in "buifc" or dtype.char in "gG":
        raise SourceError(
            f"{name} holds {dtype} values, but pixels must be booleans, integers, "
            "or real or complex floats of up to 64 bits. Choose or convert the array."
        )


def default_sig_dims(shape: Shape) -> int:
    """Frames are images, unless that would leave no axis to navigate."""
    return 2 if len(shape) > 2 else 1
