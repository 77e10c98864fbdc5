"""The `faltung` command. Each subcommand is a function in a module of its own, registered here.

Those modules import heavy things only when they run, so that `faltung --help` is quick.
"""

import sys

import typer

from faltung._cli.apply import apply
from faltung._cli.bench import bench
from faltung._cli.info import info
from faltung._cli.ladder import ladder
from faltung._cli.run import SETTINGS, Handover, run
from faltung._cli.verify import verify

#: What bad input or a missing part raises. Anything else is a bug, and keeps its traceback.
_EXPECTED_ERRORS = (ValueError, TypeError, OSError, ImportError, RuntimeError, MemoryError)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(apply)
app.command(context_settings=SETTINGS)(run)
app.command()(bench)
app.command()(ladder)
app.command()(verify)
app.command()(info)


@app.callback()
def _faltung() -> None:
    """Convolution at close to the cost of a copy, on NVIDIA GPUs and CPUs."""


def main(arguments: list[str] | None = None) -> None:
    """Run the command line, and exit with its status."""
    try:
        app(arguments, prog_name="faltung")
    except Handover as handover:
        (run_script,) = handover.args
    except _EXPECTED_ERRORS as error:
        message = " ".join(str(error).split()) or type(error).__name__
        print(f"faltung: {message}", file=sys.stderr)
        sys.exit(1)
    run_script()  # only a handover comes this far: Typer ends every other command by exiting
