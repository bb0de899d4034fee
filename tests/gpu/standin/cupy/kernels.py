import ctypes
import hashlib
import os
import re
import struct
import subprocess
import threading
from functools import cache
from pathlib import Path

import numpy as np

from . import cuda, scene
from .arrays import ndarray

SHIM = Path(__file__).with_name("shim")
_one_at_a_time = threading.Lock()


@cache
def _built(code):
    flags = ["-std=c++17", "-O1", "-shared", "-fPIC", "-fno-strict-aliasing", "-ffp-contract=off"]
    flags += ["-fcf-protection=none", "-fno-gnu-unique", f"-I{SHIM}"]
    flags += os.environ.get("STANDIN_FLAGS", "").split()
    digest = hashlib.sha256(repr((code, flags, (SHIM / "cuda.h").read_text())).encode())
    path = Path(os.environ["STANDIN_BUILDS"], f"{digest.hexdigest()[:20]}.so")
    if not path.exists():
        draft = path.with_suffix(f".{os.getpid()}")
        subprocess.run(["g++", *flags, "-xc++", "-", "-o", draft], input=code.encode(), check=True)
        draft.replace(path)
    return path


@cache
def _fibres():
    return ctypes.CDLL(_built((SHIM / "fibres.cpp").read_text()), ctypes.RTLD_GLOBAL)


class RawKernel:
    def __init__(self, code, name):
        code = code.replace(*scene.setting("miscompile", ("", "")))
        kernels = re.findall(r"^KERNEL\((\w+)\) (\w+)", code, re.MULTILINE)
        exports = "".join(f"EXPORT({each})\n" for _, each in kernels)
        self.name, self._launch = name, _fibres().shim_launch
        self._threads = next({"WARP": 32, "THREADS": 256}[n] for n, each in kernels if each == name)
        library = ctypes.CDLL(_built(f'#include "cuda.h"\n{code}\n{exports}'))
        self._call, signature = library[f"call_{name}"], library[f"signature_{name}"]
        signature.restype = ctypes.c_char_p
        self._signature = signature().decode()

    def __call__(self, grid, block, args, *, shared_mem=0):
        assert block == (self._threads,)
        assert 0 < grid[0] < 2**31
        assert shared_mem <= 48 * 1024
        codes = {ndarray: "P", type(None): "P", np.int64: "q", np.float64: "d"}
        assert "".join(codes[type(each)] for each in args) == self._signature
        values = (a.host.ctypes.data if type(a) is ndarray else 0 if a is None else a for a in args)
        packed = struct.pack(self._signature, *values)
        scene.log(launched=self.name, card=cuda.runtime.getDevice(), blocks=grid[0])
        with _one_at_a_time:
            self._launch(self._call, packed, grid[0], block[0], shared_mem)
