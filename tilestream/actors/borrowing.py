"""A reader's hold on its GPU. Nothing of CUDA is imported until a job wants it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tilestream.core.errors import JobError, TilestreamError, import_extra
from tilestream.planner.devices import GpuPlan, Seat

if TYPE_CHECKING:
    from tilestream.gpu.card import Card, GpuWork


@dataclass(frozen=True)
class Checked:
    model: str = ""
    free_bytes: int = 0
    fault: str = ""
    lasting: bool = True
    """False if the fault is only a lack of memory."""


class Borrower:
    def __init__(self) -> None:
        self._card: Card | None = None

    def check(self, seat: Seat) -> Checked:
        try:
            if not self._card:
                import_extra("cupy", "gpu", "a reader")
                from tilestream.gpu.card import Card

                self._card = Card(seat)
            return Checked(self._card.model, self._card.free_bytes())
        except TilestreamError as error:
            return Checked(fault=str(error))
        except Exception as error:
            fault = f"{type(error).__name__}: {error}"
            return Checked(fault=fault, lasting="out of memory" not in fault.lower())

    def work(self, seat: Seat, plan: GpuPlan) -> "GpuWork | None":
        """A reader that has just replaced another has yet to check its GPU."""
        if not self._card and (fault := self.check(seat).fault) and plan.route.required:
            raise JobError(f"GPU {seat.gpu} can no longer be used: {fault}")
        return self._card.work(plan) if self._card else None

    def release(self) -> bool:
        """Whether this process can still use the GPU, after freeing all that it can there."""
        return not self._card or self._card.release()
