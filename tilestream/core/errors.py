"""The errors that users see. Each message names the culprit, the cause and the remedy."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType


class TilestreamError(Exception):
    """The base of all errors that tilestream raises on purpose."""


class SourceError(TilestreamError):
    """The data cannot be opened, viewed or read as asked."""


class JobError(TilestreamError):
    """A job was refused, failed or was cancelled."""


class TilestreamWarning(UserWarning):
    """The data opens, but is not quite what it or the caller says it is."""


@contextmanager
def user_code(culprit: str) -> Iterator[None]:
    """Turn what the user's code raises into a `JobError` that names it, chained to the original."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, TilestreamError):
            raise
        raise JobError(f"{culprit} raised {type(error).__name__}: {error}") from error


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise TilestreamError(
            f"{purpose} needs {module}, which did not import ({error}). "
            f'In the tilestream checkout, run: pip install ".[{extra}]"'
        ) from error
