"""The planner actor: it feeds events to the scheduler and carries out its commands.

Tiles and big states pass through it as references only. It makes the calls that return them,
so it owns them, and they outlive the reader that made them.
"""

import asyncio
import contextlib
import time
from collections import defaultdict
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from tilestream.actors.answering import Answering
from tilestream.actors.background import Background
from tilestream.actors.gpus import Gpus
from tilestream.actors.metrics import Metrics
from tilestream.actors.parcel import CANCELLED, Failure, Parcel
from tilestream.actors.pool import SILENCE_SECONDS, Member, ReaderPool
from tilestream.actors.reader import Order
from tilestream.actors.record import Holder, News, Record
from tilestream.actors.runtime import Lost, Runtime
from tilestream.actors.tuning import keep_freed_memory
from tilestream.actors.wire import LINE_BYTES
from tilestream.core.errors import SourceError
from tilestream.core.geometry import Geometry
from tilestream.planner import protocol as p
from tilestream.planner.devices import Offer, Route
from tilestream.planner.placement import place
from tilestream.planner.plan import Demand, Plan, make_plan
from tilestream.planner.scheduler import Scheduler
from tilestream.readers import peeking

TICK_SECONDS = 0.5
POLL_SECONDS = 0.1
GRACE_SECONDS = 1.0
"""How long a reader may go on with a step of a closed job before it is replaced."""


class Planner(Answering):
    concurrent = True

    def __init__(self, runtime: Runtime, workers: int | None) -> None:
        super().__init__(runtime)
        self._scheduler = Scheduler()
        self._background = Background(self._fail_all)
        self._pool = ReaderPool(runtime, workers, self._handle, self._background)
        self._gpus = Gpus(runtime, self._pool)
        self._records: defaultdict[int, Record] = defaultdict(Record)
        self._ended: dict[int, Failure | None] = {}
        """How each job ended, for the calls that come late."""
        self._metrics = None if runtime.private else Metrics()  # nothing could collect them
        if not runtime.in_process:
            keep_freed_memory()
        self._orphaned: set[int] = set()
        self._never = asyncio.Event()
        """It holds the call that waits on it, which asyncio would let be collected."""

    async def start(self) -> str | None:
        await self._pool.refresh()
        self._background.start(self._watch())
        return self._open_line()

    async def linger(self) -> None:
        """Never returns, so the call's failure tells of this actor's death."""
        await self._never.wait()

    async def stop(self) -> None:
        self._pool.close()

    async def plan(
        self, geometry: Geometry, demand: Demand, route: Route, paths: tuple[str, ...]
    ) -> Plan | Failure:
        if isinstance(capacity := await self._pool.capacity(paths), Failure):
            return capacity
        if (offer := await self.offer(route)) is None:
            return make_plan(geometry, demand, capacity)
        if isinstance(offer, Failure):
            return offer
        return place(geometry, demand, capacity, route, offer)

    async def offer(self, route: Route) -> Offer | Failure | None:
        return await self._gpus.offer(route)

    async def unseen_by(self, path: str) -> str | None:
        """The name of a node that does not see the path, if there is one."""
        sights = await self._pool.survey((path,))
        return next((node.name for node, sight in sights if sight.missing), None)

    async def can_read(self, pid: int, address: int) -> bool:
        """Whether it, and so its readers on this machine, may read that memory of the caller's."""
        return peeking.can_read(pid, address)

    async def submit(
        self, job: int, rules: p.JobRules, plan: Plan, spec: list[Any], streams: int
    ) -> News | None:
        if job in self._ended:  # cancelled so soon that its `close` overtook this call
            return None
        record = self._records[job]
        record.plan, record.spec, record.streams = plan, spec[0], streams
        self._handle(p.JobOpened(job, rules))
        record.state = self._scheduler.jobs[job]
        record.opened.set()
        sizes = [plan.message_bytes(each) if rules.outlets else (0,) for each in plan.partitions]
        if self._pool.failure:
            self._end(job, self._pool.failure)
        self._end_if_abandoned(job)
        self._handle(p.PartitionsAdded(job, sizes))
        return await self.poll(job, [])

    async def poll(self, job: int, events: list[p.JobEvent]) -> News | None:
        """Take the caller's events, and wait a little for something that it must act on."""
        if job in self._ended:
            return None
        record = self._records[job]
        await self.tell(*events)
        if not record.urgent.is_set() and not record.state.complete:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await record.urgent.wait()
        return record.news()

    async def tell(self, *events: p.JobEvent) -> None:
        for event in events:
            self._handle(event)

    async def close(self, job: int, failure: Failure | None) -> None:
        """The caller's last word on a job."""
        self._end(job, failure)
        self._ended[job] = self._records.pop(job).failure

    async def pull(
        self,
        pulled: p.Pulled,
        holder: Holder | None,
        lost: bool,
        partial: tuple[int, Parcel] | None,
    ) -> p.Delivery | Failure | None:
        """The taker's next message, None at the end, or why there will be none."""
        job, outlet, taker = pulled.job, pulled.outlet, pulled.taker
        if job in self._ended:
            return self._ended[job]
        record = self._records[job]
        await record.opened.wait()
        if record.closed:
            return record.failure
        if holder:
            record.holders[taker] = holder
        if partial:
            self._handle(p.PartialMade(job, *partial, partial[1].nbytes))
        if lost:
            self._handle(p.DeliveryLost(job, outlet, taker))
        answer = record.pulls[taker] = asyncio.Future[p.Delivery | Failure | None]()
        self._handle(pulled)
        if (delivery := await answer) is None and taker in record.holders:
            # A stream ends well only if no other has died with frames that it will never use.
            del record.holders[taker]
            await self._check_holders(job, record)
            return record.failure
        return delivery

    async def leave(self, left: p.TakerLeft, stream: int) -> None:
        if left.job not in self._ended:
            record = self._records[left.job]
            record.holders.pop(left.taker, None)
            record.left_streams.add(stream)
            self._handle(left)
            self._end_if_abandoned(left.job)

    def _handle(self, event: p.Event) -> None:
        for command in self._scheduler.handle(event):
            record = self._records[command.job]
            match command:
                case p.Read():
                    self._read(command, record)
                case p.Deliver(_, _, taker, delivery):
                    if delivery:  # the outlet holds it until the taker is done
                        delivery = replace(delivery, payload=self._runtime.lend(delivery.payload))
                    record.pulls.pop(taker).set_result(delivery)
                case p.Merge(_, partition, partial):
                    record.partials.append((partition, partial))
                    if record.state.awaits_merging:
                        record.urgent.set()
                case p.ShipPart(_, partition):
                    record.wanted_parts.append(partition)
                    record.urgent.set()
                case p.Commit(_, partition):
                    record.commit(partition)
                case p.Fail(job, partition, cause, failures):
                    frames = str(record.plan.partitions[partition])
                    record.failure = _explained(cause, frames, failures)
                    self._background.start(self._end_soon(job, record.failure))
        for job, state in self._scheduler.jobs.items():
            self._records[job].note_starvation(state.starved)

    def _read(self, read: p.Read, record: Record) -> None:
        member, (partition, number) = self._pool.members[read.reader], read.key
        start = None if number else (record.plan.partitions[partition], record.plan.tiling)
        spec = None if read.job in member.jobs else record.spec
        member.jobs.add(read.job)
        if len(self._scheduler.readers.all[read.reader].steps) == 1:
            member.heard = time.monotonic()
        gpu, loan = record.plan.gpu, None
        if spec and gpu and member.seat and member.label in gpu.labels:
            loan = member.seat, gpu
        order = Order(read.job, start, read.last, read.failures, loan)
        bulky = bool(record.state.rules.outlets) or record.largest_state > LINE_BYTES
        step = member.line.call("step", order, spec, read.part, returns=3, bulky=bulky)
        self._background.start(self._await_step(read, record, member, step))

    async def _await_step(
        self, read: p.Read, record: Record, member: Member, step: Future[Any]
    ) -> None:
        try:
            outcome, message, partial = await asyncio.wrap_future(step)
        except Lost as error:
            cause = await self._pool.cause_of_death(member, error)
            death = Failure(f"its reader on {member.node.name} died. Ray says: {cause}")
            self._pool.lose(member, death)
            return
        member.heard = time.monotonic()
        if isinstance(outcome, Failure):
            if outcome.kind is SourceError and len(self._pool.nodes) > 1:
                outcome = replace(outcome, message=f"On {member.node.name}: {outcome.message}")
            self._handle(p.StepFailed(read.step, outcome, outcome.transient))
            return
        if self._metrics:
            self._metrics.step_done(outcome)
        record.bytes_read += outcome.bytes_read
        record.retilings += outcome.retilings
        record.largest_state = max(record.largest_state, outcome.partial_bytes)
        for activity, seconds in outcome.seconds.items():
            record.seconds_in[activity] += seconds
        record.by_reader[member.name] += read.last
        partial = outcome.small_partial or partial
        self._handle(
            p.StepDone(read.step, message, outcome.message_bytes, partial, outcome.partial_bytes)
        )

    async def _end_soon(self, job: int, failure: Failure) -> None:
        """`_end`, once the commands in hand have been carried out."""
        if job in self._records:
            self._end(job, failure)

    def _end(self, job: int, failure: Failure | None) -> None:
        record = self._records[job]
        if record.closed:
            return
        record.closed, record.failure = True, record.failure or failure
        if self._metrics and record.opened.is_set():
            outcome = "failed" if record.failure else "done"
            outcome = "cancelled" if record.failure == CANCELLED else outcome
            self._metrics.job_ended(outcome, record.state.failures.total())
        self._handle(p.JobClosed(job))
        while record.pulls:
            record.pulls.popitem()[1].set_result(record.failure)
        record.opened.set()
        record.urgent.set()
        for member in self._pool.members.values():
            if job in member.jobs:
                member.jobs.remove(job)
                member.line.call("forget", job, bulky=not member.line.listening)

    def _end_if_abandoned(self, job: int) -> None:
        record = self._records[job]
        everyone_left = record.streams and len(record.left_streams) == record.streams
        if everyone_left and not record.holders and not record.state.complete:
            self._end(job, CANCELLED)

    def _fail_all(self, error: BaseException) -> None:
        for job in list(self._records):
            self._end(job, Failure.of(error))

    async def _check_holders(self, job: int, record: Record) -> None:
        for taker, holder in list(record.holders.items()):
            state = await asyncio.to_thread(self._runtime.probe, holder.beacon, SILENCE_SECONDS)
            # Silence is no proof: the user may have stopped that process in a debugger.
            if state == "dead" and taker in record.holders and not record.closed:
                lost = f"The process that held stream {holder.stream} died, and its frames with it."
                self._end(job, Failure(lost))
        record.probing = False

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            try:
                await self._look_around()
            except Exception as error:  # later jobs must not go unwatched
                self._fail_all(error)

    async def _look_around(self) -> None:
        await self._pool.refresh()
        self._watch_readers()
        if self._metrics:
            jobs = self._scheduler.jobs.values()
            queued = sum(each.ledger.used for each in jobs)
            self._metrics.tick(len(jobs), len(self._scheduler.readers), queued)
        for job, record in list(self._records.items()):
            if self._pool.hopeless:
                self._end(job, self._pool.hopeless)
            elif record.holders and not record.probing:
                record.probing = True
                self._background.start(self._check_holders(job, record))
            if job in self._scheduler.jobs:
                self._watch_gpus(job, record)

    def _watch_gpus(self, job: int, record: Record) -> None:
        gpu = record.plan.gpu
        if not gpu or any(each.label in gpu.labels for each in self._pool.members.values()):
            return
        if gpu.route.required:
            gone = f"{gpu.route.required}, but the job's GPUs have left the cluster."
            self._end(job, Failure(gone))
        else:
            self._handle(p.GpusLost(job))

    def _watch_readers(self) -> None:
        now, orphaned = time.monotonic(), set()
        for reader in [each for each in self._scheduler.readers.all.values() if each.steps]:
            member, step = self._pool.members[reader.number], next(iter(reader.steps.values()))
            if now - member.heard < GRACE_SECONDS:
                continue
            if step.lease.job in self._scheduler.jobs:
                self._pool.check_on(member)
            elif step.number in self._orphaned:
                self._pool.lose(member, None)
            else:
                orphaned.add(step.number)
        self._orphaned = orphaned


def _explained(cause: Failure, frames: str, failures: int) -> Failure:
    if cause.kind is not Failure.kind or failures == 1:
        return cause
    return replace(
        cause, message=f"Reading {frames} failed {failures} times. The last time, {cause.message}"
    )
