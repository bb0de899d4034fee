"""An engine's warm actors: the planner with its readers, and idle consumer actors."""

import contextlib
import itertools
import threading
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from tilestream.actors.host import Host
from tilestream.actors.inbox import planner_lost
from tilestream.actors.line import Line
from tilestream.actors.parcel import Failure
from tilestream.actors.planner import Planner
from tilestream.actors.runtime import Actor, Lost, Runtime
from tilestream.core.errors import JobError, TilestreamWarning
from tilestream.engine.routing import ASKED_FOR, route_of
from tilestream.engine.settings import Settings
from tilestream.planner.devices import Route
from tilestream.planner.plan import Capacity, Demand, Plan, make_plan
from tilestream.readers.peeking import Peeked, let_read
from tilestream.transforms.pipeline import Pipeline


class Crew:
    MAX_IDLE_HOSTS = 8

    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        self.runtime, self.settings = runtime, settings
        self.job_numbers = itertools.count()
        self._lock = threading.Lock()
        self._idle_hosts: list[Actor] = []
        self._warned: set[str] = set()
        self._unchanging = runtime.private and not any(node.gpus for node in runtime.nodes())
        self._capacity: Capacity | None = None
        """Kept where it is unchanging, so that a plan needs no word with the planner."""
        self._start_planner()
        if settings.device == "gpu":
            offer = self._ask("offer", Route(wanted=True, required=ASKED_FOR))
            if isinstance(offer, Failure):
                self.close()
                raise offer.error()

    def plan(self, pipeline: Pipeline, demand: Demand, paths: tuple[str, ...]) -> Plan:
        route = route_of(pipeline, demand, self.settings.device)
        alive = not (self._ended.done() or self.planner.broken)
        # Not asking spares a round trip. A job that needs a GPU asks, to be refused.
        if self._capacity and not route.required and alive:
            return make_plan(pipeline.geometry, demand, self._capacity)
        plan: Plan | Failure = self._ask("plan", pipeline.geometry, demand, route, paths)
        if isinstance(plan, Failure):
            raise plan.error()
        if self._unchanging:
            self._capacity = plan.capacity
        for warning in sorted(set(plan.warnings) - self._warned):
            self._warned.add(warning)
            warnings.warn(f"{warning} The job runs without it.", TilestreamWarning, stacklevel=2)
        return plan

    def peeking(self, pipeline: Pipeline) -> Pipeline:
        """The same, without shipping its pixels if the readers can fetch them from this process."""
        if self.runtime.head_pid and (source := Peeked.of(pipeline.source)):
            let_read(self.runtime.head_pid)
            if self._ask("can_read", source.pid, int(source.origins[0])):
                return pipeline.on(source)
        return pipeline

    def unseen_by(self, path: str) -> str | None:
        node: str | None = self._ask("unseen_by", path)
        return node

    def _ask(self, method: str, *args: Any, last_try: bool = False) -> Any:
        """A job after a planner's death begins with such a question, so this replaces it."""
        with self._lock:
            planner, started = self.planner, self._started
        try:
            started.result()
            return planner.call(method, *args).result()
        except Lost as error:
            if last_try:
                raise planner_lost(error) from None
        with self._lock:
            if self.planner is planner:
                self.runtime.kill(planner.actor)
                self._start_planner()
        return self._ask(method, *args, last_try=True)

    def check_resources(self, requests: Sequence[Mapping[str, Any]]) -> None:
        """Refuse actors that cannot all be placed at once: those that were would wait forever."""
        needs = [_amounts(options) for options in requests]
        if not any(needs) or self.runtime.in_process:
            return
        nodes = [Counter(node.resources) for node in self.runtime.nodes()]
        total, available = sum(needs, Counter[str]()), sum(nodes, Counter[str]())
        if not (total <= available and all(any(need <= node for node in nodes) for need in needs)):
            raise JobError(
                f"The job's consumers need {dict(total)} at once, but the cluster has "
                f"{ {name: available[name] for name in total} } over {len(nodes)} nodes. "
                "Ask for fewer actors or resources."
            )

    def hire(self, resources: Mapping[str, Any]) -> Actor:
        with self._lock:
            if self._idle_hosts and not resources:
                return self._idle_hosts.pop()
        # Beside the caller, a consumer sees the same disks, and lives as long.
        node = None if resources else self.runtime.this_node()
        return self.runtime.spawn(Host, node=node, **resources)

    def dismiss(self, host: Actor, reusable: bool) -> None:
        with self._lock:
            if reusable and len(self._idle_hosts) < self.MAX_IDLE_HOSTS:
                self._idle_hosts.append(host)
                return
        self.runtime.kill(host)

    def close(self) -> None:
        if self.runtime.in_process:  # on Ray, readers die with the planner that made them
            with contextlib.suppress(Lost):
                self.planner.call("stop").result()
        for actor in (self.planner.actor, *self._idle_hosts):
            self.runtime.kill(actor)

    def _start_planner(self) -> None:
        runtime = self.runtime
        actor = runtime.spawn(Planner, runtime, self.settings.workers, node=runtime.this_node())
        self.planner = Line(runtime, actor, concurrent=True)
        self._started, self._ended = self.planner.call("start"), self.planner.call("linger")
        if runtime.folder:
            self.planner.start(self._started.result)


def _amounts(options: Mapping[str, Any]) -> Counter[str]:
    named = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}
    amounts = {name: options.get(option, 0) for name, option in named.items()}
    return +Counter(amounts | dict(options.get("resources", {})))
