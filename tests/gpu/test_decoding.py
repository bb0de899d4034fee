import os
import subprocess
import sys

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.gpu.chunks import check_any_sequences, check_damage, filtered, on_gpu
from tests.readers.hdf5.building import counts


@pytest.mark.parametrize("dtype", ["u1", "i2", "u4", "f4"])
@pytest.mark.parametrize(
    ("count", "block"), [(8, 0), (15, 8), (1003, 72), (20011, 0), (30000, 12288)]
)
def test_it_undoes_the_filter(cupy, dtype, count, block):
    frames = counts((3, count), dtype, seed=count)
    frames[2] = np.random.default_rng(0).integers(0, 256, frames[2].nbytes, "u1").view(dtype)
    decoded = on_gpu([filtered(frame, block) for frame in frames], dtype, count)
    assert decoded.tobytes() == frames.tobytes()


@pytest.mark.parametrize(
    "name",
    [
        "eiger/arina/test_00_data_000001.h5",
        "eiger/eiger2_simread7_2datafiles_4images_bslz4_data_000001.h5",
        "eiger/bitshuffle.h5",
    ],
)
def test_chunks_of_real_detectors(cupy, samples, name):
    with h5py.File(samples / name) as file:
        found = []
        file.visititems(lambda _, item: found.append(item))
        data = max((each for each in found if isinstance(each, h5py.Dataset)), key=lambda d: d.size)
        chunk = data.id.read_direct_chunk((0,) * data.ndim)[1]
        expected = data[*map(slice, data.chunks)].reshape(1, -1)
    assert_array_equal(on_gpu([chunk], expected.dtype, expected.size), expected, strict=True)


def test_every_kind_of_lz4_sequence(cupy):
    check_any_sequences(np.random.default_rng(0), 200)


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4"])
def test_damage_gets_the_verdict_of_the_cpu(cupy, dtype):
    taken, refused = check_damage(np.random.default_rng(0), dtype, 200)
    assert min(taken, refused) > 10


def test_blocks_past_shared_memory_are_declined(cupy):
    values = counts(40000)
    assert on_gpu([filtered(values, 32768)], "u2", len(values)) is None


def test_no_kernel_leaves_its_buffers_or_misaligns(standin):
    runtime = subprocess.check_output(["g++", "-print-file-name=libasan.so"], text=True).strip()
    settings = {
        "LD_PRELOAD": runtime,
        "ASAN_OPTIONS": "detect_leaks=0",
        "STANDIN_FLAGS": "-fsanitize=address,alignment -fno-sanitize-recover --param=asan-stack=0",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    command = [sys.executable, "-m", "tests.gpu.chunks"]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
