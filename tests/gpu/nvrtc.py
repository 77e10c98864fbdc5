"""NVRTC by itself, which needs no GPU and no driver."""

import ctypes
import importlib.util
from functools import cache
from pathlib import Path

import pytest

from faltung._gpu import source


@cache
def _library():
    spec = importlib.util.find_spec("nvidia")
    folders = spec.submodule_search_locations if spec else []
    found = sorted(path for folder in folders for path in Path(folder).glob("*/lib/libnvrtc.so.*"))
    if not found:
        pytest.skip("needs the package nvidia-cuda-nvrtc")
    ctypes.CDLL(str(max(found[-1].parent.glob("libnvrtc-builtins.so.*"))))
    return ctypes.CDLL(str(found[-1]))


def _version():
    major, minor = ctypes.c_int(), ctypes.c_int()
    _library().nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


def _read(program, what):
    size = ctypes.c_size_t()
    getattr(_library(), f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    getattr(_library(), f"nvrtcGet{what}")(program, buffer)
    return buffer.raw


def compile_for(architecture, text):
    """The cubin, and the compiler's log with the assembler's report on registers and spills."""
    added_by_cupy = f"-arch=sm_{architecture}", "--device-as-default-execution-space"
    options = [*source.OPTIONS, f"-I{source.FOLDER}", *added_by_cupy, "--ptxas-options=-v"]
    if _version() >= (12, 9):  # it shares the driver's cache, and a hit skips the assembler and its report
        options.append("--no-cache")
    program = ctypes.c_void_p()
    _library().nvrtcCreateProgram(ctypes.byref(program), text.encode(), b"kernel.cu", 0, None, None)
    encoded = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
    status = _library().nvrtcCompileProgram(program, len(options), encoded)
    log = _read(program, "ProgramLog").decode().rstrip("\0")
    assert status == 0, f"{text}\n{log}"
    cubin = _read(program, "CUBIN")
    _library().nvrtcDestroyProgram(ctypes.byref(program))
    return cubin, log
