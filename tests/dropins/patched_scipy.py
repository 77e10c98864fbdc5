"""A pytest plug-in for SciPy's own test files: it puts Faltung's functions in place of SciPy's, keeps the
tests that name one of them, and writes to the file `--outcomes` whether each test that called one passed.
"""

import gc
import inspect
import json
import random
import re
from collections import defaultdict
from pathlib import Path

import scipy.ndimage
import scipy.signal
from scipy._lib._array_api import xp_capabilities_table

import faltung
from faltung._front.dropins import originals

REPLACED = {
    original: {name: function for name, function in vars(ours).items() if not name.startswith("_")}
    for original, ours in ((scipy.ndimage, faltung.ndimage), (scipy.signal, faltung.signal))
}

# These repeat one call for 9730 pairs of lengths and for 604 lengths, and vary nothing else.
_SWEEPS = ("test_real_manylens", "test_many_sizes")
_LENGTHS_DRAWN = 150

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
            setattr(module, name, _counted(function, originals.original(module.__name__, name)))


def pytest_collection_modifyitems(items):
    names = re.compile("|".join(name for functions in REPLACED.values() for name in functions))
    sources = {function: inspect.getsource(function) for function in {item.function for item in items}}
    cases = defaultdict(list)
    for item in items:
        if names.search(sources[item.function] + item.nodeid.lower()):
            cases[item.parent, item.function].append(item)
    items[:] = [item for group in cases.values() for item in _thinned(group)]


def _thinned(cases):
    if len(cases) <= _LENGTHS_DRAWN or cases[0].originalname not in _SWEEPS:
        return cases
    return [cases[0], *random.Random(0).sample(cases[1:-1], _LENGTHS_DRAWN - 2), cases[-1]]


def pytest_collection_finish():
    gc.freeze()


def pytest_runtest_logreport(report):
    if report.when == "call" and _calls and not report.skipped:
        _outcomes[report.nodeid.partition("::")[2]] = report.passed
    if report.when == "teardown":
        _calls.clear()


def pytest_sessionfinish(session):
    session.config.getoption("outcomes").write_text(json.dumps(_outcomes))
