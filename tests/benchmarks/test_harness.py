import json
from contextlib import contextmanager

from click.testing import CliRunner

from benchmarks import page, tables
from benchmarks.__main__ import SUITES, main
from benchmarks.cells import Entry, Figure, Race, no_tool
from benchmarks.timing import run_cells


def test_a_tiny_run_agrees_with_its_peers_and_fills_the_page(tmp_path):
    run, copy = tmp_path / "run.json", tmp_path / "performance.md"
    only = "Sum: (Dectris|TIFF)"
    options = ["--only", only, "--size", "2MiB", "--data", tmp_path, "--json", run]
    result = CliRunner().invoke(main, ["matrix", *map(str, options)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    records = json.loads(run.read_text())["records"]
    assert [peer["name"] for r in records for peer in r["peers"]] == ["one file", "dask"]
    assert [record["compression"] > 2 for record in records] == [True, False]

    copy.write_text(page.PAGE.read_text())
    assert all(f"<!-- {suite} -->" in copy.read_text() for suite in SUITES)
    result = CliRunner().invoke(page.main, [str(run), "--page", str(copy)], catch_exceptions=False)
    assert tables.tables(records) in copy.read_text()
    assert copy.with_suffix(".svg").exists()


def test_wrong_answers_failures_and_missed_targets_show():
    ours = Entry("ours", no_tool, lambda _: [1.0])
    wrong = Entry("wrong", no_tool, lambda _: [1.1], target=1e9)
    broken = Entry("broken", no_tool, lambda _: 1 / 0)
    cells = [Race("race", 1, ours, [wrong, broken]), Figure("figure", "s", lambda _: 2, at_most=1)]
    records = run_cells(cells, {}, 2)
    failure, difference = records[0]["errors"]
    assert failure.startswith("broken: ZeroDivisionError")
    assert "differs from that of wrong" in difference
    assert tables.tables(records).count(tables.MISSED) == 2


def test_one_tool_is_alive_at_a_time():
    events = []

    def tool(name):
        @contextmanager
        def start():
            events.append(f"start {name}")
            yield
            events.append(f"stop {name}")

        return start

    ours, peer = tool("ours"), tool("peer")
    run_cells([Race(n, 1, Entry("a", ours, id), [Entry("b", peer, id)]) for n in "xy"], {}, 1)
    assert events == ["start ours", "stop ours", "start peer", "stop peer"]
