"""Runs the Python blocks of each page, in order, beside the files of `files.py`.

A block right below a line `<!-- not run: the reason -->` is only compiled.
"""

import re
import runpy
from pathlib import Path

import pytest

import tilestream as ts

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
_BLOCK = re.compile(r"^(<!-- not run: .+ -->\n)?```python\n((?s:.*?))^```$", re.MULTILINE)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@each_page
def test_the_code_runs(page, beside_example_files):
    text = page.read_text(encoding="utf-8")
    script = [""] * text.count("\n")  # a traceback then has the page's line numbers
    for block in _BLOCK.finditer(text):
        compile(block[2], page.name, "exec")
        if not block[1]:
            first, lines = text.count("\n", 0, block.start(2)), block[2].splitlines()
            script[first : first + len(lines)] = lines
    Path("page.py").write_text("\n".join(script), encoding="utf-8")
    runpy.run_path("page.py", run_name="__main__")


@each_page
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"))
    for path, heading in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), f"{path} is missing"
        if heading:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8").lower())
            assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_the_api_page_has_every_public_name():
    named = set(re.findall(r"\w+", (ROOT / "docs/api.md").read_text(encoding="utf-8")))
    assert set(ts.__all__) - named == set()
