"""`numpy.correlate`, which is hard to beat on a short signal."""

from collections.abc import Iterator

import numpy as np

from faltung._bench.case import Case
from faltung._bench.dropin_calls import dropin_call
from faltung._bench.harness import Harness
from faltung._bench.peers.offer import Offer

_MOST_PRODUCTS = 3e8


def version(harness: Harness) -> str:
    return np.__version__


def offers(case: Case, harness: Harness) -> Iterator[Offer]:
    is_plain = len(case.shape) == case.stride == 1 and case.pool is None and not case.is_integer
    if case.dropin.startswith("numpy."):
        yield Offer(case.dropin.removeprefix("numpy."), dropin_call(case, "numpy", np))
    elif not case.dropin and is_plain and case.products <= _MOST_PRODUCTS:
        weights, mode = case.passes[0], case.mode
        yield Offer("correlate", lambda x: np.correlate(x, weights, mode), boundary="constant")  # type: ignore[call-overload]
