"""The unit of data that consumers see."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from tilestream.core.backends import convert
from tilestream.core.shapes import Array, Box, Frames, Shape, box_shape

if TYPE_CHECKING:
    import pyarrow


@dataclass(frozen=True, eq=False, slots=True)
class Tile:
    """Some frames, or the same part of each. It is read-only, and never changes once seen."""

    data: Any
    """Shape (n, *signal part), C-contiguous. A SciPy CSR array has one flat row a frame."""
    frames: Frames
    """The n flat navigation indices. They need not be consecutive or sorted."""
    sig: Box
    """The part of the frame that `data` covers."""

    @property
    def shape(self) -> Shape:
        return (len(self.frames), *box_shape(self.sig))

    def __len__(self) -> int:
        return len(self.frames)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(convert(self.data, self.shape, ("numpy",)), dtype=dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        data = self._exported
        # Before version 1, DLPack cannot say "read-only", so such a taker gets a copy to keep.
        unaware = (options.get("max_version") or (0,))[0] < 1
        if unaware and isinstance(data, np.ndarray) and options.get("copy") is not False:
            data = data.copy()
        return data.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._exported.__dlpack_device__()

    @property
    def _exported(self) -> Any:
        return self.data if hasattr(self.data, "__dlpack__") else np.asarray(self)

    def to_arrow(self) -> "pyarrow.RecordBatch":
        """A row a frame, as `frame` and a fixed-shape tensor `data` that shares this memory.

        Arrow has no complex type and packs booleans, so a complex pixel becomes a last axis of
        (real, imaginary), and a boolean a byte.
        """
        import pyarrow as pa

        array = np.asarray(self)
        if array.dtype.kind == "c":
            array = array[..., None].view(array.real.dtype)
        pixels = pa.array(array.reshape(-1).view(np.uint8 if array.dtype == bool else array.dtype))
        tensor = pa.fixed_shape_tensor(pixels.type, array.shape[1:])
        rows = pa.FixedSizeListArray.from_arrays(pixels, type=tensor.storage_type)
        data = pa.ExtensionArray.from_storage(tensor, rows)
        return pa.record_batch({"frame": self.frames, "data": data})
