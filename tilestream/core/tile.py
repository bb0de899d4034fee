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
        return self.data.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.data.__dlpack_device__()

    def to_arrow(self) -> "pyarrow.RecordBatch":
        """A row a frame, as `frame` and a fixed-shape tensor `data` that shares this memory."""
        import pyarrow as pa

        pixels = pa.array(np.asarray(self).reshape(-1))
        tensor = pa.fixed_shape_tensor(pixels.type, self.shape[1:])
        rows = pa.FixedSizeListArray.from_arrays(pixels, type=tensor.storage_type)
        data = pa.ExtensionArray.from_storage(tensor, rows)
        return pa.record_batch({"frame": self.frames, "data": data})
