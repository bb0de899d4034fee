"""Packed pixels into whole ones, a machine word at a time. The host is little-endian."""

import numpy as np

from tilestream.core.shapes import Array
from tilestream.kernels.jit import kernel
from tilestream.kernels.ranges import byteswap

_BYTES = np.arange(256, dtype=np.uint8)[:, None]
# For each byte, its eight bits as the eight bytes of a word.
_LOW_FIRST = np.unpackbits(_BYTES, axis=1, bitorder="little").view(np.uint64).ravel()
_HIGH_FIRST = np.unpackbits(_BYTES, axis=1, bitorder="big").view(np.uint64).ravel()


def unpack_bits(raw: Array, offsets: Array, bits: int, high_first: bool, out: Array) -> None:
    """Fill each row of `out` from a stream of 1-, 6- or 12-bit pixels at `raw[offsets[i]]`."""
    count = out.shape[1]
    done = count - count % {1: 8, 6: 4, 12: 2}[bits]
    as_bytes, size = out.view(np.uint8), done * out.itemsize
    if bits == 1:
        _spread_bytes(raw, offsets, _HIGH_FIRST if high_first else _LOW_FIRST, size, as_bytes)
    else:
        _spread_triples(raw, offsets, bits, high_first, size, as_bytes)
    if done < count:
        _unpack_rest(raw, offsets, bits, high_first, done, out)


@kernel
def _spread_bytes(raw: Array, offsets: Array, table: Array, size: int, out: Array) -> None:
    for i in range(len(offsets)):
        packed, words = raw[offsets[i] :], out[i, :size].view(np.uint64)
        for k in range(len(words)):
            words[k] = table[packed[k]]


@kernel
def _spread_triples(
    raw: Array, offsets: Array, bits: int, high_first: bool, size: int, out: Array
) -> None:
    """Three bytes make four 6-bit pixels, or two 12-bit ones: 32 bits either way."""
    for i in range(len(offsets)):
        packed, words = raw[offsets[i] :], out[i, :size].view(np.uint32)
        for k in range(len(words)):
            at = np.uint64(3) * np.uint64(k)
            a, b, c = packed[at], packed[at + np.uint64(1)], packed[at + np.uint64(2)]
            v = np.uint32(c | b << 8 | a << 16) if high_first else np.uint32(a | b << 8 | c << 16)
            if bits == 12:
                words[k] = v >> 12 | (v & 0xFFF) << 16 if high_first else v & 0xFFF | v >> 12 << 16
            else:
                four = np.uint32(v & 63 | (v & 0xFC0) << 2 | (v & 0x3F000) << 4 | v >> 18 << 24)
                words[k] = byteswap(four) if high_first else four


@kernel
def _unpack_rest(
    raw: Array, offsets: Array, bits: int, high_first: bool, first: int, out: Array
) -> None:
    for i in range(len(offsets)):
        for pixel in range(first, out.shape[1]):
            value = 0
            for bit in range(bits):
                byte, within = divmod(pixel * bits + bit, 8)
                one = raw[offsets[i] + byte] >> (7 - within if high_first else within) & 1
                value |= one << (bits - 1 - bit if high_first else bit)
            out[i, pixel] = value


def unpack_merlin(raw: Array, offsets: Array, bits: int, quad: bool, out: Array) -> None:
    """Fill the frames `out` from Merlin's raw read-out, which starts at each `raw[offsets[i]]`.

    Rows are big-endian 64-bit words, lowest bits first, of 1-bit pixels, or of 6- or 12-bit pixels
    padded to bytes. A 24-bit frame is two 12-bit ones, the high half first. A quad's row holds
    chips 4, 3, 2, 1, of which 1 and 2 are the top half, and 3 and 4 the bottom, turned around.
    """
    if bits == 24:
        halves = np.empty((2, *out.shape[1:]), np.uint16)
        for offset, frame in zip(offsets, out, strict=True):
            unpack_merlin(raw, np.array([offset, offset + halves[0].nbytes]), 12, quad, halves)
            _join_halves(halves.reshape(2, -1), frame.reshape(-1))
        return
    words = out.view(np.uint64).reshape(len(out), out.shape[1], 2 if quad else 1, -1)
    if bits == 1:
        _merlin_bits(raw, offsets, _LOW_FIRST, _HIGH_FIRST, words)
    else:
        _merlin_words(raw, offsets, bits == 12, words)


@kernel
def _join_halves(halves: Array, out: Array) -> None:
    for k in range(len(out)):
        out[k] = (halves[0, k] << 12) + halves[1, k]


@kernel
def _merlin_bits(raw: Array, offsets: Array, forward: Array, backward: Array, out: Array) -> None:
    _, height, sides, width = out.shape
    for i in range(len(offsets)):
        for y in range(height):
            turned = sides == 2 and y >= height // 2
            for side in range(sides):
                start = offsets[i] + _chip_row(y, side, height, sides) * width
                for word in range(width // 8):
                    at = np.uint64(start + (width - 8 - 8 * word if turned else 8 * word))
                    for byte in range(8):
                        x = np.uint64(8 * word + byte)
                        if turned:
                            out[i, y, side, x] = backward[raw[at + np.uint64(byte)]]
                        else:
                            out[i, y, side, x] = forward[raw[at + np.uint64(7 - byte)]]


@kernel
def _merlin_words(raw: Array, offsets: Array, wide: bool, out: Array) -> None:
    _, height, sides, width = out.shape
    low, eight = np.uint64(0x00FF00FF00FF00FF), np.uint64(8)
    for i in range(len(offsets)):
        words = raw[offsets[i] : offsets[i] + 8 * height * sides * width].view(np.uint64)
        for y in range(height):
            for side in range(sides):
                start = _chip_row(y, side, height, sides) * width
                if sides == 1 or y < height // 2:
                    for x in range(width):
                        out[i, y, side, x] = byteswap(words[np.uint64(start + x)])
                    continue
                # Turning a row around undoes the reversal of the pixels within each word.
                for x in range(width):
                    word = words[np.uint64(start + width - 1 - x)]
                    swapped = (word & low) << eight | (word >> eight) & low
                    out[i, y, side, x] = swapped if wide else word


@kernel
def _chip_row(y: int, side: int, height: int, sides: int) -> int:
    """Where one chip's part of row `y` comes in the read-out, counted in such parts."""
    if sides == 1:
        return y
    return 4 * y + 3 - side if y < height // 2 else 4 * (height - 1 - y) + 1 - side
