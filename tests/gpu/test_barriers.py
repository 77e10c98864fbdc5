"""The twin notices any one barrier or wait going missing, so tests without a GPU can vouch for them."""

import re
import shutil

import numpy as np
import places
import pytest
from gpu.cases import CASES

from faltung._gpu import source

pytestmark = pytest.mark.skipif(places.HAS_GPU, reason="tests the host twin")


BARRIER = re.compile(r"__syncthreads\(\);|__syncwarp\(\);|await_copies(<.*>)?\(\);")

# For each barrier of each file, in order, a case that needs it. "!" asks for its spoiled data.
NEEDED_BY = {
    "direct.cuh": [
        "plane",
        "plane",
        "line-in-pieces",
        "line-in-pieces",
        "line-in-panels",
        "plane-ragged",
        "!fft-plane",
    ],
    "finish.cuh": ["plane-ragged"],
    "marching.cuh": ["volume", "volume"],
    "separable.cuh": ["factors", "factors", "factors", "factors", "factors-ragged"],
    "separable_volume.cuh": ["factors-volume"],
    "fft_block.cuh": ["fft-line", "fft-line"],
    "fft_guard.cuh": ["fft-plane"],
    "fft_outer.cuh": ["fft-line-in-passes"],
    "fft_planes.cuh": ["fft-planes"],
    "fft_repair.cuh": ["fft-line-in-passes", "fft-line-in-passes"],
    "fft_spectrum.cuh": ["fft-line"],
    "fft_store.cuh": ["fft-plane", "fft-plane-float64"],
    "fft_tile.cuh": ["fft-plane-holes", "fft-line-pooled"],
}


def check(name, gpu, folder):
    from twin.driver import H100, Driver

    case, rng = CASES[name.lstrip("!")], np.random.default_rng(0)
    for backwards in (False, True):
        # With one multiprocessor, blocks that loop over their work have several turns.
        driver = Driver(H100._replace(multiprocessors=1), folder, orders=[backwards])
        if name.startswith("!"):
            case.check(gpu, *case.spoiled_arrays(rng), driver)
        else:
            case.check_clean(gpu, rng, driver)


def test_every_barrier_is_listed():
    # The weight gradient's kernels have cases of their own.
    files = [path for path in source.FOLDER.glob("*.cuh") if not path.name.startswith("lags")]
    counts = {path.name: count for path in files if (count := len(BARRIER.findall(path.read_text())))}
    assert counts == {file: len(names) for file, names in NEEDED_BY.items()}


@pytest.mark.parametrize("name", sorted({name for names in NEEDED_BY.values() for name in names}))
def test_the_case_passes_with_all_barriers(gpu, name):
    check(name, gpu, source.FOLDER)


@pytest.mark.parametrize(
    ("file", "index"), [(file, n) for file in NEEDED_BY for n in range(len(NEEDED_BY[file]))]
)
def test_deleting_a_barrier_fails(gpu, tmp_path, file, index):
    from twin.driver import KernelFault

    folder = shutil.copytree(source.FOLDER, tmp_path / "cuda")
    text = (folder / file).read_text()
    start, end = list(BARRIER.finditer(text))[index].span()
    (folder / file).write_text(text[:start] + ";" + text[end:])
    with pytest.raises((AssertionError, KernelFault)):
        check(NEEDED_BY[file][index], gpu, folder)
