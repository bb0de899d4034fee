"""A scan in a file, and how each tool opens it."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

import tilestream as ts
from benchmarks.scans import Array, Scan, made_once

DASK_BLOCK = 32 * 2**20


@dataclass(frozen=True)
class Input(ABC):
    folder: Path
    scan: Scan
    suffix: ClassVar[str]
    label: ClassVar[str]
    libertem_format: ClassVar[str | None] = None
    """None where LiberTEM cannot open it."""
    libertem_executors: ClassVar[tuple[str, ...]] = ("pipelined", "threads", "dask")

    @property
    def path(self) -> Path:
        return self.folder / f"{self.scan.stem}{self.suffix}"

    def __str__(self) -> str:
        return ", ".join([self.label, *self.scan.peculiarities()])

    def make(self) -> Path:
        return made_once(self.path, self.write)

    def stored_bytes(self) -> int:
        return self.path.stat().st_size

    @abstractmethod
    def write(self, path: Path) -> None: ...

    def open(self) -> ts.Dataset:
        return ts.open(self.path, nav_shape=self.scan.nav_shape)

    def in_libertem(self, context: Any) -> Any:
        return context.load(self.libertem_format, str(self.path), nav_shape=self.scan.nav_shape)

    def array(self) -> Any:
        """What the format's own library gives: something with NumPy's slicing."""
        raise NotImplementedError

    def in_dask(self) -> Any:
        import dask.array as da

        array = self.array()
        chunk = getattr(array, "chunks", None) or (1, 1, *self.scan.sig_shape)
        blocks = da.core.normalize_chunks(
            ("auto", "auto", -1, -1), array.shape, DASK_BLOCK, array.dtype, chunk
        )
        return da.from_array(_Lazy(array), blocks, name=False)


class _Lazy:
    """Keeps dask from copying a mapped array as a whole."""

    def __init__(self, array: Any) -> None:
        self.array, self.shape, self.dtype, self.ndim = array, array.shape, array.dtype, array.ndim

    def __getitem__(self, key: Any) -> Array:
        return np.asarray(self.array[key])


class Npy(Input):
    suffix, label, libertem_format = ".npy", "npy", "npy"

    def write(self, path: Path) -> None:
        header = {"descr": self.scan.dtype, "fortran_order": False, "shape": self.scan.shape}
        with path.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for row in self.scan.rows():
                file.write(row.data)

    def array(self) -> Any:
        return np.load(self.path, "r")


class InMemory(Npy):
    """A dask array of blocks in this process's memory."""

    label = "dask array in memory"
    libertem_executors = ("threads",)  # the others send the whole array with every task

    @cached_property
    def blocks(self) -> Any:
        import dask.array as da

        rows = max(DASK_BLOCK * self.scan.nav_shape[0] // self.scan.nbytes, 1)
        return da.from_array(np.load(self.path), (rows, -1, -1, -1), name=False)

    def open(self) -> ts.Dataset:
        return ts.open(self.blocks)

    def in_libertem(self, context: Any) -> Any:
        return context.load("dask", self.blocks, sig_dims=2)

    def in_dask(self) -> Any:
        return self.blocks


class LazyDask(Npy):
    """A dask array whose tasks each read a block from a file."""

    label = "dask array from a file"

    def in_dask(self) -> Any:
        import dask.array as da

        rows = max(DASK_BLOCK * self.scan.nav_shape[0] // self.scan.nbytes, 1)
        chunks = da.core.normalize_chunks((rows, -1, -1, -1), self.scan.shape)
        meta = np.empty((0,) * 4, self.scan.dtype)
        return da.map_blocks(_load_block, str(self.path), chunks=chunks, meta=meta)

    def open(self) -> ts.Dataset:
        return ts.open(self.in_dask())

    def in_libertem(self, context: Any) -> Any:
        return context.load("dask", self.in_dask(), sig_dims=2)


def _load_block(path: str, block_info: Any = None) -> Array:
    return np.asarray(np.load(path, "r")[slice(*block_info[None]["array-location"][0])])


class Merlin(Input):
    """Processed mode: big-endian pixels after a header a frame. 6 bits for bytes, or else 12."""

    suffix, label, libertem_format = ".mib", "Merlin", "mib"
    raw: ClassVar[bool] = False

    def write(self, path: Path) -> None:
        size, (height, width) = np.dtype(self.scan.dtype).itemsize, self.scan.sig_shape
        kind = "R64" if self.raw else f"U{8 * size:02}"
        frames = (frame for row in self.scan.rows() for frame in row[0])
        with path.open("wb") as file:
            for number, frame in enumerate(frames, 1):
                header = (
                    f"MQ1,{number:06},00384,01,{width:04},{height:04},{kind},   1x1,01,"
                    f"2020-01-01 00:00:00.000000,0.001000,0,0,0,{'2.000000E+1,' * 8}"
                    f"MQ1A,2020-01-01T00:00:00.000000000Z,1000000ns,{6 * size},"
                )
                pixels = frame.reshape(-1, 8 // size)[:, ::-1] if self.raw else frame
                file.write(header.encode().ljust(384, b"\0") + pixels.astype(f">u{size}").tobytes())

    def in_libertem(self, context: Any) -> Any:
        return context.load("mib", str(self.path), nav_shape=self.scan.nav_shape, disable_glob=True)


class RawMerlin(Merlin):
    suffix, label, raw = "-raw.mib", "Merlin raw", True


class Empad(Input):
    suffix, label, libertem_format = ".raw", "EMPAD", "empad"

    def write(self, path: Path) -> None:
        with path.open("wb") as file:
            for row in self.scan.rows():
                file.write(np.pad(row[0], ((0, 0), (0, 2), (0, 0))).data)

    def open(self) -> ts.Dataset:
        return ts.open(self.path, format="empad", nav_shape=self.scan.nav_shape)


class Mrc(Input):
    """LiberTEM 0.16 fails on large MRC frames."""

    suffix, label = ".mrc", "MRC"

    def array(self) -> Any:
        import mrcfile

        with mrcfile.mmap(self.path) as file:
            offset, dtype = file.data.offset, file.data.dtype
        return np.memmap(self.path, dtype, "r", offset, self.scan.shape)

    def write(self, path: Path) -> None:
        import mrcfile

        shape = (self.scan.count, *self.scan.sig_shape)
        with mrcfile.new_mmap(path, shape, mrc_mode=6, overwrite=True) as file:
            stack = file.data.reshape(self.scan.shape)
            for index, row in enumerate(self.scan.rows()):
                stack[index] = row[0]


class Tiff(Input):
    suffix, label = ".tif", "TIFF"

    def write(self, path: Path) -> None:
        import tifffile

        frames = (frame for row in self.scan.rows() for frame in row[0])
        layout: Any = {"shape": self.scan.shape, "dtype": self.scan.dtype}
        tifffile.imwrite(path, frames, bigtiff=True, photometric="minisblack", **layout)

    def array(self) -> Any:
        import tifffile

        return tifffile.memmap(self.path, mode="r")


class Zarr(Input):
    suffix, label = ".zarr", "Zarr, Blosc"

    def write(self, path: Path) -> None:
        import zarr
        from zarr.codecs import BloscCodec

        frames = min(math.ceil(2**21 / self.scan.frame_bytes), self.scan.nav_shape[1])
        array = zarr.create_array(
            path,
            shape=self.scan.shape,
            dtype=self.scan.dtype,
            chunks=(1, frames, *self.scan.sig_shape),
            compressors=BloscCodec(cname="lz4", shuffle="bitshuffle"),
            overwrite=True,
        )
        for index, row in enumerate(self.scan.rows()):
            array[index] = row[0]

    def stored_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.path.rglob("*") if path.is_file())

    def array(self) -> Any:
        import zarr

        return zarr.open_array(self.path, mode="r")
