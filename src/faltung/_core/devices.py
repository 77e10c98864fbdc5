"""Devices by name. A back end is imported when it is first asked for, which keeps `import faltung` light."""

import re
from importlib import import_module

from faltung._core.method import Device


def checked(device: object) -> str:
    """The `device` argument as "cpu", "cuda" or "cuda:N"."""
    name = str(device)
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise ValueError(f'device is {device!r}; it takes None, "cpu", "cuda" or "cuda:N"')
    return name


def named(name: str) -> Device:
    """The device "cpu" or "cuda:N"; "cuda" is the current GPU."""
    if name == "cpu":
        return import_module("faltung._cpu").device()
    _, _, index = name.partition(":")
    return import_module("faltung._gpu").device(int(index) if index else None)
