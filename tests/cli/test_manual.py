import re
from pathlib import Path

import numpy as np

import tilestream as ts

PAGE = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.S)


def test_the_examples_run(cli, scan):
    ts.save("scan.h5", {"frames": np.ones((64, 96, 48, 48), np.uint8)})
    np.save("dark.npy", np.zeros((48, 48)))
    (pipeline,) = blocks("yaml")
    # The median filter is most of the work, and any few frames show that it runs.
    Path("pipeline.yaml").write_text(pipeline.replace("[64, 96]", "[4, 6]"))
    for line in "".join(blocks("sh")).splitlines():
        cli(line.removeprefix("tilestream "))
    assert list(ts.load("results.h5")) == ["mean", "adf", "dpc", "brightest", "copy"]


def test_the_flags_exist(cli):
    helps = "".join(cli(f"{name} --help").stdout for name in ("check", "convert"))
    assert set(re.findall(r"`(--[a-z-]+)", PAGE)) <= set(re.findall(r"--[a-z-]+", helps))
