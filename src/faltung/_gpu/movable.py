"""Weights on the device that lie elsewhere at each call: their launches are prepared only once."""

import threading
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from faltung._core.method import Addresses, Context, Program
from faltung._core.problem import Buffer, Values


class MovableWeights(tuple[Buffer, ...]):
    """As `Values.weights`. Launches read `addresses`, the kernels' `Weights`, when they are queued."""

    def __init__(self, weights: tuple[Buffer, ...]) -> None:
        self.addresses = np.zeros(3, np.uint64)
        self.lock = threading.Lock()


class _Bound(NamedTuple):
    others: Hashable  # the values apart from the weights
    weights: MovableWeights
    program: Program


def rebinding(bind: Callable[[Values], Program]) -> Callable[[Values], Program]:
    """The same, but it keeps its last program for values that differ only in the weights' addresses."""
    last: _Bound | None = None

    def bind_or_move(values: Values) -> Program:
        nonlocal last
        operands = [each if isinstance(each, int) else each.tobytes() for each in values.operands.values()]
        others, bound = (np.array(values.cval).tobytes(), *operands), last
        if bound is None or bound.others != others:
            movable = MovableWeights(values.weights)
            last = bound = _Bound(others, movable, bind(values._replace(weights=movable)))
        places, lock, program = (
            bound.weights.addresses[: len(values.weights)],
            bound.weights.lock,
            bound.program,
        )
        own = np.array(values.weights, np.uint64)

        def run(arrays: Addresses, context: Context) -> None:
            with lock:
                places[...] = own
                program(arrays, context)

        return run

    return bind_or_move
