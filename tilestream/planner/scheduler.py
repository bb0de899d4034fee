"""All of the planner's decisions, behind one method."""

from tilestream.planner import protocol as p
from tilestream.planner.job_state import JobState
from tilestream.planner.leases import Readers


class Scheduler:
    """Takes events and returns commands. It does no I/O and reads no clock.

    Whatever the order of the events, and if those about steps and readers come twice:

    - each message is handed to exactly one living taker of each outlet, and each partition's state
      is given to be merged once, unless reported lost;
    - a job's messages, being read or queued, fit in its budget, or are a single one;
    - a job that waits for credit holds up no other;
    - an event costs the same for any number of readers.
    """

    def __init__(self) -> None:
        self.jobs: dict[int, JobState] = {}
        self.readers = Readers()
        self._out: list[p.Command] = []

    def handle(self, event: p.Event) -> list[p.Command]:
        match event:
            case p.StepDone() | p.StepFailed():
                self._step_returned(event)
            case p.ReaderJoined(reader, node, gpu):
                self.readers.add(reader, node, gpu)
            case p.ReaderLost():
                self._reader_lost(event)
            case p.JobOpened(job, rules):
                self.jobs[job] = JobState(job, rules, self.readers, self._out)
            case p.JobClosed(job):
                self._close(job)
            case _ if event.job in self.jobs:
                self.jobs[event.job].handle(event)
        self._dispatch()
        commands = self._out.copy()
        self._out.clear()
        return commands

    def _dispatch(self) -> None:
        """Serve the jobs in turn until none can go on. The one served last goes to the back."""
        busy = list(self.jobs.values())
        while busy:
            for state in busy:
                state.serve()
            busy = [state for state in busy if state.issue()]
            for state in busy:
                self.jobs[state.job] = self.jobs.pop(state.job)

    def _step_returned(self, event: p.StepDone | p.StepFailed) -> None:
        if (step := self.readers.finish(event.step)) is None:
            return
        lease = step.lease
        for other in lease.reader.leases.values():
            self.jobs[other.job].wake(other)
        if (state := self.jobs.get(lease.job)) is None:
            return
        if isinstance(event, p.StepDone):
            state.step_done(step, event)
            return
        state.step_over(step)
        if not state.is_live(lease):
            return
        if state.blame(lease.partition, event.cause, event.transient):
            self._close(state.job)
        else:
            state.retry(lease.partition)

    def _reader_lost(self, event: p.ReaderLost) -> None:
        if (reader := self.readers.all.get(event.reader)) is None:
            return
        self.readers.remove(reader)
        steps = list(reader.steps.values())
        for step in steps:
            if state := self.jobs.get(step.lease.job):
                state.step_over(step)
        if event.cause is not None and steps:
            suspect = steps[0].lease
            state = self.jobs.get(suspect.job)
            if state and state.blame(suspect.partition, event.cause, transient=True):
                self._close(state.job)
        for lease in [*(step.lease for step in steps), *reader.leases.values()]:
            if (state := self.jobs.get(lease.job)) and state.is_live(lease):
                state.retry(lease.partition)

    def _close(self, job: int) -> None:
        if state := self.jobs.pop(job, None):
            state.close()
