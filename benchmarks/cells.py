"""What a suite is made of: races between tools, and single figures."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Tool = Callable[[], AbstractContextManager[Any]]
"""Starts something that stays warm, such as an engine. Only one tool is alive at a time, so that
idle ones take no CPU, and all the entries that name the same function share it."""


@dataclass(frozen=True)
class Bench:
    size: int
    """Bytes of decoded pixels in an ordinary cell. Tests pass a few MiB."""
    data: Path
    """Where inputs are kept from run to run."""
    scratch: Path
    """For outputs. It is on the same disk as `data`, and removed after the run."""


def no_tool() -> AbstractContextManager[None]:
    return nullcontext()


def close(ours: Any, theirs: Any) -> None:
    """Peers add in float32, so allow an error in proportion to the largest value."""
    ours, theirs = np.nan_to_num(ours), np.nan_to_num(theirs)
    np.testing.assert_allclose(theirs, ours, rtol=0, atol=1e-3 * np.abs(ours).max())


@dataclass(frozen=True, eq=False)
class Entry:
    """One way to do a race's job. An entry that is in several races is timed once."""

    name: str
    """Of several entries with one name, the fastest counts."""
    tool: Tool
    run: Callable[[Any], Any]
    """The timed part. It is given what the tool yields, and opens the input itself."""
    setting: str = ""
    target: float = 1.0
    """For a peer or a ceiling: the least that our speed should be, as a multiple of this one's."""
    before: Callable[[], object] = lambda: None
    """Untimed, before each run."""
    answer: Callable[[Any], Any] = lambda result: result
    """Untimed: turns what `run` returned into something small to compare, or None."""


@dataclass(frozen=True)
class Race:
    name: str
    nbytes: int
    ours: Entry
    peers: Sequence[Entry] = ()
    ceiling: Entry | None = None
    """The least work that the job could be, such as reading its bytes."""
    needs: Sequence[Callable[[], object]] = ()
    """Each makes an input, unless it is already there, and may give its path."""
    stored_bytes: Callable[[], int] | None = None
    expected: Callable[[], Any] | None = None
    """The right answer, found independently. It must agree with ours, as each peer's must."""
    check: Callable[[Any, Any], object] = close
    """Raises AssertionError unless our answer and another agree."""


@dataclass(frozen=True, eq=False)
class Figure:
    """A number that the suite measures in its own way."""

    name: str
    unit: str
    measure: Callable[[Any], float]
    """It is given what the tool yields."""
    tool: Tool = no_tool
    at_most: float | None = None
    at_least: float | None = None
    needs: Sequence[Callable[[], object]] = ()


Cell = Race | Figure
