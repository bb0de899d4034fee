"""The files that the manual's examples open. Each function in `MAKERS` adds some to a folder."""

import h5py
import numpy as np
import tifffile
import zarr

import tilestream as ts


def scan(folder):
    """A 4D-STEM scan: a bright disk that moves with the position, on a faint background."""
    rng = np.random.default_rng(0)
    centers = 48 + 2 * np.sin(np.argwhere(np.ones((16, 24))) / 4)
    frames = [rng.poisson(0.5 + 90 * ts.masks.disk((96, 96), 6, center)) for center in centers]
    with h5py.File(folder / "scan.h5", "w") as file:
        group = file.create_group("entry/data")
        axes = ["scan_y", "scan_x", "qy", "qx"]
        group.attrs.update(NX_class="NXdata", signal="data", axes=axes)
        data = np.array(frames, np.uint16).reshape(16, 24, 96, 96)
        group.create_dataset("data", data=data, chunks=(1, 8, 96, 96), compression="lzf")
        steps = (2.0, "nm"), (2.0, "nm"), (0.25, "1/nm"), (0.25, "1/nm")
        for name, length, (step, units) in zip(axes, data.shape, steps, strict=True):
            group[name] = step * np.arange(length)
            group[name].attrs["units"] = units
    np.save(folder / "dark.npy", np.full((96, 96), 0.25, np.float32))
    np.save(folder / "gain.npy", rng.uniform(0.9, 1.1, (96, 96)).astype(np.float32))


def tomography(folder):
    """An NXtomo file: 3 darks, 3 flats and 60 projections of a rod beside the axis."""
    angles = np.linspace(0, 180, 60, endpoint=False)
    x = np.arange(48) - 23.5 - 8 * np.cos(np.radians(angles))[:, None, None]
    transmission = np.exp(-0.1 * np.sqrt(np.clip(36 - x**2, 0, None))) * np.ones((16, 1))
    frames = np.concatenate([np.zeros((3, 16, 48)), np.ones((3, 16, 48)), transmission])
    with h5py.File(folder / "tomo.nxs", "w") as file:
        file["entry/definition"] = "NXtomo"
        file["entry/instrument/detector/data"] = (100 + 30_000 * frames).astype(np.uint16)
        file["entry/instrument/detector/image_key"] = [2] * 3 + [1] * 3 + [0] * 60
        file["entry/sample/rotation_angle"] = np.concatenate([np.zeros(6), angles])
        file["entry/sample/rotation_angle"].attrs["units"] = "degrees"
        for name in ("instrument/detector/data", "instrument/detector/image_key"):
            file[f"entry/data/{name.rpartition('/')[2]}"] = h5py.SoftLink(f"/entry/{name}")
        file["entry/data/rotation_angle"] = h5py.SoftLink("/entry/sample/rotation_angle")
        for name in ("", "instrument", "instrument/detector", "sample", "data"):
            file[f"entry/{name}"].attrs["NX_class"] = f"NX{name.rpartition('/')[2] or 'entry'}"
        file["entry/data"].attrs["signal"] = "data"


def other_formats(folder):
    frames = np.arange(10 * 8 * 8, dtype=np.uint16).reshape(10, 8, 8)
    (folder / "projections").mkdir()
    for number in range(2):
        tifffile.imwrite(folder / f"projections/{number}.tif", frames[number])
        np.save(folder / f"part_{number}.npy", frames)
    zarr.create_group(folder / "store.zarr").create_array("raw/frames", data=frames)
    (folder / "dump.bin").write_bytes(bytes(384 + 256 * 256 * 2))
    with h5py.File(folder / "scan_data_000001.h5", "w") as file:
        file["entry/data/data"] = frames
    with h5py.File(folder / "scan_master.h5", "w") as file:
        file["entry/data/data_000001"] = h5py.ExternalLink("scan_data_000001.h5", "entry/data/data")


MAKERS = [scan, tomography, other_formats]
