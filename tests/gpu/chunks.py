"""Whole, odd and damaged chunks for the CUDA decoder. As a script, it is the sanitizers' job."""

import io
from contextlib import ExitStack

import h5py
import hdf5plugin
import imagecodecs
import numpy as np
from numpy.testing import assert_array_equal

from tests.readers.hdf5.building import counts
from tilestream.readers.codecs.bitshuffle import LZ4, Bitshuffle
from tilestream.readers.codecs.decoder import Decoder, Encoding


def filtered(values, block=0):
    """As the filter's own library stores them."""
    with h5py.File(io.BytesIO(), "w") as file:
        options = hdf5plugin.Bitshuffle(nelems=block)
        data = file.create_dataset("data", data=values, chunks=values.shape, **options)
        return data.id.read_direct_chunk((0,))[1]


def on_gpu(chunks, dtype, count):
    """A row for each chunk, or None if it declines them."""
    import cupy

    from tilestream.kernels.cuda.bitshuffle import Layout

    stored, sizes = np.frombuffer(b"".join(chunks), np.uint8).copy(), [*map(len, chunks)]
    if not (layout := Layout.of(chunks[0][:12], np.dtype(dtype), count)):
        return None
    table = np.stack([np.cumsum(sizes) - sizes, sizes, np.arange(len(sizes))], axis=1)
    starts = np.empty((len(chunks), layout.blocks + 1), np.int64)
    if not layout.find_blocks(stored, 0, table, starts):
        return None
    decoded = layout.decode(cupy.asarray(stored), starts)
    return None if decoded is None else decoded.get()


def on_cpu(chunk, dtype, count):
    from tilestream.kernels.decode.gather import decoded_length

    dtype = np.dtype(dtype)
    with ExitStack() as stack:
        codecs = (Bitshuffle(dtype.itemsize, 0, LZ4),)
        decoder = Decoder(Encoding((count,), dtype, codecs, b""), stack)
        stored, out = np.frombuffer(bytearray(chunk), np.uint8), np.empty(count, dtype)
        length = decoded_length(decoder.stages, 0, stored, out.view(np.uint8), decoder.work)
    return out if length == out.nbytes else None


def _length(value):
    return b"\xff" * ((value - 15) // 255) + bytes([(value - 15) % 255]) if value >= 15 else b""


def any_sequences(rng, size):
    """An LZ4 block with lengths and distances that no compressor would choose."""
    block, made = b"", 0
    while True:
        literals = int(rng.choice([0, 1, 3, 14, 15, 16, 33, 270, 271])) + (not made)
        length = int(rng.choice([4, 5, 18, 19, 20, 31, 32, 33, 47, 64, 65, 274, 600]))
        if last := made + literals + length > size - 12:
            literals, length = size - made, 4
        token = min(literals, 15) << 4 | min(length - 4, 15)
        block += bytes([token]) + _length(literals)
        block += rng.bytes(literals) if rng.random() < 0.5 else rng.bytes(1) * literals
        if last:
            return block
        made += literals
        distance = min(int(rng.choice([1, 1, 2, 3, 7, 31, 32, 33, rng.integers(1, size)])), made)
        block += distance.to_bytes(2, "little") + _length(length - 4)
        made += length


def check_any_sequences(rng, blocks, size=2048):
    made = [any_sequences(rng, size) for _ in range(blocks)]
    chunk = (blocks * size).to_bytes(8) + size.to_bytes(4)
    chunk += b"".join(len(block).to_bytes(4) + block for block in made)
    planes = [np.frombuffer(imagecodecs.lz4_decode(block, out=size), "u2") for block in made]
    expected = np.concatenate([imagecodecs.bitshuffle_decode(each) for each in planes])
    assert_array_equal(on_gpu([chunk], "u2", len(expected)), [expected])


def damaged(rng, chunk):
    chunk, at = bytearray(chunk), rng.integers(len(chunk))
    match rng.integers(5):
        case 0:
            del chunk[at:]
        case 1:
            del chunk[at]
        case 2:
            chunk[at] ^= 1 << rng.integers(8)
        case 3:
            chunk[at : at + 3] = rng.choice([0, 255], 3).tolist()
        case 4:
            chunk[at : at + 8] = rng.bytes(8)
    return bytes(chunk)


def check_damage(rng, dtype, rounds):
    """The GPU takes a chunk only if the CPU does, and then gives the same. Counts the verdicts."""
    taken = 0
    for seed in range(rounds):
        if seed % 20 == 0:
            values = (counts(3000, dtype, seed) * (rng.random(3000) < 0.1))[
                : rng.integers(600, 3000)
            ]
            whole = filtered(values, 512)
        chunk = damaged(rng, whole)
        ours, theirs = on_gpu([chunk], dtype, len(values)), on_cpu(chunk, dtype, len(values))
        if ours is not None:
            assert_array_equal(ours[0], theirs, strict=True)
            taken += 1
        else:
            assert theirs is None or chunk[:12] != whole[:12]
    return taken, rounds - taken


if __name__ == "__main__":
    from tilestream.gpu.card import Card
    from tilestream.planner.devices import Seat

    Card(Seat(gpu=0, threads=1))  # which runs every kernel
    generator = np.random.default_rng(1)
    check_any_sequences(generator, 50)
    odd = counts(3 * 1003, "u2").reshape(3, -1)
    assert_array_equal(on_gpu([*map(filtered, odd)], "u2", 1003), odd)
    print([check_damage(generator, dtype, 300) for dtype in ("u1", "u2", "u4")])
