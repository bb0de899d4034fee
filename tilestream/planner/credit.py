"""The bound on a job's queued bytes."""

from collections import Counter
from dataclasses import dataclass

ABANDONED = -1
"""Stands for the partition of a message whose attempt was given up while it was being made."""


@dataclass(eq=False, slots=True)
class Credit:
    """The room of one message, from before it is read until every outlet has handed it over."""

    partition: int
    nbytes: int
    holders: int = 1


class Ledger:
    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.used = 0
        self.peak = 0
        self._open: Counter[int] = Counter()

    def admits(self, nbytes: int) -> bool:
        """Whether a message fits. One that never would may pass an empty queue."""
        return self.used + nbytes <= self.budget or not self._open

    def admits_in_order(self, nbytes: int, partition: int, head: int, reserve: int) -> bool:
        """Later partitions leave `reserve` for the `head`, which is all that can be handed over."""
        if partition > head:
            return self.used + nbytes + reserve <= self.budget
        return self.admits(nbytes) or all(waiting > head for waiting in self._open)

    def take(self, partition: int, nbytes: int) -> Credit:
        credit = Credit(partition, 0)
        self._open[partition] += 1
        self.resize(credit, nbytes)
        return credit

    def resize(self, credit: Credit, nbytes: int) -> None:
        self.used += nbytes - credit.nbytes
        self.peak = max(self.peak, self.used)
        credit.nbytes = nbytes

    def release(self, credit: Credit) -> None:
        credit.holders -= 1
        if not credit.holders:
            self.used -= credit.nbytes
            self._close(credit.partition)

    def abandon(self, credit: Credit) -> None:
        self._close(credit.partition)
        credit.partition = ABANDONED
        self._open[ABANDONED] += 1

    def _close(self, partition: int) -> None:
        self._open[partition] -= 1
        if not self._open[partition]:
            del self._open[partition]
