"""Every kernel on a small tile, against NumPy: what a GPU must pass before it is given work."""

from collections.abc import Iterator
from typing import Any

import cupy
import imagecodecs
import numpy as np

from tilestream.core.backends import to_host
from tilestream.core.shapes import Array
from tilestream.gpu.uploading import Upload, Uploader
from tilestream.kernels.cuda import framewise, normalize, pixels, pixelwise, values
from tilestream.kernels.cuda.bitshuffle import HEADER_BYTES, Layout

Case = tuple[str, Any, Any]
"""What was done, what the GPU gave, and what the CPU did."""


def first_mismatch(uploader: Uploader) -> str | None:
    rng = np.random.default_rng(0)
    tile = rng.poisson(rng.random((19, 1, 1)) ** 4 * 40, (19, 18, 21)).astype(np.uint16)
    tile[0, 0, 0] = 65535
    for cases in (_decoding(uploader, tile), _reductions(tile), _views(tile)):
        for name, found, expected in cases:
            tolerance = 2e-7 if np.asarray(expected).dtype == np.float32 else 1e-12
            if found is None or not np.allclose(to_host(found), expected, tolerance, atol=0):
                return name
    return None


def encoded(values: Array, block: int) -> bytes:
    """A flat array as a bitshuffle-LZ4 chunk, with `block` values a block."""
    parts = [values.nbytes.to_bytes(8), (block * values.itemsize).to_bytes(4)]
    body = len(values) & -8
    for start in range(0, body, block):
        raw = values[start : min(start + block, body)].view(np.uint8).reshape(-1, values.itemsize)
        planes = np.unpackbits(raw, axis=1, bitorder="little").T
        lz4 = imagecodecs.lz4_encode(np.packbits(planes, axis=1, bitorder="little").tobytes())
        parts += [len(lz4).to_bytes(4), bytes(lz4)]
    return b"".join([*parts, values[body:].tobytes()])


def _decoding(uploader: Uploader, tile: Array) -> Iterator[Case]:
    for dtype in map(np.dtype, ("u1", "u2", "u4")):
        flat = tile.astype(dtype).ravel()
        stored = np.frombuffer(bytearray(encoded(flat, 2048)), np.uint8)
        layout = Layout.of(stored[:HEADER_BYTES].tobytes(), dtype, len(flat))
        assert layout
        starts = np.empty((1, layout.blocks + 1), np.int64)
        layout.find_blocks(stored, 0, np.array([[0, len(stored), 0]]), starts)
        uploaded = Upload.of_array(uploader, stored).result()
        yield f"decoding {dtype}", layout.decode(uploaded, starts), flat


def _reductions(tile: Array) -> Iterator[Case]:
    frames = tile.reshape(len(tile), -1)
    device, width = cupy.asarray(frames), frames.shape[1]
    sums, means, squares = (cupy.zeros(width) for _ in range(3))
    pixelwise.add_frames(device, sums)
    yield "summing frames", sums, frames.sum(axis=0)
    pixelwise.add_moments(device, 0, means, squares)
    yield "the variance", squares, frames.var(axis=0) * len(frames)
    products, greatest = cupy.asarray(np.ones(width)), cupy.zeros(width, frames.dtype)
    pixelwise.multiply_frames(device, cupy.zeros(len(frames)), products)
    yield "multiplying frames", products, (frames + 1.0).prod(axis=0)
    pixelwise.keep_extremes(device, True, greatest)
    yield "the maximum", greatest, frames.max(axis=0)

    chosen = np.arange(1, width, 3)
    for weights in (None, np.sqrt(chosen)):
        masked = framewise.ListedSums(np.array([0, len(chosen)]), chosen, weights)(device)
        terms = frames[:, chosen] * (1 if weights is None else weights)
        yield "applying masks", masked[:, 0], terms.sum(axis=1)

    flat, edges = device.reshape(-1), np.geomspace(1, 50, 9)
    yield "the statistics", values.summarise(flat), (0, 65535, frames.sum(), frames.size)
    by_value, by_bin = np.zeros((1, 2**16), np.int64), np.zeros((1, len(edges) - 1), np.int64)
    values.count_values(flat, 0, by_value)
    yield "counting values", by_value, np.bincount(frames.ravel())
    values.count_bins(flat, edges, by_bin)
    yield "the histogram", by_bin, np.histogram(frames, edges)[0]


def _views(tile: Array) -> Iterator[Case]:
    frames = tile.reshape(len(tile), -1).copy()
    device = cupy.asarray(frames)
    pixels.zero_spans(device.view(np.uint8), np.array([20, 100]))
    frames[:, 10:50] = 0
    yield "the detector mask", device, frames

    dark, gain = np.linspace([-9, 0.5], [-1, 2], frames.shape[1], dtype=np.float32).T.copy()
    corrected = (frames - dark) * gain
    corrected[:, 70] = corrected[:, [69, 71]].mean(axis=1, dtype=float)
    repairs = np.array([70]), np.array([[69, -1, 71]])
    yield "correcting", pixels.correct_frames(device, dark, gain, *repairs), corrected
    normalized = normalize.normalize_frames(device, dark, gain, 2, 30, minus_log=True)
    attenuation = -np.log(((frames - dark) / gain).clip(2, 30), dtype=float)
    yield "normalising", normalized, attenuation.astype(np.float32)

    single = np.dtype(np.float32)
    binned = pixels.bin_frames(device.reshape(tile.shape), (2, 3), single)
    yield "binning", binned, frames.reshape(19, 9, 2, 7, 3).sum(axis=(2, 4))
    rescaled = pixels.rescale_frames(cupy.asarray(frames.astype(single)), 2, 7.5, np.dtype("u1"))
    yield "rescaling", rescaled, np.rint((frames - 2.0) * 7.5).clip(0, 255)
