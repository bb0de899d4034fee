"""Runs cells, one tool at a time, and gives a record of each that is fit for JSON."""

import gc
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import machine
from benchmarks.cells import Cell, Entry, Figure, Race, Tool

Record = dict[str, Any]

MOST_RUNS = 10
ENOUGH_SECONDS = 1.0


class Outcome(NamedTuple):
    value: float | None
    """Seconds, for an entry."""
    answer: Any = None
    error: str | None = None


def best_time(entry: Entry, handle: Any) -> Outcome:
    """The first run warms caches and compiles. More follow, until they fill a second."""
    times: list[float] = []
    while len(times) < 2 or (len(times) < MOST_RUNS and sum(times[1:]) < ENOUGH_SECONDS):
        entry.before()
        start = time.perf_counter()
        result = entry.run(handle)
        times.append(time.perf_counter() - start)
    return Outcome(min(times), entry.answer(result))


def run_cells(cells: Sequence[Cell], earlier: Mapping[str, Record], rounds: int) -> list[Record]:
    """Races that are in `earlier` take their peers' and ceilings' times from there.

    A shared machine has slow spells of minutes, so the tools take several turns at the races.
    """
    work: dict[Tool, dict[Entry | Figure, tuple[str, Cell]]] = {}
    for cell in cells:
        if isinstance(cell, Figure):
            work.setdefault(cell.tool, {})[cell] = cell.name, cell
            continue
        others = [] if cell.name in earlier else [*cell.peers, cell.ceiling]
        for entry in filter(None, [cell.ours, *others]):
            label = f"{cell.name}: {entry.name} {entry.setting}"
            work.setdefault(entry.tool, {}).setdefault(entry, (label, cell))
    outcomes: dict[Entry | Figure, Outcome] = {}
    for _ in range(rounds):
        for tool, items in work.items():
            due = {k: v for k, v in items.items() if isinstance(k, Entry) or k not in outcomes}
            for item, outcome in _take_turn(tool, due) if due else ():
                outcomes[item] = min(outcomes.get(item, outcome), outcome, key=_rank)
            gc.collect()
    return [
        _figure_record(cell, outcomes[cell])
        if isinstance(cell, Figure)
        else _race_record(cell, outcomes, earlier.get(cell.name))
        for cell in cells
    ]


def _take_turn(
    tool: Tool, items: Mapping[Entry | Figure, tuple[str, Cell]]
) -> Iterator[tuple[Entry | Figure, Outcome]]:
    with tool() as handle:
        for item, (label, cell) in items.items():
            _reload_inputs(cell)
            start, outcome = time.perf_counter(), _attempt(item, handle)
            said = outcome.error or f"{outcome.value:.4g}"
            print(f"[{time.perf_counter() - start:5.1f} s] {label}: {said}", file=sys.stderr)
            yield item, outcome


def _rank(outcome: Outcome) -> float:
    """A failure in any round is the one to report."""
    return -1 if outcome.value is None else outcome.value


def _reload_inputs(cell: Cell) -> None:
    """The system drops idle files, and the first tool to touch one decides how it is cached."""
    for path in (make() for make in cell.needs):
        if isinstance(path, Path) and path.is_file():
            machine.reload(path)


def _attempt(item: Entry | Figure, handle: Any) -> Outcome:
    """One failure is reported with its cell, and does not cost the rest of a long run."""
    try:
        return best_time(item, handle) if isinstance(item, Entry) else Outcome(item.measure(handle))
    except Exception as error:
        return Outcome(None, error=f"{type(error).__name__}: {error}"[:600])


def _figure_record(figure: Figure, outcome: Outcome) -> Record:
    return {
        "name": figure.name,
        "value": outcome.value,
        "unit": figure.unit,
        "at_most": figure.at_most,
        "at_least": figure.at_least,
        "errors": [outcome.error] if outcome.error else [],
    }


def _race_record(
    race: Race, outcomes: Mapping[Entry | Figure, Outcome], earlier: Record | None
) -> Record:
    def timed(entry: Entry) -> Record:
        seconds = outcomes[entry].value
        return {
            "name": entry.name,
            "setting": entry.setting,
            "target": entry.target,
            "seconds": seconds,
        }

    entries = [entry for entry in (race.ours, *race.peers, race.ceiling) if entry in outcomes]
    results = {f"{each.name} {each.setting}".strip(): outcomes[each] for each in entries if each}
    errors = [f"{name}: {result.error}" for name, result in results.items() if result.error]
    ours = outcomes[race.ours]
    answers = {name: result.answer for name, result in results.items() if result is not ours}
    answers["the reference"] = race.expected() if race.expected else None
    for name, answer in answers.items():
        if answer is not None and not ours.error:
            try:
                race.check(ours.answer, answer)
            except AssertionError as error:
                errors.append(f"the answer differs from that of {name}: {error}"[:600])
    return {
        "name": race.name,
        "bytes": race.nbytes,
        "compression": race.nbytes / race.stored_bytes() if race.stored_bytes else None,
        "seconds": ours.value,
        "peers": earlier["peers"] if earlier else [timed(peer) for peer in race.peers],
        "ceiling": earlier["ceiling"] if earlier else race.ceiling and timed(race.ceiling),
        "errors": errors,
    }
