"""xarray's `DataArray`, with axes by name: names become positions, and coordinates follow the windows."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import count, islice
from typing import Any

import numpy as np
from pandas import DatetimeIndex
from xarray import Coordinates, DataArray, Variable
from xarray.indexes import PandasIndex, PandasMultiIndex

from faltung._core.axis import Axis


class Labels:
    """The dimensions of one call. Of x it keeps only their names, so it serves any x that has them."""

    def __init__(self, x: DataArray, names: Sequence[Any], factors: Sequence[Any]) -> None:
        if any(name not in x.dims for name in names) or len(set(names)) < len(names):
            given = names[0] if len(names) == 1 else tuple(names)
            raise ValueError(f"axes is {given!r}; it takes distinct names from x's dimensions, {x.dims}")
        self._x_dims, self._names = x.dims, tuple(names)
        self.axes = tuple([x.dims.index(name) for name in names])
        self._dims = *self._bank(x, factors), *x.dims  # the result's
        self._channels: list[tuple[str, Coordinates]] = []  # of weights and operands, by argument

    def weights(self, factors: Sequence[Any]) -> list[Any]:
        """As a call by position takes them. Those that share no name with x go by position already."""
        named = [each for each in factors if self._shares_a_name(each)]
        if not named:
            return [_data(each) for each in factors]
        dims = tuple([dim for each in named for dim in each.dims])
        if len(factors) == 1 and set(self._names) <= set(dims):
            return [
                self._aligned("weights", factors[0], self._names if len(dims) == len(self._names) else None)
            ]
        if 1 < len(factors) == len(self._names) and len(set(dims) & set(self._names)) == len(dims):
            by_name, others = (
                dict(zip(dims, named, strict=True)),
                (f for f in factors if not self._shares_a_name(f)),
            )
            return [_data(by_name[name] if name in by_name else next(others)) for name in self._names]
        raise ValueError(
            f"weights has dimensions {dims}; it takes each of the filtered ones, {self._names}, once"
        )

    def operand(self, argument: str, value: Any) -> Any:
        if not isinstance(value, DataArray) or not value.dims:
            return _data(value)
        channels = tuple([dim for dim in self._dims if dim not in self._names])
        if not set(value.dims) <= set(channels):
            raise ValueError(
                f"{argument} has dimensions {value.dims}; it takes those not filtered, {channels}"
            )
        return self._aligned(argument, value)

    def unwrap(self, x: DataArray, out: Any) -> tuple[Any, Any]:
        """The arrays within x and out."""
        if x.dims != self._x_dims:
            raise ValueError(f"x has dimensions {x.dims}; this plan takes {self._x_dims}")
        self._check_channels(x)
        if not isinstance(out, DataArray):
            return x.data, out
        if out.dims != self._dims:
            raise ValueError(f"out has dimensions {out.dims}; it takes the result's, {self._dims}")
        # Unless it is loaded, an array in a file gives a new copy each time.
        return x.data, (out if out.chunks else out.load()).data

    def wrap(
        self, result: Any, x: DataArray, out: Any, windows: Sequence[Axis], centres: Mapping[int, int]
    ) -> Any:
        """`centres` says for each filtered axis of the result where in its window a result lies."""
        if not (out is None or isinstance(out, DataArray)):
            return out
        coords = self._unfiltered(x, dict(zip(self._dims, result.shape, strict=True)))
        for axis, centre in centres.items():
            if self._dims[axis] in coords.dims:
                coords = _on_new_grid(coords, self._dims[axis], windows[axis], centre)
        if out is None:
            out = DataArray(result, dims=self._dims, attrs=x.attrs)
            out.name = x.name  # given None, the constructor would take that of a Dask array
        for name in set(out.coords) - set(coords.coords):
            del out.coords[name]
        out.coords.update(coords.coords)
        return out

    def _check_channels(self, x: DataArray) -> None:
        """That channels which meet have the same labels. Only a single one of x's may spread over others."""
        for dim in self._dims:
            labelled = [(argument, coords[dim]) for argument, coords in self._channels if dim in coords]
            if labelled and dim in x.coords and x.sizes.get(dim, 0) >= labelled[0][1].size:
                labelled.insert(0, ("x", x[dim]))
            for argument, labels in labelled[1:]:
                if not labels.variable.equals(labelled[0][1].variable):
                    raise ValueError(
                        f"{argument} has other labels along {dim!r} than {labelled[0][0]}; it takes the same "
                        "ones, in the same order"
                    )

    def _shares_a_name(self, weights: Any) -> bool:
        return isinstance(weights, DataArray) and any(dim in self._x_dims for dim in weights.dims)

    def _bank(self, x: DataArray, factors: Sequence[Any]) -> list[Hashable]:
        """The dimensions that the weights add before x's."""
        if len(factors) == 1 and self._shares_a_name(factors[0]):
            return [dim for dim in factors[0].dims if dim not in x.dims]
        rank = len(factors) if len(factors) > 1 else _rank(factors[0])
        names = (f"kernel_{number}" if number else "kernel" for number in count())
        free = (name for name in names if name not in x.dims and name not in x.coords)
        return list(islice(free, max(rank - x.ndim, 0)))

    def _aligned(self, argument: str, array: DataArray, dims: Sequence[Hashable] | None = None) -> Any:
        """With these dimensions, or else the result's. It notes the coordinates of the array's channels."""
        along_taps = [name for name, each in array.coords.items() if set(each.dims) & set(self._names)]
        scalars = [name for name, each in array.coords.items() if not each.dims]
        self._channels.append((argument, array.coords.to_dataset().drop_vars(along_taps + scalars).coords))
        dims = dims or self._dims
        ordered = array.variable.transpose(*[dim for dim in dims if dim in array.dims])
        return ordered.data[tuple([slice(None) if dim in array.dims else None for dim in dims])]

    def _unfiltered(self, x: DataArray, sizes: Mapping[Hashable, int]) -> Any:
        """A Dataset of x's coordinates, with those of the weights for the channels that x does not label."""
        coords = x.coords.to_dataset()
        grown = [dim for dim, size in coords.sizes.items() if dim not in self._names and size != sizes[dim]]
        coords = coords.drop_dims(grown).drop_vars(set(self._dims) - set(x.dims), errors="ignore")
        for _, given in self._channels:
            own = given.to_dataset()
            own = own.drop_dims([dim for dim, size in own.sizes.items() if size != sizes[dim]])
            coords = coords.assign_coords(own.drop_vars(coords.coords, errors="ignore").coords)
        return coords


def _data(value: Any) -> Any:
    return value.data if isinstance(value, DataArray) else value


def _rank(weights: Any) -> int:
    """Of an array or of nested lists, which may be ragged: that is reported later."""
    if isinstance(weights, list | tuple | range):
        return 1 + (_rank(weights[0]) if weights else 0)
    return len(getattr(weights, "shape", ()))


# ---- Coordinates ----


def _on_new_grid(coords: Any, dim: Hashable, window: Axis, centre: int) -> Any:
    """Labels are picked from the samples. Off the samples, those that have a spacing move, and others go."""
    first = centre - window.left
    positions = range(first, first + window.sums * window.stride, window.stride)
    picked = _samples_at(positions[window.pool // 2 :: window.pool], window) if window.pool % 2 else None
    if window.pool == 1 and picked is not None:
        return coords if picked == slice(0, window.length, 1) else coords.isel({dim: picked})
    moved = {
        name: labels
        for name, each in coords.coords.items()
        if dim in each.dims
        and not isinstance(coords.xindexes.get(name), PandasMultiIndex)
        and (labels := _moved(each.variable, dim, positions, window)) is not None
    }
    kept = coords.drop_dims(dim) if picked is None else coords.isel({dim: picked})
    result = kept.drop_vars(moved, errors="ignore").assign_coords(moved)
    for name in moved.keys() - result.xindexes.keys():
        if isinstance(coords.xindexes.get(name), PandasIndex):  # so that `sel` still takes it
            result = result.set_xindex([name])
    return result


def _samples_at(positions: range, window: Axis) -> slice | None:
    """None unless all lie on samples. A slice takes a view, and an index of a range survives it."""
    if not positions:
        return slice(0, 0, 1)
    if (
        positions[0] < 0
        or positions[-1] >= window.positions
        or any(each % window.up for each in positions[:2])
    ):
        return None
    return slice(positions[0] // window.up, positions[-1] // window.up + 1, positions.step // window.up or 1)


def _moved(labels: Variable, dim: Hashable, positions: range, window: Axis) -> Variable | None:
    """None for labels that have no spacing."""
    if window.length < 2 or not _have_spacing(labels):
        return None
    ordered = labels.transpose(..., dim)
    if zone := getattr(labels.dtype, "tz", None):
        in_utc = _interpolated(
            DatetimeIndex(labels.to_numpy()).tz_convert(None).to_numpy(), positions, window
        )
        moved = DatetimeIndex(in_utc, tz="UTC").tz_convert(zone)
    else:
        moved = _interpolated(ordered.data if ordered.chunks else ordered.to_numpy(), positions, window)
    # How times are written to a file still holds; how numbers were packed may not.
    encoding = {key: value for key, value in labels.encoding.items() if key in ("units", "calendar")}
    return Variable(ordered.dims, moved, labels.attrs, encoding).transpose(*labels.dims)


def _have_spacing(labels: Variable) -> bool:
    if labels.dtype.kind != "O" or not labels.size:
        return labels.dtype.kind in "iufcmM"
    return hasattr(labels[(0,) * labels.ndim].to_numpy().item(), "calendar")  # as cftime's dates do


def _interpolated(labels: Any, positions: range, window: Axis) -> Any:
    """Along their last axis: linear between samples and beyond the ends, and then averaged over each pool."""
    places, up = np.arange(positions.start, positions.stop, positions.step), window.up
    is_whole = window.pool == 1 and not (places % up).any()
    values, index = _widened(labels, is_whole), np.clip(places // up, 0, window.length - 1)
    beyond, before = places - index * up, np.minimum(index, window.length - 2)
    with np.errstate(invalid="ignore"):
        own, spacing = values[..., index], values[..., before + 1] - values[..., before]
        if is_whole:
            offset = spacing * (beyond // up)
        else:
            step, rest = _divided(spacing, up)
            offset = step * beyond + rest * beyond / up
        moved = np.where(beyond == 0, own, own + offset)  # a label on a sample ignores a missing neighbour
    if window.pool > 1:
        pools = moved.reshape(*moved.shape[:-1], window.outputs, window.pool)
        is_lazy = hasattr(pools, "map_blocks")
        moved = pools.map_blocks(_mean, drop_axis=-1, dtype=pools.dtype) if is_lazy else _mean(pools)
    return moved.astype(labels.dtype) if labels.dtype.kind in "fc" else moved


def _mean(pools: Any) -> Any:
    """Of those along the last axis that are not missing. Times can be subtracted, but not added."""
    pools = np.roll(pools, -(pools.shape[-1] // 2), -1)  # from the middle, no difference overflows
    present = pools == pools
    origin = np.take_along_axis(pools, present.argmax(-1, keepdims=True), -1)
    number = np.maximum(present.sum(-1, keepdims=True), 1)
    with np.errstate(invalid="ignore"):
        shares, rests = _divided(np.where(present, pools, origin) - origin, number)
        return origin[..., 0] + (shares.sum(-1) + rests.sum(-1) / number[..., 0])


def _divided(differences: Any, number: Any) -> tuple[Any, Any]:
    """The quotient, and what its rounding left. Sums of nanoseconds would overflow at 292 years."""
    quotient = differences / number
    return quotient, differences - quotient * number


def _widened(values: Any, is_whole: bool) -> Any:
    """In a type that holds their differences, and the parts of those unless they stay whole."""
    dtype = values.dtype
    if dtype.kind in "iu" and is_whole:
        return values.astype(np.int64)
    if dtype.kind in "iufc":
        return values.astype(np.result_type(dtype, np.float64))
    if dtype.kind in "mM" and not is_whole:
        return values.astype(np.result_type(dtype, f"{dtype.kind}8[us]"))
    return values
