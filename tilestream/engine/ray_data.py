"""A dataset as a Ray Dataset, read by Ray Data's own tasks."""

from typing import Any

from tilestream.core.errors import import_extra
from tilestream.core.sizes import MiB
from tilestream.dataset.views import Dataset
from tilestream.engine.default import default_engine
from tilestream.planner.plan import DEFAULT_MEMORY, MESSAGE_BYTES


def to_ray(dataset: Dataset) -> Any:
    ray_data = import_extra("ray.data", "ray-data", "to_ray")
    from tilestream.actors.ray_datasource import PipelineDatasource

    # Left to itself, Ray Data would start a stock Ray, which is open to the network.
    memory = default_engine().settings.memory or DEFAULT_MEMORY
    source = PipelineDatasource(dataset.pipeline, memory)
    # By default it asks for 200 blocks or more, and each costs as much as copying tens of MiB.
    nbytes = source.estimate_inmemory_data_size()
    blocks = max(nbytes // MESSAGE_BYTES, min(nbytes // MiB, 16), 1)
    return ray_data.read_datasource(source, override_num_blocks=blocks)
