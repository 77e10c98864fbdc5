"""The back end for NVIDIA GPUs. Each method has a host half here and a kernel of the same name in `cuda/`."""

from functools import cache

from faltung._core.problem import BoxSums, Extremum, Problem, Unpool, Upsampling, WeightGradient
from faltung._core.stage import Stage
from faltung._gpu import (
    banded,
    box,
    direct,
    fft,
    general,
    polyphase,
    separable,
    stage,
    strips,
    unpool,
    unstaged,
    volume,
    volume_extremum,
    weight_gradient,
)
from faltung._gpu.card import Card, Methods, Shortlisting
from faltung._gpu.driver import Driver

METHODS: Methods = {
    Problem: [
        general.bids,
        direct.bids,
        unstaged.bids,
        volume.bids,
        separable.bids,
        strips.bids,
        banded.bids,
        Shortlisting(fft.bids, fft.shortlist),
    ],
    Upsampling: [Shortlisting(polyphase.bids, polyphase.shortlist)],
    Extremum: [volume_extremum.bids],
    BoxSums: [lambda sums, card: box.bids(sums.stage, card)],
    WeightGradient: [weight_gradient.bids],
    Unpool: [unpool.bids],
    Stage: [stage.bids, box.bids],
}
_INSTALL = (
    'pip install "cupy-cuda13x[ctk]", or "cupy-cuda12x[ctk]" for CUDA 12 (the extras cuda13 and cuda12)'
)


def open_driver(index: int | None) -> Driver:
    """The driver of GPU `index`, or of the current one."""
    try:
        from faltung._gpu import cupy_driver
    except ImportError as error:
        raise ValueError(f'device is "cuda", which needs CuPy and an NVIDIA GPU: {_INSTALL}') from error
    return cupy_driver.open_driver(index)


def device(index: int | None = None) -> Card:
    return _card(open_driver(index))


@cache
def _card(driver: Driver) -> Card:
    return Card(driver, METHODS)
