"""The flags for the source, the views, the analyses and the engine, made from their signatures."""

from collections.abc import Callable, Iterator
from typing import Any

import click

import tilestream as ts
from tilestream.cli import catalog
from tilestream.cli.catalog import documented, is_required, parameters, summary
from tilestream.cli.flags import Flag, flag_for, literal, spelled
from tilestream.cli.task import run_parameters, source_parameters
from tilestream.results.labelled import snake_case

SOURCE, VIEWS, ANALYSES = "Source", "Views, applied in the order typed", "Analyses, in one pass"
ENGINE, OUTPUT = "Engine", "Output"

_PREFIXES = {"correct": "", "normalize": "", "CenterOfMass": "com_", "RadialProfile": "radial_"}
"""What the flags of a call's further arguments begin with, where that is not its name."""
_HELP = {
    "--dtype": "A raw file's pixel type, such as uint16 or >f4.",
    "--file-header": "Bytes to skip at the start of a raw file.",
    "--frame-header": "Bytes to skip before each raw frame.",
    "--frame-footer": "Bytes to skip after each raw frame.",
    "--bits": "Bits a pixel, where a raw file packs them: 1, 6 or 12.",
    "--bit-order": "Which end of a byte packed pixels start at: little or big.",
    "--partial": "Read the frames that exist, where files are missing or cut short.",
    "--normalize": "With --tomo: the -log of (frame - dark) / (flat - dark).",
    "--minus-log": "Whether --normalize takes the -log. Default: it does.",
    "--fuse": "Whether analyses run inside the readers, or in actors of their own.",
    "--darks": "With --tomo: the darks of this file, or false for none.",
    "--flats": "With --tomo: the flats of this file, or false for none.",
    "--select": "Only some positions: a mask file, or a range for each scan axis.",
    "--dark": "Subtract this frame, or number, from each frame.",
    "--gain": "Then multiply by this frame, or number.",
    "--bad-pixels": "Then repair the pixels of this mask, or list of indices.",
    "--repair": "Bad pixels become their neighbours' mean, or 0.",
    "--map-halo": "Neighbouring frames that the function needs on each side.",
    "--com-radius": "Use only the pixels this near the centre.",
    "--com-mask": "Use only the pixels that this mask keeps.",
    "--com-rotation": "Rotate the shifts by this many degrees.",
    "--com-flip-y": "Flip y, before any rotation.",
    "--com-descan": "Remove the shifts' mean, or the plane that fits them best.",
    "--center-of-mass": "Each frame's centre of mass: shift, divergence, curl and phase.",
    "--radial-profile": "The mean of each frame in rings around the centre.",
    "--radial-width": "The width of a ring, in pixels.",
    "--radial-radius": "How far the rings reach, in pixels.",
    "--radial-mask": "Use only the pixels that this mask keeps.",
    "--histogram": "How often each value occurs.",
    "--histogram-bins": "How many bins.",
    "--histogram-range": "The lowest and the highest edge.",
    "--masks": "The sum of each frame under the mask, or stack of masks, in a file.",
    "--map-frames": "Your function of one frame, at each position.",
    "--sparsify": "A table of the pixels above a threshold.",
    "--address": 'A Ray cluster\'s address, "auto" for the one here, or "inline" for no Ray.',
    "--device": "Where the readers compute.",
    "--rescale": "Spread these limits over all of an integer dtype, and clip the rest.",
    "--rescale-dtype": "Which integer dtype. Default: uint16.",
    "--map": "Your function of a block of whole frames, which returns as many.",
    "--map-dtype": "The dtype that it returns. Default: as found from one block.",
    "--map-sig-shape": "The shape of the frames that it returns. Default: likewise.",
    "--map-frames-ragged": "Make its results a table, whatever their shapes.",
}


def source_flags() -> list[click.Parameter]:
    flags: list[click.Parameter] = [
        _flag(ts.open, each, each.name, SOURCE, "source")
        for each in sorted(source_parameters(ts.open).values(), key=_own_first)
        if each.kind is not each.VAR_KEYWORD
    ]
    about = "Open a tomography scan: its projections, with darks and flats for --normalize."
    tomo = Flag(["--tomo"], SOURCE, "source", "open", is_flag=True, help=about)
    tomo.parse = lambda _: "tomo.open"
    of_tomo = [
        _flag(ts.tomo.open, each, name, SOURCE, "source")
        for name, each in source_parameters(ts.tomo.open).items()
        if name not in source_parameters(ts.open)
    ]
    about = "Any other option of the format, such as unwritten=fill."
    other = Flag(["-O", "--option"], SOURCE, "source", multiple=True, parse=_assignment, help=about)
    other.metavar = "NAME=VALUE"
    return [*flags, tomo, *of_tomo, other]


def view_flags() -> list[click.Parameter]:
    views = catalog.views(ts.tomo.Scan)
    flags = [flag for name, view in views.items() for flag in _call(name, view, VIEWS, skip=1)]
    (select,) = (flag for flag in flags if flag.target == "select")
    select.many, select.metavar, select.parse = True, "FILE|START:STOP ...", _region
    return [*flags]


def analysis_flags() -> list[click.Parameter]:
    flags: list[click.Parameter] = [
        Flag(
            [f"--{name}"],
            ANALYSES,
            "Masks",
            "masks",
            parse=lambda text, name=name: {name: literal(text, many=True)},  # type: ignore[misc]
            many=True,
            multiple=True,
            metavar=metavar,
            help=f"A virtual detector: each frame's sum over {where} pixels from the centre.",
        )
        for name, metavar, where in (
            ("disk", "R", "d <= R"),
            ("ring", "INNER OUTER", "INNER < d <= OUTER"),
        )
    ]
    about = "The centre for all analyses, in pixels after the views. Default: the middle."
    center = parameters(ts.masks.disk)["center"]
    flags.append(flag_for(center, ["--center"], ANALYSES, "center", metavar="Y X", help=about))
    for name, kind in catalog.consumers().items():
        if issubclass(kind, ts.Reduction):
            flags += _call(name, kind, ANALYSES)
    return flags


def engine_flags() -> list[click.Parameter]:
    return [
        _flag(function, each, each.name, ENGINE, section)
        for section, function, known in (
            ("engine", ts.Engine, parameters(ts.Engine)),
            ("run", ts.Engine.run, run_parameters()),
        )
        for each in known.values()
    ]


def common_flags() -> list[click.Parameter]:
    about = "Show a progress bar. Default: only on a terminal."
    return [
        Flag(["--overwrite"], OUTPUT, is_flag=True, help="Replace outputs that exist."),
        json_flag(),
        Flag(["--progress/--no-progress"], OUTPUT, default=None, help=about),
    ]


def json_flag() -> Flag:
    return Flag(["--json", "as_json"], OUTPUT, is_flag=True, help="Print one JSON object.")


def _call(name: str, function: Callable[..., Any], group: str, skip: int = 0) -> Iterator[Flag]:
    """A flag for the call, with what it cannot do without, and one for each further argument."""
    known, own = parameters(function, skip), snake_case(name)
    required = [each for each in known.values() if is_required(each)]
    if name == "Sparsify":  # its default, 0, would make a row of nearly every pixel
        required = [known["threshold"]]
    names = [spelled(own), *(["--com"] if name == "CenterOfMass" else [])]
    about = _HELP.get(names[0], summary(function))
    if len(required) == 1:
        yield flag_for(required[0], names, group, name, multiple=True, help=about)
    elif required:
        metavar = " ".join(each.name.upper() for each in required)
        flag = Flag(names, group, name, many=True, multiple=True, metavar=metavar, help=about)
        keys = [each.name for each in required]
        flag.parse = lambda text: _by_position(keys, text, names[0])
        yield flag
    elif name != "correct":
        yield Flag(names, group, name, parse=lambda _: {}, is_flag=True, help=about)
    for each in known.values():
        if each not in required and each.name != "center":
            flag = _flag(function, each, _PREFIXES.get(name, f"{own}_") + each.name, group, name)
            flag.multiple = not flag.is_flag  # or each call would get the last value typed
            yield flag


def _flag(function: Callable[..., Any], parameter: Any, name: str, group: str, target: str) -> Flag:
    fallback = f"The {parameter.name} of {spelled(snake_case(target))}."
    about = _HELP.get(spelled(name)) or documented(function, parameter.name) or fallback
    sizes = {"metavar": "SIZE"} if name in ("memory", "partition_size") else {}
    return flag_for(parameter, [spelled(name)], group, target, help=about, **sizes)


def _own_first(parameter: Any) -> bool:
    return parameter.name not in parameters(ts.open)


def _assignment(text: str) -> dict[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise click.UsageError(f"--option takes NAME=VALUE, not {text!r}.")
    return {name.replace("-", "_"): literal(value, many=True)}


def _region(text: str) -> Any:
    return {"box": text.split(",")} if set(text) <= set("0123456789-:,") else text


def _by_position(keys: list[str], text: str, flag: str) -> dict[str, Any]:
    values = [literal(item) for item in text.split(",")]
    if len(values) != len(keys):
        raise click.UsageError(f"{flag} takes {' and '.join(keys)}, not {text!r}.")
    return dict(zip(keys, values, strict=True))
