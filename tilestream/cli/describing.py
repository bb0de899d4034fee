"""From a command's files and flags to a description."""

import copy
import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import click

from tilestream.cli import catalog
from tilestream.cli.flags import Flag
from tilestream.cli.options import ANALYSES, ENGINE, OUTPUT, SOURCE, VIEWS
from tilestream.cli.place import Keys, Place
from tilestream.cli.task import FORMAT_VERSION
from tilestream.results.labelled import snake_case

Typed: TypeAlias = Sequence[tuple[Flag, Any]]


def describe(files: Sequence[str], typed: Typed) -> tuple[Any, Place]:
    """A pipeline file comes first. Files after it replace its source's path; flags add to it."""
    labels: dict[Keys, str] = {}
    if not files[0].lower().endswith((".yaml", ".yml")):
        file, description = None, _from_flags(typed, labels)
    else:
        from tilestream.cli import pipeline_file

        click.get_current_context().meta["pipeline_file"] = True
        file, files = Path(files[0]), files[1:]
        if stray := [flag.opts[-1] for flag, _ in typed if flag.group in (VIEWS, ANALYSES)]:
            raise click.UsageError(f"{stray[0]} cannot be added to {file}. Write it in the file.")
        description = pipeline_file.read(file)
    place = Place(file, labels, inputs=[str(file)] if file else [])
    if not isinstance(description, dict):
        return description, place

    def assign(section: str, name: str, value: Any, label: str) -> None:
        earlier = description.get(section)
        if section == "source" and not isinstance(earlier, Mapping | None):
            earlier = {"path": earlier}
        description[section] = (place / section).mapping(earlier) | {name: value}
        labels[section, name] = label

    if files:
        assign("source", "path", files[0] if len(files) == 1 else list(files), "FILE")
    for flag, value in typed:
        if flag.group in (SOURCE, ENGINE):
            for name, each in _arguments(flag, value).items():
                assign(flag.target, name, each, flag.opts[-1])
        elif flag.group == OUTPUT:
            description[flag.target], labels[flag.target,] = os.fspath(value), flag.opts[-1]
    return description, place


def _from_flags(typed: Typed, labels: dict[Keys, str]) -> dict[str, Any]:
    views, consumers = [], {}
    for index, (flag, arguments, given_by) in enumerate(_calls(typed, VIEWS)):
        views.append({flag.target: arguments})
        _label(labels, ("views", index), flag, given_by)
    center = next((value for flag, value in reversed(typed) if flag.target == "center"), None)
    centred, kinds = False, catalog.consumers()
    for flag, arguments, given_by in _calls(typed, ANALYSES):
        stem = flag.name if flag.name in ("ring", "disk") else snake_case(flag.target)
        names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        name = next(name for name in names if name not in consumers)
        if stem in ("ring", "disk"):
            arguments = {"masks": {stem: _mask(stem, arguments["masks"][stem], center)}}
            centred = True
        elif center is not None and "center" in catalog.parameters(kinds[flag.target]):
            arguments["center"], centred = copy.copy(center), True
        consumers[name] = {flag.target: arguments} if arguments else flag.target
        _label(labels, ("consumers", name), flag, given_by)
    if center is not None and not centred:
        raise click.UsageError("--center needs --disk, --ring, --com or --radial-profile.")
    description = {"version": FORMAT_VERSION, "source": {}, "views": views, "consumers": consumers}
    return {name: value for name, value in description.items() if value != []}


def _calls(typed: Typed, group: str) -> list[tuple[Flag, dict[str, Any], dict[str, str]]]:
    """Each call's first flag, its arguments, and the flag of each.

    A flag joins the last call of its kind, unless that already has the flag's argument.
    """
    calls: list[tuple[Flag, dict[str, Any], dict[str, str]]] = []
    for flag, value in typed:
        if flag.group != group or flag.target == "center":
            continue
        arguments = _arguments(flag, value)
        call = next((each for each in reversed(calls) if each[0].target == flag.target), None)
        if call is None or (flag.multiple and call[1].keys() & arguments.keys()):
            calls.append((flag, {}, {}))
            call = calls[-1]
        call[1].update(arguments)
        call[2].update(dict.fromkeys(arguments, flag.opts[0]))
    return calls


def _arguments(flag: Flag, value: Any) -> dict[str, Any]:
    return {flag.argument: value} if flag.argument else dict(value)


def _label(labels: dict[Keys, str], keys: Keys, flag: Flag, given_by: dict[str, str]) -> None:
    labels[keys] = ", ".join(dict.fromkeys([flag.opts[0], *given_by.values()]))
    labels.update({(*keys, flag.target, name): label for name, label in given_by.items()})


def _mask(name: str, radii: Any, center: Any) -> dict[str, Any]:
    keys = ["r"] if name == "disk" else ["inner", "outer"]
    radii = radii if isinstance(radii, list) else [radii]
    if len(radii) != len(keys):
        example = "--disk 10" if name == "disk" else "--ring 20 60"
        raise click.UsageError(f"--{name} takes {' and '.join(keys)}, as in {example}.")
    centre = {} if center is None else {"center": copy.copy(center)}
    return dict(zip(keys, radii, strict=True)) | centre
