"""More mixtures of data and weights than `test_partitioned.py` has time for, and longer kernels."""

import numpy as np
import pytest
from streams import live


@pytest.mark.parametrize("is_prepared", [True, False])
@pytest.mark.parametrize("seed", range(100, 184))
def test_the_promises_hold(seed, is_prepared):
    longest = 8000 if seed % 2 else 20_000  # sums in long double are slow
    live.assert_keeps_the_promises(seed, np.random.default_rng(seed).integers(4096, longest), is_prepared)
