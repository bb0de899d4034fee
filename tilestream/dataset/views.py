"""`Dataset` and its lazy views."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tilestream.core.errors import SourceError
from tilestream.core.geometry import Forced
from tilestream.core.meta import Meta
from tilestream.core.shapes import Array, DType, Shape
from tilestream.core.sizes import format_size
from tilestream.dataset.gather import index
from tilestream.dataset.summary import as_html
from tilestream.readers.source import check_dtype
from tilestream.transforms.binning import Bin
from tilestream.transforms.cast import Cast
from tilestream.transforms.correct import Correct
from tilestream.transforms.crop import Crop
from tilestream.transforms.mapping import BlockFunction, Map, call
from tilestream.transforms.pipeline import Pipeline, scan_of
from tilestream.transforms.rescale import Rescale
from tilestream.transforms.reslice import reslice
from tilestream.transforms.step import Step


class Dataset:
    """Frames along navigation axes, read only on demand. Made by `open`, and never changed.

    Each view returns a new dataset and reads nothing. Views apply in the order written.
    """

    def __init__(
        self, pipeline: Pipeline, views: tuple[str, ...] = (), forced: Forced | None = None
    ) -> None:
        self.pipeline = pipeline
        self.views = views
        self.forced = forced or Forced()

    @property
    def shape(self) -> Shape:
        return self.nav_shape + self.sig_shape

    @property
    def nav_shape(self) -> Shape:
        return self.pipeline.scan.shape

    @property
    def sig_shape(self) -> Shape:
        return self.pipeline.sig_shape

    @property
    def dtype(self) -> DType:
        return self.pipeline.dtype

    @property
    def frame_count(self) -> int:
        """How many positions are neither blank nor unselected."""
        return self.pipeline.scan.count

    @property
    def metadata(self) -> Mapping[str, Any]:
        """What the file says of the acquisition. "axes" has each axis's calibration."""
        return copy.deepcopy(self.pipeline.metadata)

    @property
    def meta(self) -> Meta:
        """What consumers are told."""
        return Meta(
            nav_shape=self.nav_shape,
            sig_shape=self.sig_shape,
            dtype=self.dtype,
            frame_count=self.frame_count,
            metadata=self.metadata,
            source=self.pipeline.source.name,
            views=self.views,
            files=self.pipeline.source.files,
            missing=self.pipeline.scan.missing(),
        )

    def select(self, roi: ArrayLike) -> Self:
        """Only the positions where `roi`, a boolean array of `nav_shape`, is true.

        The shape stays. Chunks without a selected frame are not read.
        """
        roi, scan = np.asarray(roi), self.pipeline.scan
        if roi.shape != self.nav_shape or roi.dtype != bool:
            raise SourceError(
                f"The ROI must be a boolean array of nav_shape {self.nav_shape}, as "
                f"{self.pipeline.source.name} has, but it is {roi.dtype} of shape {roi.shape}."
            )
        mask = roi.flatten()
        mask[: scan.span.start] = mask[scan.span.stop :] = False
        if scan.mask is not None:
            mask &= scan.mask
        pipeline = replace(self.pipeline, scan=replace(scan, mask=mask))
        return self.derive(pipeline, f"select({np.count_nonzero(roi)} of {roi.size} positions)")

    def crop(self, *slices: slice) -> Self:
        """A part of each frame, by a slice for each signal axis. Only that part is read."""
        return self.then(Crop.of(self.sig_shape, self.dtype, slices))

    def correct(
        self,
        dark: ArrayLike | None = None,
        gain: ArrayLike | None = None,
        bad_pixels: ArrayLike | None = None,
        *,
        repair: Literal["mean", "zero"] = "mean",
    ) -> Self:
        """(frame - dark) * gain, in float32 or wider, and then the bad pixels replaced.

        `bad_pixels` is a mask, or has a row of indices for each one. They become the mean of the
        good pixels around them (0 if there is none), or 0 with `repair="zero"`.
        """
        return self.then(Correct.of(self.sig_shape, self.dtype, dark, gain, bad_pixels, repair))

    def bin(self, n: int | Sequence[int]) -> Self:
        """Sums of n pixels along each signal axis, in a wider dtype. A remainder is dropped."""
        return self.then(Bin.of(self.sig_shape, self.dtype, n))

    def astype(self, dtype: DTypeLike) -> Self:
        """The pixels cast as NumPy casts them."""
        return self.then(Cast(sig_shape=self.sig_shape, dtype=_pixel_dtype(dtype, "astype")))

    def rescale(self, limits: Any, dtype: DTypeLike = np.uint16) -> Self:
        """`limits`, the result of `Stats` or a (low, high), spread over all of an integer dtype.

        Values are rounded, those outside the limits are clipped, and NaN becomes the least.
        """
        return self.then(
            Rescale.of(self.sig_shape, self.dtype, limits, _pixel_dtype(dtype, "rescale"))
        )

    def reslice(self, axis: int) -> Self:
        """The 3-D stack with that axis moved to the front: 1 turns projections into sinograms.

        A job reads it straight from the file where the chunks allow, and else through one exchange.
        """
        if not isinstance(axis, int | np.integer) or not -3 <= axis < 3:
            raise SourceError(f"reslice({axis!r}) names no axis of a 3-D stack. Give 1 or 2.")
        if axis % 3 == 0:
            return self
        source = reslice(self.pipeline, int(axis % 3))
        resliced = self.derive(
            Pipeline(source, scan_of(source, source.nav_shape)), f"reslice({axis})"
        )
        resliced.forced = Forced()
        return resliced

    def map(
        self,
        fn: BlockFunction,
        halo: int = 0,
        *,
        dtype: DTypeLike | None = None,
        sig_shape: Sequence[int] | None = None,
        backend: Literal["numpy", "cupy"] = "numpy",
    ) -> Self:
        """`fn` applied, in the readers, to blocks of whole frames. It returns as many frames.

        With a halo, each block also holds up to that many neighbours on each side, which are
        trimmed from the result. Unless both `dtype` and `sig_shape` are given, `fn` runs here
        once, on one block, to find them. With `backend="cupy"`, it gets CuPy arrays, and only
        readers with a GPU take part.
        """
        if backend not in ("numpy", "cupy"):
            raise SourceError(f'map has no backend={backend!r}. Use "numpy" or "cupy".')
        if not isinstance(halo, int | np.integer) or halo < 0:
            raise SourceError(f"halo={halo!r} must be a number of frames, 0 or more.")
        if halo and len(self.nav_shape) != 1:
            raise SourceError(
                f"A halo needs one navigation axis, but nav_shape is {self.nav_shape}. Open it "
                "with a flat nav_shape if neighbours in scan order are what you mean."
            )
        if halo and self.frame_count != self.nav_shape[0]:
            raise SourceError(
                "A halo cannot reach across blank or unselected positions. Apply select after "
                "map, and choose nav_shape and sync_offset so that no position is blank."
            )
        dtype_given = dtype is not None
        if dtype is None or sig_shape is None:
            sample = call(fn, self.pipeline.sample(2 * halo + 1), backend)
            dtype = sample.dtype if dtype is None else dtype
            sig_shape = sample.shape[1:] if sig_shape is None else sig_shape
        step = Map(
            sig_shape=tuple(map(int, sig_shape)),
            dtype=_pixel_dtype(dtype, "map's result"),
            halo=int(halo),
            fn=fn,
            input_shape=self.sig_shape,
            dtype_given=dtype_given,
            backend=backend,
        )
        return self.then(step)

    def __getitem__(self, key: Any) -> Array:
        """Some frames, read here and now without Ray. Blank and unselected ones are NaN."""
        return index(self.pipeline, key)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        """All frames in memory, as `self[...]`."""
        if copy is False:
            raise ValueError("A dataset becomes an array only by being read into a new one.")
        return np.asarray(self[...], dtype)

    def to_dask(self) -> Any:
        """A lazy dask array. Blank and unselected positions, if any, make it float with NaN."""
        from tilestream.dataset.dask_array import to_dask

        return to_dask(self.pipeline)

    def to_ray(self) -> Any:
        """A Ray Dataset with a row for each frame: its flat position `frame`, and its `data`."""
        from tilestream.engine.ray_data import to_ray

        return to_ray(self)

    def then(self, step: Step) -> Self:
        return self.derive(self.pipeline.then(step), str(step))

    def derive(self, pipeline: Pipeline, view: str) -> Self:
        derived = copy.copy(self)
        derived.pipeline, derived.views = pipeline, (*self.views, view)
        return derived

    def __repr__(self) -> str:
        size = format_size(self.frame_count * self.pipeline.geometry.frame_bytes)
        views = "".join(f".{view}" for view in self.views)
        return (
            f"<Dataset {self.nav_shape} x {self.sig_shape} {self.dtype}, {size}: "
            f"{self.pipeline.source.name}{views}>"
        )

    def _repr_html_(self) -> str:
        return as_html(self)


def _pixel_dtype(dtype: DTypeLike, name: str) -> DType:
    native = np.dtype(dtype).newbyteorder("=")
    check_dtype(native, name)
    return native
