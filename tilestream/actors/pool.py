"""The planner's readers: spread over the nodes, watched, and replaced when they die."""

import asyncio
import contextlib
import itertools
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tilestream.actors.background import Background
from tilestream.actors.line import Line
from tilestream.actors.parcel import Failure
from tilestream.actors.reader import Greeting, Reader
from tilestream.actors.runtime import Lost, Node, Runtime
from tilestream.actors.survey import Sight, build
from tilestream.core.errors import SourceError
from tilestream.core.sizes import MiB
from tilestream.planner.devices import Seat, seat_of
from tilestream.planner.placement import readers_by_node
from tilestream.planner.plan import Capacity
from tilestream.planner.protocol import Event, ReaderJoined, ReaderLost

READER_BYTES = 400 * MiB
"""A reader's interpreter, libraries and buffers, with room for a small budget."""
MAX_FAILED_STARTS = 3
SURVEY_SECONDS = 20.0
SILENCE_SECONDS = 10.0
"""How long a reader's process may leave a probe unanswered before it counts as frozen."""


@dataclass(eq=False)
class Member:
    number: int
    line: Line
    node: Node
    rank: int
    """Its number within the node, which a reader that replaces it takes over."""
    seat: Seat | None
    greeting: Greeting | None = None
    jobs: set[int] = field(default_factory=set)
    """Those whose spec it has been sent."""
    heard: float = field(default_factory=time.monotonic)
    """When it last answered, or was last idle."""
    probing: bool = False
    greeted: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def name(self) -> str:
        return f"{self.node.name} {self.greeting and self.greeting.pid}"

    @property
    def label(self) -> str:
        """That of its GPU, if it has one."""
        return f"{self.node.id}/{self.seat.gpu}" if self.seat else ""


class ReaderPool:
    def __init__(
        self,
        runtime: Runtime,
        workers: int | None,
        notify: Callable[[Event], None],
        background: Background,
    ) -> None:
        self._runtime, self._workers = runtime, workers
        self._notify, self._background = notify, background
        self.members: dict[int, Member] = {}
        self.nodes: list[Node] = []
        self._home = runtime.this_node()
        self._sights: dict[str, tuple[tuple[str, ...], Sight]] = {}
        """By node, the paths that it last found."""
        self._numbers = itertools.count()
        self._failed_starts: Counter[str] = Counter()
        self._broken: dict[str, Failure] = {}

    @property
    def failure(self) -> Failure | None:
        """Why a node that is still in the cluster cannot run readers."""
        return next((self._broken[node.id] for node in self.nodes if node.id in self._broken), None)

    @property
    def hopeless(self) -> Failure | None:
        """The same, once no reader is left. A bad node that joins must not end a running job."""
        return None if self.members else self.failure

    async def capacity(self, paths: tuple[str, ...]) -> Capacity | Failure:
        """What it has or is about to have, if every node can take part in reading `paths`."""
        sights = await self.survey(paths)
        for node, sight in sights:
            if sight.missing:
                return Failure(
                    f"{node.name} cannot see {sight.missing}. Put the data where every node "
                    "finds it under the same path.",
                    SourceError,
                )
        holders = tuple(node.id for node, sight in sights if sight.holds)
        counts = readers_by_node(self._cpus(), self._workers)
        used = [node for node in self.nodes if counts[node.id]]
        return self.failure or Capacity(
            workers=max(sum(counts.values()), 1),
            store_bytes=min((node.store_bytes for node in self.nodes), default=None),
            reader_bytes=min((node.memory_bytes // counts[node.id] for node in used), default=None),
            one_node=self._runtime.private,
            holders=holders if len(holders) < len(sights) else (),
        )

    async def survey(self, paths: tuple[str, ...]) -> list[tuple[Node, Sight]]:
        """Ask a reader on each node, once it is up. One that does not answer is passed over."""
        if not self._runtime.private:
            await self.refresh()
        if len(self.nodes) == 1:
            return []
        askers = {member.node.id: member for member in reversed(self.members.values())}
        sights = await asyncio.gather(*(self._look(member, paths) for member in askers.values()))
        return [(m.node, sight) for m, sight in zip(askers.values(), sights, strict=True) if sight]

    async def _look(self, member: Member, paths: tuple[str, ...]) -> Sight | None:
        known = self._sights.get(member.node.id)
        if known and known[0] == paths:
            return known[1]
        with contextlib.suppress(Lost, TimeoutError):
            async with asyncio.timeout(SURVEY_SECONDS):
                await member.greeted.wait()
                if paths:
                    sight: Sight = await self.ask(member, "look_for", paths)
                    if not sight.missing:
                        self._sights[member.node.id] = (paths, sight)
                    return sight
        return None

    async def ask(self, member: Member, method: str, *args: Any) -> Any:
        return await asyncio.wrap_future(member.line.call(method, *args))

    async def refresh(self) -> None:
        """Take in the nodes that have joined, and give up those that have gone."""
        nodes = await asyncio.to_thread(self._runtime.nodes)
        self.nodes = sorted(nodes, key=lambda node: (node.id != self._home, node.id))
        alive = self._cpus()
        for member in [each for each in self.members.values() if each.node.id not in alive]:
            self.lose(member, None)
        self._uncrowd(alive)
        self._fill()

    def lose(self, member: Member, cause: Failure | None) -> None:
        if self.members.pop(member.number, None):
            self._runtime.kill(member.line.actor)
            self._notify(ReaderLost(member.number, cause))
            self._fill()

    async def cause_of_death(self, member: Member, noticed: Lost) -> Lost:
        """A line only breaks. Ray knows why, as when it killed the reader for lack of memory."""
        if member.line.broken:
            try:
                asked = self._runtime.call(member.line.actor, "look_for", ("/",))
                async with asyncio.timeout(SILENCE_SECONDS):
                    await asyncio.wrap_future(self._runtime.future(asked))
            except Lost as error:
                return error
            except TimeoutError:
                pass
        return noticed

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
        if state != "alive":
            self.lose(member, Failure(f"its reader on {member.node.name} stopped answering"))
        await asyncio.sleep(SILENCE_SECONDS / 2)  # or a big pool's planner would do little else
        member.probing = False

    def _cpus(self) -> dict[str, int]:
        """By node, how many readers it has both the CPUs and the memory for."""
        return {
            node.id: min(node.cpus, max(node.memory_bytes // READER_BYTES, 1))
            for node in self.nodes
        }

    def _uncrowd(self, cpus: dict[str, int]) -> None:
        """Move readers that have no CPU of their own to nodes that have joined since."""
        wanted, seen = readers_by_node(cpus, self._workers), Counter[str]()
        for member in list(self.members.values()):
            seen[node := member.node.id] += 1
            if seen[node] > max(wanted[node], cpus[node]):
                self.lose(member, None)

    def _fill(self) -> None:
        present = Counter(member.node.id for member in self.members.values())
        wanted = readers_by_node(self._cpus(), self._workers)
        room = sum(wanted.values()) - len(self.members)
        for node in self.nodes:
            if node.id in self._broken:
                continue
            for _ in range(min(wanted[node.id] - present[node.id], room)):
                actor = self._runtime.spawn(Reader, self._runtime, node=node.id)
                ranks = {each.rank for each in self.members.values() if each.node.id == node.id}
                rank = min(set(range(len(ranks) + 1)) - ranks)
                seat = seat_of(rank, node.gpus, wanted[node.id], node.cpus)
                line = Line(self._runtime, actor, concurrent=False)
                member = Member(next(self._numbers), line, node, rank, seat)
                self.members[member.number] = member
                self._background.start(self._greet(member))
                room -= 1

    async def _greet(self, member: Member) -> None:
        node = member.node
        try:
            greeting = member.greeting = await self.ask(member, "hello", node.id != self._home)
        except Lost as error:
            self._failed_starts[node.id] += 1
            if self._failed_starts[node.id] >= MAX_FAILED_STARTS * max(node.cpus, 1):
                await asyncio.sleep(1)  # lest the node's own death be taken for this
                self._broken[node.id] = Failure(
                    f"Readers do not start on {node.name}. Is tilestream installed there? {error}"
                )
        else:
            self._failed_starts.pop(node.id, None)
            if greeting.build and greeting.build != build():
                self._broken[node.id] = Failure(
                    f"{node.name} has tilestream {greeting.build}, but this machine has {build()}. "
                    "Install the same on every node, and make a new engine."
                )
            elif member.number in self.members:
                if greeting.line:
                    self._background.start(member.line.run(greeting.line))
                self._notify(ReaderJoined(member.number, node.id, member.label))
                return
        finally:
            member.greeted.set()
        self.lose(member, None)
