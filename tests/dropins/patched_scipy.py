"""A pytest plug-in for SciPy's own test files: it puts Faltung's functions in place of SciPy's, keeps the
tests that name one of them, and writes to the file `--outcomes` whether each test that called one passed.
"""

import inspect
import json
import re
from pathlib import Path

import scipy.ndimage
import scipy.signal
from scipy._lib._array_api import xp_capabilities_table

import faltung

REPLACED = {
    original: {name: function for name, function in vars(ours).items() if not name.startswith("_")}
    for original, ours in ((scipy.ndimage, faltung.ndimage), (scipy.signal, faltung.signal))
}

_calls = []
_outcomes = {}


def _counted(function, original):
    def call(*arguments, **keywords):
        _calls.append(function)
        return function(*arguments, **keywords)

    # SciPy's tests are marked by looking each function up in this table.
    call.__name__ = function.__name__
    xp_capabilities_table[call] = xp_capabilities_table[original]
    return call


def pytest_addoption(parser):
    parser.addoption("--outcomes", type=Path)


def pytest_configure():
    for module, functions in REPLACED.items():
        for name, function in functions.items():
            setattr(module, name, _counted(function, getattr(module, name)))


def pytest_collection_modifyitems(items):
    names = re.compile("|".join(name for functions in REPLACED.values() for name in functions))
    sources = {function: inspect.getsource(function) for function in {item.function for item in items}}
    items[:] = [item for item in items if names.search(sources[item.function] + item.nodeid.lower())]


def pytest_runtest_logreport(report):
    if report.when == "call" and _calls and not report.skipped:
        _outcomes[report.nodeid.partition("::")[2]] = report.passed
    if report.when == "teardown":
        _calls.clear()


def pytest_sessionfinish(session):
    session.config.getoption("outcomes").write_text(json.dumps(_outcomes))
