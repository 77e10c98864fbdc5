"""Zarr arrays, HDF5 datasets and memory maps, as x or out: one box of results at a time."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from typing import Any

import numpy as np

from faltung import _routes
from faltung._arrays.numpy import numpy_dtype
from faltung._call.filter import Filter
from faltung._call.given import hosted
from faltung._call.spec import Spec, as_numpy
from faltung._routes import stored
from faltung._routes.boxes import Box, Shape, box_shape, boxes, piece

#: For the samples and results of one box. Reading ahead and the stores' own buffers take as much again.
SLAB_BYTES = 5 << 26


def apply(filter: Filter, x: Any, out: Any) -> Any:
    if not hasattr(x, "dtype"):
        x = as_numpy("x", x)
    if out is None:
        spec = filter.spec(x)
        out = np.empty(spec.shape, numpy_dtype(spec.dtype))
        fill(filter, x, out)
        return out
    stored.check_out(out)
    if stored.may_overlap(x, out):
        filter.spec(x, out)
        by_way_of_a_file(partial(fill, filter, x), out)
    else:
        fill(filter, x, out)
    return out


def fill(filter: Filter, x: Any, out: Any) -> None:
    """Of x and out this needs `shape`, `dtype` and slicing, and it respects `chunks`. They do not overlap."""
    spec = filter.spec(x, out)
    for box, source in _walk(spec, x, stored.write_unit(out)):
        part = piece(filter, spec, x.shape, box)
        # Not through a name, which would keep these samples alive while the next are read.
        _filter_into(out, box, part.filter, part.read(source))
        stored.release_pages(x)
        stored.release_pages(out)


def by_way_of_a_file(write: Callable[[Any], None], out: Any) -> None:
    """Has `write` fill a temporary array, and copies that to `out`, which `write` may therefore read."""
    if 0 in out.shape:
        return
    with tempfile.TemporaryFile() as file:
        staged = np.memmap(file, out.dtype, "w+", shape=out.shape)
        write(staged)
        for box in boxes(out.shape, slab_of(out.shape, stored.write_unit(out), out.dtype.itemsize)):
            out[box] = staged[box]
            stored.release_pages(staged)
            stored.release_pages(out)


def slab_of(shape: Shape, grains: Shape | None, itemsize: int) -> Shape:
    """A box of whole grains, cut from the outermost axes, that takes at most half of a slab's bytes."""
    box = list(shape)
    for axis, grain in enumerate(grains or (1,) * len(shape)):
        room = SLAB_BYTES // 2 * box[axis] // (prod(box) * itemsize)
        box[axis] = min(box[axis], max(grain, room // grain * grain))
    return tuple(box)


def _filter_into(out: Any, box: Box, filter: Filter, samples: Any) -> None:
    if isinstance(samples, np.memmap | np.generic):
        samples = np.asarray(samples)
    if type(samples) is np.ndarray and isinstance(out, np.ndarray):
        view: Any = (*box, ...)  # a view even where out has no axes
        _routes.apply(filter, samples, np.asarray(out)[view])
    else:
        out[box] = hosted("x", _routes.apply(filter, samples))


def _walk(spec: Spec, x: Any, grains: Shape | None) -> Iterator[tuple[Box, Any]]:
    """Each box of results, with the array to read its samples from."""
    chunks = getattr(x, "chunks", None)
    if chunks is None or not spec.axes:
        for box in boxes(spec.shape, box_shape(spec, x, SLAB_BYTES, grains=grains)):
            yield box, x
        return
    # Chunks are decoded whole, so a halo costs a whole layer of them, except in the direction of the march.
    march = min(spec.axes, key=lambda axis: (spec.windows[axis].taps == 1, axis))
    added = len(spec.shape) - len(x.shape)
    cost = partial(_decoded_bytes, spec, x, march - added)
    size = box_shape(spec, x, SLAB_BYTES, grains=grains or (1,) * added + chunks, read_cost=cost)
    for column in boxes(spec.shape, _with(size, march, spec.shape[march])):
        source = _Layers(x, march - added)
        for (step,) in boxes(spec.shape[march : march + 1], size[march : march + 1]):
            yield _with(column, march, step), source


def _decoded_bytes(spec: Spec, x: Any, march: int, samples: Shape) -> float:
    """About how much is decoded for each box, when a box reads samples of this shape."""
    total = float(x.dtype.itemsize)
    windows = spec.windows[len(spec.shape) - len(x.shape) :]
    for axis, (count, length, chunk, window) in enumerate(
        zip(samples, x.shape, x.chunks, windows, strict=True)
    ):
        if count < length:
            own = count - (window.extent - 1)
            neighbours = 2 * chunk if window.taps > 1 and axis != march else 0
            count = min(length, max(own, chunk) + neighbours)
        total *= count
    return total


class _Layers:
    """Slices a chunked array for a reader that moves along one axis, decoding each chunk once on the way."""

    def __init__(self, x: Any, axis: int) -> None:
        self._x, self._axis = x, axis
        # By their place on the other axes, adjacent layers that the next read may need, with their ranges.
        self._held: dict[Any, list[tuple[range, Any]]] = {}

    def __getitem__(self, box: Box) -> Any:
        x, axis = self._x, self._axis
        start, stop = box[axis].start, box[axis].stop
        held = self._held.setdefault(
            tuple((each.start, each.stop) for each in _with(box, axis, slice(0))), []
        )
        while held and start not in held[0][0]:
            del held[0]
        known = held[-1][0].stop if held else start
        if known < stop:
            # On to the end of the chunk, unless chunks are so long that this would break the budget.
            end = min(stop + min(-stop % x.chunks[axis], stop - start), x.shape[axis])
            held.append((range(known, end), x[_with(box, axis, slice(known, end))]))
        everything = (slice(None),) * len(box)
        parts = [
            layer[_with(everything, axis, slice(max(start - place.start, 0), stop - place.start))]
            for place, layer in held
            if place.start < stop
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis)


def _with(values: tuple[Any, ...], index: int, value: Any) -> tuple[Any, ...]:
    return *values[:index], value, *values[index + 1 :]
