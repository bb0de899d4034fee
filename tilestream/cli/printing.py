"""Results in a few words each, for a person or as JSON."""

import json
import math
import os
from collections.abc import Iterable
from typing import Any

import click
import numpy as np

from tilestream.cli.task import Task
from tilestream.core.shapes import Array
from tilestream.core.sizes import format_size
from tilestream.dataset.summary import format_shape, printable
from tilestream.planner.report import Report
from tilestream.results.labelled import Results, is_table, leaves, members


def print_json(value: Any) -> None:
    click.echo(json.dumps(_strict(value), indent=2, default=str))


def print_rows(rows: Iterable[tuple[str, str]]) -> None:
    rows = list(rows)
    width = max(len(label) for label, _ in rows)
    click.echo("\n".join(printable(f"{label:<{width}}  {text}") for label, text in rows))


def print_outcome(task: Task, results: Results, report: Report, as_json: bool) -> None:
    files = {
        name: each.path for name, each in (("output", task.output), ("plot", task.plot)) if each
    }
    if as_json:
        figures = {"frames": report.frames, "nbytes": report.nbytes, "seconds": report.seconds}
        print_json({"results": _digest(results), **figures, "retries": report.retries, **files})
        return
    parts = (leaf for name, result in results.items() for leaf in leaves(name, result))
    print_rows((path, _in_words(value)) for path, value in parts if value is not None)
    click.echo(f"\n{pace(report)}")
    for path in files.values():
        click.echo(f"Saved {path}")


def pace(report: Report) -> str:
    frames = f"{report.frames:,} frame{'s' * (report.frames != 1)}"
    retries = f", after {report.retries} retries" * bool(report.retries)
    return f"Read {frames} ({format_size(report.nbytes)}) in {report.seconds:.2f} s{retries}."


def _digest(value: Any) -> Any:
    if (parts := members(value)) is not None:
        return {name: _digest(part) for name, part in parts.items()}
    if is_table(value):
        return {"rows": value.num_rows, "columns": value.column_names}
    if isinstance(value, np.ndarray):
        return {"shape": value.shape, "dtype": value.dtype.name, **_figures(value)}
    return value


def _figures(array: Array) -> dict[str, Any]:
    """Of the finite values. For whole numbers, the total is exact."""
    if array.dtype.kind not in "biufc" or not (finite := array[np.isfinite(array)]).size:
        return {}
    if array.dtype.kind == "c":
        return {"total": complex(finite.sum())}
    low, high = finite.min().item(), finite.max().item()
    if array.dtype.kind == "f":
        return {"min": low, "max": high, "total": float(finite.sum(dtype=np.float64))}
    wide = finite.astype(np.uint64 if array.dtype.kind == "u" else np.int64)
    total = (int((wide >> 32).sum()) << 32) + int((wide & 0xFFFFFFFF).sum())  # neither half wraps
    return {"min": low, "max": high, "total": total}


def _in_words(value: Any) -> str:
    if is_table(value):
        return f"{value.num_rows} rows of {', '.join(value.column_names)}"
    if isinstance(value, np.ndarray):
        figures = ", ".join(
            f"{name} {_number(each, 12 if name == 'total' else 6)}"
            for name, each in _figures(value).items()
        )
        return f"{format_shape(value.shape)} {value.dtype}: {figures or 'no finite values'}"
    return os.fspath(value) if isinstance(value, os.PathLike) else _number(value)


def _number(value: Any, digits: int = 12) -> str:
    if isinstance(value, float):
        whole = value.is_integer() and abs(value) < 2**53
        return str(int(value)) if whole else f"{value:.{digits}g}"
    return str(value)


def _strict(value: Any) -> Any:
    """JSON has no NaN, Inf or complex numbers."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, dict):
        return {name: _strict(each) for name, each in value.items()}
    if isinstance(value, complex):
        value = value.real, value.imag
    if isinstance(value, list | tuple):
        return [*map(_strict, value)]
    return None if isinstance(value, float) and not math.isfinite(value) else value
