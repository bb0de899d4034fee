"""Another dtype, by NumPy's rules."""

from dataclasses import dataclass
from typing import Any

from tilestream.core.shapes import Box
from tilestream.transforms.step import Step


@dataclass(frozen=True, kw_only=True, eq=False)
class Cast(Step):
    def apply(self, data: Any, box: Box) -> Any:
        return data.astype(self.dtype, copy=False)

    def __str__(self) -> str:
        return f"astype({self.dtype})"
