"""A world of simulated readers, takers and a merging caller around the real scheduler.

Everything that is under way is an action in one pool, from which a seeded generator picks the
next. So every order of events that Ray could produce can occur, as can some that it could not.
"""

import itertools
import random
from collections import Counter, deque
from dataclasses import dataclass, field

from tilestream.planner import protocol as p
from tilestream.planner.job_state import MAX_FAILURES
from tilestream.planner.scheduler import Scheduler


@dataclass
class Trouble:
    """The chance of each mishap, at each opportunity, until `left` of them have happened."""

    chance: float = 0.0
    left: int = 0


@dataclass
class SimulatedJob:
    rules: p.JobRules
    sizes: list
    growth: int
    unannounced: deque
    taken: dict = field(default_factory=dict)
    """By (outlet, taker), the messages in the state of each living taker."""
    folded: dict = field(default_factory=dict)
    """By taker of a reducing outlet, the messages of the partitions that it has not finished."""
    reduced: Counter = field(default_factory=Counter)
    partials: dict = field(default_factory=dict)
    merged: list = field(default_factory=list)
    ended: set = field(default_factory=set)
    committed: set = field(default_factory=set)
    failed: bool = False

    @property
    def keys(self):
        return [(n, m) for n, sizes in enumerate(self.sizes) for m in range(len(sizes))]


class World:
    def __init__(self, seed, readers, trouble=None):
        self.random = random.Random(seed)
        self.trouble = trouble or Trouble()
        self.scheduler = Scheduler()
        self.jobs = {}
        self.events = 0
        self.steps_by_reader = Counter()
        self._actions = []
        self._inboxes = {}
        self._attempts = {}
        self._names = itertools.count()
        for _ in range(readers):
            self._join()

    def submit(self, rules, sizes, takers, growth=1):
        number = len(self.jobs)
        job = self.jobs[number] = SimulatedJob(rules, sizes, growth, deque(sizes))
        self.send(p.JobOpened(number, rules))
        self._later(self._announce, number)
        for outlet, count in enumerate(takers):
            for _ in range(count):
                self._seat(number, outlet)
        return job

    def run(self):
        while self._actions:
            at = self.random.randrange(len(self._actions))
            self._actions[at], self._actions[-1] = self._actions[-1], self._actions[at]
            action, arguments = self._actions.pop()
            action(*arguments)

    def send(self, event):
        self.events += 1
        for command in self.scheduler.handle(event):
            job = self.jobs[command.job]
            match command:
                case p.Read():
                    inbox = self._inboxes[command.reader]
                    inbox.append(command)
                    assert len(inbox) <= 2
                    assert (command.part is not None) == (job.rules.shipped and not command.key[1])
                    self._later(self._read, command.reader)
                case p.Deliver():
                    self._later(self._receive, command)
                case p.ShipPart(number, partition):
                    self._later(self.send, p.PartShipped(number, partition, "part"))
                case p.Merge(number, partition, partial):
                    self._later(self._merge, number, partition, partial)
                case p.Commit(_, partition):
                    job.committed.add(partition)
                case p.Fail(failures=failures):
                    assert failures == MAX_FAILURES
                    job.failed = True

    def _later(self, action, *arguments):
        self._actions.append((action, arguments))

    def _strikes(self):
        if struck := self.trouble.left and self.random.random() < self.trouble.chance:
            self.trouble.left -= 1
        return struck

    def _send_perhaps_twice(self, event):
        self._later(self.send, event)
        if self._strikes():
            self._later(self.send, event)

    def _join(self):
        reader = next(self._names)
        self._inboxes[reader] = deque()
        self.send(p.ReaderJoined(reader))

    def _announce(self, number):
        waiting = self.jobs[number].unannounced
        sizes = [waiting.popleft() for _ in range(self.random.randint(0, len(waiting)))]
        self.send(p.PartitionsAdded(number, sizes, last=not waiting))
        if waiting:
            self._later(self._announce, number)

    def _read(self, reader):
        if not self._inboxes[reader] or self._inboxes[reader][0] is None:
            return
        if self._strikes():
            self._inboxes[reader] = _Dead()
            self._send_perhaps_twice(p.ReaderLost(reader, self.random.choice([None, "crash"])))
            self._later(self._join)
            return
        read = self._inboxes[reader].popleft()
        job, (partition, message) = self.jobs[read.job], read.key
        if not message:
            self._attempts[reader, read.job] = []
        made = self._attempts[reader, read.job]
        if made is None or self._strikes():
            self._attempts[reader, read.job] = None
            self._send_perhaps_twice(p.StepFailed(read.step, "I/O error", transient=True))
            return
        assert made == [(partition, m) for m in range(message)], "steps of two attempts are mixed"
        made.append(read.key)
        self.steps_by_reader[reader] += 1
        nbytes = job.sizes[partition][message] * job.growth
        partial = tuple(made) if read.last and job.rules.fused else None
        self._send_perhaps_twice(p.StepDone(read.step, read.key, nbytes, partial, 10))

    def _seat(self, number, outlet):
        taker = next(self._names)
        self.jobs[number].taken[outlet, taker] = []
        self.jobs[number].folded[taker] = {}
        self._later(self.send, p.Pulled(number, outlet, taker))

    def _receive(self, deliver):
        number, outlet, taker = deliver.job, deliver.outlet, deliver.taker
        job = self.jobs[number]
        if self._strikes():
            del job.taken[outlet, taker]
            self.send(p.TakerLost(number, outlet, taker))
            self._seat(number, outlet)
            return
        if deliver.delivery is None:
            job.ended.add((outlet, taker))
            return
        partition, message = key = deliver.delivery.key
        assert deliver.delivery.payload == key
        if self._strikes():
            self.send(p.DeliveryLost(number, outlet, taker))
        elif job.rules.outlets[outlet].reduces:
            folded = job.folded[taker].setdefault(partition, [])
            folded.append(key)
            if message + 1 == len(job.sizes[partition]):
                self.send(p.PartialMade(number, partition, tuple(folded), 10))
        else:
            job.taken[outlet, taker].append(key)
        self._later(self.send, p.Pulled(number, outlet, taker))

    def _merge(self, number, partition, partial):
        job = self.jobs[number]
        if job.rules.fused and self._strikes():
            self._later(self.send, p.PartialLost(number, partition))
            return
        job.reduced[partition] += 1
        job.partials[partition] = partial
        while len(job.merged) in job.partials:
            job.merged.append(job.partials.pop(len(job.merged)))
        self._later(self.send, p.Merged(number, len(job.merged)))


class _Dead(deque):
    """The inbox of a reader whose death the planner has yet to hear of."""

    def append(self, read):
        pass
