"""A run's records as Markdown tables, which also read well in a terminal."""

import statistics
from collections.abc import Sequence

from benchmarks.timing import Record

MISSED = "**missed**"


def best_peers(race: Record) -> dict[str, Record]:
    """Each peer at its fastest setting."""
    timed = [peer for peer in race["peers"] if peer["seconds"]]
    names = dict.fromkeys(peer["name"] for peer in timed)
    return {
        name: min((peer for peer in timed if peer["name"] == name), key=lambda p: p["seconds"])
        for name in names
    }


def ratios(records: Sequence[Record], peer: str) -> dict[str, float]:
    """By race: our speed as a multiple of this peer's."""
    return {
        race["name"]: best_peers(race)[peer]["seconds"] / race["seconds"]
        for race in records
        if race.get("seconds") and peer in best_peers(race)
    }


def summary(records: Sequence[Record], peer: str) -> str:
    if len(found := ratios(records, peer)) < 2:
        return ""
    worst = min(found, key=found.__getitem__)
    return (
        f"Against {peer}, the geometric mean of {len(found)} cells is "
        f"**{statistics.geometric_mean(found.values()):.1f}x**. "
        f"The worst cell is `{worst}`, at **{found[worst]:.1f}x**."
    )


def hardware(machine: Record) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return (
        f"{machine['cores']} cores of {machine['cpu']}, {machine['memory'] / 2**30:.0f} GiB of "
        f"memory, {machine['system']}. Reading from the page cache on all cores: "
        f"{machine['read_bandwidth'] / 1e9:.1f} GB/s. {versions}."
    )


def tables(records: Sequence[Record]) -> str:
    races = [_race_row(record) for record in records if "seconds" in record]
    figures = [_figure_row(record) for record in records if "value" in record]
    heads = ["Cell", "Packed", "Time", "GB/s", "Of the ceiling", "Against peers (target)"]
    parts = [_table(heads, races), _table(["Figure", "Value", "Target"], figures)]
    return "\n\n".join(filter(None, parts))


def _race_row(race: Record) -> list[str]:
    if not (seconds := race["seconds"]):
        return [race["name"], "", "failed", "", "", ""]

    def verdict(other: Record) -> str:
        return "" if other["seconds"] / seconds >= other["target"] else f" {MISSED}"

    def against(peer: Record) -> str:
        notes = filter(None, [peer["setting"], peer["target"] != 1 and f"{peer['target']:.3g}x"])
        note = f" ({text})" if (text := "; ".join(notes)) else ""
        return f"{_rounded(peer['seconds'] / seconds)}x {peer['name']}{note}{verdict(peer)}"

    share = ""
    if (ceiling := race["ceiling"]) and ceiling["seconds"]:
        goal = f" ({ceiling['target']:.0%})" if ceiling["target"] else ""
        share = f"{ceiling['seconds'] / seconds:.0%} of {ceiling['name']}{goal}{verdict(ceiling)}"
    packed = race["compression"]
    return [
        race["name"],
        f"{packed:.1f}x" if packed and packed > 1.05 else "",
        f"{seconds * 1e3:.0f} ms",
        _rounded(race["bytes"] / seconds / 1e9),
        share,
        ", ".join(map(against, best_peers(race).values())),
    ]


def _figure_row(figure: Record) -> list[str]:
    value, most, least = figure["value"], figure["at_most"], figure["at_least"]
    if value is None:
        return [figure["name"], "failed", ""]
    goals = [f"{word} {goal:g}" for word, goal in [("at least", least), ("at most", most)] if goal]
    missed = (most is not None and value > most) or (least is not None and value < least)
    target = ", ".join(goals) + (f" {MISSED}" if missed else "")
    return [figure["name"], f"{_rounded(value)} {figure['unit']}".strip(), target]


def _rounded(value: float) -> str:
    return f"{value:.0f}" if value >= 20 else f"{value:.1f}" if value >= 2 else f"{value:.2f}"


def _table(heads: list[str], rows: list[list[str]]) -> str:
    if not rows:
        return ""
    columns = [column for column in zip(heads, *rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns[:-1]] + [3]
    lines = [list(line) for line in zip(*columns, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "| "
        + " | ".join(text.ljust(width) for text, width in zip(line, widths, strict=True))
        + " |"
        for line in lines
    )
