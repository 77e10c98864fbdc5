"""SciPy's own tests, as they come installed with it, run against our functions in a process of their own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import scipy

import faltung

SUITES = [
    "ndimage/tests/test_filters.py",
    "signal/tests/test_signaltools.py",
    "signal/tests/test_upfirdn.py",
    "signal/tests/test_savitzky_golay.py",
]

NOT_RUN = {"test_large_array": "takes 4 GB of memory"}

EXCEPTIONS = {
    "test_convolve_longdtype_input": "there are no kernels for long double",
    "test_fft_nan": "expects a warning that an FFT has spread NaN, and ours does not spread it",
    "test_gaussian_filter_float16": "expects float16 to be refused",
    "test_gauss03": "holds the total of a float32 image to 3e-8, which takes float64 weights and sums",
    "test_multiple_modes_sequentially": "expects one fused pass to round bit for bit as two separate ones",
}


def test_scipys_tests_pass_but_for_the_listed_exceptions(tmp_path):
    pytest.importorskip("scipy", "1.17", "earlier ones mark their tests in another way")
    root, report = Path(scipy.__file__).parent, tmp_path / "outcomes.json"
    path = os.pathsep.join([str(Path(faltung.__file__).parents[1]), str(Path(__file__).parent)])
    run = subprocess.run(
        [
            *(sys.executable, "-m", "pytest", "-q", "--tb=short", "-c", os.devnull, f"--rootdir={root}"),
            *("-p", "patched_scipy", "-p", "no:cacheprovider", f"--outcomes={report}"),
            *("-k", " and ".join(f"not {name}" for name in NOT_RUN)),
            *(str(root / suite) for suite in SUITES),
        ],
        env=os.environ | {"PYTHONPATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    log = run.stdout[-8000:] + run.stderr
    assert run.returncode in (0, 1), log

    outcomes = json.loads(report.read_text())
    failed = {_function(case) for case, passed in outcomes.items() if not passed}
    functions = set(map(_function, outcomes))
    print(f"{sum(outcomes.values())} of {len(outcomes)} cases passed; failures in {sorted(failed)}")
    assert failed <= EXCEPTIONS.keys(), log
    assert len(functions) > 150
    # By test function, since a few have most of the cases.
    assert len(failed) <= 0.03 * len(functions)


def _function(case):
    return case.partition("[")[0].rpartition("::")[2]
