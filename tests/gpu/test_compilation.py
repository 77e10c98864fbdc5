"""The kernels compile with NVRTC for old and new cards, and their hot paths keep to registers."""

import re

import numpy as np
import pytest
from gpu import nvrtc
from gpu.cases import CASES
from gpu.stage_cases import STAGE_CASES
from gpu.watch import watching

TURING, HOPPER = 75, 90
# Between them these use every kernel file, and the variants that press hardest on registers.
ON_HOPPER = [
    *("line", "line-pooled", "line-in-panels", "unstaged", "unstaged-strided", "colour", "four-axes"),
    *("plane", "plane-ragged", "plane-tall-blocks", "plane-device_weights", "plane-float64"),
    *("plane-holes-kept", "volume-ragged", "volume-planes-apart", "factors", "factors-volume"),
    *("strips", "up-line", "up-plane"),
    *("banded", "banded-ragged", "banded-own-kernels", "banded-channels-last", "banded-factors"),
    *("stage-dense", "stage-ragged", "box-plane", "merged-fft:tile"),
    *("box-kept", "box_strips-wide", "stage-marching", "volume_extremum"),
    *("fft-plane:tile,spectrum,direct", "fft-plane-large:tile,levels,probe"),
    *(
        "fft-planes:planes,masks,products,settle,sparse",
        "fft-line-in-passes:outer,inner,energy,sparse",
        "fft-circular:middle",
    ),
]
ON_TURING = [
    "plane",
    "plane-ragged",
    "plane-int64",
    "volume-int64",
    "volume-pooled",
    "unstaged-pooled",
    "factors-holes",
    "fft-line-complex",
    "up-plane",
    "banded",
    "box-kept",
]


def kernels_of(name, gpu):
    """Those of a case, or those of them that are named after a colon."""
    name, _, wanted = name.partition(":")
    if name in STAGE_CASES:
        kernels = STAGE_CASES[name].kernels(gpu)
    else:
        with watching(probed=True) as kernels:
            gpu.run(*CASES[name].arrays(np.random.default_rng(0)), **CASES[name].forced)
    found = {
        each.text: each
        for each in kernels
        if not wanted or each.name.removeprefix("fft_") in wanted.split(",")
    }
    assert len(found) > wanted.count(",")
    return found.values()


@pytest.mark.parametrize("name", ON_HOPPER)
def test_no_kernel_spills(gpu, name):
    for kernel in kernels_of(name, gpu):
        _, log = nvrtc.compile_for(HOPPER, kernel.text)
        # The out-of-line repair routines are given few registers on purpose, and a call of one may park a few
        # words. A spill of the sums would be far larger. A word that two branches park is stored twice.
        report = rf"properties for {kernel.name}\n\D*(\d+) bytes stack frame, (\d+) bytes spill stores"
        stack, spilled = map(int, re.search(report, log).groups())
        assert min(spilled, stack) <= 48, log
        # An array that a loop indexes goes there too, and counts as no spill. One of 32 points is meant to.
        assert stack <= 256 + 48, log
        assert "warning" not in log


@pytest.mark.parametrize("name", ON_TURING)
def test_kernels_compile_without_asynchronous_copies(gpu, name):
    for kernel in kernels_of(name, gpu):
        cubin, _ = nvrtc.compile_for(TURING, kernel.text)
        assert cubin.startswith(b"\x7fELF")
