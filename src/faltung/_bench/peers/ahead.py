"""Fills CuPy's disk cache with cupyx's kernels, from other processes.

NVRTC parses one source at a time in a process, and CuPy's headers take it a second for every kernel. Threads
therefore cannot overlap those compiles, and Faltung's own would queue behind them.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from multiprocessing import get_context

from faltung._bench.case import VIEWS, Case, by_function
from faltung._bench.harness import Harness, harness_named
from faltung._bench.peers import Peer, chosen
from faltung._bench.peers.offer import Offer

_LIBRARY = "cupyx"
_BYTES_PER_PROCESS = 5e9  # of the GPU's memory: a context, and the transforms of a large input


@contextmanager
def compiling_ahead(harness: Harness, peers: Sequence[Peer]) -> Iterator[Sequence[Peer]]:
    """The same peers, but that cupyx makes its offers once another process has run them."""
    if all(peer.library != _LIBRARY for peer in peers):
        yield peers
        return
    count = min(harness.cores, max(int(harness.xp.cuda.Device().mem_info[0] / _BYTES_PER_PROCESS), 1))
    with ProcessPoolExecutor(count, get_context("spawn")) as processes:

        def offers(peer: Peer, case: Case, harness: Harness) -> Iterable[Offer]:
            plain = replace(case, data=None, entry=by_function, changing=False)  # closures cannot be sent
            with suppress(Exception):  # then it compiles here, and the race reports any fault
                processes.submit(_run_once, harness.name, plain).result()
            return peer.offers(case, harness)

        yield [p._replace(offers=partial(offers, p)) if p.library == _LIBRARY else p for p in peers]


def _run_once(device: str, case: Case) -> None:
    os.environ.setdefault("CUPY_NVRTC_USE_PCH", "1")  # read when CuPy is imported; headers are parsed once
    harness = harness_named(device)
    stored_shape, view = VIEWS[case.view]
    try:
        x = view(harness.xp.zeros(stored_shape(case.shape), case.dtype))
        harness.xp.ascontiguousarray(x)  # as JAX and NPP will need
        for offer in chosen(harness, _LIBRARY)[0].offers(case, harness):
            harness.wait(offer.call(x))
    finally:
        harness.release()
