"""What flags and pipeline files can name: read off the Python API, so that they never differ."""

import inspect
import typing
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from types import UnionType
from typing import Any, Self, TypeAlias, Union

import tilestream
from tilestream.dataset.views import Dataset

Parameters: TypeAlias = dict[str, inspect.Parameter]

_PLUMBING = ("then", "derive")


def views(kind: type = Dataset) -> dict[str, Callable[..., Dataset]]:
    return {
        name: method
        for base in reversed(kind.__mro__)
        for name, method in vars(base).items()
        if inspect.isfunction(method)
        and method.__annotations__.get("return") is Self
        and not name.startswith("_")
        and name not in _PLUMBING
    }


@cache
def consumers() -> dict[str, type]:
    kinds = (tilestream.Reduction, tilestream.Consumer)
    names = [name for name in dir(tilestream) if name[0].isupper()]
    return {
        name: kind
        for name in names
        if isinstance(kind := getattr(tilestream, name), type)
        and issubclass(kind, kinds)
        and not inspect.isabstract(kind)
    }


def parameters(function: Callable[..., Any], skip: int = 0) -> Parameters:
    """Its parameters after the first `skip`. An annotation that is missing or unclear is `Any`."""
    hints: dict[str, Any] = {}
    with suppress(Exception):  # the user's may name what only a type checker imports
        inner: Any = function.func if isinstance(function, partial) else function
        hints = typing.get_type_hints(inner.__init__ if inspect.isclass(inner) else inner)
    found = list(inspect.signature(function).parameters.values())[skip:]
    return {each.name: each.replace(annotation=hints.get(each.name, Any)) for each in found}


def is_required(parameter: inspect.Parameter) -> bool:
    return parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD


def alternatives(annotation: Any) -> list[Any]:
    """The members of a union, or else the annotation alone."""
    annotation = getattr(annotation, "__value__", annotation)
    if typing.get_origin(annotation) in (Union, UnionType):
        return [each for member in typing.get_args(annotation) for each in alternatives(member)]
    return [annotation]


def summary(function: Callable[..., Any]) -> str:
    """The first paragraph of its docstring."""
    return " ".join((inspect.getdoc(function) or "").split("\n\n")[0].split()).replace("`", "")


def documented(function: Callable[..., Any], name: str) -> str:
    """What the "Args:" of its docstring say of a parameter."""
    lines = (inspect.getdoc(function) or "").replace("\n        ", " ").splitlines()
    found = (line.split(": ", 1)[1] for line in lines if line.startswith(f"    {name}: "))
    return next(found, "").replace("`", "")
