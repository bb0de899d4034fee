"""Where in a description a value stands, so that a mistake in it can be pointed to."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeAlias

from tilestream.core.errors import TilestreamError
from tilestream.core.shapes import Shape

Keys: TypeAlias = tuple[str | int, ...]


class Mistake(TilestreamError):
    """An error that already says where it is."""


@dataclass(frozen=True)
class Place:
    file: Path | None = None
    """The pipeline file, if the description is from one."""
    flags: Mapping[Keys, str] = field(default_factory=dict)
    """The flag that gave each part of the description."""
    keys: Keys = ()
    shape: Shape | None = None
    """What a mask that is described here has to cover."""
    inputs: list[str] = field(default_factory=list)
    """Each file that has been read for the description, which no output may replace."""

    def __truediv__(self, key: str | int) -> Self:
        return replace(self, keys=(*self.keys, key))

    def covering(self, shape: Shape) -> Self:
        return replace(self, shape=shape)

    def path(self, text: str) -> Path:
        """A pipeline file's paths start from its folder, and may have Windows' separators."""
        if self.file is None or self._flag():
            return Path(text).expanduser()
        return self.file.absolute().parent / Path(text.replace("\\", "/")).expanduser()

    def mistake(self, cause: str) -> Mistake:
        where = [self._flag()]
        if self.file and not self._flag():
            steps = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.keys)
            where = [str(self.file), "".join(steps).removeprefix(".")]
        return Mistake(": ".join([*filter(None, where), cause]))

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Say that what goes wrong inside goes wrong here."""
        try:
            yield
        except Mistake:
            raise
        except TilestreamError as error:
            raise self.mistake(str(error)) from error
        except Exception as error:
            raise self.mistake(f"{type(error).__name__}: {error}") from error

    def mapping(self, value: Any, known: Iterable[str] | None = None) -> dict[str, Any]:
        """`value`, if it maps names, all of them `known`, to values. Nothing counts as empty."""
        if not isinstance(value, Mapping | None):
            raise self.mistake(f"expected names with values, as in `name: value`, got {value!r}.")
        named = {str(name): each for name, each in (value or {}).items()}
        if known is not None:
            known = list(known)
            if unknown := [name for name in named if name not in known]:
                raise (self / unknown[0]).mistake(f"unknown key. {choices(unknown[0], known)}")
        return named

    def _flag(self) -> str:
        prefixes = (self.keys[:length] for length in range(len(self.keys), 0, -1))
        return next((self.flags[keys] for keys in prefixes if keys in self.flags), "")


def nearest(name: str, known: Iterable[str]) -> str | None:
    plain = {each.lower().replace("_", ""): each for each in known}
    close = difflib.get_close_matches(name.lower().replace("_", ""), plain, 1)
    return plain[close[0]] if close else None


def choices(name: str, known: Iterable[str]) -> str:
    """The nearest valid name, or all of them if none is near."""
    known = list(known)
    if close := nearest(name, known):
        return f"Did you mean {close!r}?"
    return f"Choose from: {', '.join(known)}." if known else "None is taken here."
