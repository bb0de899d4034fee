"""Files of plain or bit-packed pixels, whose layout the user gives."""

import math
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from tilestream.core.errors import SourceError
from tilestream.core.shapes import Array, Box, DType, Shape, whole
from tilestream.readers.files import Stamp
from tilestream.readers.ranges import fill_file, range_source
from tilestream.readers.source import Source

UNPACKED: dict[int, DType] = {1: np.dtype("u1"), 6: np.dtype("u1"), 12: np.dtype("u2")}


@dataclass(frozen=True)
class BitPacking:
    """Pixels of `bits` bits with nothing between them. Each frame starts on a new byte."""

    bits: int
    high_first: bool

    def stored_bytes(self, sig_shape: Shape) -> int:
        return -(-math.prod(sig_shape) * self.bits // 8)

    def cover(self, sig_shape: Shape, sig: Box) -> tuple[Box, int, int]:
        row_bits = math.prod(sig_shape[1:]) * self.bits
        top = sig[0].start - sig[0].start % (8 // math.gcd(8, row_bits))  # starts on a byte
        box = (slice(top, sig[0].stop), *whole(sig_shape[1:]))
        return box, int(top * row_bits // 8), int(-(-sig[0].stop * row_bits // 8))

    def unpack(self, raw: Array, offsets: Array, out: Array) -> None:
        from tilestream.kernels.unpack import unpack_bits

        unpacked = UNPACKED[self.bits]
        pixels = out if out.dtype == unpacked else np.empty(out.shape, unpacked)
        unpack_bits(raw, offsets, self.bits, self.high_first, pixels.reshape(len(out), -1))
        if pixels is not out:
            out[...] = pixels


def open_source(
    path: Path,
    *,
    sig_shape: Shape | None = None,
    dtype: DTypeLike | None = None,
    file_header: int = 0,
    frame_header: int = 0,
    frame_footer: int = 0,
    bits: int | None = None,
    bit_order: str = "little",
    partial: bool = False,
) -> Source:
    def refuse(problem: str) -> SourceError:
        return SourceError(f"{path} cannot be read as raw pixels: {problem}.")

    if bits is not None and bits not in UNPACKED:
        raise refuse(f"bits={bits!r} is not 1, 6 or 12. For whole bytes, give only dtype")
    if bit_order not in ("little", "big"):
        raise refuse(f'bit_order={bit_order!r} is not "little" or "big"')
    if not sig_shape or (dtype is None and bits is None):
        raise refuse('give dtype and sig_shape, as in dtype="<u2", sig_shape=(256, 256)')
    if not all(isinstance(length, Integral) and length > 0 for length in sig_shape):
        raise refuse(f"sig_shape={sig_shape!r} must hold positive whole numbers")
    sizes = {"file_header": file_header, "frame_header": frame_header, "frame_footer": frame_footer}
    for name, size in sizes.items():
        if not isinstance(size, Integral) or size < 0:
            raise refuse(f"{name}={size!r} must be a number of bytes, 0 or more")
    sig_shape = tuple(map(int, sig_shape))
    file_header, frame_header, frame_footer = map(int, sizes.values())
    try:
        stored = UNPACKED[bits] if dtype is None and bits else np.dtype(dtype)
    except TypeError as error:
        raise refuse(f'dtype={dtype!r} is not a NumPy dtype, such as "<u2"') from error

    packing, pixel_bytes = None, math.prod(sig_shape) * stored.itemsize
    if bits:
        if not stored.isnative:
            raise refuse('packed pixels have no byte order. For high bits first, bit_order="big"')
        if stored.kind in "biu" and int(np.array(2**bits - 1).astype(stored)) != 2**bits - 1:
            raise refuse(f"dtype={dtype!r} cannot hold {bits} bits. Leave dtype out")
        packing = BitPacking(int(bits), bit_order == "big")
        pixel_bytes = packing.stored_bytes(sig_shape)
    stride = frame_header + pixel_bytes + frame_footer
    extent = fill_file(Stamp.of(path), file_header, stride, partial=partial)
    return range_source(
        [extent],
        stored,
        shape=(extent.frames, *sig_shape),
        sig_dims=len(sig_shape),
        frame_header=frame_header,
        frame_footer=frame_footer,
        packing=packing,
        storage={"format": "raw"} | ({"codec": f"packed {bits}-bit"} if bits else {}),
    )
