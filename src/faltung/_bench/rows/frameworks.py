"""Data that is somewhere else: in PyTorch, with and without gradients, and on the host of a GPU."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np

import faltung
from faltung._bench.case import Case, dense, shape_text
from faltung._bench.check import Reference
from faltung._bench.harness import Harness
from faltung._bench.race import Contender, race
from faltung._bench.result import COPY, Result, Target, faster
from faltung._bench.row import Measured, Row


def rows(harness: Harness) -> Iterator[Row]:
    if harness.is_gpu:
        image = Case((8192, 8192), dense(15, 15))
        yield Measured(
            "host-15", f"{image}, from NumPy and back", faster(4), partial(_from_host, harness, image)
        )
    if not find_spec("torch"):
        return

    def row(name: str, problem: str, target: Target, race: str, *arguments: object) -> Row:
        return Measured(
            name, problem, target if harness.is_gpu else None, on_tensors(harness, race, *arguments)
        )

    tiny = Case((256, 256), dense(3, 3))
    yield row("torch-call", f"{tiny}, as a tensor", Target(1, "own array", plus=8e-6), "call", tiny)
    pictures = (16, 3, 1024, 1024) if harness.is_gpu else (2, 3, 512, 512)
    yield row(
        "torch-ssim", f"{shape_text(pictures)}, SSIM, forward and backward", faster(1.8), "ssim", pictures
    )
    maps = (32, 64, 256, 256) if harness.is_gpu else (4, 32, 128, 128)
    layer = f"{shape_text(maps)}, depthwise 7x7, bias, ReLU, pool 2x2"
    yield row("torch-layer", layer, faster(10), "layer", maps, False)
    yield row("torch-training", f"{layer}, forward and backward", faster(5), "layer", maps, True)


def on_tensors(harness: Harness, race: str, *arguments: object) -> Callable[[], Result]:
    """A function of `tensors`, by name: importing that module imports PyTorch."""
    return lambda: getattr(import_module("faltung._bench.tensors"), race)(harness, *arguments)


def _from_host(harness: Harness, case: Case) -> Result:
    """The peer gets the faster of CuPy's two methods, and weights that are on the GPU already."""
    cupy, ndimage, signal = harness.xp, *map(import_module, ("cupyx.scipy.ndimage", "cupyx.scipy.signal"))
    on_gpu = case.inputs(harness)[0]
    inputs, reference = [harness.to_host(on_gpu)], Reference(harness, case, on_gpu)
    weights = cupy.asarray(case.weights, on_gpu.dtype)
    reversed_weights = weights[::-1, ::-1].copy()

    def contender(name: str, call: Callable[..., object], of_peer: bool = True) -> Contender:
        return Contender(name, call, inputs, lambda y: reference.check(cupy.asarray(y), of_peer=of_peer))

    return race(
        harness,
        contender(
            "faltung", lambda x: faltung.correlate(x, case.weights, device=harness.name), of_peer=False
        ),
        [Contender(COPY, np.copy, inputs)],
        [
            contender(
                "cupyx ndimage", lambda x: ndimage.correlate(cupy.asarray(x), weights, mode="constant").get()
            ),
            contender(
                "cupyx fftconvolve",
                lambda x: signal.fftconvolve(cupy.asarray(x), reversed_weights, "same").get(),
            ),
        ],
    )
