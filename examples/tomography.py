"""From a raw tomography scan to a TIFF stack and a picture, in bounded memory.

    python examples/tomography.py [SCAN]

SCAN is an NXtomo or DXchange file. Without one, it makes a phantom. It needs scikit-image.
"""

import sys
from functools import partial

import h5py
import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage, signal
from skimage.data import shepp_logan_phantom
from skimage.transform import iradon, radon, resize

import tilestream as ts


def make_phantom(path, width=128, rows=8):
    """A DXchange scan of the Shepp-Logan head, off centre, with noise and some stripes."""
    rng, degrees = np.random.default_rng(0), np.linspace(0, 180, 181)
    head = np.pad(resize(shepp_logan_phantom(), (width - 16, width - 16)), 8)
    sinogram = np.roll(radon(0.03 * head, degrees).T, 3, axis=1)
    beam = rng.normal(30_000, 1000, (rows, width))
    drift = np.where(rng.random(beam.shape) < 0.05, 1.05, 1)  # no flat can correct these pixels
    counts = {
        "data": beam * drift * np.exp(-sinogram[:, None]),
        "data_white": np.stack([beam] * 10),
        "data_dark": np.zeros((10, rows, width)),
    }
    with h5py.File(path, "w") as file:
        file["exchange/theta"] = degrees
        for name, mean in counts.items():
            file[f"exchange/{name}"] = rng.poisson(100 + mean).astype(np.uint16)
    return path


def find_center(projections):
    """Opposite projections are mirror images about the axis of rotation."""
    turned = np.abs(projections.angles - projections.angles[0])
    first, opposite = (projections[i].mean(axis=0) for i in (0, np.abs(turned - np.pi).argmin()))
    return signal.convolve(first - first.min(), opposite - opposite.min()).argmax() / 2


def remove_stripes(sinograms, size=5):
    """Sort each detector pixel's values, smooth them across pixels, and put them back."""
    order = sinograms.argsort(axis=1)
    smooth = ndimage.median_filter(np.take_along_axis(sinograms, order, axis=1), (1, 1, size))
    np.put_along_axis(sinograms, order, smooth, axis=1)
    return sinograms


def reconstruct(sinograms, angles, center):
    shift = (0, sinograms.shape[2] // 2 - center)
    centred = (ndimage.shift(each, shift, order=1, mode="nearest") for each in sinograms)
    return np.stack([iradon(each.T, np.degrees(angles), filter_name="hann") for each in centred])


def draw(path, panels):
    figure = Figure(figsize=(13, 4.6), layout="constrained")
    for axes, (title, image) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        low, high = np.percentile(image, [0.5, 99.9])
        axes.imshow(image, cmap="gray", vmin=low, vmax=high, aspect="auto")
        axes.set(title=title, box_aspect=1)
    figure.savefig(path)


if __name__ == "__main__":
    scan = ts.tomo.open(sys.argv[1] if len(sys.argv) > 1 else make_phantom("phantom.h5"))
    projections = scan.normalize()
    center, (rows, width) = find_center(projections), scan.sig_shape
    sinograms = projections.reslice(1)
    volume = sinograms.map(remove_stripes, dtype="float32", sig_shape=sinograms.sig_shape).map(
        partial(reconstruct, angles=scan.angles, center=center),
        dtype="float32",
        sig_shape=(width, width),
    )

    # Integers need the range of the whole volume, so they take a second pass, over the saved one.
    out = ts.run(volume, {"stats": ts.Stats(), "file": ts.WriteHDF5("volume.h5", overwrite=True)})
    slices = ts.open(out["file"]).rescale(out["stats"], np.uint16)
    stack = ts.run(slices, ts.WriteTiff("slices.tif", overwrite=True))

    middle = rows // 2
    sinogram = sinograms[middle]
    panels = {
        f"Sinogram {middle}": sinogram,
        "Without stripes": remove_stripes(sinogram[None].copy())[0],
        f"Slice {middle}": ts.open(stack)[middle],
    }
    draw("tomography.png", panels)
    print(f"{len(scan.angles)} projections, which turn about column {center}.")
    print(f"Wrote {rows} slices of {width}x{width} to volume.h5 and {stack}, and tomography.png.")
