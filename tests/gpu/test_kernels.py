"""Every tuned kernel against the oracle, and what only the GPU back end has to get right."""

import numpy as np
import pytest
from gpu.cases import CASES
from gpu.watch import only


def forced(case):
    return {"method": case.method if case.method in ("separable", "fft") else "direct", **case.keywords}


@pytest.mark.parametrize("name", CASES)
def test_matches_the_oracle(gpu, rng, name):
    case = CASES[name]
    with only(case.method, case.side_bits):
        gpu.check(*case.arrays(rng), **forced(case))


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.dtype.startswith("float")])
def test_zero_weights_ignore_what_is_not_finite(gpu, rng, name):
    case = CASES[name]
    x, weights = case.arrays(rng)
    x.flat[rng.integers(0, x.size, 4)] = [np.nan, np.nan, np.inf, np.nan]
    for array in weights._factors if case.separable else [weights]:
        array.flat[1::3] = 0
    with only(case.method, case.side_bits):
        gpu.check(x, weights, **forced(case))
