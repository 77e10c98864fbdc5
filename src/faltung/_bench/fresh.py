"""Measurements that need a process in which nothing has happened yet."""

import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import faltung

PACKAGE = Path(faltung.__file__).parent
KERNEL_CACHES = ("FALTUNG_CACHE_DIR", "CUPY_CACHE_DIR")


def output_of(code: str, package: Path = PACKAGE, /, **environment: str) -> float:
    """The number that `code` prints in a new interpreter, which imports Faltung from `package`."""
    path = [str(package.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | environment | {"PYTHONPATH": os.pathsep.join(path)}
    done = subprocess.run([sys.executable, "-P", "-c", code], env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}")
    return float(done.stdout)


def caches_in(folder: Path) -> dict[str, str]:
    """The environment that moves every cache of compiled code there, the driver's included."""
    return {each: str(folder / each) for each in (*KERNEL_CACHES, "CUDA_CACHE_PATH")}


def printing(function: Callable[..., float], *arguments: object) -> str:
    """Code that prints what a module's function returns. The arguments must be literals."""
    name = function.__name__
    return f"from {function.__module__} import {name}; print({name}(*{arguments!r}))"


def memory(field: str) -> int:
    """Bytes, from Linux's status of this process: "VmRSS" is resident now, and "VmHWM" was at the peak."""
    return 1024 * int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0])
