"""A source that reads through another."""

from dataclasses import dataclass, replace
from typing import Any, Self

from tilestream.core.shapes import Box, Frames
from tilestream.readers.source import Source


@dataclass(frozen=True, kw_only=True, eq=False)
class Wrapper(Source):
    inner: Source

    @classmethod
    def around(cls, inner: Source, **changes: Any) -> Self:
        """Describe it as `inner` is described, but for `changes`."""
        return cls.like(inner, inner=inner, **changes)

    @property
    def shipped(self) -> bool:
        return self.inner.shipped

    @property
    def ships_pixels(self) -> bool:
        return self.inner.ships_pixels

    @property
    def runs_user_code(self) -> bool:
        return self.inner.runs_user_code

    def part(self, frames: Frames, sig: Box) -> Source:
        return replace(self, inner=self.inner.part(*self.inner_pixels(frames, sig)))

    def inner_pixels(self, frames: Frames, sig: Box) -> tuple[Frames, Box]:
        """What it reads from `inner` to give these pixels."""
        return frames, sig
