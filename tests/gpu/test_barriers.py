"""The twin notices any one barrier or wait going missing, so tests without a GPU can vouch for them."""

import re
import shutil
from unittest import mock

import numpy as np
import places
import pytest
import weight_gradient_oracle
from gpu import real_data
from gpu.cases import CASES
from gpu.stage_cases import STAGE_CASES
from gpu.test_banded import check_loud_factors
from gpu.watch import watching

from faltung._gpu import source

pytestmark = pytest.mark.skipif(places.HAS_GPU, reason="tests the host twin")


BARRIER = re.compile(r"__syncthreads\(\);|__syncwarp\(\);|await_copies(<.*>)?\(\);")

# For each barrier of each file, in order, a case that needs it. "!" asks for its spoiled data.
NEEDED_BY = {
    "direct.cuh": [
        "plane",
        "plane",
        "line-in-tap-blocks",
        "line-in-tap-blocks",
        "line-in-panels",
        "plane-ragged",
        "!fft-plane-float64",
        "!fft-plane-float64",
    ],
    "band_repair.cuh": ["!banded"],
    "band_rounds.cuh": ["banded", "banded-wide"],
    "banded_separable.cuh": ["loud-factors", "banded-factors", "banded-factors"],
    "half_patch.cuh": ["banded", "banded"],
    "store_fragments.cuh": ["banded"],
    "finish.cuh": ["plane-ragged"],
    "care.cuh": ["volume_extremum", "overflow", "!volume"],
    "marching.cuh": ["volume"],
    "separable.cuh": ["factors", "factors", "factors", "factors-ragged"],
    "strips.cuh": ["strips"] * 3,
    "separable_volume.cuh": ["factors-volume"],
    "polyphase.cuh": ["up-plane"] * 2,
    "stage.cuh": ["stage-factors"] * 2 + ["stage-ragged"] * 2 + ["stage-marching", "stage-dense"],
    "box.cuh": ["box-plane"] * 4,
    "box_middles.cuh": ["box_strips-wide"],
    "box_strips.cuh": ["box_strips-wide"] * 4,
    "fft_block.cuh": ["fft-line", "fft-line", "levels", "fft-plane-holes"],
    "fft_dilate.cuh": ["levels"] * 2,
    "fft_levels.cuh": ["levels", "!fft-line-long"],
    "fft_middle.cuh": ["fft-circular"],
    "fft_outliers.cuh": ["levels"] * 2,
    "fft_repair.cuh": ["fft-plane"],
    "fft_store.cuh": ["fft-plane", "fft-plane-float64"],
    "fft_survey.cuh": [None],  # it would see fewer samples, which costs only time
    "fft_tile.cuh": ["fft-line-pooled"],
    "fft_windows.cuh": [None, "speech"],  # on the twin, a vote between two words does for the first
    "weight_gradient_general.cuh": ["gradient-four-axes"],
    "weight_gradient_tiled.cuh": ["gradient-plane", "!gradient-plane", "gradient-plane", "gradient-plane"],
}

# For the weight gradient: the shapes of x and of the weights.
GRADIENT_CASES = {"gradient-plane": ((40, 264), (3, 5)), "gradient-four-axes": ((4, 5, 6, 7), (2, 3, 2, 3))}


GUARD_CASES = {
    "levels": real_data.check_levels,
    "speech": real_data.check_speech,
    "loud-factors": check_loud_factors,
    "overflow": real_data.check_lone_overflows,
}


def check_gradient(name, spoiled, gpu, rng, driver):
    x_shape, taps = GRADIENT_CASES[name]
    x, axes = rng.standard_normal(x_shape, np.float32), tuple(range(len(taps)))
    g = weight_gradient_oracle.gradient_for(rng, x, taps, axes)
    if spoiled:
        # A NaN that only gradients of zero meet: whoever fails to see it will multiply by it.
        x[20, 100], g[18:23, 96:105] = np.nan, 0
    with (
        watching(driver),
        mock.patch("faltung._gpu.weight_gradient._slices", return_value=1),  # one block takes every tile
    ):
        weight_gradient_oracle.check(gpu, x, g, taps, axes)


def check(name, gpu, folder):
    from twin.driver import H100, Driver

    name, spoiled, rng = name.lstrip("!"), name.startswith("!"), np.random.default_rng(0)
    for backwards in (False, True):
        # With one multiprocessor, blocks that loop over their work go round several times.
        driver = Driver(H100._replace(multiprocessors=1), folder, orders=[backwards])
        if name in GRADIENT_CASES:
            check_gradient(name, spoiled, gpu, rng, driver)
        elif name in STAGE_CASES:
            STAGE_CASES[name].check(gpu, driver)
        elif name in GUARD_CASES:
            with watching(driver, fallback=False):
                GUARD_CASES[name](gpu)
        elif spoiled:
            CASES[name].check(gpu, *CASES[name].spoiled_arrays(rng), driver)
        else:
            CASES[name].check_clean(gpu, rng, driver)


def test_every_barrier_is_listed():
    files = set(source.FOLDER.glob("*.cuh")) - {source.FOLDER / "hardware.cuh"}  # the twin has its own
    counts = {path.name: count for path in files if (count := len(BARRIER.findall(path.read_text())))}
    assert counts == {file: len(names) for file, names in NEEDED_BY.items()}


@pytest.mark.parametrize("name", sorted({name for names in NEEDED_BY.values() for name in names if name}))
def test_the_case_passes_with_all_barriers(gpu, name):
    check(name, gpu, source.FOLDER)


@pytest.mark.parametrize(
    ("file", "index"), [(file, n) for file in NEEDED_BY for n, name in enumerate(NEEDED_BY[file]) if name]
)
def test_deleting_a_barrier_fails(gpu, tmp_path, file, index):
    from twin.driver import KernelFault

    folder = shutil.copytree(source.FOLDER, tmp_path / "cuda")
    text = (folder / file).read_text()
    start, end = list(BARRIER.finditer(text))[index].span()
    (folder / file).write_text(text[:start] + ";" + text[end:])
    with pytest.raises((AssertionError, KernelFault)):
        check(NEEDED_BY[file][index], gpu, folder)
