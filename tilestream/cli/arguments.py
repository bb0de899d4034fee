"""Plain values turned into the arguments of a real function, as its signature asks."""

import inspect
import os
import typing
import warnings
from collections import abc
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from types import NoneType
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tilestream.cli import arrays, catalog
from tilestream.cli.catalog import Parameters, alternatives, is_required, parameters
from tilestream.cli.place import Place, choices, nearest
from tilestream.cli.user_code import resolve
from tilestream.core.errors import TilestreamWarning

_ALIKE: dict[Any, Any] = {os.PathLike: Path, tuple: abc.Sequence, list: abc.Sequence}
_PLAIN_FORMS: dict[str, Any] = {"masks": ArrayLike, "limits": tuple[float, float]}
"""For arguments that are `Any` because they also take objects that no description can hold."""
_NOUNS: dict[Any, str] = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    slice: 'a range such as "10:50"',
    Path: "a path",
    np.dtype: "a dtype such as float32",
    np.ndarray: "numbers, a file, or a mask such as {ring: [20, 60]}",
    abc.Callable: 'a function such as "peaks.py:find"',
    abc.Sequence: "a list",
}


def named(entry: Any, place: Place) -> tuple[str, Any]:
    """Split `Name`, or `{Name: arguments}`, into the name and the arguments."""
    if isinstance(entry, str):
        return entry, None
    if isinstance(entry, Mapping) and len(entry) == 1:
        return next(iter(place.mapping(entry).items()))
    raise place.mistake(
        f"expected one name, alone or with its arguments indented below it, got {entry!r}."
    )


def call(function: Callable[..., Any], given: Any, place: Place, **extra: Any) -> Any:
    """`given` maps names to arguments, or is just the first. `extra` apply where they are taken."""
    known = parameters(function)
    args, kwargs = bind(known, given, place)
    with place.blamed():
        return function(*args, **kwargs | {k: v for k, v in extra.items() if k in known})


def bind(known: Parameters, given: Any, place: Place) -> tuple[list[Any], dict[str, Any]]:
    rest = next((each for each in known.values() if each.kind is each.VAR_KEYWORD), None)
    known = {name: each for name, each in known.items() if each is not rest}
    values = place.mapping(_by_name(known, given, place), None if rest else known)
    args: list[Any] = []
    kwargs = {name: value for name, value in values.items() if name not in known}
    for name, parameter in known.items():
        if name not in values:
            if is_required(parameter):
                raise place.mistake(f"{name!r} is missing.")
        elif parameter.kind is parameter.VAR_POSITIONAL:
            args = convert(values[name], list[parameter.annotation], place / name)  # type: ignore[name-defined]
        else:
            kwargs[name] = convert(values[name], annotation_of(parameter), place / name)
    return args, kwargs


def annotation_of(parameter: inspect.Parameter) -> Any:
    is_open = parameter.annotation is Any
    return _PLAIN_FORMS.get(parameter.name, Any) if is_open else parameter.annotation


def kinds(annotation: Any) -> dict[Any, list[Any]]:
    """The members of an annotation, by the kind of plain value that stands for each."""
    found: dict[Any, list[Any]] = {}
    members = alternatives(annotation)
    for alias, kind in ((ArrayLike, np.ndarray), (DTypeLike, np.dtype)):
        if all(each in members for each in alternatives(alias)):
            found[kind] = [alias]
            members = [each for each in members if each not in alternatives(alias)]
    for member in members:
        origin = typing.get_origin(member) or member
        found.setdefault(_ALIKE.get(origin, origin), []).append(member)
    return found


def convert(value: Any, annotation: Any, place: Place) -> Any:
    wanted = kinds(annotation)
    options = [each for member in wanted.get(Literal, ()) for each in typing.get_args(member)]
    if (value is None and NoneType in wanted) or value in options:
        return value
    if isinstance(value, str):
        if Path in wanted and not (np.ndarray in wanted and arrays.INSIDE_A_FILE.fullmatch(value)):
            return place.path(value)
        with place.blamed():
            if np.dtype in wanted:
                return np.dtype(value)
            if slice in wanted and ":" in value:
                return arrays.parse_range(value, place)
    if np.ndarray in wanted and value is not None:
        return _array(value, place)
    if abc.Callable in wanted and isinstance(value, str | Mapping):
        return _function(value, place)
    if type(value) in wanted or (type(value) is int and float in wanted):
        return value
    if abc.Sequence in wanted and isinstance(value, list | int | float | str):
        items = value if isinstance(value, list) else [value]
        return _sequence(items, wanted[abc.Sequence][0], place)
    if wanted.keys() - {*_NOUNS, Literal, NoneType} and abc.Callable not in wanted:
        return value  # only the function itself can judge it
    if options:
        raise place.mistake(f"{value!r} is unknown. {choices(str(value), map(str, options))}")
    nouns = [noun for kind, noun in _NOUNS.items() if kind in wanted]
    raise place.mistake(f"expected {' or '.join(nouns)}, got {value!r}.")


def _by_name(known: Parameters, given: Any, place: Place) -> Any:
    if isinstance(given, Mapping):
        # A first argument that is an array may be a mapping itself, as in `Masks: {ring: [2, 6]}`.
        first = next(iter(known.values()), None)
        is_array = first and is_required(first) and np.ndarray in kinds(annotation_of(first))
        if not is_array or any(nearest(str(name), known) for name in given):
            return given
    if given is None:
        return {}
    if not known:
        raise place.mistake(f"it takes no arguments, but got {given!r}.")
    required = [name for name, each in known.items() if is_required(each)]
    if len(required) < 2 or not isinstance(given, list):
        return {next(iter(known)): given}
    if len(given) != len(required):
        raise place.mistake(f"expected values for {' and '.join(required)}, got {given!r}.")
    return dict(zip(required, given, strict=True))


def _sequence(items: list[Any], annotation: Any, place: Place) -> Any:
    inner = typing.get_args(annotation) or (Any,)
    if len(inner) > 1 and inner[1] is not Ellipsis and len(items) != len(inner):
        raise place.mistake(f"expected {len(inner)} values, got {items!r}.")
    fixed = len(inner) == len(items) and Ellipsis not in inner
    converted = (convert(item, inner[i * fixed], place / i) for i, item in enumerate(items))
    return list(converted) if typing.get_origin(annotation) is list else tuple(converted)


def _array(value: Any, place: Place) -> Any:
    if isinstance(value, str):
        return arrays.read({"path": value}, place)
    if isinstance(value, list) and any(isinstance(item, str | Mapping) for item in value):
        return [_array(item, place / index) for index, item in enumerate(value)]
    if not isinstance(value, Mapping):
        return value
    if "path" in value:
        return arrays.read(place.mapping(value), place)
    name, given = named(place.mapping(value, [*arrays.MASKS, "path"]), place)
    mask = call(partial(arrays.MASKS[name], place.shape), given, place / name)
    if not mask.any():
        cause = f"this {name} covers nothing of the shape {place.shape}. Give it in pixels."
        warnings.warn(str((place / name).mistake(cause)), TilestreamWarning, stacklevel=1)
    return mask


def _function(entry: Any, place: Place) -> Any:
    """A function with its further arguments bound, or an instance of a class."""
    name, given = named(entry, place)
    function = catalog.consumers().get(name) or resolve(name, place)
    if isinstance(function, type):
        return call(function, given, place / name)
    try:
        further = parameters(function, skip=1)
    except ValueError:  # a compiled function need not have a signature
        kwargs = (place / name).mapping(given)
    else:
        keywords = {k: each for k, each in further.items() if each.kind is not each.VAR_POSITIONAL}
        kwargs = bind(keywords, given, place / name)[1]
    if not kwargs:
        return function
    bound = partial(function, **kwargs)
    bound.__name__ = getattr(function, "__name__", name)  # type: ignore[attr-defined]
    return bound
