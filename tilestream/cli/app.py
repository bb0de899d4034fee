"""The `tilestream` command, and how it ends: with one message, and a status that says why."""

import importlib
import os
import re
import signal
import warnings
from typing import Any

import click

from tilestream.core.errors import TilestreamError
from tilestream.core.modules import is_users_file

COMMANDS = ("demo", "info", "run", "check", "convert")
INTERRUPTED = 130

_KEYWORD = re.compile(
    r"(?<![^ (])(?:(partial)=True|(detector_mask)=False|"
    r'(key|format|sig_dims|nav_shape|sig_shape|sync_offset|unwritten|dtype)=(?:"(\w+)")?)'
)
_SHAPE = re.compile(r"(?<=-shape )\(([\d, ]+)\)")
_LISTED_ARRAY = re.compile(r"(?:(?<=key=):|;) (?=/[^;]* \(\d+, [\d, ]+\) \w+(?:;|$))")


class Commands(click.Group):
    """Imports a command only when it is wanted."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in COMMANDS:
            from tilestream.cli.place import choices

            ctx.fail(f"There is no command {name!r}. {choices(name, COMMANDS)}")
        command: click.Command = importlib.import_module(f"{__package__}.commands.{name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        def worded(message: object) -> str:
            return str(message) if ctx.meta.get("pipeline_file") else with_flags(str(message))

        def warn(message: Warning | str, *_: Any, **__: Any) -> None:
            click.echo(f"Warning: {worded(message)}", err=True)

        earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            with warnings.catch_warnings():
                warnings.showwarning = warn
                return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(INTERRUPTED)
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
            raise
        except Exception as error:
            if os.environ.get("TILESTREAM_DEBUG"):
                raise
            raise click.ClickException(worded(_message(error))) from error
        finally:
            signal.signal(signal.SIGTERM, earlier)


def with_flags(message: str) -> str:
    """Spell `ts.open`'s keywords, as the library's messages have them, as flags."""

    def flag(match: re.Match[str]) -> str:
        on, off, name, value = match.groups()
        spelled = "--" + (on or name or f"no_{off}").replace("_", "-")
        follows = name and not value and message[match.end() :][:1] not in (*" .,:;)\n", "")
        return f"{spelled} {value or ''}" if value or follows else spelled

    first, newline, rest = message.partition("\n")
    first = _SHAPE.sub(lambda match: match[1].replace(",", ""), _KEYWORD.sub(flag, first))
    return first + newline + rest


def _message(error: Exception) -> str:
    if not isinstance(error, TilestreamError):
        return (
            f"Unexpected {type(error).__name__}: {error}. "
            "For a traceback, run it again with TILESTREAM_DEBUG=1."
        )
    message, marker, trace = str(error).partition("\n\nTraceback (most recent call last):\n")
    if " Ray says: " in message:  # what follows its first line is the ids of Ray's processes
        message = message.partition("\n")[0]
    message = _LISTED_ARRAY.sub("\n  ", message)
    # Of a traceback, only the steps from the user's own code on can help them.
    steps = re.split(r'(?m)^(?=  File ")', trace)
    theirs = (i for i, step in enumerate(steps) if is_users_file("".join(step.split('"')[1:2])))
    first = next(theirs, None)
    return message if first is None else message + marker + "".join(steps[first:]).rstrip()


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tilestream")
def main() -> None:
    """Stream detector data that is too big for memory through analyses and writers.

    \b
    Examples:
      tilestream demo
      tilestream info scan.h5
      tilestream run scan.h5 --mean --ring 20 60 -o results.h5 --plot results.png
      tilestream convert scan.mib scan.h5 --bin 2
      tilestream run pipeline.yaml
    """
