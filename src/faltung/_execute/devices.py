"""Devices by name. A back end is imported when it is first asked for, which keeps `import faltung` light."""

from faltung._core.method import Device


def named(name: str) -> Device:
    """The device "cpu" or "cuda:N"; "cuda" is the current GPU."""
    if name == "cpu":
        from faltung import _cpu

        return _cpu.device()
    from faltung import _gpu

    _, _, index = name.partition(":")
    return _gpu.device(int(index) if index else None)
