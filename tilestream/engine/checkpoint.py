"""A folder from which a job that was killed, failed or was cancelled goes on."""

import fcntl
import hashlib
import os
import secrets
import shutil
import weakref
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tilestream.actors.saving import Bookmark, Pacer, await_unused, load, save
from tilestream.consumers.base import Consumer
from tilestream.core.errors import JobError
from tilestream.core.fingerprint import fingerprint
from tilestream.core.region import Region
from tilestream.engine.merging import Merger
from tilestream.engine.request import Consumers, Request
from tilestream.planner.partitioning import Partition, Tiling
from tilestream.planner.plan import Plan
from tilestream.readers.files import Stamp
from tilestream.readers.memory import Troubled

_SUFFIX = ".checkpoint"
_JOB = f"job-{'[0-9a-f]' * 16}"


def job_file(folder: str | os.PathLike[str]) -> str:
    """`Meta.checkpoint`: that of the job which the folder holds, or else a new name."""
    folder = Path(folder).expanduser().absolute()
    held = folder.glob(_JOB + _SUFFIX) if os.path.exists(folder / f"plan{_SUFFIX}") else ()
    return str(min(held, default=folder / f"job-{secrets.token_hex(8)}{_SUFFIX}"))


class Checkpoint:
    """Its files are the plan, the merged states of the first partitions, and one a consumer.

    Each is replaced atomically and says which part of the plan it covers, so they need not agree.
    """

    def __init__(self, request: Request, given: Consumers) -> None:
        for each in request.consumers:
            if type(each.sink).checkpoint is Consumer.checkpoint or each.sink.actors != 1:
                raise JobError(
                    f"{each.title} cannot be checkpointed. That takes a reduction, WriteHDF5, or a "
                    "Consumer with one actor that defines checkpoint and resume."
                )
        assert request.meta.checkpoint
        self._job_file = Path(request.meta.checkpoint)
        self._folder = self._job_file.parent
        self._pacer = Pacer()
        self._saved_count = 0
        pipeline, scan, source = request.pipeline, request.pipeline.scan, request.pipeline.source
        source = source.inner if isinstance(source, Troubled) else source
        folders = [name for name in request.meta.files if os.path.isdir(name)]
        self._identity = {
            "source": fingerprint(source) + "".join(map(self._contents, folders)),
            "views": fingerprint((scan.shape, scan.offset, scan.mask, pipeline.steps)),
            "consumers": fingerprint(dict(given) if isinstance(given, Mapping) else given),
        }
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self._folder, os.O_RDONLY)
        except OSError as error:
            raise JobError(
                f"Cannot keep a checkpoint in {self._folder}: {error.strerror}."
            ) from error
        self.release = weakref.finalize(self, os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise JobError(f"A running job is using the checkpoint {self._folder}.") from None
        except OSError:
            pass  # a file system without locks

    def resumed(self, plan: Plan) -> Plan:
        """The first try's plan, whatever the workers are now, so that floats keep their bits."""
        path = self._path("plan")
        if (saved := load(path)) is None:
            self._remove_files()
            save(self._job_file, None)
            partitions = [[(r.frames, r.sig) for r in each.regions] for each in plan.partitions]
            save(
                path,
                {"of": self._identity, "partitions": partitions, "tiling": asdict(plan.tiling)},
            )
            return plan
        if differing := [name for name, own in self._identity.items() if saved["of"][name] != own]:
            raise JobError(
                f"The checkpoint {self._folder} is of another job, which differs in its "
                f"{' and '.join(differing)}. Run that job, or remove the folder, or give another."
            )
        await_unused(self._job_file)
        return replace(
            plan,
            partitions=[Partition(tuple(Region(*r) for r in each)) for each in saved["partitions"]],
            tiling=Tiling(**saved["tiling"]),
            reasons=(
                *plan.reasons,
                f"It resumes from {self._folder}, with the partitions kept there.",
            ),
        )

    def restore(self, merger: Merger, plan: Plan) -> None:
        if saved := load(self._path("reductions")):
            count = self._saved_count = saved["partitions"]
            merger.add(saved["states"], sum(each.pixels for each in plan.partitions[:count]), count)

    def keep(self, merger: Merger, *, now: bool = False) -> None:
        if merger.count > self._saved_count and (now or self._pacer.due):
            with self._pacer.timing():
                record: dict[str, Any] = {"partitions": merger.count, "states": merger.states}
                save(self._path("reductions"), record)
            self._saved_count = merger.count

    def bookmark(self, outlet: int) -> Bookmark:
        return Bookmark.at(self._path(f"consumer-{outlet}"))

    def finish(self) -> None:
        """The job is done, so the next one with this folder starts afresh."""
        self._path("plan").unlink(missing_ok=True)
        self._remove_files()
        with suppress(OSError):  # it holds files of the user's
            self._folder.rmdir()

    def _contents(self, store: str) -> str:
        """A store's chunks are files that can change while its description does not."""
        digest = hashlib.sha256()
        for folder, inner, names in os.walk(store):
            inner[:] = sorted(name for name in inner if Path(folder, name) != self._folder)
            for name in sorted(names):
                digest.update(repr(Stamp.of(os.path.join(folder, name)).__fingerprint__()).encode())
        return digest.hexdigest()

    def _remove_files(self) -> None:
        for name in ("plan", "reductions", "consumer-[0-9]*", _JOB):
            for path in self._folder.glob(f"{name}{_SUFFIX}"):
                path.unlink()
            for path in self._folder.glob(f".{name}{_SUFFIX}.*"):  # saves that were cut short
                shutil.rmtree(path, ignore_errors=True)

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}{_SUFFIX}"
