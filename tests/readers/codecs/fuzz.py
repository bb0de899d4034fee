"""Feeds damaged chunks to every decoder. Run it with numba's bounds checks on."""

import io
import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import h5py
import numba
import numpy as np

from tests.readers.checks import assert_reads
from tests.readers.hdf5.building import BITSHUFFLE, DIRECT, counts, write
from tilestream.kernels.decode.memory import move32
from tilestream.kernels.decode.stage import DAMAGED, SLACK, decoder, run
from tilestream.readers.codecs import parse_filters
from tilestream.readers.hdf5 import open_source

GUARD = 64
escapes = []
sys.unraisablehook = escapes.append  # An IndexError cannot leave a C function in any other way.


@numba.njit
def call(stage, src, dst, wanted, scratch):
    return run(stage, src, dst, wanted, scratch)


@decoder
def overrun(stage, src, dst, wanted, scratch):
    return move32(dst, 0, src, len(src) - 31)


def decode(stage, stored, size):
    """The C libraries have no bounds checks to turn on, so the output lies between guards."""
    guarded = np.full(size + 2 * GUARD, 0xA5, np.uint8)
    scratch, everything = np.zeros(2 * (size + SLACK), np.uint8), np.zeros(0, np.uint8)
    length = call(stage, np.array(stored, np.uint8), guarded[GUARD:-GUARD], everything, scratch)
    assert (guarded[:GUARD] == 0xA5).all()
    assert (guarded[-GUARD:] == 0xA5).all()
    assert DAMAGED <= length <= size
    return guarded[GUARD:][: max(0, length)]


def damage(stored, rng):
    stored = stored.copy()
    for _ in range(rng.integers(1, 4)):
        at = rng.integers(min(len(stored), rng.choice([24, 200, len(stored)])))
        fillers = [rng.integers(256), 0, 255, stored[at] ^ 1 << rng.integers(8)]
        stored[at : at + rng.choice([1, 1, 1, 4, 40])] = rng.choice(fillers)
    return stored[: rng.integers(len(stored))] if rng.random() < 0.2 else stored


def fuzz(options, data, rng, rounds):
    with h5py.File(io.BytesIO(), "w") as file, ExitStack() as stack:
        dataset = file.create_dataset("data", data=data, chunks=data.shape, **options)
        properties = dataset.id.get_create_plist()
        mask, stored = dataset.id.read_direct_chunk((0,))
        if properties.get_nfilters() != 1 or mask:
            return 0
        number, _, values, _ = properties.get_filter(0)
        (codec,) = parse_filters([(number, values)])
        stage, stored = np.array(codec.stage(stack), np.int64), np.frombuffer(stored, np.uint8)
        assert decode(stage, stored, data.nbytes).tobytes() == data.tobytes()
        for _ in range(rounds):
            decode(stage, damage(stored, rng), data.nbytes - rng.choice([0, 0, 1, 40]))
        return rounds


def main(rounds):
    decode(np.array([overrun]), np.zeros(40), 40)
    assert escapes.pop().exc_type is IndexError, "bounds checks are off"
    rng, done = np.random.default_rng(0), 0
    for name, options in DIRECT.items():
        for dtype, size in (("u1", 301), ("u2", 9003), ("u4", 2560), ("u8", 777)):
            data = rng.poisson(rng.choice([0.02, 1, 300], size // 300 + 1).repeat(300)[:size])
            done += fuzz(options, data.astype(dtype), rng, rounds)
            assert not escapes, (name, dtype, escapes[0].exc_value)
    with tempfile.TemporaryDirectory() as folder:
        for chunks in ((1, 70, 131), (3, 70, 131), (2, 64, 128), (5, 8, 3)):
            data = counts((7, 70, 131), ">u2")
            path = write(Path(folder, "a.h5"), data, chunks=chunks, **BITSHUFFLE)
            assert_reads(open_source(path), data)
    assert not escapes, escapes[0].exc_value
    print(done)


if __name__ == "__main__":
    main(int(os.environ.get("FUZZ_ROUNDS", "300")))
