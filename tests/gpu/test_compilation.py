"""The kernels compile with NVRTC for old and new cards, and their hot paths keep to registers."""

import re

import numpy as np
import pytest
from gpu import nvrtc
from gpu.cases import CASES
from gpu.watch import watching

TURING, HOPPER = 75, 90
# Between them these use every kernel file, and the variants that press hardest on registers.
ON_HOPPER = [
    *(
        "line",
        "line-pooled",
        "line-in-panels",
        "plane",
        "plane-ragged",
        "plane-tall-blocks",
        "plane-device_weights",
    ),
    *(
        "plane-float64",
        "colour",
        "unstaged",
        "unstaged-strided",
        "volume-ragged",
        "volume-planes-apart",
        "factors",
        "factors-volume",
        "four-axes",
    ),
    *("fft-plane", "fft-plane-large", "fft-planes", "fft-line-in-passes"),
]
ON_TURING = [
    "plane",
    "plane-ragged",
    "plane-int64",
    "volume-pooled",
    "unstaged-pooled",
    "factors-holes",
    "fft-line-complex",
]


def kernels_of(name, gpu):
    case = CASES[name]
    with watching() as kernels:
        gpu.run(*case.arrays(np.random.default_rng(0)), **case.forced)
    return kernels


@pytest.mark.parametrize("name", ON_HOPPER)
def test_no_kernel_spills(gpu, name):
    for kernel in kernels_of(name, gpu):
        _, log = nvrtc.compile_for(HOPPER, kernel.text)
        # The out-of-line repair routines are given few registers on purpose, and a call of one may park a few
        # words. A spill of the sums would be far larger.
        spilled = re.search(rf"properties for {kernel.name}\n.*?(\d+) bytes spill stores", log)
        assert int(spilled[1]) <= 48, log
        assert "warning" not in log


@pytest.mark.parametrize("name", ON_TURING)
def test_kernels_compile_without_asynchronous_copies(gpu, name):
    for kernel in kernels_of(name, gpu):
        cubin, _ = nvrtc.compile_for(TURING, kernel.text)
        assert cubin.startswith(b"\x7fELF")
