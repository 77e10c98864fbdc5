"""Every public function and class describes its parameters and its result, and has an example that runs."""

import doctest
import inspect
import os
import re
import subprocess
import sys

import numpy as np
import pytest

import faltung
from faltung._front.docstrings import NDIMAGE, completed_from

DROP_INS = {"ndimage": "SciPy", "signal": "SciPy", "numpy": "NumPy"}
PUBLIC = {name: getattr(faltung, name) for name in faltung.__all__ if name != "kernels"} | {
    f"{module}.{name}": value
    for module in ("kernels", "ladder", "skimage", *DROP_INS)
    for name, value in vars(getattr(faltung, module)).items()
    if not name.startswith("_")
}


def sections(documented):
    _, *parts = re.split(r"(?m)^(\w+)\n-+\n", inspect.getdoc(documented) or "")
    return dict(zip(parts[::2], parts[1::2], strict=True))


def described(section):
    """The names in the entries that have a description."""
    headings = re.findall(r"(?m)^(\S[^:\n]*).*\n    \S", section)
    return sorted(re.findall(r"\w+", " ".join(headings)))


def assert_describes_its_signature(documented):
    found, names = sections(documented), inspect.signature(documented).parameters.keys() - {"self"}
    assert described(found.get("Parameters", "")) == sorted(names)
    assert inspect.isclass(documented) or described(found["Returns"])


@pytest.mark.parametrize("name", PUBLIC)
def test_docstring(name, request):
    documented, module = PUBLIC[name], name.partition(".")[0]
    if documented is not faltung.Plan:  # only `plan` calls its constructor
        assert_describes_its_signature(documented)
    for member, method in vars(documented).items():
        if inspect.isfunction(method) and (member == "__call__" or not member.startswith("_")):
            assert_describes_its_signature(method)
    if module in DROP_INS:
        assert f"Unlike in {DROP_INS[module]}" in sections(documented)["Notes"]
    if module == "ladder":
        request.getfixturevalue("gpu")

    examples = sections(documented)["Examples"]
    assert f"faltung.{name}(" in examples or f"@faltung.{name}" in examples or documented is faltung.Plan
    test = doctest.DocTestParser().get_doctest(examples, {"faltung": faltung, "np": np}, name, None, None)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(test)
    assert attempted and not failed


def test_completing_a_docstring_wraps_nothing():
    def blur(input, sigma):
        """Blur.

        Examples
        --------
        >>> blur([1.0], 2)
        """

    assert completed_from(NDIMAGE)(blur) is blur
    assert described(sections(blur)["Parameters"]) == ["input", "sigma"]


def test_every_module_imports_without_docstrings():
    program = "from faltung import ndimage, numpy, signal; print(ndimage.sobel.__doc__)"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-B", "-OO", "-c", program]
    assert subprocess.check_output(command, env=environment, text=True) == "None\n"
