"""Which of a job's stages a GPU could take, and whether it should."""

from tilestream.core.errors import JobError
from tilestream.core.shapes import DType
from tilestream.core.sizes import GiB, format_size
from tilestream.planner.devices import Route
from tilestream.planner.plan import Demand
from tilestream.transforms.crop import Crop
from tilestream.transforms.pipeline import Pipeline
from tilestream.transforms.reslice import Resliced

ASKED_FOR = 'device="gpu" asks for GPUs'
WORTH_A_GPU = 4 * GiB
"""CPUs finish a smaller job in about the time that CUDA takes to start."""


def route_of(pipeline: Pipeline, demand: Demand, device: str) -> Route:
    needing = [*_maps_needing_gpu(pipeline), *(t for t, b in demand.backends if b == ("cupy",))]
    required = f'{needing[0]} has backend="cupy"' if needing else ""
    if device == "cpu":
        if required:
            raise JobError(f'{required}, so it needs a GPU, but the engine has device="cpu".')
        return _unwanted('device="cpu" asks for none')
    source = pipeline.source
    decodes = bool(source.packed_frames)
    uploads = decodes or _first_stage_takes_cupy(pipeline, demand)
    there, here = _stages(pipeline, demand, uploads)
    resident = decodes and not here and not demand.takers
    nbytes = pipeline.scan.count * source.frame_bytes

    asked = required or any(backends[0] == "cupy" for _, backends in demand.backends)
    if not asked and not (decodes or there):
        return _unwanted("nothing in this job has a CUDA kernel or takes CuPy arrays")
    if not asked and device == "auto":
        if not resident:
            return _unwanted("its pixels would cross the bus, which costs more than it saves")
        if nbytes < WORTH_A_GPU:
            return _unwanted(f"a job under {format_size(WORTH_A_GPU)} is not worth starting CUDA")

    if decodes:
        reading = "The GPU decodes bitshuffle-lz4, so only compressed bytes go to it."
    else:
        reading = "The CPU decodes: the GPU only takes bitshuffle-lz4 chunks of whole frames."
    stages = {"On the GPU": there, "On the CPU": here}
    return Route(
        wanted=True,
        required=required or (ASKED_FOR if device == "gpu" else ""),
        uploads=uploads,
        resident=resident,
        frame_bytes=max(pipeline.geometry.widest_frame_bytes, source.frame_bytes * decodes),
        reasons=(reading, *(f"{at}: {', '.join(names)}." for at, names in stages.items() if names)),
    )


def _unwanted(why: str) -> Route:
    return Route(reasons=(f"No GPU is used, as {why}.",))


def _maps_needing_gpu(pipeline: Pipeline) -> list[str]:
    source = pipeline.source
    earlier = _maps_needing_gpu(source.upstream) if isinstance(source, Resliced) else []
    return earlier + [str(step) for step in pipeline.steps if step.needs_gpu]


def _first_stage_takes_cupy(pipeline: Pipeline, demand: Demand) -> bool:
    for step in pipeline.steps:
        if not isinstance(step, Crop):
            return step.runs_on_gpu(pipeline.source.dtype)
    return any("cupy" in backends for _, backends in demand.backends)


def _stages(pipeline: Pipeline, demand: Demand, on_gpu: bool) -> tuple[list[str], list[str]]:
    """Those that would run on the GPU, and those on the CPU with the reason."""
    there, here, dtype = [], [], pipeline.source.dtype
    for step in pipeline.steps:
        able = step.runs_on_gpu(dtype)
        if on_gpu := step.needs_gpu or (on_gpu and able):
            there.append(str(step))
        else:
            here.append(_on_cpu(str(step), able, dtype))
        dtype = step.dtype
    for title, backends in demand.backends:
        if "cupy" in (backends if on_gpu else backends[:1]):
            there.append(title)
        else:
            here.append(_on_cpu(title, "cupy" in backends, dtype))
    return there, here


def _on_cpu(stage: str, takes_cupy: bool, dtype: DType) -> str:
    why = "its input is on the host" if takes_cupy else f"it takes no CuPy arrays of {dtype}"
    return f"{stage} ({why})"
