"""The runtime within one process, for debuggers: each actor is a thread."""

import asyncio
import inspect
import os
import threading
from concurrent.futures import Future
from importlib.util import find_spec
from typing import Any, Literal

from tilestream.actors.runtime import Actor, Lost, Node, Ref


class _Ref(Future[Any]):
    pass


class _Thread:
    def __init__(self, cls: type, args: tuple[Any, ...]) -> None:
        self.instance = cls(*args)
        self.loop = asyncio.new_event_loop()
        self.unanswered: set[_Ref] = set()
        self.lock = threading.RLock()
        self.alive = True
        threading.Thread(target=self._serve, name=cls.__name__, daemon=True).start()

    def _serve(self) -> None:
        self.loop.run_forever()
        for task in (tasks := asyncio.all_tasks(self.loop)):
            task.cancel()
        if tasks:
            self.loop.run_until_complete(asyncio.wait(tasks))
        self.loop.close()

    async def answer(self, method: str, args: tuple[Any, ...], refs: list[_Ref]) -> None:
        try:
            values = [arg.result() if isinstance(arg, _Ref) else arg for arg in args]
            result = getattr(self.instance, method)(*values)
            result = await result if inspect.iscoroutine(result) else result
        except Exception as error:
            self.settle(refs, error=error)
        else:
            self.settle(refs, (result,) if len(refs) == 1 else result)

    def settle(self, refs: list[_Ref], values: Any = (), error: Exception | None = None) -> None:
        with self.lock:
            unanswered = self.unanswered.intersection(refs)
            self.unanswered -= unanswered
        for index, ref in enumerate(refs):
            if ref in unanswered:
                ref.set_exception(error) if error else ref.set_result(values[index])


class InlineRuntime:
    in_process = private = True
    folder: str | None = None
    head_pid: int | None = None
    ref_type: type = _Ref
    inline_bytes = 0

    def __init__(self) -> None:
        self._has_cupy = find_spec("cupy") is not None

    def spawn(self, cls: type, *args: Any, node: str | None = None, **options: Any) -> Actor:
        return _Thread(cls, args)

    def kill(self, actor: Actor) -> None:
        """A thread cannot be killed: it finishes the call that it is in, unheard."""
        with actor.lock:
            if actor.alive:
                actor.loop.call_soon_threadsafe(actor.loop.stop)
            actor.alive = False
        actor.settle(list(actor.unanswered), error=Lost("The actor was stopped."))

    def call(self, actor: Actor, method: str, *args: Any, returns: int = 1) -> Any:
        refs = [_Ref() for _ in range(returns)]
        with actor.lock:
            for ref in refs:
                ref.set_running_or_notify_cancel()
                actor.unanswered.add(ref)
            if actor.alive:
                asyncio.run_coroutine_threadsafe(actor.answer(method, args, refs), actor.loop)
            else:
                actor.settle(refs, error=Lost("The actor was stopped."))
        return refs[0] if returns == 1 else refs

    def put(self, value: Any) -> Ref:
        ref = _Ref()
        ref.set_result(value)
        return ref

    def get(self, ref: Ref) -> Any:
        return self.future(ref).result()

    def lend(self, ref: Ref) -> Any:
        return ref

    def future(self, ref: Ref) -> Future[Any]:
        return ref if isinstance(ref, _Ref) else self.put(ref)

    def nodes(self) -> list[Node]:
        return [Node(self.this_node(), os.uname().nodename, {"CPU": 1, "GPU": self._has_cupy})]

    def unreserved_gpus(self, node: Node) -> list[int]:
        return [0]

    def this_node(self) -> str:
        return "inline"

    def probe(self, beacon: Ref, seconds: float) -> Literal["alive", "silent", "dead"]:
        return "alive"
