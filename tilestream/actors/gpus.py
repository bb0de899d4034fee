"""Which of the cluster's GPUs a job may use.

Readers borrow GPUs, as they do CPUs: they reserve none, so they never keep the user's own actors
from being placed. In return they leave alone those that Ray has given to others.
"""

import asyncio
import time

from tilestream.actors.borrowing import Checked
from tilestream.actors.parcel import Failure
from tilestream.actors.pool import Member, ReaderPool
from tilestream.actors.runtime import Lost, Node, Runtime
from tilestream.planner.devices import Gpu, Offer, Route

CHECK_SECONDS = 180.0
SURVEY_AGE = 2.0
"""For how many seconds it is taken on trust which GPUs are reserved."""


class Gpus:
    def __init__(self, runtime: Runtime, pool: ReaderPool) -> None:
        self._runtime, self._pool = runtime, pool
        self._lock = asyncio.Lock()
        self._checked: dict[int, Checked] = {}
        """By reader."""
        self._faults: dict[str, str] = {}
        """By label, for good."""
        self._unreserved: dict[str, tuple[float, list[int]]] = {}

    async def offer(self, route: Route) -> Offer | Failure | None:
        """None where GPUs are not worth a word."""
        seated = {member.label: member for member in self._pool.members.values() if member.seat}
        if not route.wanted:
            return Offer() if seated else None
        async with self._lock:
            free = [label for label, member in seated.items() if await self._is_free(member)]
            taken = [label for label in seated if label not in free]
            found = await asyncio.gather(*(self._check(label, seated[label]) for label in free))
            shares = bool(route.required) and not any(isinstance(each, Gpu) for each in found)
            if shares:
                found += await asyncio.gather(*(self._check(t, seated[t]) for t in taken))
        gpus = tuple(each for each in found if isinstance(each, Gpu))
        faults = tuple(each for each in found if isinstance(each, str))
        if route.required and not gpus:
            cause = " ".join(faults) or "Ray knows of none on a node that has a reader."
            return Failure(f"{route.required}, but there is no usable GPU. {cause}")
        fate = "is shared, as no other is free" if shares else "is left alone"
        notes = (f"{_name(seated[label])} is reserved in Ray, and {fate}." for label in taken)
        return Offer(gpus, faults, tuple(notes)) if seated else None

    async def _is_free(self, member: Member) -> bool:
        assert member.seat
        return member.seat.gpu in await self._unreserved_on(member.node)

    async def _unreserved_on(self, node: Node) -> list[int]:
        known = self._unreserved.get(node.id)
        if not known or time.monotonic() - known[0] > SURVEY_AGE:
            gpus = await asyncio.to_thread(self._runtime.unreserved_gpus, node)
            known = self._unreserved[node.id] = time.monotonic(), gpus
        return known[1]

    async def _check(self, label: str, member: Member, last_try: bool = False) -> Gpu | str:
        """The GPU, once each of its readers has checked it, or else what is wrong with it."""
        if label in self._faults:
            return self._faults[label]
        readers = [each for each in self._pool.members.values() if each.label == label]
        answers = await asyncio.gather(*map(self._ask, readers))
        if not last_try and None in answers:  # a reader may have died of anything
            return await self._check(label, member, last_try=True)
        checks = [each or Checked(fault="its reader died while checking it.") for each in answers]
        checks = checks or [Checked(fault="it is gone.")]
        if failed := next((each for each in checks if each.fault), None):
            fault = f"{_name(member)} cannot be used: {failed.fault}"
            if failed.lasting:
                self._faults[label] = fault
            return fault
        free_bytes = min(each.free_bytes for each in checks)
        return Gpu(label, f"{_name(member)}, {checks[0].model}", free_bytes, len(readers))

    async def _ask(self, member: Member) -> Checked | None:
        if member.number in self._checked:
            return self._checked[member.number]
        try:
            async with asyncio.timeout(CHECK_SECONDS):
                checked: Checked = await self._pool.ask(member, "check_gpu", member.seat)
        except (Lost, TimeoutError) as error:
            self._pool.lose(member, None)
            silent = Checked(fault=f"its check took over {CHECK_SECONDS:.0f} s.")
            return None if isinstance(error, Lost) else silent
        if not checked.fault:
            self._checked[member.number] = checked
        return checked


def _name(member: Member) -> str:
    return f"GPU {member.seat and member.seat.gpu} of {member.node.name}"
