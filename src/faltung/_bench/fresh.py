"""Measurements that need a process in which nothing has happened yet."""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import faltung


def output_of(code: str, **environment: str) -> float:
    """The number that `code` prints in a new interpreter, which imports this same Faltung."""
    path = [str(Path(faltung.__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | environment | {"PYTHONPATH": os.pathsep.join(path)}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}")
    return float(done.stdout)


def value_of(function: Callable[..., float], *arguments: object, **environment: str) -> float:
    """What a module's function returns in a new interpreter. The arguments must be literals."""
    name = function.__name__
    return output_of(
        f"from {function.__module__} import {name}; print({name}(*{arguments!r}))", **environment
    )
