from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.tomo.building import KEYS, attenuation, nxtomo, transmission


@pytest.fixture
def stacks(tmp_path, monkeypatch):
    """The projections and darks of scan.nxs, and the flats of flats.npy but for the first."""
    monkeypatch.chdir(tmp_path)
    frames = nxtomo("scan.nxs")
    np.save("flats.npy", flats := frames[[0, 1, 4]])
    return frames[KEYS == 0], frames[KEYS == 2], flats[1:]


@pytest.mark.parametrize("through_a_file", [False, True])
def test_flags_and_pipeline_files_have_the_names_of_the_functions(stacks, cli, through_a_file):
    if through_a_file:
        Path("job.yaml").write_text(
            "version: 1\n"
            "source: {path: scan.nxs, open: tomo.open, flats: flats.npy, skip_flats: [0]}\n"
            "views: [{crop: ['1:4']}, normalize, {reslice: 1}]\n"
            "consumers: {saved: {WriteHDF5: {path: out.h5, layout: httomo}}}\n"
        )
        cli("run job.yaml")
    else:
        cli(
            "convert scan.nxs out.h5 --tomo --flats flats.npy --skip-flats 0 --crop 1:4 "
            "--normalize --reslice 1 --layout httomo"
        )
    with h5py.File("out.h5") as file:
        assert_allclose(file["data"], attenuation(*stacks)[:, 1:4], rtol=1e-6)
        assert_allclose(np.degrees(file["angles"]), [20, 30, 50, 60])


def test_the_options_of_normalize(stacks, cli):
    cli("convert scan.nxs out.npy --tomo --darks false --normalize --no-minus-log --clip 0 0.4")
    projections, darks, flats = stacks
    assert_allclose(np.load("out.npy"), transmission(projections, 0 * darks, flats).clip(0, 0.4))
    assert "--tomo" in cli("run scan.nxs --normalize --sum", status=1).output
    assert "4 x 6 x 10" in cli("info scan.nxs --tomo").output.replace("(4, 6, 10)", "4 x 6 x 10")
