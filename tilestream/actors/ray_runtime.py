"""The runtime, on Ray."""

from concurrent.futures import Future
from functools import cache
from typing import Any, Literal, NamedTuple

import ray
from ray._private.serialization import _object_ref_deserializer
from ray._private.state import available_resources_per_node
from ray._private.worker import global_worker
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.experimental import get_object_locations
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tilestream.actors.private_ray import INLINE_BYTES, PrivateRay
from tilestream.actors.runtime import Actor, Lost, Node, Ref
from tilestream.core.sizes import KiB

_STOCK_INLINE_BYTES = 100 * KiB
_SCOUT_SECONDS = 10.0
_MANY_CALLS = 1_000_000
"""Every waiting taker keeps a call open on the planner."""


class _Lent(NamedTuple):
    """A ref that Ray does not count, which spares the calls with which it tracks a borrower."""

    binary: bytes
    call_site: str
    owner: bytes
    status: bytes


class RayRuntime:
    in_process = False
    ref_type: type = ray.ObjectRef

    def __init__(self, private: PrivateRay | None) -> None:
        self.private = private is not None
        self.folder = private.folder if private else None
        self.head_pid = private.head.pid if private else None
        self.inline_bytes = int(0.9 * (INLINE_BYTES if private else _STOCK_INLINE_BYTES))

    def spawn(self, cls: type, *args: Any, node: str | None = None, **options: Any) -> Actor:
        if node is not None:
            options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(node, soft=False)
        if getattr(cls, "concurrent", False):
            options["max_concurrency"] = _MANY_CALLS
        return _remote(cls).options(**options).remote(*args)

    def kill(self, actor: Actor) -> None:
        if ray.is_initialized():  # any other call would start a new Ray
            ray.kill(actor)

    def call(self, actor: Actor, method: str, *args: Any, returns: int = 1) -> Any:
        _check_connected()
        bound = getattr(actor, method)
        return (bound if returns == 1 else bound.options(num_returns=returns)).remote(*args)

    def put(self, value: Any) -> Ref:
        _check_connected()
        return ray.put(value)

    def get(self, ref: Ref) -> Any:
        _check_connected()
        if isinstance(ref, _Lent):
            ref = _object_ref_deserializer(*ref, None)
        try:
            return ray.get(ref) if isinstance(ref, ray.ObjectRef) else ref
        except RayError as error:
            raise _translated(error) from None

    def lend(self, ref: Ref) -> Any:
        if not (self.private and isinstance(ref, ray.ObjectRef)):
            return ref
        _, owner, status = global_worker.core_worker.serialize_object_ref(ref)  # type: ignore[attr-defined]
        return _Lent(ref.binary(), ref.call_site(), owner, status)

    def future(self, ref: Ref) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()

        def settle(done: Future[Any]) -> None:
            if error := done.exception():
                future.set_exception(_translated(error))
            else:
                future.set_result(done.result())

        if isinstance(ref, ray.ObjectRef):
            ref.future().add_done_callback(settle)
        else:
            future.set_result(ref)
        return future

    def nodes(self) -> list[Node]:
        _check_connected()
        alive = [node for node in ray.nodes() if node["Alive"]]
        return [
            Node(
                n["NodeID"],
                f"{n['NodeManagerHostname']} ({n['NodeManagerAddress']})",
                n["Resources"],
            )
            for n in alive
        ]

    def unreserved_gpus(self, node: Node) -> list[int]:
        count = int(available_resources_per_node().get(node.id, {}).get("GPU", 0))
        if count in (0, node.gpus):
            return list(range(count))
        # Ray tells which they are only by handing them out, so take them all for a moment.
        here = NodeAffinitySchedulingStrategy(node.id, soft=False)
        scout: Any = ray.remote(num_cpus=0, num_gpus=count, max_calls=0)(_own_gpus)
        answer = scout.options(scheduling_strategy=here).remote()
        try:
            return list(ray.get(answer, timeout=_SCOUT_SECONDS))
        except RayError:  # what is free lies in fractions, or has just been taken
            ray.cancel(answer)
            return []

    def this_node(self) -> str:
        return ray.get_runtime_context().get_node_id()

    def probe(self, beacon: Ref, seconds: float) -> Literal["alive", "silent", "dead"]:
        # An object's owner answers this from its C++ threads, so the GIL cannot hold it up.
        try:
            return "alive" if get_object_locations([beacon], int(seconds * 1000)) else "dead"
        except GetTimeoutError:
            return "silent"


@cache
def _remote(cls: type) -> Any:
    # With no CPU of their own, our actors leave room for the user's, even on one core.
    return ray.remote(num_cpus=0)(cls)


def _own_gpus() -> list[int]:
    """By their place among the node's. `ray.get_gpu_ids` would give their names."""
    resources = global_worker.core_worker.resource_ids()  # type: ignore[attr-defined]
    return [gpu for gpu, _ in resources["GPU"]]


def _check_connected() -> None:
    if not ray.is_initialized():
        raise Lost("Ray has been shut down.")


def _translated(error: BaseException) -> BaseException:
    """A method that raised is a bug of ours, but one whose argument was lost is not."""
    cause = error.cause if isinstance(error, RayTaskError) else error
    return Lost(str(cause)) if isinstance(cause, RayError) else error
