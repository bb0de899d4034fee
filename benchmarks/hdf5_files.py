"""A scan in HDF5: in one file, or in many behind a master or a virtual dataset."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin

import tilestream as ts
from benchmarks.files import Input
from benchmarks.scans import Array

FILTERS: dict[str, Any] = {
    "contiguous": {},
    "bitshuffle": hdf5plugin.Bitshuffle(),
    "LZ4": hdf5plugin.LZ4(),
    "Blosc": hdf5plugin.Blosc("lz4", shuffle=hdf5plugin.Blosc.BITSHUFFLE),
    "Zstd": hdf5plugin.Zstd(1),
    "gzip": {"shuffle": True, "compression": "gzip", "compression_opts": 1},
}


@dataclass(frozen=True)
class Hdf5(Input):
    codec: str = "bitshuffle"
    chunk: tuple[int, ...] = (1, 1)
    """Its leading axes. The others are whole."""
    suffix, label, libertem_format = ".h5", "HDF5", "hdf5"

    @property
    def path(self) -> Path:
        chunk = "x".join(map(str, self.chunk))
        return self.folder / f"{self.scan.stem}-{self.codec}-{chunk}{self.suffix}"

    def __str__(self) -> str:
        chunks = [] if self.chunk == (1, 1) else [f"chunks of {'x'.join(map(str, self.chunk))}"]
        return ", ".join([f"{self.label} {self.codec}", *chunks, *self.scan.peculiarities()])

    def write(self, path: Path) -> None:
        shape = self.scan.shape
        chunk = tuple(map(min, self.chunk + shape[len(self.chunk) :], shape))
        chunks = None if self.codec == "contiguous" else chunk
        with h5py.File(path, "w") as file:
            data = file.create_dataset(
                "data", shape, self.scan.dtype, chunks=chunks, **FILTERS[self.codec]
            )
            for index, rows in enumerate(self.scan.rows(chunk[0])):
                data[index * chunk[0] : index * chunk[0] + len(rows)] = rows

    def open(self) -> ts.Dataset:
        return ts.open(self.path)

    def in_libertem(self, context: Any) -> Any:
        return context.load("hdf5", str(self.path), ds_path="/data")

    def array(self) -> Any:
        return h5py.File(self.path)["data"]


class Master(Hdf5):
    """As Dectris detectors write: 1,000 frames a file."""

    suffix, label = "_master.h5", "Dectris master,"

    def write(self, path: Path) -> None:
        pool, order = self.scan.pool, self.scan.order.ravel()
        with h5py.File(path, "w") as file:
            for number, start in enumerate(range(0, len(order), 1000), 1):
                name = self.write_part(number, pool[order[start : start + 1000]])
                file[f"entry/data/data_{number:06}"] = h5py.ExternalLink(name, "data")

    def write_part(self, number: int, frames: Array) -> str:
        path = self.path.with_suffix(f".{number:06}.h5")
        with h5py.File(path, "w") as file:
            chunks = (1, *self.scan.sig_shape)
            file.create_dataset("data", data=frames, chunks=chunks, **FILTERS[self.codec])
        return path.name

    def stored_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.folder.glob(f"{self.path.stem}.*"))

    def open(self) -> ts.Dataset:
        return ts.open(self.path, nav_shape=self.scan.nav_shape)


class Virtual(Master):
    """Four writers that took frames in turn, as Odin's do."""

    suffix, label = "-virtual.h5", "virtual dataset,"

    def write(self, path: Path) -> None:
        pool, order = self.scan.pool, self.scan.order.ravel()
        layout = h5py.VirtualLayout((len(order), *self.scan.sig_shape), self.scan.dtype)
        for writer in range(4):
            frames = pool[order[writer::4]]
            name = self.write_part(writer, frames)
            layout[writer::4] = h5py.VirtualSource(name, "data", frames.shape)
        # The older format lists each frame of a stride, and HDF5 is slow to open such a list.
        with h5py.File(path, "w", libver="latest") as file:
            file.create_virtual_dataset("data", layout)
