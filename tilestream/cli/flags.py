"""Flags that each fill one argument of a description, and the command that parses them."""

import inspect
import re
import typing
from collections import abc
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import NoneType
from typing import Any, Literal

import click
import numpy as np

from tilestream.cli.arguments import annotation_of, kinds

_LIST_ITEM = re.compile(r"(?=.*[\d:])[-+]?[\d.:,]+([-\d.:,]|[eE][-+]?\d)*")
_METAVARS = {
    abc.Callable: "FILE.py:NAME",
    np.dtype: "DTYPE",
    Path: "PATH",
    slice: "START:STOP ...",
    abc.Sequence: "N ...",
    int: "N",
    float: "X",
    np.ndarray: "FILE",
}


class Flag(click.Option):
    """An option that is listed under `group`, and gives `argument` to the call named `target`."""

    def __init__(
        self,
        names: list[str],
        group: str,
        target: str = "",
        argument: str | None = None,
        *,
        parse: Callable[[Any], Any] = lambda value: value,
        many: bool = False,
        **settings: Any,
    ) -> None:
        super().__init__(names, **settings)
        self.group, self.target, self.argument = group, target, argument
        self.parse, self.many = parse, many


def flag_for(
    parameter: inspect.Parameter, names: list[str], group: str, target: str, **settings: Any
) -> Flag:
    """A flag for one parameter of a real function, shaped by its annotation and default."""
    wanted = kinds(annotation_of(parameter))
    if bool in wanted:
        if parameter.default is True:
            names = [f"{names[0]}/--no-{names[0][2:]}"]
        return Flag(names, group, target, parameter.name, is_flag=True, **settings)
    options = [str(o) for member in wanted.get(Literal, ()) for o in typing.get_args(member)]
    metavar = next((text for kind, text in _METAVARS.items() if kind in wanted), "TEXT")
    many = abc.Sequence in wanted or parameter.kind is parameter.VAR_POSITIONAL
    if many and typing.get_args(wanted.get(abc.Sequence, [None])[0]) == (float, float):
        metavar = "LOW HIGH"
    numeric = many or bool(wanted.keys() & {int, float, np.ndarray, Any})

    def parse(text: str) -> Any:
        if text.lower() == "none" and NoneType in wanted:
            return None
        return literal(text, many) if numeric else text

    settings.setdefault("metavar", "|".join(options) or metavar)
    return Flag(names, group, target, parameter.name, parse=parse, many=many, **settings)


def literal(text: str, many: bool = False) -> Any:
    """A number, truth value or text. With `many`, also a list such as 1,2 or 256x256."""
    if many and re.search(r",|^\d+(x\d+)+$", text):
        return [literal(item) for item in re.split(r"[,x]", text.strip("()[]")) if item.strip()]
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def spelled(name: str) -> str:
    return "--" + name.replace("_", "-")


class FlagCommand(click.Command):
    """Its callback gets `typed`: each `Flag` that has a target, with its value, in typed order."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        args = self._with_lists_joined(args)
        order = self.make_parser(ctx).parse_args(list(args))[2]
        rest = super().parse_args(ctx, args)
        flags = [each for each in self.params if isinstance(each, Flag) and each.target]
        values = {flag: ctx.params.pop(flag.name or "", None) for flag in flags}
        repeated = {flag: iter(values[flag] or ()) for flag in flags if flag.multiple}
        ctx.params["typed"] = [
            (flag, flag.parse(next(repeated[flag]) if flag.multiple else values[flag]))
            for flag in order
            if isinstance(flag, Flag) and flag.target
        ]
        return rest

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups: dict[str, list[tuple[str, str]]] = {}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                groups.setdefault(getattr(option, "group", "Other"), []).append(record)
        for group, records in groups.items():
            with formatter.section(group):
                formatter.write_dl(records, col_max=28)

    def _with_lists_joined(self, args: list[str]) -> list[str]:
        """Lets a list be typed with spaces, though its length is not known beforehand."""
        lists = {name for each in self.params if getattr(each, "many", 0) for name in each.opts}
        joined: list[str] = []
        for arg in args:
            continues = len(joined) > 1 and joined[-2] in lists
            if continues and _LIST_ITEM.fullmatch(arg) and _LIST_ITEM.fullmatch(joined[-1]):
                joined[-1] += f",{arg}"
            else:
                joined.append(arg)
        return joined
