"""A pass ahead of the job, for sources whose chunks lie across the frames that it needs.

The pass reads each chunk once, as parts of frames, and sets the pixels aside: in memory if they fit
the budget, or else in scratch files. The job then reads whole frames from there. Where
a chunk can be read in parts, the pixels stay where they are, and the pass at most finds the parts.
"""

import math
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace

from tilestream.consumers.spill import Spill
from tilestream.core.errors import JobError
from tilestream.core.sizes import GiB, MiB, format_size
from tilestream.dataset.views import Dataset
from tilestream.engine.request import Request, for_consumers
from tilestream.engine.scratch import default_scratch, new_name
from tilestream.planner.plan import PARTITION_BYTES, Demand, Plan
from tilestream.readers.source import Source
from tilestream.readers.staged import Staged
from tilestream.transforms.mapping import Map
from tilestream.transforms.picking import Picked
from tilestream.transforms.pipeline import Pipeline, scan_of
from tilestream.transforms.reslice import Resliced

MAX_DECODES = 8
"""Up to here, decoding a file's chunks again is cheaper than writing them out and back."""
READ_BYTES = 30 * MiB
"""Just under the size from which each new array costs a reader its page faults."""
WIDE_FROM = 4 * GiB
"""Narrow bands stay in cache. But past this size, they would be read back in too short pieces."""


@dataclass(frozen=True)
class Exchange:
    request: Request
    staged: Staged
    folder: str | None
    reason: str


class Exchanges:
    """Finds the exchanges that a dataset needs, in the order in which they must run."""

    def __init__(
        self,
        plan: Callable[[Pipeline, Demand], Plan],
        unseen_by: Callable[[str], str | None],
        scratch: str | None,
    ) -> None:
        self._plan, self._unseen_by, self._scratch = plan, unseen_by, scratch
        self.found: list[Exchange] = []

    def arrange(
        self, pipeline: Pipeline, demand: Demand, feeds_reslice: bool = False
    ) -> tuple[Pipeline, Plan]:
        """The pipeline as it reads once the exchanges have run, and its plan."""
        source = pipeline.source
        if isinstance(source, Resliced):
            mapped = any(isinstance(step, Map) for step in source.upstream.steps)
            inner = Demand(demand.memory, takers=0, whole_frames=mapped)
            upstream = self.arrange(source.upstream, inner, feeds_reslice=True)[0]
            if upstream is not source.upstream:
                pipeline = pipeline.on(Resliced.of(upstream, source.axis))
        plan = self._plan(pipeline, demand)
        required = feeds_reslice or isinstance(source, Resliced)
        if _suits(plan, pipeline, 1 if required else MAX_DECODES):
            return pipeline, plan
        if in_strips := self._in_strips(pipeline, demand, plan):
            return in_strips
        needed = pipeline.source_pixels()
        nbytes = needed.scan.count * needed.geometry.frame_bytes
        folder = None
        if nbytes > plan.memory:
            parent = self._scratch or default_scratch()
            if obstacle := self._obstacle(parent, nbytes):
                if required:
                    raise JobError(
                        f"Reslicing {source.name} needs {format_size(nbytes)} of scratch space in "
                        f"a folder that every node sees, but {obstacle}. Give Engine(scratch=...) "
                        f"such a folder, or memory={nbytes}."
                    )
                return pipeline, plan
            folder = new_name(parent)
        pipeline = pipeline.on(self._add(needed, folder, nbytes, plan.memory))
        return pipeline, self._plan(pipeline, demand)

    def _in_strips(
        self, pipeline: Pipeline, demand: Demand, plan: Plan
    ) -> tuple[Pipeline, Plan] | None:
        """Sinograms straight from a file with a chunk a projection, if its rows can be found."""
        resliced = pipeline.source
        if not isinstance(resliced, Resliced) or resliced.axis != 1:
            return None
        outer = resliced.upstream.source
        stored = outer.inner if isinstance(outer, Picked) else outer
        if stored.storage.get("format") != "hdf5":
            return None
        from tilestream.readers.hdf5 import strips

        if not strips.has_chunk_a_frame(stored):
            return None
        search = None
        if not stored.encoding.codecs:
            finer: Source = replace(stored, chunks=None)
        else:
            slab = plan.memory // 2 // pipeline.geometry.widest_frame_bytes
            blocks = strips.BlockStarts.of(stored)
            rows = blocks and blocks.strip_rows(min(slab, resliced.frame_count // plan.workers))
            if not blocks or not rows:
                return None
            reason = (
                f"First, a pass finds the blocks inside the chunks of {stored.name}. Sinograms "
                f"are then decoded straight from those, {rows} rows at a time."
            )
            search = _search(blocks, max(PARTITION_BYTES // stored.frame_bytes, 1), reason)
            chunks = (1, rows, stored.shape[2])
            finer = strips.Strips.like(stored, chunks=chunks, blocks=blocks, starts=search.staged)
        if isinstance(outer, Picked):
            finer = replace(outer, inner=finer, chunks=finer.chunks)
        pipeline = pipeline.on(Resliced.of(resliced.upstream.on(finer), 1))
        if not _suits(plan := self._plan(pipeline, demand), pipeline, 1):
            return None
        self.found += [search] if search else []
        return pipeline, plan

    def _add(self, needed: Pipeline, folder: str | None, nbytes: int, memory: int) -> Staged:
        source = needed.source
        # Each read gathers from every piece, so it takes several frames at a time.
        frames = max(min(READ_BYTES, memory // 8) // needed.geometry.frame_bytes, 1)
        several = folder and len(source.nav_shape) == 1
        staged = Staged.like(
            source,
            chunks=(frames, *[1] * source.sig_dims) if several else None,
            in_memory=folder is None,
        )
        where = f"scratch files in {os.path.dirname(folder)}" if folder else "the object store"
        reason = (
            f"First, an exchange of {format_size(nbytes)} through {where}, as the chunks of "
            f"{source.name} lie across the frames that are needed. It decodes each chunk once."
        )
        request = for_consumers(Dataset(needed), Spill(folder), fuse=True, partition_bytes=None)
        request = replace(request, wide_bands=not folder or nbytes > WIDE_FROM)
        self.found.append(Exchange(request, staged, folder, reason))
        return staged

    def _obstacle(self, parent: str, nbytes: int) -> str | None:
        if not os.path.isdir(parent) or not os.access(parent, os.W_OK | os.X_OK):
            return f"{parent} is not a writable folder"
        taken = math.fsum(
            e.request.meta.frame_count * e.request.meta.frame_bytes for e in self.found if e.folder
        )
        if (free := shutil.disk_usage(parent).free - taken) < nbytes:
            return f"{parent} has only {format_size(max(free, 0))} free"
        if node := self._unseen_by(parent):
            return f"{node} does not share {parent}"
        return None


def _suits(plan: Plan, pipeline: Pipeline, most_decodes: int) -> bool:
    # One slab for all frames decodes nothing twice, but leaves all the work to one reader.
    serial = len(plan.partitions) < min(plan.workers, plan.frame_count)
    return plan.decodes <= most_decodes and not (serial and isinstance(pipeline.source, Resliced))


def _search(table: Source, rows_a_partition: int, reason: str) -> Exchange:
    """A pass that reads a table which is small, but takes long to find."""
    dataset = Dataset(Pipeline(table, scan_of(table, table.nav_shape)))
    size = rows_a_partition * table.frame_bytes
    request = for_consumers(dataset, Spill(None), fuse=True, partition_bytes=size)
    return Exchange(request, Staged.like(table, in_memory=True), None, reason)
