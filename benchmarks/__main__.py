"""The command: make the inputs, time the cells, check the answers, print the tables."""

import importlib
import json
import pkgutil
import re
import sys
import tempfile
from pathlib import Path

import click

from benchmarks import machine, suites, tables
from benchmarks.cells import Bench, Cell
from benchmarks.files import Npy
from benchmarks.scans import Scan
from benchmarks.timing import run_cells
from tilestream.core.sizes import parse_size

SUITES = [module.name for module in pkgutil.iter_modules(suites.__path__)]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(SUITES))
@click.option("--only", default="", help="A regular expression for the names of cells.")
@click.option("--size", default="1GiB", show_default=True, help="Pixels in an ordinary cell.")
@click.option(
    "--data",
    type=Path,
    default=Path("benchmark-data"),
    show_default=True,
    help="The folder that keeps the inputs.",
)
@click.option("--rounds", default=2, show_default=True, help="Turns that each tool takes.")
@click.option("--make", is_flag=True, help="Make the inputs, and time nothing.")
@click.option("--json", "output", type=Path, help="Write the records here.")
@click.option("--reuse", type=Path, help="Take peers' times from this earlier --json file.")
def main(
    names: tuple[str, ...],
    only: str,
    size: str,
    data: Path,
    rounds: int,
    make: bool,
    output: Path | None,
    reuse: Path | None,
) -> None:
    """Run these suites, or all. The exit status is 1 if a cell fails or answers disagree."""
    data.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=data, prefix="scratch-") as scratch:
        bench = Bench(parse_size(size, "--size"), data.resolve(), Path(scratch).resolve())
        chosen: list[tuple[str, Cell]] = [
            (name, cell)
            for name in names or SUITES
            for cell in importlib.import_module(f"benchmarks.suites.{name}").cells(bench)
            if re.search(only, cell.name)
        ]
        sample = Npy(bench.data, Scan(bench.size)).make()
        for _, cell in chosen:
            for make_input in cell.needs:
                make_input()
        if make:
            return
        machine.reload(sample)
        hardware = machine.describe(sample)
        earlier = json.loads(reuse.read_text())["records"] if reuse else []
        records = run_cells([cell for _, cell in chosen], {r["name"]: r for r in earlier}, rounds)
    records = [{"suite": name} | r for (name, _), r in zip(chosen, records, strict=True)]
    if output:
        run = {"size": bench.size, "machine": hardware, "records": records}
        output.write_text(json.dumps(run, indent=1))
    for name in dict.fromkeys(name for name, _ in chosen):
        print(f"\n## {name}\n\n{tables.tables([r for r in records if r['suite'] == name])}")
    print(f"\n{tables.summary(records, 'LiberTEM')}\n{tables.hardware(hardware)}")
    if errors := [f"{r['name']}: {error}" for r in records for error in r["errors"]]:
        sys.exit("\n".join(errors))


if __name__ == "__main__":
    main()
