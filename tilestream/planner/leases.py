"""Who is reading what."""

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
        self._by_load: list[dict[int, Reader]] = [{} for _ in range(DEPTH + 1)]
        self._issued = 0

    def __len__(self) -> int:
        return len(self.all)

    def add(self, number: int) -> None:
        if number not in self.all:
            self.all[number] = self._by_load[0][number] = Reader(number)

    def remove(self, reader: Reader) -> None:
        del self.all[reader.number], self._by_load[len(reader.steps)][reader.number]
        for number in reader.steps:
            del self.steps[number]

    def least_busy(self) -> Reader | None:
        for readers in self._by_load[:DEPTH]:
            for reader in readers.values():
                return reader
        return None

    def start(self, lease: Lease, credit: Credit) -> Step:
        self._issued += 1
        step, reader = Step(self._issued, lease, lease.issued, credit), lease.reader
        del self._by_load[len(reader.steps)][reader.number]
        self.steps[step.number] = reader.steps[step.number] = step
        self._by_load[len(reader.steps)][reader.number] = reader
        lease.issued += 1
        lease.steps.append(step)
        return step

    def finish(self, number: int) -> Step | None:
        """None for a step that was answered before, or whose reader is gone."""
        if step := self.steps.pop(number, None):
            reader = step.lease.reader
            del self._by_load[len(reader.steps)][reader.number], reader.steps[number]
            self._by_load[len(reader.steps)][reader.number] = reader
        return step
