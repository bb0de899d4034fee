"""Scans as the beamlines write them, and what they should give."""

import h5py
import numpy as np

KEYS = np.array([2, 1, 0, 0, 1, 0, 0])


def frames_for(keys, shape=(6, 10), seed=0):
    """Noisy counts at the level of each frame's kind."""
    level = np.select([keys == 2, keys == 1], [100, 3000], 1200).reshape(-1, 1, 1)
    return np.random.default_rng(seed).poisson(level, (len(keys), *shape)).astype(np.uint16)


def nxtomo(path, keys=KEYS, *, entry="entry", frames=None, degrees=None, **storage):
    frames = frames_for(keys) if frames is None else frames
    with h5py.File(path, "a") as file:
        group = file.create_group(entry)
        group.attrs["NX_class"], group["definition"] = "NXentry", "NXtomo"
        detector = group.create_group("instrument/detector")
        detector.attrs["NX_class"], detector["image_key"] = "NXdetector", keys
        detector.create_dataset("data", data=frames, **storage)
        group["sample/rotation_angle"] = 10.0 * np.arange(len(keys)) if degrees is None else degrees
        group["sample/rotation_angle"].attrs["units"] = "degree"
        for name in ("instrument/detector/data", "sample/rotation_angle"):
            group[f"data/{name.rpartition('/')[2]}"] = h5py.SoftLink(f"/{entry}/{name}")
    return frames


def dxchange(path, **arrays):
    """None leaves an array out."""
    kinds = {"data": 0, "data_white": 1, "data_dark": 2}
    arrays = {name: frames_for(np.full(4 - kind, kind)) for name, kind in kinds.items()} | (
        {"theta": 45.0 * np.arange(4)} | arrays
    )
    with h5py.File(path, "w") as file:
        file.update({f"exchange/{k}": v for k, v in arrays.items() if v is not None})
    return arrays


def transmission(projections, darks, flats):
    dark, flat = (each.mean(axis=0, dtype=float).astype(np.float32) for each in (darks, flats))
    return (projections.astype(np.float32) - dark) / np.maximum(flat - dark, np.float32(1e-7))


def attenuation(*stacks):
    return -np.log(np.maximum(transmission(*stacks), np.float32(1e-7)))


def sorted_out(frames, keys=KEYS):
    return frames[keys == 0], frames[keys == 2], frames[keys == 1]
