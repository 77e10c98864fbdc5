"""Calls with the same host weights share their spectra, and no other calls do."""

import numpy as np

from faltung._core.axis import Axis
from faltung._core.problem import Problem, Values
from faltung._gpu.fft import spectra


def test_every_weight_of_a_slab_counts_and_no_later_one():
    # Two kernels of three taps, from a bank of which this slab takes every second one.
    axes = Axis(2, 2, kernel_step=6), Axis(50, 50, taps=3, tap_step=1)
    problem = Problem(axes, *["float32"] * 4)

    def contents(weights):
        return spectra._contents(problem, Values((weights,)))

    changed = [contents(impulse) != contents(np.zeros(12)) for impulse in np.eye(12)]
    assert all(changed[:3] + changed[6:9])
    assert not any(changed[9:])
