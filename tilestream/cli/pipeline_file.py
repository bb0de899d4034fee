"""Descriptions as YAML 1.2, in which `10:50` is text and `1e-3` a number."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.reader import ReaderError

from tilestream.core.errors import TilestreamError
from tilestream.core.sizes import MiB, format_size

MAX_BYTES = MiB
MAX_VALUES = 1_000_000


def read(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise TilestreamError(
                f"{path} is past the limit of {format_size(MAX_BYTES)} for a pipeline file. "
                "Keep arrays in files of their own."
            )
        description = YAML(typ="safe", pure=True).load(text)
    except OSError as error:
        raise TilestreamError(f"{path} cannot be read: {error.strerror}.") from error
    except ReaderError as error:
        raise TilestreamError(
            f"{path} is not UTF-8 or UTF-16 text, at byte {error.position}. Save it as UTF-8."
        ) from error
    except (YAMLError, RecursionError, ValueError, TypeError) as error:
        raise TilestreamError(f"{path}{_syntax_problem(error, text)}") from error
    _check_size(description, path)
    return description


def as_text(description: Mapping[str, Any]) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.indent(sequence=4, offset=2)
    yaml.dump(description, stream := io.StringIO())
    return stream.getvalue()


def _syntax_problem(error: Exception, text: bytes) -> str:
    if not (mark := getattr(error, "problem_mark", None)):
        return f" is not valid YAML: {error}."
    problem = getattr(error, "problem", "")
    remedy = "Check the indentation, commas and quotes there and just before."
    if "\\t" in problem:
        remedy = "Indent with spaces, not tabs."
    elif "escape" in problem:
        remedy = "Put a path with backslashes in single quotes."
    elif "duplicate" in problem:
        remedy = "Give each key once."
    elif "\N{NO-BREAK SPACE}".encode() in text:
        remedy = "The file has no-break spaces, as pasted text can. Make them plain spaces."
    return f", line {mark.line + 1}, column {mark.column + 1}: {problem}. {remedy}"


def _check_size(description: Any, path: Path) -> None:
    """Aliases let a few lines stand for any number of values, or for themselves."""
    waiting, count = [description], 0
    while waiting:
        if isinstance(value := waiting.pop(), dict | list):
            waiting += value.values() if isinstance(value, dict) else value
            if (count := count + len(value)) > MAX_VALUES:
                raise TilestreamError(
                    f"{path} expands past the limit of {MAX_VALUES:,} values. Use fewer aliases."
                )
