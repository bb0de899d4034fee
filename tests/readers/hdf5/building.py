"""HDF5 files for tests."""

import h5py
import hdf5plugin
import numpy as np

DIRECT = {
    "none": {},
    "gzip": {"compression": "gzip"},
    "shuffle": {"shuffle": True},
    "shuffle+gzip+fletcher32": {"shuffle": True, "compression": "gzip", "fletcher32": True},
    "fletcher32": {"fletcher32": True},
    "lzf": {"compression": "lzf"},
    "lz4": hdf5plugin.LZ4(),
    "lz4 in blocks": hdf5plugin.LZ4(nbytes=700),
    "zstd": hdf5plugin.Zstd(),
    "bitshuffle": hdf5plugin.Bitshuffle(cname="none"),
    "bitshuffle-lz4": hdf5plugin.Bitshuffle(),
    "bitshuffle-lz4 in small blocks": hdf5plugin.Bitshuffle(nelems=72),
    "bitshuffle-zstd": hdf5plugin.Bitshuffle(cname="zstd"),
    **{
        f"blosc {name} {shuffle}": hdf5plugin.Blosc(name, shuffle=shuffle)
        for name in ("blosclz", "lz4", "zlib", "zstd")
        for shuffle in range(3)
    },
}
BITSHUFFLE = DIRECT["bitshuffle-lz4"]


def write(path, data=None, key="data", mode="w", libver=None, userblock=None, **options):
    with h5py.File(path, mode, libver=libver, userblock_size=userblock) as file:
        file.create_dataset(key, data=data, **options)
    return path


def ramp(count, start=0, sig=(4, 6), dtype="u2"):
    return np.arange(start + 1, start + count + 1, dtype=dtype)[:, None, None] * np.ones(sig, dtype)


def counts(shape, dtype="u2", seed=0):
    """Like a counting detector's: stretches that are empty, sparse, and use ever more bits."""
    rng = np.random.default_rng(seed)
    size = int(np.prod(shape))
    doses = rng.choice([0, 0.02, 1, 40, 3000, 1e6], size // 5000 + 1).repeat(5000)[:size]
    values = rng.poisson(doses).reshape(shape)
    kind = np.dtype(dtype).kind
    if kind in "fc":
        values = values % 2048 + (1j * (values % 7) if kind == "c" else 0)
    return values.astype(dtype)


def write_master(folder, lengths=(10, 10, 4), declared=None, mask=None, links=None, name="scan"):
    """A ramp, in the layout of a Dectris detector."""
    path = folder / f"{name}_master.h5"
    with h5py.File(path, "w") as master:
        for number in range(links or len(lengths), 0, -1):
            link = h5py.ExternalLink(f"{name}_data_{number:06}.h5", "/entry/data/data")
            master[f"entry/data/data_{number:06}"] = link
        master["entry/data/omega"] = np.arange(24.0)
        specific = master.create_group("entry/instrument/detector/detectorSpecific")
        specific["nimages"], specific["ntrigger"] = (declared or sum(lengths)) // 2, 2
        specific["pixel_mask"] = np.zeros((4, 6), "u4") if mask is None else mask
    start = 0
    for number, length in enumerate(lengths, 1):
        with h5py.File(folder / f"{name}_data_{number:06}.h5", "w") as file:
            data = file.create_dataset(
                "entry/data/data", data=ramp(length, start), chunks=(1, 4, 6), **BITSHUFFLE
            )
            data.attrs["image_nr_low"] = start + 1
        start += length
    return path


def write_virtual(path, shape, mappings, dtype="u2", fill=0, key="data", mode="w"):
    """Each mapping is (where, file, key, source shape) and, if not all, what it takes."""
    layout = h5py.VirtualLayout(shape, dtype)
    for where, file, name, source_shape, *taken in mappings:
        source = h5py.VirtualSource(file, name, source_shape)
        layout[where] = source[taken[0]] if taken else source
    with h5py.File(path, mode) as file:
        file.create_virtual_dataset(key, layout, fillvalue=fill)
    return path


def create(file, shape, properties, dtype=h5py.h5t.NATIVE_UINT16, maxshape=None):
    space = h5py.h5s.create_simple(shape, maxshape)
    return h5py.Dataset(h5py.h5d.create(file.id, b"data", dtype, space, properties))


def chunked(chunk):
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_chunk(chunk)
    return properties
