"""Every real file in the manifest gives its figures, or its refusal."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

import tilestream as ts

FOLDER = os.environ.get("TILESTREAM_SAMPLES")
ENTRIES = json.loads(Path(FOLDER, "manifest.json").read_bytes()) if FOLDER else []
pytestmark = pytest.mark.skipif(not FOLDER, reason="TILESTREAM_SAMPLES is not set")


def cases(refused):
    return [pytest.param(e, id=e["path"]) for e in ENTRIES if ("expect" in e) == refused]


class Probes(ts.Reduction):
    def zero(self, meta):
        return np.zeros(3)

    def add(self, state, tile):
        pixels = np.nan_to_num(tile.data.reshape(len(tile), -1).astype(float))
        by_frame, by_pixel = pixels.sum(axis=1), pixels.sum(axis=0)
        weights = np.arange(len(by_pixel)) % 89 + 1
        return state + np.array(
            [by_frame.sum(), by_frame @ (tile.frames % 97 + 1), by_pixel @ weights]
        )

    def merge(self, a, b):
        return a + b


@pytest.mark.parametrize("entry", cases(refused=False))
def test_a_real_file_gives_its_figures(entry, samples, engine):
    options = {} if entry["auto"] else {"key": entry["dataset"]}
    if "raw" in entry:
        options = dict(entry["raw"], format="raw")
        shape = options.pop("shape")
        options |= {"nav_shape": shape[:-2], "sig_shape": shape[-2:]}
    dataset = ts.open(samples / entry["path"], detector_mask=False, **options)

    assert dataset.sig_shape == tuple(entry["shape"][-entry["sig_dims"] :])
    assert dataset.frame_count == entry["frames"]
    assert dataset.dtype == entry["dtype"]
    if len(entry["shape"]) - entry["sig_dims"] > 1:
        assert dataset.shape == tuple(entry["shape"])
    expected = [entry["total"], entry["frame_probe"], entry["pixel_probe"]]
    np.testing.assert_allclose(engine.run(dataset, Probes()), expected, rtol=1e-9)


@pytest.mark.parametrize("entry", cases(refused=True))
def test_a_broken_file_is_refused_by_name(entry, samples):
    with pytest.raises(ts.SourceError, match=re.escape(entry["must_mention"])):
        ts.open(samples / entry["path"])
