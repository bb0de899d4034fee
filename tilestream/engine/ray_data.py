"""A dataset as a Ray Dataset, read by Ray Data's own tasks."""

from typing import Any

from tilestream.core.errors import import_extra
from tilestream.dataset.views import Dataset
from tilestream.engine.default import default_engine
from tilestream.planner.plan import DEFAULT_MEMORY


def to_ray(dataset: Dataset) -> Any:
    ray_data = import_extra("ray.data", "ray-data", "to_ray")
    from tilestream.actors.ray_datasource import PipelineDatasource

    # Left to itself, Ray Data would start a stock Ray, which is open to the network.
    memory = default_engine().settings.memory or DEFAULT_MEMORY
    return ray_data.read_datasource(PipelineDatasource(dataset.pipeline, memory))
