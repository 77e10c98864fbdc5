"""Describes the public interface of whichever Faltung is on the path. Run on a release, it prints the record
that `test_compatibility.py` holds later versions to:

    PYTHONPATH=RELEASE/src:tests python tests/released/interface.py > tests/released/interface.json
"""

import contextlib
import inspect
import io
import json
import sys
from functools import reduce

from gpu import two_gpus
from typer.main import get_command

import faltung
from faltung._cli import app

MODULES = ("kernels", "ladder", "ndimage", "numpy", "signal")
GROUPS = "scoreboard hard_data neighbours dropins frameworks memory startup churn large"


def signature(name):
    """Without annotations. The name is relative to `faltung`; `plan()` stands for what `plan` returns."""
    made = {"plan()": type(faltung.plan([1.0], [1.0]))} if name.startswith("plan()") else {}
    found = inspect.signature(
        reduce(lambda owner, part: made.get(part) or getattr(owner, part), name.split("."), faltung)
    )
    return inspect.Signature([each.replace(annotation=each.empty) for each in found.parameters.values()])


def public_callables():
    yield from (name for name in faltung.__all__ if name not in MODULES)
    yield from ("plan().__call__", "Stream.__call__", "Stream.flush")
    for module in MODULES:
        yield from (f"{module}.{name}" for name in vars(getattr(faltung, module)) if name[0] != "_")


def flags(command):
    """Each spelling of an option, and each place of an argument, with what it takes and its default."""
    described = {}
    for place, each in enumerate(get_command(app).commands[command].params):
        spellings = each.opts if each.param_type_name == "option" else [f"argument {place + 1}"]
        takes = "nothing" if getattr(each, "is_flag", False) else "values" if each.nargs < 0 else "a value"
        default = "required" if each.required else f"default {each.default}"
        described |= dict.fromkeys(spellings, f"takes {takes}; {default}")
    return described


def rows(device):
    """What `faltung bench --list` prints for each way to choose rows. For a GPU, it replaces CuPy."""
    if device == "cuda":
        two_gpus.install()
    listings = {}
    for choice in (*GROUPS.split(), "--sweep", "--random --count 10"):
        # A group that has no rows on this device is refused.
        with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(ValueError):
            app(["bench", "--list", "--device", device, *choice.split()], standalone_mode=False)
        listings[choice] = [" ".join(line.split()) for line in printed.getvalue().splitlines()]
    return listings


def ladders():
    return [faltung.ladder.stages(1, pool=True), *map(faltung.ladder.stages, (1, 2, 3))]


def record():
    return {
        "signatures": {name: str(signature(name)) for name in public_callables()},
        "ladders": ladders(),
        "commands": {command: flags(command) for command in get_command(app).commands},
        "rows": {device: rows(device) for device in ("cpu", "cuda")},
    }


if __name__ == "__main__":
    print(json.dumps(rows(sys.argv[1]) if sys.argv[1:] else record(), indent=1))
