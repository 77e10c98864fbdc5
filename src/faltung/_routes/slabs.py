"""Zarr arrays, HDF5 datasets and memory maps, as x or out: one box of results at a time."""

import errno
import pickle
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from math import prod
from operator import gt
from typing import IO, Any

import numpy as np

from faltung._arrays.numpy import numpy_dtype
from faltung._call.filter import Filter
from faltung._call.operands import to_host
from faltung._call.spec import Spec
from faltung._core.axis import cut
from faltung._execute import weight_sums
from faltung._routes import Dispatch, aliasing, stored
from faltung._routes.boxes import Box, Shape, Subproblem, box_shape, boxes, samples_under, subproblem

#: For the samples and results of one box. Reading ahead and the stores' own buffers take about as much again.
SLAB_BYTES = 5 << 26


def apply(filter: Filter, x: Any, out: Any, dispatch: Dispatch) -> Any:
    if out is None:
        out = np.empty(filter.spec.shape, numpy_dtype(filter.spec.dtype))
    else:
        stored.check_out(out)
    if any(aliasing.may_overlap(source, out) for source in (x, *filter.arrays)):
        by_way_of_a_file(lambda spool: fill(filter, x, spool, dispatch), out)
    else:
        fill(filter, x, out, dispatch)
    return out


def fill(filter: Filter, x: Any, out: Any, dispatch: Dispatch) -> None:
    """Of x and out this needs `shape`, `dtype` and slicing, and it respects `chunks`. They do not overlap."""
    spec = filter.spec
    if 0 in spec.shape:
        return
    weight_sums.check_now(filter)
    size, rolling = _slab(spec, x, stored.write_unit(out))
    read = partial(Subproblem.read, x=x) if rolling is None else _RollingReader(spec, x, size, rolling).read
    # Memory that is used again costs no page faults, which would take as long as the sums.
    results = None if isinstance(out, np.ndarray) else np.empty(size, numpy_dtype(spec.dtype))
    for box in _in_columns(spec.shape, size, rolling):
        part = subproblem(filter, x.shape, box)
        if results is None:
            _filter_into(_view(np.asarray(out), box), part.filter, read(part), dispatch)
        else:
            used = _corner(results, [each.stop - each.start for each in box])
            _filter_into(used, part.filter, read(part), dispatch)
            stored.write(out, box, used)
        stored.release_pages(x)
        stored.release_pages(out)


def by_way_of_a_file(write: Callable[[Any], None], out: Any) -> None:
    """Has `write` fill a temporary file, and copies that to `out`, which `write` may therefore read."""
    folder = tempfile.gettempdir()
    size, free = prod(out.shape) * out.dtype.itemsize, shutil.disk_usage(folder).free
    if size > free:
        raise OSError(
            errno.ENOSPC,
            f"x may read out, so the result needs {size:,} bytes in {folder}, which has {free:,} free; "
            "TMPDIR names another folder",
        )
    with tempfile.TemporaryFile() as file:
        write(_Spool(file, out))
        end = file.tell()
        file.seek(0)
        while file.tell() < end:
            stored.write(out, *pickle.load(file))
            stored.release_pages(out)


class _Spool:
    """Stands in for `out`, and appends each box to a file. A memory map would die of a full disk."""

    def __init__(self, file: IO[bytes], out: Any) -> None:
        self._file, self.shape, self.dtype, self.chunks = file, out.shape, out.dtype, stored.write_unit(out)

    def __setitem__(self, box: Box, values: Any) -> None:
        pickle.dump((box, values), self._file, pickle.HIGHEST_PROTOCOL)


def slab_of(shape: Shape, itemsize: int) -> Shape:
    """A box, cut from the outermost axes, that takes at most half of a slab's bytes."""
    box = list(shape)
    for axis, length in enumerate(shape):
        box[axis] = min(length, max(1, SLAB_BYTES // 2 * length // (prod(box) * itemsize)))
    return tuple(box)


def _filter_into(target: Any, filter: Filter, samples: Any, dispatch: Dispatch) -> None:
    if isinstance(samples, np.memmap | np.generic):
        samples = np.asarray(samples)
    if type(samples) is np.ndarray:
        dispatch(filter, samples, target)
    else:
        target[...] = to_host("x", dispatch(filter, samples, None))


def _slab(spec: Spec, x: Any, grains: Shape | None) -> tuple[Shape, int | None]:
    """The shape of a box, and for a chunked x the axis of the result that the reader rolls along."""
    chunks = getattr(x, "chunks", None)
    if chunks is None or not spec.axes:
        return box_shape(spec, x, SLAB_BYTES, grains=grains), None
    # Chunks are decoded whole, so a halo costs a whole layer of them, except along the rolling axis.
    rolling = min(spec.axes, key=lambda axis: (spec.windows[axis].taps == 1, axis))
    added = len(spec.shape) - len(x.shape)
    cost = partial(_decoded_bytes, spec, x, rolling - added)
    return box_shape(spec, x, SLAB_BYTES, grains=grains or (1,) * added + chunks, read_cost=cost), rolling


def _in_columns(shape: Shape, size: Shape, rolling: int | None) -> Iterator[Box]:
    if rolling is None:
        yield from boxes(shape, size)
        return
    for column in boxes(shape, _with(size, rolling, shape[rolling])):
        for (step,) in boxes(shape[rolling : rolling + 1], size[rolling : rolling + 1]):
            yield _with(column, rolling, step)


def _decoded_bytes(spec: Spec, x: Any, rolling: int, samples: Shape) -> float:
    """About how much is decoded for each box, when a box reads samples of this shape."""
    total = float(x.dtype.itemsize)
    windows = spec.windows[len(spec.shape) - len(x.shape) :]
    for axis, (count, length, chunk, window) in enumerate(
        zip(samples, x.shape, x.chunks, windows, strict=True)
    ):
        if count < length:
            own = count - window.samples_among(window.extent - 1)
            neighbours = 2 * chunk if window.taps > 1 and axis != rolling else 0
            count = min(length, max(own, chunk) + neighbours)
        total *= count
    return total


class _RollingReader:
    """Reads boxes of a chunked array into one buffer, and keeps there what the next one will need."""

    def __init__(self, spec: Spec, x: Any, size: Shape, rolling: int) -> None:
        self._x, self._axis = x, rolling - (len(spec.shape) - len(x.shape))
        usual = samples_under(spec, x.shape, size)
        # On to the end of a chunk, unless chunks are so long that this would break the budget.
        self._most_ahead = min(x.chunks[self._axis] - 1, usual[self._axis])
        self._buffer = self._with_room_for(usual)
        self._column: Any = None  # the runs on the other axes
        self._held = range(0)

    def read(self, part: Subproblem) -> Any:
        """Valid until the next call."""
        axis = self._axis
        if any(map(gt, self._reach(part.shape), self._buffer.shape)):  # a reflected pad can outreach a halo
            self._buffer, self._held = self._with_room_for(part.shape), range(0)
        missing, kept = part.runs[axis], 0
        if len(missing) == 1:
            start, stop = missing[0].start, missing[0].stop
            kept = self._keep_from(start, _with(part.runs, axis, None))
            ahead = min(-stop % self._x.chunks[axis], self._most_ahead, self._x.shape[axis] - stop)
            self._held = range(start, max(stop + ahead, start + kept))
            missing = (slice(start + kept, self._held.stop),) if kept < len(self._held) else ()
        else:
            self._held = range(0)
        for place, source in part._replace(runs=_with(part.runs, axis, missing)).copies():
            stored.read_into(self._layers(kept, None)[place], self._x, source)
        return _corner(self._buffer, part.shape)

    def _keep_from(self, start: int, column: Any) -> int:
        """Moves the layers from `start` on to the front of the buffer, and says how many there are."""
        earlier, self._column = self._column, column
        if column != earlier or start not in self._held:
            return 0
        spent, kept = start - self._held.start, self._held.stop - start
        # In steps that do not overlap, for which NumPy would make a copy.
        for at in range(0, kept, spent) if spent else ():
            end = min(at + spent, kept)
            self._layers(at, end)[...] = self._layers(at + spent, end + spent)
        return kept

    def _layers(self, start: int, stop: int | None) -> Any:
        return cut(self._buffer, self._axis, start, stop)

    def _reach(self, shape: Shape) -> Shape:
        return _with(shape, self._axis, min(shape[self._axis] + self._most_ahead, self._x.shape[self._axis]))

    def _with_room_for(self, shape: Shape) -> Any:
        return np.empty(self._reach(shape), self._x.dtype.newbyteorder("="))


def _view(array: Any, box: Box) -> Any:
    """A view, even of an array that has no axes."""
    return array[(*box, ...)]


def _corner(array: Any, shape: Iterable[int]) -> Any:
    return _view(array, tuple(map(slice, shape)))


def _with(values: tuple[Any, ...], index: int, value: Any) -> tuple[Any, ...]:
    return *values[:index], value, *values[index + 1 :]
