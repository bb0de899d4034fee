import re
import runpy
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from tilestream.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("script", sorted(EXAMPLES.glob("*.py")), ids=lambda script: script.name)
def test_it_runs_with_no_arguments(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(script)])
    monkeypatch.syspath_prepend(EXAMPLES)
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out


def test_the_pipeline_file_runs(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    done = CliRunner().invoke(main, ["run", str(EXAMPLES / "pipeline.yaml"), "--address", "inline"])
    assert done.exit_code == 0, done.output
    assert re.search(r"peaks +\d{4} rows of frame, y, x, height", done.stdout)
