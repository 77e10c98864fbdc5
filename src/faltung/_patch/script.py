"""Runs a script in this process, as the interpreter would.

`runpy.run_path` takes `__main__` away again before the script's threads and exit handlers have run, and has
one path for both `sys.argv[0]` and `__file__`.
"""

import builtins
import os
import pkgutil
import sys
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType


class Script:
    """A file of source, or a folder or zip archive with a `__main__.py`. It is read at once."""

    def __init__(self, path: str, arguments: list[str]) -> None:
        self._argv, path = [path, *arguments], os.path.join(os.getcwd(), path)
        if not os.path.exists(path):
            raise FileNotFoundError(
                f"there is no script {self._argv[0]!r}; it takes the path of a Python file"
            )
        if finder := pkgutil.get_importer(path):
            if (spec := finder.find_spec("__main__")) is None or spec.origin is None:
                raise FileNotFoundError(f"{self._argv[0]!r} is no script, and has no __main__.py")
            self._module, self._search_path = module_from_spec(spec), [path]
            self._source = self._module.__loader__.get_data(spec.origin)  # type: ignore[union-attr]
        else:
            self._module, self._source = ModuleType("__main__"), Path(path).read_bytes()
            vars(self._module).update(
                __file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path)
            )
            self._search_path = [] if sys.flags.safe_path else [os.path.dirname(os.path.realpath(path))]

    def run(self) -> None:
        """What the script raises is meant for the interpreter, which gives the exit status."""
        names = vars(self._module)
        names.update(__builtins__=builtins, __annotations__={})
        sys.argv, sys.modules["__main__"] = self._argv, self._module
        # The first entry was the command's own folder, unless Python was told to add none.
        sys.path[: 0 if sys.flags.safe_path else 1] = self._search_path
        try:
            exec(compile(self._source, names["__file__"], "exec", dont_inherit=True), names)
        except BaseException as error:
            # The traceback starts at the script's frame.
            report, frames = sys.excepthook, error.__traceback__ and error.__traceback__.tb_next
            sys.excepthook = lambda kind, value, _: report(kind, value.with_traceback(frames), frames)
            raise
