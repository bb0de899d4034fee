"""Ray Data's interface to a pipeline."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
from ray.data import Datasource, ReadTask
from ray.data.block import BlockMetadata

from tilestream.actors.parcel import Parcel
from tilestream.actors.surroundings import Surroundings
from tilestream.planner.partitioning import Partition
from tilestream.planner.plan import Capacity, Demand, make_plan
from tilestream.transforms.pipeline import Pipeline


class PipelineDatasource(Datasource):
    def __init__(self, pipeline: Pipeline, memory: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._pipeline, self._memory = pipeline, memory
        self._surroundings = Surroundings.here(with_sources=True)

    def get_name(self) -> str:
        return "Tilestream"

    def estimate_inmemory_data_size(self) -> int:
        return self._pipeline.scan.count * self._pipeline.geometry.frame_bytes

    def get_read_tasks(self, parallelism: int, *args: Any, **options: Any) -> list[ReadTask]:
        pipeline, geometry = self._pipeline, self._pipeline.geometry
        nbytes = -(-pipeline.scan.count // parallelism) * geometry.widest_frame_bytes
        demand = Demand(self._memory, takers=0, partition_bytes=max(nbytes, 1))
        partitions = make_plan(geometry, demand, Capacity(parallelism)).partitions
        whole = None if pipeline.source.shipped else Parcel.pack(pipeline)
        tasks = []
        for partition in partitions:
            parcel = whole or Parcel.pack(
                replace(pipeline, source=pipeline.part(partition.regions))
            )
            rows = sum(len(region.frames) for region in partition.regions)
            described = BlockMetadata(
                num_rows=rows,
                size_bytes=rows * geometry.frame_bytes,
                exec_stats=None,
                input_files=None,
            )
            tasks.append(ReadTask(partial(_read, self._surroundings, parcel, partition), described))
        return tasks


def _read(surroundings: Surroundings, packed: Parcel, partition: Partition) -> Iterator[pa.Table]:
    surroundings.adopt()
    pipeline: Pipeline = packed.unpack(copy=False)
    for region in partition.regions:
        for block in pipeline.read(region):
            yield pa.Table.from_batches([block.to_arrow()])
