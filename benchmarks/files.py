"""A scan in a file, written by that format's own library where it has one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from benchmarks.scans import Scan, made_once


@dataclass(frozen=True)
class Input(ABC):
    folder: Path
    scan: Scan
    suffix: ClassVar[str]

    @property
    def path(self) -> Path:
        return self.folder / f"{self.scan.stem}{self.suffix}"

    def make(self) -> Path:
        return made_once(self.path, self.write)

    def stored_bytes(self) -> int:
        return self.path.stat().st_size

    @abstractmethod
    def write(self, path: Path) -> None: ...


class Npy(Input):
    suffix = ".npy"

    def write(self, path: Path) -> None:
        header = {"descr": self.scan.dtype, "fortran_order": False, "shape": self.scan.shape}
        with path.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for row in self.scan.rows():
                file.write(row.data)
