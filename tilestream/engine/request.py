"""What the caller asked for, checked, and put in the terms of the planner and the actors."""

import copy
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from tilestream.actors.parcel import Parcel
from tilestream.actors.spec import JobSpec, PackedSink
from tilestream.actors.surroundings import Surroundings
from tilestream.consumers.base import (
    Consumer,
    Reduction,
    Sink,
    has_twin,
    reads_in_place,
    takes_parts,
)
from tilestream.consumers.deferring import without_correction
from tilestream.consumers.writers.base import check_distinct_outputs
from tilestream.core.backends import accepted_backends, has_cuda_kernels
from tilestream.core.errors import JobError, user_code
from tilestream.core.geometry import Forced
from tilestream.core.meta import Meta
from tilestream.core.origins import note_origin
from tilestream.core.shapes import Shape
from tilestream.core.tiling import checked_tile_shape
from tilestream.dataset.views import Dataset
from tilestream.planner.plan import DEFAULT_MEMORY, Demand, Plan
from tilestream.planner.protocol import JobRules, OutletRules
from tilestream.transforms.pipeline import Pipeline

Consumers: TypeAlias = Sink | Mapping[Any, Sink]


@dataclass(frozen=True)
class Named:
    """A private copy of one of the caller's consumers, after its `setup`."""

    key: Hashable
    title: str
    sink: Any

    def packed(self) -> PackedSink:
        with user_code(f"Pickling {self.title}"):
            return PackedSink(self.title, Parcel.pack(self.sink, snapshot=True))


@dataclass(frozen=True)
class Streams:
    count: int
    ordered: bool
    tile_shape: Shape | None


@dataclass(frozen=True)
class Request:
    """Its outlets are those of the consumers, in order, and then one for streams or for unfused
    reductions."""

    pipeline: Pipeline
    forced: Forced
    meta: Meta
    reductions: tuple[Named, ...] = ()
    consumers: tuple[Named, ...] = ()
    streams: Streams | None = None
    keys: tuple[Hashable, ...] | None = None
    """The order of the results. None where the caller gave one consumer, and not a dict."""
    fuse: bool = True
    partition_bytes: int | None = None
    wide_bands: bool = False

    @property
    def fused(self) -> bool:
        return bool(self.reductions) and self.fuse

    @property
    def unfused(self) -> bool:
        return bool(self.reductions) and not self.fuse

    @property
    def in_place(self) -> bool:
        """Whether readers only reduce, and can do so on the pixels as the source has them."""
        alone = self.fused and not (self.consumers or self.pipeline.steps)
        return alone and all(reads_in_place(each.sink) for each in self.reductions)

    def shaped(self, results: Mapping[Hashable, Any]) -> Any:
        for each in self.reductions:
            note_origin(results.get(each.key), each.sink, self.meta)
        if self.keys is None:
            return results.get(None)
        return {key: results[key] for key in self.keys if key in results}

    def demand(self, memory: int | None) -> Demand:
        sinks = [each.sink for each in (*self.reductions, *self.consumers)]
        consumers: list[Consumer] = [each.sink for each in self.consumers]
        asked: list[Any] = [*sinks, self.streams] if self.streams else sinks
        takers = [consumer.actors for consumer in consumers]
        preparing = [each for each in self.consumers if _prepares(each.sink)]
        in_readers = [*self.reductions, *preparing] if self.fuse else preparing
        return Demand(
            memory=memory or DEFAULT_MEMORY,
            elastic=memory is None,
            takers=max([*takers, self.streams.count if self.streams else 0, int(self.unfused)]),
            ordered=any(outlet.ordered for outlet in self._outlets()),
            whole_frames=bool(self.streams) or any(s.whole_frames or s.tile_shape for s in sinks),
            tile_frames=tuple(each.tile_shape[0] for each in asked if each.tile_shape),
            aligns=tuple(consumer.align for consumer in consumers),
            partition_bytes=self.partition_bytes,
            forced=self.forced,
            quick=all(sink.quick for sink in sinks) and not self.pipeline.runs_user_code,
            in_place=self.in_place,
            forwards=not self.fused,
            backends=tuple((e.title, accepted_backends(e.sink.backend)) for e in in_readers),
            wide_bands=self.wide_bands,
            notes=self._notes(),
        )

    def rules(self, memory: int) -> JobRules:
        return JobRules(
            budget=memory,
            outlets=self._outlets(),
            fused=self.fused,
            shipped=self.pipeline.source.shipped,
            prepared=any(_prepares(each.sink) for each in self.consumers),
        )

    def spec(self, plan: Plan, read_timeout: float) -> JobSpec:
        """All but the source, which an exchange may have yet to fill."""
        pipeline = self.pipeline
        outlets = [each.packed() if _prepares(each.sink) else None for each in self.consumers]
        with user_code("Pickling the dataset"):
            views = Parcel.pack((replace(pipeline.scan, mask=None), pipeline.steps))
        untimed = pipeline.source.shipped or pipeline.source.runs_user_code
        return JobSpec(
            surroundings=Surroundings.here(with_sources=not plan.capacity.one_node),
            meta=Parcel.pack(self.meta),
            source=None,
            views=views,
            reductions=tuple(each.packed() for each in self.reductions),
            fused=self.fused,
            in_place=self.in_place,
            outlets=(*outlets, *[None] * (len(self._outlets()) - len(outlets))),
            read_timeout=None if untimed else read_timeout,
        )

    def _outlets(self) -> tuple[OutletRules, ...]:
        outlets = [OutletRules(ordered=each.sink.ordered) for each in self.consumers]
        if self.streams:
            outlets.append(OutletRules(ordered=self.streams.ordered))
        if self.unfused:
            outlets.append(OutletRules(reduces=True))
        return tuple(outlets)

    def _notes(self) -> tuple[str, ...]:
        where = "inside the readers" if self.fuse else "in consumer actors, as fuse=False asks"
        notes = [
            f"{each.title} runs {where}; its states are merged here." for each in self.reductions
        ]
        for each in self.consumers:
            actors = "an actor" if each.sink.actors == 1 else f"{each.sink.actors} actors"
            prepares = ", and prepares its tiles inside the readers" * _prepares(each.sink)
            notes.append(f"{each.title} runs in {actors} of its own{prepares}.")
        return tuple(notes)


def for_consumers(
    dataset: Dataset,
    consumers: Consumers,
    fuse: bool,
    partition_bytes: int | None,
    checkpoint: str | None = None,
) -> Request:
    meta = replace(_checked(dataset).meta, checkpoint=checkpoint)
    keyed = consumers if isinstance(consumers, Mapping) else {None: consumers}
    if not keyed:
        raise JobError("The job has no consumers. Give one, such as ts.Sum(), or a dict of them.")
    named = [_set_up(key, sink, dataset, meta) for key, sink in keyed.items()]
    check_distinct_outputs(each.sink for each in named)
    pipeline = dataset.pipeline
    if not checkpoint:  # it knows its job by the views
        pipeline = without_correction(pipeline, [each.sink for each in named])
    return Request(
        pipeline,
        dataset.forced,
        meta,
        reductions=tuple(each for each in named if isinstance(each.sink, Reduction)),
        consumers=tuple(each for each in named if isinstance(each.sink, Consumer)),
        keys=tuple(keyed) if keyed is consumers else None,
        fuse=fuse,
        partition_bytes=partition_bytes,
    )


def for_streams(dataset: Dataset, count: int, ordered: bool, tile_shape: Shape | None) -> Request:
    meta = _checked(dataset).meta
    _check_count("The number of streams", count)
    if tile_shape is None:
        tile_shape = _forced_tile_shape(dataset, whole_frames=False)
    else:
        tile_shape = checked_tile_shape(tile_shape, dataset.sig_shape)
    return Request(
        dataset.pipeline, dataset.forced, meta, streams=Streams(count, ordered, tile_shape)
    )


def _checked(dataset: Dataset) -> Dataset:
    if not isinstance(dataset, Dataset):
        raise JobError(f"A job needs a dataset, not a {type(dataset).__name__}. Use ts.open first.")
    return dataset


def _set_up(key: Hashable, given: Any, dataset: Dataset, meta: Meta) -> Named:
    if not isinstance(given, Reduction | Consumer):
        raise JobError(
            f"{given!r} is not a consumer. Give an instance of a ts.Reduction or ts.Consumer, "
            "such as ts.Sum(), or a dict of them."
        )
    title = type(given).__name__ + ("" if key is None else f" {key!r}")
    with user_code(title):
        sink = copy.copy(given)
        sink.setup(meta)
    if not (sink.whole_frames or takes_parts(sink)):
        object.__setattr__(sink, "whole_frames", True)
    backends = accepted_backends(sink.backend)
    if has_twin(sink) and has_cuda_kernels(meta.dtype):
        sink.backend = (*backends, "cupy")
    if sink.tile_shape is not None:
        object.__setattr__(sink, "tile_shape", checked_tile_shape(sink.tile_shape, meta.sig_shape))
    elif forced := _forced_tile_shape(dataset, sink.whole_frames):
        object.__setattr__(sink, "tile_shape", forced)  # the user's class may be a frozen dataclass
    if isinstance(sink, Consumer):
        _check_count(f"actors of {title}", sink.actors)
        _check_count(f"align of {title}", sink.align)
    return Named(key, title, sink)


def _forced_tile_shape(dataset: Dataset, whole_frames: bool) -> Shape | None:
    if (forced := dataset.forced.tile_shape) is None:
        return None
    fits = len(forced) == 1 + len(dataset.sig_shape)  # a map may have changed the axes
    return forced if fits and not whole_frames else (forced[0], *dataset.sig_shape)


def _check_count(name: str, count: Any) -> None:
    if not hasattr(count, "__index__") or count < 1:
        raise JobError(f"{name} must be a whole number, 1 or more, not {count!r}.")


def _prepares(consumer: Consumer) -> bool:
    return getattr(consumer.prepare, "__func__", None) is not Consumer.prepare
