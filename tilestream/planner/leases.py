"""Who is reading what."""

from collections import OrderedDict, defaultdict
from dataclasses import dataclass, field

from tilestream.planner.credit import Credit

DEPTH = 2
"""Steps that a reader is given at once: one to work on, and one to hide the round trip."""


@dataclass(eq=False, slots=True)
class Lease:
    """One attempt at a partition."""

    job: int
    partition: int
    reader: "Reader"
    issued: int = 0
    returned: int = 0
    steps: list["Step"] = field(default_factory=list)
    """Those under way."""


@dataclass(eq=False, slots=True)
class Step:
    number: int
    lease: Lease
    message: int
    credit: Credit


@dataclass(eq=False, slots=True)
class Reader:
    number: int
    places: tuple[str | None, ...]
    """Its node, its GPU if it has one, and None for anywhere."""
    steps: dict[int, Step] = field(default_factory=dict)
    leases: dict[int, Lease] = field(default_factory=dict)
    """By job, the lease that has steps still to be given. A reader holds its decoded chunks."""

    @property
    def has_room(self) -> bool:
        return len(self.steps) < DEPTH


class Readers:
    """The pool, in which the least busy reader is found in constant time."""

    def __init__(self) -> None:
        self.all: dict[int, Reader] = {}
        self.steps: dict[int, Step] = {}
        self._lines: defaultdict[tuple[str | None, int], OrderedDict[int, Reader]]
        """By place and by load: the readers, longest waiting first."""
        self._lines = defaultdict(OrderedDict)
        self._issued = 0

    def __len__(self) -> int:
        return len(self.all)

    def add(self, number: int, node: str, gpu: str) -> None:
        if number not in self.all:
            self.all[number] = Reader(number, (node, gpu, None) if gpu else (node, None))
            self._line_up(self.all[number])

    def remove(self, reader: Reader) -> None:
        self._step_out(reader)
        del self.all[reader.number]
        for number in reader.steps:
            del self.steps[number]

    def least_busy(self, places: tuple[str | None, ...]) -> Reader | None:
        for load in range(DEPTH):
            for place in places:
                for reader in self._lines[place, load].values():
                    return reader
        return None

    def start(self, lease: Lease, credit: Credit) -> Step:
        self._issued += 1
        step, reader = Step(self._issued, lease, lease.issued, credit), lease.reader
        self._step_out(reader)
        self.steps[step.number] = reader.steps[step.number] = step
        self._line_up(reader)
        lease.issued += 1
        lease.steps.append(step)
        return step

    def finish(self, number: int) -> Step | None:
        """None for a step that was answered before, or whose reader is gone."""
        if step := self.steps.pop(number, None):
            reader = step.lease.reader
            self._step_out(reader)
            del reader.steps[number]
            self._line_up(reader)
        return step

    def _line_up(self, reader: Reader) -> None:
        for place in reader.places:
            self._lines[place, len(reader.steps)][reader.number] = reader

    def _step_out(self, reader: Reader) -> None:
        for place in reader.places:
            del self._lines[place, len(reader.steps)][reader.number]
