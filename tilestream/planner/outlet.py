"""One queue of a job: which messages wait in it, and who was handed which."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from tilestream.planner.credit import Credit, Ledger
from tilestream.planner.protocol import Delivery, Key, OutletRules, Taker


class Outlet:
    """Hands each message over once, however often it is read."""

    def __init__(self, rules: OutletRules, sizes: list[tuple[int, ...]], ledger: Ledger) -> None:
        self.rules = rules
        self.used: Counter[int] = Counter(partition for partition, _ in rules.taken)
        """For each partition, how many messages their takers are done with."""
        self._sizes = sizes
        self._ledger = ledger
        self._queue: dict[Key, tuple[Delivery, Credit | None]] = {}
        self._handed: dict[Key, Taker] = dict.fromkeys(rules.taken)
        self._held: dict[Taker, Delivery] = {}
        self._waiting: dict[Taker, None] = {}
        self._next: Key = (0, 0)

    def lacks(self, key: Key) -> bool:
        return key not in self._handed and key not in self._queue

    def offer(self, delivery: Delivery, credit: Credit) -> None:
        if self.lacks(delivery.key):
            credit.holders += 1
            self._queue[delivery.key] = (delivery, credit)

    def wait(self, taker: Taker) -> None:
        self._waiting[taker] = None

    def holding(self, taker: Taker) -> int | None:
        """The partition of the message that the taker holds."""
        return self._held[taker].key[0] if taker in self._held else None

    def release(self, taker: Taker) -> int | None:
        """The taker is done with what it held. Returns that message's partition."""
        self._waiting.pop(taker, None)
        if (partition := self.holding(taker)) is not None:
            del self._held[taker]
            self.used[partition] += 1
        return partition

    def take_back(self, taker: Taker, skip: int) -> None:
        """Queue the rest of what the taker held. That is in memory already, so takes no credit."""
        if delivery := self._unhand(taker):
            self._queue = {delivery.key: (replace(delivery, skip=skip), None)} | self._queue

    def lose_held(self, taker: Taker) -> set[int]:
        delivery = self._unhand(taker)
        return {delivery.key[0]} if delivery else set()

    def lose_taker(self, taker: Taker, safe: Callable[[Key], bool]) -> set[int]:
        """Forget all that it was handed, but for what is `safe`. Returns the partitions."""
        self.release(taker)
        lost = set()
        for key in [key for key, to in self._handed.items() if to == taker and not safe(key)]:
            del self._handed[key]
            self.used[key[0]] -= 1
            self._next = min(self._next, key)
            lost.add(key[0])
        return lost

    def clear(self) -> set[int]:
        """Drop what waits, but for hand-backs, which no new read could replace."""
        dropped = {key: credit for key, (_, credit) in self._queue.items() if credit}
        for key, credit in dropped.items():
            del self._queue[key]
            self._ledger.release(credit)
        return {partition for partition, _ in dropped}

    def head(self) -> Key:
        """The first message that has not been handed over."""
        while self._next in self._handed:
            partition, number = self._next
            last = number + 1 == len(self._sizes[partition])
            self._next = (partition + 1, 0) if last else (partition, number + 1)
        return self._next

    def serve(self, sealed: bool) -> Iterator[tuple[Taker, Delivery | None]]:
        """Hand over all that can be. None tells a taker that nothing more will come."""
        while self._waiting and (match := self._match()):
            taker, key = match
            delivery, credit = self._queue.pop(key)
            if credit:
                self._ledger.release(credit)
            del self._waiting[taker]
            self._handed[key] = taker
            self._held[taker] = delivery
            yield taker, delivery
        if self._waiting and sealed and self.head()[0] == len(self._sizes):
            waiting, self._waiting = self._waiting, {}
            yield from ((taker, None) for taker in waiting)

    def _match(self) -> tuple[Taker, Key] | None:
        first = next(iter(self._waiting))
        if self.rules.ordered:
            return (first, self._next) if self.head() in self._queue else None
        for partition, number in self._queue:
            taker = first
            if self.rules.reduces and number:
                taker = self._handed.get((partition, number - 1))
            if taker in self._waiting:
                return taker, (partition, number)
        return None

    def _unhand(self, taker: Taker) -> Delivery | None:
        self._waiting.pop(taker, None)
        if delivery := self._held.pop(taker, None):
            del self._handed[delivery.key]
            self._next = min(self._next, delivery.key)
        return delivery
