"""The command line. Flags and pipeline files both give a description, which becomes a task."""

from tilestream.cli.app import main

__all__ = ["main"]
