import runpy
import sys
from pathlib import Path

import numpy as np
import tifffile
from skimage.data import shepp_logan_phantom
from skimage.transform import resize

import tilestream as ts

EXAMPLE = Path(__file__).parents[2] / "examples/tomography.py"


def test_it_finds_the_axis_and_recovers_the_phantom(tmp_path, monkeypatch, inline):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE)])
    monkeypatch.setattr(ts, "run", inline.run)
    assert runpy.run_path(str(EXAMPLE), run_name="__main__")["center"] == 64 + 3
    slices = tifffile.imread("slices.tif")
    assert (slices.shape, slices.min(), slices.max()) == ((8, 128, 128), 0, 65535)
    head = np.pad(resize(shepp_logan_phantom(), (112, 112)), 8)
    assert min(np.corrcoef(each.ravel(), head.ravel())[0, 1] for each in slices) > 0.9
    assert Path("tomography.png").stat().st_size
