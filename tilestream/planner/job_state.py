"""The scheduling state of one job."""

import bisect
import itertools
import math
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from typing import Any

from tilestream.planner import protocol as p
from tilestream.planner.credit import Ledger
from tilestream.planner.leases import Lease, Readers, Step
from tilestream.planner.outlet import Outlet

MAX_FAILURES = 4
"""How often one partition may fail, or kill its reader, before the job fails."""
MERGE_BYTES = 2**22
"""States that are worth a message of their own. Fewer go with the next progress report."""


class JobState:
    """What is still owed to whom. Commands are appended to `out`, which the scheduler drains."""

    def __init__(self, job: int, rules: p.JobRules, readers: Readers, out: list[p.Command]) -> None:
        self.job, self.rules, self._readers, self._out = job, rules, readers, out
        self._only = rules.only
        self.ledger = Ledger(rules.budget)
        self.failures: Counter[int] = Counter()
        self.starved = False
        """Whether a reader stands ready, but has no credit."""
        self._sizes: list[tuple[int, ...]] = []
        self._sealed = False
        self._largest = 0
        self._growth = 0.0 if rules.prepared else 1.0
        """The most that a message has outgrown its plan by, once one has been seen."""
        self._outlets = [Outlet(each, self._sizes, self.ledger) for each in rules.outlets]
        self._ordered = [outlet for outlet in self._outlets if outlet.rules.ordered]
        self._reduces = rules.fused or any(each.reduces for each in rules.outlets)
        self._pending: deque[int] = deque()
        self._leases: dict[int, Lease] = {}
        self._ready: dict[int, Lease] = {}
        """Leases with steps still to be given: at least all of those whose reader has room."""
        self._parts: dict[int, Any] = {}
        self._merged = rules.merged
        self._unmerged: dict[int, int] = {}
        self._unmerged_bytes = 0
        self._committed: set[int] = set()

    @property
    def complete(self) -> bool:
        return self._sealed and len(self._committed) == len(self._sizes)

    @property
    def awaits_merging(self) -> bool:
        """Whether the job's end or its readers could be held up by states that wait."""
        all_made = self._merged + len(self._unmerged) == len(self._sizes)
        return all_made or self._unmerged_bytes >= min(self.rules.budget // 4, MERGE_BYTES)

    def handle(self, event: p.JobEvent) -> None:
        match event:
            case p.Pulled(_, outlet, taker):
                self._commit(self._outlets[outlet].release(taker))
                self._outlets[outlet].wait(taker)
            case p.Merged(_, count):
                for partition in range(self._merged, count):
                    self._unmerged_bytes -= self._unmerged.pop(partition, 0)
                    self._merged += 1
                    self._commit(partition)
            case p.PartialMade(_, partition, partial, nbytes):
                self._accept_partial(partition, partial, nbytes)
            case p.PartShipped(_, partition, part) if partition in self._parts:
                self._parts[partition] = part
            case p.PartitionsAdded(_, sizes, last):
                self._add(sizes)
                self._sealed = last
            case p.TakerLeft(_, outlet, taker, None):
                self._commit(self._outlets[outlet].release(taker))
            case p.TakerLeft(_, outlet, taker, int(skip)):
                self._outlets[outlet].take_back(taker, skip)
            case p.DeliveryLost(_, outlet, taker):
                self._rewind(self._outlets[outlet].lose_held(taker))
            case p.TakerLost(_, outlet, taker, saved):
                self._replay(self._outlets[outlet], taker, saved)
            case p.GpusLost():
                self._only = ()
            case p.PartialLost(_, partition) if partition in self._unmerged:
                self._unmerged_bytes -= self._unmerged.pop(partition)
                self.retry(partition)

    def serve(self) -> None:
        """Hand waiting messages to waiting takers, and ask for the parts that come next."""
        for index, outlet in enumerate(self._outlets):
            for taker, delivery in outlet.serve(self._sealed):
                self._out.append(p.Deliver(self.job, index, taker, delivery))
        if self.rules.shipped:
            for partition in itertools.islice(self._pending, len(self._readers) + 1):
                if partition not in self._parts:
                    self._parts[partition] = None
                    self._out.append(p.ShipPart(self.job, partition))

    def issue(self) -> bool:
        """Give one reader one step, if work, a reader and credit are all at hand."""
        self.starved = False
        if (lease := self._ready_lease() or self._new_lease()) is None:
            return False
        partition, reader, sizes = lease.partition, lease.reader, self._sizes[lease.partition]
        nbytes = math.ceil(sizes[lease.issued] * max(self._growth, 1))
        if not self._has_credit(partition, nbytes):
            self.starved = True
            return False
        part = None
        if not lease.issued:
            self._pending.popleft()
            self._leases[partition] = self._ready[partition] = reader.leases[self.job] = lease
            part = self._parts.pop(partition, None)
        step = self._readers.start(lease, self.ledger.take(partition, nbytes))
        if last := lease.issued == len(sizes):
            del self._ready[partition], reader.leases[self.job]
        key, failures = (partition, step.message), self.failures[partition]
        self._out.append(p.Read(step.number, reader.number, self.job, key, last, failures, part))
        return True

    def wake(self, lease: Lease) -> None:
        """Its reader has room again."""
        self._ready[lease.partition] = lease

    def is_live(self, lease: Lease) -> bool:
        return self._leases.get(lease.partition) is lease

    def step_done(self, step: Step, done: p.StepDone) -> None:
        lease, partition = step.lease, step.lease.partition
        if self.is_live(lease):
            self.ledger.resize(step.credit, done.nbytes)
            if self.rules.prepared:
                growth = done.nbytes / self._sizes[partition][step.message]
                self._growth = max(self._growth, growth, 1)
            for outlet in self._outlets:
                outlet.offer(p.Delivery((partition, step.message), done.payload), step.credit)
            if self.rules.fused and step.message + 1 == len(self._sizes[partition]):
                self._accept_partial(partition, done.partial, done.partial_bytes)
            lease.returned += 1
            if lease.returned == len(self._sizes[partition]):
                del self._leases[partition]
                self._requeue(partition)  # if something of it was lost meanwhile
        self.step_over(step)

    def step_over(self, step: Step) -> None:
        step.lease.steps.remove(step)
        self.ledger.release(step.credit)

    def blame(self, partition: int, cause: Any, transient: bool) -> bool:
        """Count a failure. Returns whether it is the end of the job."""
        self.failures[partition] += 1
        if fatal := not transient or self.failures[partition] >= MAX_FAILURES:
            self._out.append(p.Fail(self.job, partition, cause, self.failures[partition]))
        return fatal

    def retry(self, partition: int) -> None:
        if self._ordered:
            self._rewind([partition])
        else:
            self._revoke(partition)

    def close(self) -> None:
        for lease in self._leases.values():
            lease.reader.leases.pop(self.job, None)

    def _add(self, sizes: Sequence[tuple[int, ...]]) -> None:
        added = range(len(self._sizes), len(self._sizes) + len(sizes))
        self._sizes += sizes
        self._largest = max([self._largest, *map(max, sizes)])
        if not self.rules.merged and not any(outlet.taken for outlet in self.rules.outlets):
            self._pending.extend(added)
            return
        self._pending.extend(filter(self._is_owed, added))
        for partition in added:
            self._commit(partition)

    def _ready_lease(self) -> Lease | None:
        while self._ready:
            lease = self._ready[min(self._ready) if self._ordered else next(iter(self._ready))]
            if lease.reader.has_room:
                return lease
            del self._ready[lease.partition]
        return None

    def _new_lease(self) -> Lease | None:
        anywhere: tuple[str | None, ...] = (*self.rules.near, None)
        places = self._only or anywhere
        if not self._pending or (reader := self._readers.least_busy(places)) is None:
            return None
        partition, pool = self._pending[0], len(self._readers)
        if self.rules.shipped and self._parts.get(partition) is None:
            return None
        # States are merged in order, so those that wait for an earlier one must be bounded.
        if self._unmerged_bytes >= self.rules.budget and partition >= self._merged + pool:
            return None
        # The last partitions go to whoever is free first, not into line behind a slow step.
        at_work = any(step.lease.job == self.job for step in reader.steps.values())
        if at_work and len(self._pending) <= pool:
            return None
        return Lease(self.job, partition, reader)

    def _has_credit(self, partition: int, nbytes: int) -> bool:
        if not self._growth:  # the first message goes alone, to show how big they are
            nbytes = self.rules.budget + 1
        if not self._ordered:
            return self.ledger.admits(nbytes)
        head = min(outlet.head()[0] for outlet in self._ordered)
        reserve = math.ceil(self._largest * self._growth)
        return self.ledger.admits_in_order(nbytes, partition, head, reserve)

    def _has_partial(self, partition: int) -> bool:
        return partition < self._merged or partition in self._unmerged

    def _accept_partial(self, partition: int, partial: Any, nbytes: int) -> None:
        if not self._has_partial(partition):
            self._unmerged[partition] = nbytes
            self._unmerged_bytes += nbytes
            self._out.append(p.Merge(self.job, partition, partial))

    def _commit(self, partition: int | None) -> None:
        if partition is None or partition in self._committed:
            return
        messages = len(self._sizes[partition])
        merged = partition < self._merged or not self._reduces
        if merged and all(outlet.used[partition] == messages for outlet in self._outlets):
            self._committed.add(partition)
            self._out.append(p.Commit(self.job, partition))

    def _replay(self, outlet: Outlet, taker: p.Taker, saved: frozenset[p.Key]) -> None:
        held = outlet.holding(taker)
        lost = outlet.lose_taker(
            taker, lambda key: key in saved or (outlet.rules.reduces and self._has_partial(key[0]))
        )
        self._committed -= lost
        self._commit(held)
        self._rewind(lost)

    def _rewind(self, partitions: Iterable[int]) -> None:
        """Go back for earlier partitions. What was read since must give up its readers and room."""
        again = {*partitions, *self._leases}
        for outlet in self._outlets:
            again |= outlet.clear()
        self._parts.clear()
        for partition in sorted(again, reverse=True):
            self._revoke(partition)

    def _revoke(self, partition: int) -> None:
        if lease := self._leases.pop(partition, None):
            self._ready.pop(partition, None)
            if lease.reader.leases.get(self.job) is lease:
                del lease.reader.leases[self.job]
            for step in lease.steps:
                self.ledger.abandon(step.credit)
        self._requeue(partition)

    def _is_owed(self, partition: int) -> bool:
        keys = [(partition, number) for number in range(len(self._sizes[partition]))]
        lacking = any(outlet.lacks(key) for outlet in self._outlets for key in keys)
        return lacking or (self.rules.fused and not self._has_partial(partition))

    def _requeue(self, partition: int) -> None:
        if self._is_owed(partition):
            at = bisect.bisect_left(self._pending, partition)
            if at == len(self._pending) or self._pending[at] != partition:
                self._pending.insert(at, partition)
