"""The tools that suites share. Each gets all the cores."""

import logging
import multiprocessing
import os
import tempfile
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from functools import cache, partial
from typing import Any
from unittest import mock

import tilestream as ts
from benchmarks.cells import Tool
from benchmarks.machine import CORES


def engine() -> ts.Engine:
    return ts.Engine(workers=CORES, device="cpu")


def processes() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(CORES, multiprocessing.get_context("spawn"))


@contextmanager
def _libertem(executor: str) -> Iterator[Any]:
    from libertem.api import Context

    logging.getLogger("libertem").setLevel(logging.ERROR)
    # LiberTEM's decoders can fail when they come from a kernel cache that another run filled.
    with (
        tempfile.TemporaryDirectory() as kernels,
        mock.patch.dict(os.environ, NUMBA_CACHE_DIR=kernels),
        mock.patch("numba.core.config.CACHE_DIR", kernels),
        warnings.catch_warnings(action="ignore"),
        closing(Context.make_with(executor, cpus=CORES)) as context,
    ):
        yield context


@cache
def libertem(executor: str) -> Tool:
    return partial(_libertem, executor)
