"""`faltung run`."""

from typing import Annotated

from typer import Argument

#: Whatever follows the script is the script's, even `--help`.
SETTINGS = {"allow_interspersed_args": False}


class Handover(Exception):
    """Carries the script's start out of Typer, which would take the script's errors for its own."""


def run(
    script: Annotated[str, Argument(help="A Python file, or a folder or zip archive with a __main__.py.")],
    args: Annotated[list[str] | None, Argument(help="The script's own arguments and options.")] = None,
) -> None:
    """Run a script as `python` does, with Faltung's filters in place of SciPy's."""
    from faltung._patch.script import Script
    from faltung._patch.switch import patch

    found = Script(script, args or [])
    patch()
    raise Handover(found.run)
