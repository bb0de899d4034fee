"""NVRTC from its wheel, called directly: CuPy's own wrappers ask for a device first."""

import ctypes
from functools import cache
from importlib.metadata import files

# What cupy.RawKernel adds.
OPTIONS = ("--std=c++17", "-ftz=true", "--device-as-default-execution-space")


@cache
def _library():
    found = {file.name: str(file.locate()) for file in files("nvidia-cuda-nvrtc-cu12")}
    ctypes.CDLL(next(path for name, path in found.items() if "builtins.so" in name))
    return ctypes.CDLL(found["libnvrtc.so.12"])


def compile_for(source, architecture):
    """The compiler's log, with its report on registers, and the PTX and the machine code."""
    nvrtc, program = _library(), ctypes.c_void_p()
    assert not nvrtc.nvrtcCreateProgram(
        ctypes.byref(program), source.encode(), b"k.cu", 0, None, None
    )
    options = [each.encode() for each in (*OPTIONS, f"-arch={architecture}", "--ptxas-options=-v")]
    failed = nvrtc.nvrtcCompileProgram(
        program, len(options), (ctypes.c_char_p * len(options))(*options)
    )

    def output(name):
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{name}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{name}")(program, buffer)
        return buffer.raw

    log, ptx, cubin = map(output, ("ProgramLog", "PTX", "CUBIN"))
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    assert not failed, log.decode()
    return log.decode(), ptx.decode(), cubin
