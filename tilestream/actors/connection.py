"""This process's one connection to Ray, which its engines share."""

import logging
import os
import sys
import threading
from dataclasses import dataclass

from tilestream.actors.private_ray import PrivateRay
from tilestream.core.errors import TilestreamError


@dataclass(eq=False)
class Connection:
    identity: tuple[str, str]
    address: str | None
    """As it was asked for."""
    ours: bool
    """Whether an engine made it, and not the user."""
    private: PrivateRay | None
    users: int = 0

    @property
    def alive(self) -> bool:
        return _identity() == self.identity

    def release(self) -> None:
        """The last engine to go disconnects, if an engine connected, and ends a private Ray."""
        global _current
        with _lock:
            self.users -= 1
            if self.users:
                return
            if _current is self:
                _current = None
            try:
                if self.ours and self.alive:
                    sys.modules["ray"].shutdown()
            finally:
                if self.private:
                    self.private.stop()


_lock = threading.RLock()
_current: Connection | None = None


def connect(address: str | None) -> Connection:
    """Share the Ray that this process has joined, or join `address`, or start a private one."""
    global _current
    with _lock:
        if identity := _identity():
            if not (_current and _current.alive):
                _current = Connection(identity, None, ours=False, private=None)
            _check_agreement(address, _current)
        else:
            _current = _join(address or os.environ.get("RAY_ADDRESS") or "local")
        _current.users += 1
        return _current


def _join(address: str) -> Connection:
    if "://" in address:
        raise TilestreamError(
            f"{address} is a Ray Client address, which would send every tile through a proxy. Run "
            'the script on a node of the cluster, or with "ray job submit", and use Engine("auto").'
        )
    private = PrivateRay() if address == "local" else None
    try:
        private.join() if private else _join_cluster(address)
    except BaseException:
        if private:
            if _identity():
                sys.modules["ray"].shutdown()
            private.stop()
        raise
    identity = _identity()
    assert identity
    return Connection(identity, address, ours=True, private=private)


def _join_cluster(address: str) -> None:
    import ray

    try:
        ray.init(address, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise TilestreamError(
            f"No Ray cluster could be joined at {address!r}: {error} "
            "Leave the address out to run on this machine."
        ) from error


def _check_agreement(address: str | None, connection: Connection) -> None:
    joined = connection.identity[0]
    agrees = address in (None, connection.address, joined)
    if address == "auto":
        agrees = connection.private is None
    elif not agrees and address and address != "local":
        from ray._private.services import canonicalize_bootstrap_address

        agrees = "://" not in address and canonicalize_bootstrap_address(address) == joined
    if not agrees:
        which = "a private local Ray" if connection.private else f"the Ray at {joined}"
        raise TilestreamError(
            f"Engine({address!r}) conflicts with {which}, which this process has already joined. "
            "Leave the address out, or close the other engines first (ts.shutdown() closes the "
            "default one)."
        )


def _identity() -> tuple[str, str] | None:
    """The cluster's address and this process's id in it, if it has joined one."""
    ray = sys.modules.get("ray")
    if not ray or not ray.is_initialized():
        return None
    context = ray.get_runtime_context()
    return context.gcs_address, context.get_worker_id()
