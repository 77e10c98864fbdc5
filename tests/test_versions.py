"""Below its lowest version, a library is named with the version that it takes."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest

import faltung
from faltung._core import versions

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]


def test_every_library_declares_a_lowest_version_and_the_checks_agree():
    requirements = sum(PROJECT["optional-dependencies"].values(), PROJECT["dependencies"])
    declared = dict(re.fullmatch(r"(\w+).*>=([\d.]+)", each).groups() for each in requirements)
    assert {library: lowest for library, (_, lowest) in versions.LOWEST.items()}.items() <= declared.items()


@pytest.mark.parametrize("version", ["2.8.0", "2.8.0a0+5228986.nv25.06", "2.10.0+cu128", "3.0"])
def test_later_versions_and_early_builds_of_the_lowest_pass(monkeypatch, version):
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(__version__=version))
    assert versions.check("torch") is None


# The stand-in has a version and an array class, and nothing else that could be imported from it.
WITH_AN_OLD_LIBRARY = """
import sys, types, faltung
library, version = sys.argv[1:]
sys.modules[library] = types.SimpleNamespace(__version__=version)
faltung.correlate(type("Array", (), {"__module__": library})(), [1])
"""
WITH_AN_OLD_CUPY = """
import faltung
from gpu import two_gpus
two_gpus.install().__version__ = "13.6.0"
faltung.correlate([1.0], [1], device="cuda")
"""


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ((WITH_AN_OLD_LIBRARY, "torch", "2.7.1+cu126"), "PyTorch is version 2.7.1+cu126; Faltung takes 2.8"),
        ((WITH_AN_OLD_LIBRARY, "jax", "0.9.2"), "JAX is version 0.9.2; Faltung takes 0.10"),
        ((WITH_AN_OLD_CUPY,), "CuPy is version 13.6.0; Faltung takes 14"),
    ],
    ids=["torch", "jax", "cupy"],
)
def test_an_old_library_is_named(program, message):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", *program], env=environment, capture_output=True, text=True)
    assert done.stderr.endswith(f"{message} or later\n"), done.stderr


def test_an_old_pytorch_leaves_other_arrays_alone(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(__version__="2.0.1"))
    assert faltung.correlate([1, 2], [1, 1], mode="valid").tolist() == [3]
