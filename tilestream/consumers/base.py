"""The two ways to take tiles. Built-ins use nothing that the user's own classes cannot."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar, Generic, Literal, TypeVar

from tilestream.core.meta import Meta
from tilestream.core.shapes import Shape
from tilestream.core.tile import Tile

State = TypeVar("State")


class Sink:
    """What reductions and consumers share: the kind of tiles that they ask for."""

    tile_shape: Shape | None = None
    """The largest tile, as (frames, *signal part). By default the engine chooses."""
    whole_frames: bool = True
    """False lets the engine send parts of frames, where the file's chunks make that cheaper."""
    backend: str | tuple[str, ...] = "numpy"
    """The type of `tile.data`. Of several, the source's own is kept, or else the first is used.

    "cupy" alone needs a GPU. First of several, it is what readers with a GPU give.
    """
    cuda_kernels: ClassVar[bool] = False
    """Marks a built-in that also takes CuPy arrays. Subclasses do not inherit the mark."""
    reads_in_place: ClassVar[bool] = False
    """Marks a built-in that takes frames as the file has them: apart, and in either byte order.

    No bit of its result depends on where tiles end, between passes of `PASS_FRAMES` frames.
    Subclasses do not inherit the mark.
    """

    quick: bool = False
    """Whether it handles about a gigabyte a second or more, so that long partitions pay."""
    result_axes: Literal["nav", "sig"] | None = None
    """Whether the result's first axes are the scan's or the frame's, for saving and plotting."""

    def setup(self, meta: Meta) -> None:
        """Check the dataset, and store on `self` what follows from it.

        It runs once a job, before any work, in the caller's process and on a shallow copy. Every
        other method then runs on a copy of that copy.
        """


class Reduction(Sink, ABC, Generic[State]):
    """A computation whose partial states can be merged, so that it runs inside the readers.

    Each partition starts from `zero`, and the partitions' states are merged in a fixed order.
    States must pickle. `add` and `merge` may change and return their first argument.
    """

    @abstractmethod
    def zero(self, meta: Meta) -> State:
        """The state before any tile."""

    @abstractmethod
    def add(self, state: State, tile: Tile) -> State:
        """The state after one more tile."""

    @abstractmethod
    def merge(self, a: State, b: State) -> State:
        """The state after the tiles of `a` and then those of `b`."""

    def finish(self, state: State) -> Any:
        """The result. For `Job.partials` it also runs on copies of unfinished states."""
        return state


class Consumer(Sink, ABC):
    """Stateful code that runs in an actor of its own, and gets each frame exactly once."""

    ordered: bool = False
    """Whether tiles must come in the order of their positions."""
    actors: int = 1
    """How many actors share the tiles. With several, the result is a list with one entry each."""
    resources: Mapping[str, Any] = MappingProxyType({})
    """Ray options for each actor, such as `{"num_gpus": 1}`."""
    align: int = 1
    """Where it can, the engine keeps each group of positions `p // align` in one tile."""
    replay_safe: bool = False
    """Whether, if its actor dies, a fresh copy may be opened and given every tile again."""

    def open(self, meta: Meta) -> None:
        """Runs in the actor, before the first tile."""

    def prepare(self, tile: Tile) -> Any:
        """Runs in the readers. What it returns crosses the queue and is given to `consume`."""
        return tile

    @abstractmethod
    def consume(self, tile: Any) -> None:
        """Take one tile, or what `prepare` made of it."""

    def close(self) -> Any:
        """Runs after the last tile, only if all of them arrived. Returns the result."""

    def checkpoint(self) -> Any:
        """Make all that was consumed so far durable, and return what `resume` needs to go on.

        Define both to allow `checkpoint=`. It runs in the actor, between tiles.
        """
        raise NotImplementedError

    def resume(self, meta: Meta, state: Any) -> None:
        """Runs instead of `open`. Tiles that came after that checkpoint will come again."""
        raise NotImplementedError

    def suspend(self) -> None:
        """Runs in the actor instead of `abort` in a job with a checkpoint: close, but keep."""

    def abort(self) -> None:
        """Clean up after a job that failed or was cancelled.

        It runs in the actor if that still answers, and then in the caller's process, on the copy
        that `setup` ran on. So it must be safe to repeat, and to call without `open`. A
        job with a checkpoint never calls it.
        """


def reads_in_place(sink: Sink) -> bool:
    return bool(vars(type(sink)).get("reads_in_place")) and sink.tile_shape is None


def takes_parts(sink: Sink) -> bool:
    """A built-in's consent to parts of frames does not speak for the code of a subclass."""
    classes = type(sink).__mro__
    foreign = [vars(cls) for cls in classes if not cls.__module__.startswith("tilestream.")]
    stated = any("whole_frames" in names for names in (vars(sink), *foreign))
    overrides = any("add" in names or "compute" in names for names in foreign)
    return not sink.whole_frames and (stated or not overrides)


def has_twin(sink: Sink) -> bool:
    """Whether it is a built-in with CUDA kernels. A subclass may have NumPy code of its own."""
    return bool(vars(type(sink)).get("cuda_kernels"))
