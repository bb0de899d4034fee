"""Another dtype, by NumPy's rules."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilestream.core.shapes import Box, DType
from tilestream.transforms.step import Step


@dataclass(frozen=True, kw_only=True, eq=False)
class Cast(Step):
    def apply(self, data: Any, box: Box) -> Any:
        return data.astype(self.dtype, copy=False)

    def runs_on_gpu(self, dtype: DType) -> bool:
        """Only from integers: CuPy differs from NumPy on floats that are tiny or out of range."""
        return np.issubdtype(dtype, np.integer)

    def __str__(self) -> str:
        return f"astype({self.dtype})"
