"""NVRTC needs no GPU, so every kernel is compiled for real ones here."""

import re
import sys
from importlib.resources import files

import pytest

from tests.gpu.nvrtc import compile_for
from tilestream.kernels.cuda.launching import source

TYPES = {
    "bitshuffle": [("u1", "u1"), ("u2", "u2"), ("u4", "u4")],
    "framewise": [("u2", "i4"), ("f4", "f8")],
    "normalize": [("f4", "f4")],
    "pixels": [("i2", "i4"), ("f4", "f4")],
    "pixelwise": [("u4", "u8"), ("f4", "f8")],
    "values": [("i1", "f8"), ("f4", "f8")],
}
FILES = [f.name[:-3] for f in files("tilestream.kernels.cuda").iterdir() if f.name.endswith(".cu")]


@pytest.mark.skipif(sys.platform != "linux", reason="NVRTC is installed on Linux only")
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("file", sorted(set(FILES) - {"common"}))
def test_kernels_compile_cleanly(file, architecture):
    for types in TYPES[file]:
        text = source(file, *types)
        log, ptx, cubin = compile_for(text, architecture)
        assert "warning" not in log
        assert cubin.startswith(b"\x7fELF")
        kernels = re.findall(r"^KERNEL\(\w+\) (\w+)", text, re.MULTILINE)
        assert re.findall(r"\.entry (\w+)", ptx) == kernels
        assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", log)) == {"0"}
        flushing = set(re.findall(r"\S*\.ftz\S*\.f32", ptx)) - {"setp.eq.ftz.f32"}  # of log()
        assert not flushing, "subnormals would become 0"
