"""Host arrays through a GPU, a box of results at a time.

    x --copy--> pinned --upload--> filter --download--> pinned --copy--> out

Each of several threads takes a box all the way, on a stream of its own, so that every stage is busy with some
box at all times. The card holds only the boxes in flight.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faltung._arrays import adapter_of, as_numpy, numpy
from faltung._arrays.adapter import ArrayAdapter, strided
from faltung._call.filter import Filter
from faltung._core.threads import run_on, worker_count
from faltung._execute import devices, weight_sums
from faltung._execute.executor import check_out, execute
from faltung._execute.lowering import memory_order
from faltung._gpu.driver import Driver
from faltung._routes.boxes import Box, box_shape, boxes, subproblem

#: For the samples and results of one box, at most. Each box costs Python's time, which threads cannot share.
BOX_BYTES = 36 << 20
_LEAST_BOX_BYTES = 2 << 20
_MOST_THREADS = 8

_idle_streams: dict[Driver, list[int]] = {}


def run(filter: Filter, x: Any, out: Any) -> Any:
    adapter = adapter_of(x)
    if adapter is None:
        return run(filter, as_numpy("x", x), out)
    weight_sums.check_now(filter)
    spec, layout = filter.spec, adapter.layout(x)
    card: Any = devices.named(str(filter.spec.device))
    order = memory_order(spec, layout)
    if out is None:
        out = adapter.allocator(
            spec.shape, order if all(spec.shape) else range(len(order)), spec.dtype, "cpu"
        )()
    else:
        check_out(spec, adapter, layout, out)
        if not adapter.is_writable(out):
            raise ValueError("out is read-only; it takes an array that can be written")
        if np.may_share_memory(_view(adapter, x), _view(adapter, out)) or not adapter.is_plain(out):
            out[...] = run(filter, x, None)
            return out
    _Pipeline(
        filter.snapshot().replace(device=None), card.driver, _view(adapter, x), _view(adapter, out), order
    ).run()
    return out


def _view(adapter: ArrayAdapter, array: Any) -> NDArray[Any]:
    """The array's own memory, unless that does not hold its values as they are."""
    layout = adapter.layout(array)
    if layout.dtype != "bfloat16" or adapter is numpy.ADAPTER:
        return adapter.to_host(array)
    return numpy.view(adapter.address(array), numpy.numpy_dtype("bfloat16"), layout.shape, layout.steps)


class _Pipeline:
    def __init__(
        self, filter: Filter, driver: Driver, x: NDArray[Any], out: NDArray[Any], order: Sequence[int]
    ) -> None:
        self._filter, self._driver, self._x, self._out = filter, driver, x, out
        added = out.ndim - x.ndim
        self._order, self._x_order = order, [axis - added for axis in order if axis >= added]
        budget = min(max((x.nbytes + out.nbytes) // _MOST_THREADS, _LEAST_BOX_BYTES), BOX_BYTES)
        self._boxes = list(boxes(out.shape, box_shape(filter.spec, x, budget)))[::-1]
        # The first box compiles the kernel for all of them.
        self._launching = threading.Lock()

    def run(self) -> None:
        threads = min(worker_count(self._filter.spec.workers), _MOST_THREADS, len(self._boxes))
        run_on(threads, self._step)

    def _step(self) -> bool:
        try:
            box = self._boxes.pop()
        except IndexError:
            return False
        self._filter_box(box)
        return True

    def _filter_box(self, box: Box) -> None:
        driver, part = self._driver, subproblem(self._filter, self._x.shape, box)
        view: Any = (*box, ...)  # a view even where out has no axes
        target = self._out[view]
        samples = self._pinned(part.shape, self._x_order, self._x.dtype.newbyteorder("="))
        results = self._pinned(target.shape, self._order, target.dtype)
        for place, source in part.copies():
            samples[place] = self._x[source]
        with own_stream(driver) as stream:
            adapter, card = driver.arrays, f"cuda:{driver.index}"
            x = adapter.allocator(samples.shape, self._x_order, samples.dtype.name, card)()
            out = adapter.allocator(results.shape, self._order, results.dtype.name, card)()
            driver.write(adapter.address(x), samples, stream)
            with self._launching:
                execute(part.filter, x, out)
            driver.read(adapter.address(out), results, stream)
        target[...] = results

    def _pinned(self, shape: Sequence[int], order: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
        memory = self._driver.pinned(prod(shape) * dtype.itemsize).view(dtype)
        return strided(memory.reshape, shape, order)()


@contextmanager
def own_stream(driver: Driver) -> Iterator[int]:
    """A stream that no other thread has. Its work is done on the way out, even after an error."""
    idle = _idle_streams.setdefault(driver, [])
    try:
        stream = idle.pop()
    except IndexError:
        stream = driver.new_stream()
    try:
        with driver.using(stream):
            yield stream
    finally:
        driver.synchronize(stream)
        idle.append(stream)
