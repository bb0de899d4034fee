"""The planner's readers: spread over the nodes, watched, and replaced when they die."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tilestream.actors.background import Background
from tilestream.actors.parcel import Failure
from tilestream.actors.reader import Greeting, Reader
from tilestream.actors.runtime import Actor, Lost, Node, Runtime
from tilestream.planner.placement import readers_by_node
from tilestream.planner.protocol import Event, ReaderJoined, ReaderLost

MAX_FAILED_STARTS = 3
SILENCE_SECONDS = 10.0
"""How long a reader's process may leave a probe unanswered before it counts as frozen."""


@dataclass(eq=False)
class Member:
    number: int
    actor: Actor
    node: Node
    greeting: Greeting | None = None
    jobs: set[int] = field(default_factory=set)
    """Those whose spec it has been sent."""
    heard: float = field(default_factory=time.monotonic)
    """When it last answered, or was last idle."""
    probing: bool = False

    @property
    def name(self) -> str:
        return f"{self.node.name} {self.greeting and self.greeting.pid}"


class ReaderPool:
    def __init__(
        self,
        runtime: Runtime,
        workers: int | None,
        notify: Callable[[Event], None],
        background: Background,
    ) -> None:
        self._runtime, self._workers, self._notify, self._background = (
            runtime,
            workers,
            notify,
            background,
        )
        self.members: dict[int, Member] = {}
        self.nodes: list[Node] = []
        self._numbers = itertools.count()
        self._failed_starts: Counter[str] = Counter()
        self._broken: dict[str, Failure] = {}

    @property
    def size(self) -> int:
        """The readers that it has, or is about to."""
        return max(sum(readers_by_node(self._cpus(), self._workers).values()), 1)

    @property
    def failure(self) -> Failure | None:
        """Why a node that is still in the cluster cannot run readers."""
        return next((self._broken[node.id] for node in self.nodes if node.id in self._broken), None)

    async def refresh(self) -> None:
        """Take in the nodes that have joined, and give up those that have gone."""
        self.nodes = await asyncio.to_thread(self._runtime.nodes)
        alive = self._cpus()
        for member in [each for each in self.members.values() if each.node.id not in alive]:
            self.lose(member, None)
        self._fill()

    def lose(self, member: Member, cause: Failure | None) -> None:
        if self.members.pop(member.number, None):
            self._runtime.kill(member.actor)
            self._notify(ReaderLost(member.number, cause))
            self._fill()

    def check_on(self, member: Member) -> None:
        """Replace it if its process is frozen. Being slow, or holding the GIL, is not that."""
        if not member.probing:
            member.probing = True
            self._background.start(self._probe(member))

    def close(self) -> None:
        self._workers = 0
        for member in list(self.members.values()):
            self.lose(member, None)

    async def _probe(self, member: Member) -> None:
        assert member.greeting
        state = await asyncio.to_thread(
            self._runtime.probe, member.greeting.beacon, SILENCE_SECONDS
        )
        member.probing = False
        if state != "alive":
            self.lose(member, Failure(f"its reader on {member.node.name} stopped answering"))

    def _cpus(self) -> dict[str, int]:
        return {node.id: node.cpus for node in self.nodes}

    def _fill(self) -> None:
        present = Counter(member.node.id for member in self.members.values())
        wanted = readers_by_node(self._cpus(), self._workers)
        room = sum(wanted.values()) - len(self.members)
        for node in self.nodes:
            missing = (
                0 if node.id in self._broken else min(wanted[node.id] - present[node.id], room)
            )
            for _ in range(missing):
                actor = self._runtime.spawn(Reader, self._runtime, node=node.id)
                member = Member(next(self._numbers), actor, node)
                self.members[member.number] = member
                self._background.start(self._greet(member))
                room -= 1

    async def _greet(self, member: Member) -> None:
        try:
            greeting: Any = self._runtime.future(self._runtime.call(member.actor, "hello"))
            member.greeting = await asyncio.wrap_future(greeting)
        except Lost as error:
            node = member.node
            self._failed_starts[node.id] += 1
            await asyncio.sleep(self._failed_starts[node.id] - 1)  # the node itself may be dying
            if self._failed_starts[node.id] >= MAX_FAILED_STARTS + member.node.cpus:
                self._broken[node.id] = Failure(
                    f"Readers do not start on {node.name}. Is tilestream installed there? {error}"
                )
            self.lose(member, None)
        else:
            self._failed_starts.pop(member.node.id, None)
            if member.number in self.members:
                self._notify(ReaderJoined(member.number))
