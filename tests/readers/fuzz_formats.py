"""Damages small files of each format: `python -m tests.readers.fuzz_formats FOLDER ROUNDS SEED`.

Each must then read or raise a `SourceError`. Run it with numba's bounds checks on.
"""

import logging
import os
import re
import sys
import warnings
from pathlib import Path

import mrcfile
import numpy as np
import scipy.sparse
import tifffile
import zarr

from tests.readers import builders
from tests.readers.checks import noise
from tilestream.core.errors import SourceError
from tilestream.core.shapes import box_shape
from tilestream.readers.formats import open_source

FRAMES = noise((4, 6, 6))


def victims(folder):
    """The path to open, and the files to damage."""
    for bits, quad in [(1, False), (1, True), (6, True), (12, False), (24, True)]:
        data = noise((2, 4, 128), "u4", 2**bits)
        path = builders.write_mib(folder / f"{bits}{quad}.mib", data, bits, raw=True, quad=quad)
        yield path, [path]
    path = builders.write_mib(folder / "a.mib", FRAMES)
    yield path, [path, builders.write_hdr(folder / "a.hdr", 4, 2, "ScanX:\t2\nScanY:\t2\n")]
    np.save(folder / "c.npy", FRAMES)
    np.save(folder / "f.npy", np.asfortranarray(FRAMES))
    mrcfile.write(folder / "a.mrc", FRAMES)
    tifffile.imwrite(folder / "a.tif", FRAMES, photometric="minisblack")
    tifffile.imwrite(folder / "z.tif", FRAMES, photometric="minisblack", compression="zlib")
    for path in (
        *(folder / name for name in ("c.npy", "f.npy", "a.mrc", "a.tif", "z.tif")),
        builders.write_blo(folder / "a.blo", FRAMES[None]),
        builders.write_seq(folder / "a.seq", FRAMES),
        builders.write_ser(folder / "a.ser", FRAMES, (2, 2)),
        builders.write_tvips(folder, FRAMES, 3),
        builders.write_empad(folder, noise((1, 2, 128, 128), "f4")),
    ):
        yield path, [path]
    rows = scipy.sparse.csr_array(FRAMES.reshape(4, 36))
    path = builders.write_csr(folder, rows, (2, 2), (6, 6))
    yield path, [path, folder / "indptr.dat", folder / "indices.dat"]
    for name, options in {"s": {"shards": (2, 6, 6)}, "b": {"zarr_format": 2}}.items():
        zarr.create_array(path := folder / name, data=FRAMES, chunks=(1, 6, 6), **options)
        yield path, sorted(file for file in path.rglob("*") if file.is_file())


def damage(raw, rng):
    raw = bytearray(raw)
    numbers = list(re.finditer(rb"[0-9]+", raw[:700]))
    match rng.integers(4):
        case 0:
            return raw[: rng.integers(len(raw))]
        case 1 if numbers:
            start, stop = numbers[rng.integers(min(len(numbers), 12))].span()
            number = rng.choice([0, 1, 2, 6, 24, 64, 256, -1, 10**9, 2**62])
            raw[start:stop] = str(number).zfill(stop - start).encode()
        case 2:
            at = rng.integers(min(len(raw), 640)) // 2 * 2
            raw[at : at + 4] = int(rng.choice([0, 1, 2**16, 2**31, 2**32 - 1])).to_bytes(
                4, "little"
            )
        case _:
            for at in rng.integers(min(len(raw), rng.choice([64, 640])), size=2):
                raw[at] = rng.integers(256)
    return raw


def attempt(path, rng, **options):
    """Whether it read."""
    try:
        source = open_source(path, **options)
        edges = [sorted(rng.choice(min(n, 999) + 1, 2, replace=False)) for n in source.sig_shape]
        box = tuple(slice(int(start), int(stop)) for start, stop in edges)
        frames = np.unique(rng.integers(source.frame_count, size=4))
        with source.reading() as read:
            data = read(frames, box)
    except SourceError:
        return False
    assert np.prod(data.shape) == len(frames) * np.prod(box_shape(box))
    return True


def main(folder, rounds, seed):
    warnings.simplefilter("ignore")
    logging.disable()
    rng, outcomes = np.random.default_rng(seed), []
    for path, files in victims(folder):
        assert attempt(path, rng), path
        for _ in range(rounds):
            original = (file := files[rng.integers(len(files))]).read_bytes()
            if original:
                file.write_bytes(damage(original, rng))
                outcomes.append(attempt(path, rng))
                file.write_bytes(original)
    (path := folder / "noise").write_bytes(rng.bytes(999))
    for _ in range(10 * rounds):
        packed = {"bits": int(rng.choice([1, 6, 12])), "bit_order": rng.choice(["little", "big"])}
        kind = packed if rng.integers(2) else {"dtype": rng.choice(["u1", ">u2"])}
        layout = dict(zip(("file_header", "frame_header"), rng.integers(9, size=2), strict=True))
        sig_shape = tuple(rng.integers(1, 19, 2))
        assert attempt(path, rng, sig_shape=sig_shape, partial=True, **kind, **layout)
    print(f"{sum(outcomes)} read, {outcomes.count(False)} refused")


if __name__ == "__main__":
    assert os.environ["NUMBA_BOUNDSCHECK"] == "1"
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
