"""Which names `patch` rebinds, and for how long."""

import functools
import importlib.util
import inspect
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal

import faltung

# In a dict, which a patch does not reach.
ORIGINALS = {module: dict(vars(module)) for module in (scipy.ndimage, scipy.signal)}


@pytest.fixture(autouse=True)
def _unpatched():
    yield
    faltung.unpatch()


def is_faltungs(uniform_filter1d=None):
    """SciPy's running sum never gets over a NaN."""
    return bool(np.isfinite((uniform_filter1d or scipy.ndimage.uniform_filter1d)([np.nan, 0, 0, 0], 3)[-1]))


def changed(module):
    return {name for name, value in ORIGINALS[module].items() if getattr(module, name) is not value}


def imported(monkeypatch, source):
    module = ModuleType("library")
    monkeypatch.setitem(sys.modules, "library", module)
    exec(source, vars(module))
    return module


@pytest.mark.parametrize(("theirs", "ours"), [(scipy.ndimage, "ndimage"), (scipy.signal, "signal")])
def test_the_names_of_the_drop_ins_change_and_no_others(theirs, ours):
    with faltung.patch():
        assert changed(theirs) == {name for name in vars(getattr(faltung, ours)) if name[0] != "_"}
        for name in changed(theirs):
            now, original = getattr(theirs, name), ORIGINALS[theirs][name]
            assert (now.__name__, now.__doc__) == (original.__name__, original.__doc__)
            assert inspect.signature(now) == inspect.signature(original)
    assert not changed(theirs)


def test_modules_imported_before_and_during_the_patch(monkeypatch):
    source = "from scipy.ndimage import uniform_filter1d as mean\nfrom scipy.signal import *"
    before = imported(monkeypatch, source)
    faltung.patch()
    assert is_faltungs(before.mean) and before.convolve is scipy.signal.convolve
    monkeypatch.setitem(sys.modules, "earlier", before)
    during = imported(monkeypatch, source)
    assert is_faltungs(during.mean)
    faltung.unpatch()
    for module in (before, during):
        assert module.mean is ORIGINALS[scipy.ndimage]["uniform_filter1d"]
        assert module.convolve is ORIGINALS[scipy.signal]["convolve"]


def test_a_reference_taken_under_the_patch_follows_it():
    with faltung.patch():
        kept = functools.partial(scipy.ndimage.uniform_filter1d, mode="nearest")
        assert is_faltungs(kept)
    assert not is_faltungs(kept)
    with faltung.patch():
        assert is_faltungs(kept)


def test_a_name_that_someone_else_rebinds_is_left_to_them(monkeypatch):
    library = imported(monkeypatch, "from scipy.ndimage import sobel")
    with faltung.patch():
        library.sobel = "theirs"
    assert library.sobel == "theirs"


def test_odd_modules_are_not_disturbed(monkeypatch, tmp_path):
    (tmp_path / "lazy.py").write_text("raise ImportError('loaded')")
    spec = importlib.util.spec_from_file_location("lazy", tmp_path / "lazy.py")
    lazy = importlib.util.module_from_spec(spec)
    importlib.util.LazyLoader(spec.loader).exec_module(lazy)
    for name, module in {"lazy": lazy, "blocked": None, "number": 3}.items():
        monkeypatch.setitem(sys.modules, name, module)
    with faltung.patch():
        assert is_faltungs()
    assert type(lazy) is not ModuleType  # which it becomes when it loads


def test_blocks_nest_and_end_on_an_error():
    with pytest.raises(KeyError), faltung.patch():
        with faltung.patch():
            assert is_faltungs()
        assert is_faltungs()
        raise KeyError
    assert not is_faltungs()


def test_a_plain_call_outlasts_a_block_and_one_unpatch_ends_all():
    faltung.unpatch()
    faltung.patch()
    faltung.patch()
    with faltung.patch():
        pass
    assert is_faltungs()
    with faltung.patch():
        faltung.unpatch()
        assert not is_faltungs()
        faltung.patch()
    assert is_faltungs()


def test_a_context_can_be_entered_again():
    context = faltung.patch()
    for _ in range(2):
        with context:
            assert is_faltungs()
        assert not is_faltungs()


def test_blocks_of_threads_may_end_in_any_order():
    start = threading.Barrier(4)

    def work(_):
        start.wait()
        for _ in range(3):
            with faltung.patch():
                assert is_faltungs()

    first = faltung.patch()
    with faltung.patch():
        first.__exit__(None, None, None)
        assert is_faltungs()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert not changed(scipy.ndimage)


def test_both_kinds_of_function_pickle_with_and_without_the_patch():
    with faltung.patch():
        functions = [scipy.signal.convolve, scipy.ndimage.convolve, ORIGINALS[scipy.signal]["convolve"]]
        assert pickle.loads(pickle.dumps(functions)) == functions
    assert pickle.loads(pickle.dumps(functions)) == functions


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_inherits_the_patch_and_can_undo_it():
    def child():
        was_patched = is_faltungs()
        faltung.unpatch()
        os._exit(7 if was_patched and not is_faltungs() else 1)

    with faltung.patch():
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
    process.join()
    assert process.exitcode == 7


def test_scipy_is_imported_by_patch_alone_and_its_functions_are_noted_first():
    program = (
        "import sys, faltung\n"
        "faltung.unpatch()\n"
        "assert 'scipy' not in sys.modules\n"
        "faltung.patch()\n"
        "from scipy import signal\n"
        "for lfilter in signal.lfilter, faltung.signal.lfilter:\n"
        "    assert lfilter([1.0], [1, -0.5], [4.0, 0, 0]).tolist() == [4, 2, 1]"
    )
    path = os.pathsep.join(sys.path)
    subprocess.run([sys.executable, "-c", program], check=True, env=os.environ | {"PYTHONPATH": path})
