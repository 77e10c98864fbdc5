"""A finished trace, applied to arrays: fused where kernels can address them, and else step by step."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from typing import Any

from faltung._arrays import adapter_of, library_of
from faltung._arrays.adapter import ArrayAdapter
from faltung._call.operands import dtype_of, fingerprint, to_host
from faltung._core.problem import ALIGNMENT
from faltung._core.stage import word
from faltung._execute import devices, executor
from faltung._fuse import stepwise
from faltung._fuse.graph import Buffer
from faltung._fuse.launch import Launch
from faltung._fuse.lowering import Lowering
from faltung._fuse.splitter import split
from faltung._fuse.trace import Trace
from faltung._fuse.tracer import casts_within_kind, step_of, traced

_STEPWISE = "step by step"


class Recording:
    def __init__(self, function: Callable[..., Any], arrays: Sequence[Any]) -> None:
        """Calls the function with a tracer for each array, of which it reads only the shape and dtype."""
        trace = self.trace = Trace()
        trace.argument_count = len(arrays)
        returned = function(*[traced(trace, array) for array in arrays])
        self._is_tuple = isinstance(returned, tuple)
        self._packed = getattr(type(returned), "_make", tuple)  # a named tuple stays one
        self.results = [step_of(trace, each) for each in (returned if self._is_tuple else (returned,))]
        if not self.results:
            raise TypeError("the function returned an empty tuple; fuse takes one that returns arrays")
        needed = trace.needed_for(self.results)
        self.data = trace.places("array", needed)  # the arrays that its steps read
        self._filters = trace.places("filter", needed)
        self._numbers = {f"n{place}": word(trace.numbers[place]) for place in trace.places("number", needed)}
        self._launches: dict[Hashable, Any] | None = None

    def keep(self) -> "Recording":
        """Lets go of the arguments, to serve others of their shapes and dtypes. Weights must not change."""
        count, self._launches = self.trace.argument_count, {}
        self.trace.arrays[:count] = [None] * count
        return self

    def freeze(self) -> "Recording":
        """As `keep`, and copies the weights and all other arrays, so that the caller may change them."""
        trace = self.keep().trace
        trace.filters = [
            each.snapshot() if place in self._filters else each for place, each in enumerate(trace.filters)
        ]
        trace.arrays = [_copied(each) for each in trace.arrays]
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_launches": {}}

    def __call__(self, arguments: Sequence[Any], out: Any = None) -> Any:
        outs = self._outs(out)
        arrays = (
            self.trace.arrays
            if self._launches is None
            else [*arguments, *self.trace.arrays[len(arguments) :]]
        )
        adapter = self._adapter(arrays)
        given = self._readable(adapter, arrays) if adapter else {}
        in_place = [
            each if adapter and self._takes(adapter, each, step, given, outs) else None
            for each, step in zip(outs, self.results, strict=True)
        ]
        launch = self._launch(adapter, given, in_place) if adapter else None
        if adapter and launch:
            named = {f"x{place}": each for place, each in given.items()}
            named |= {f"y{place}": each for place, each in enumerate(in_place) if each is not None}
            results = self._run(launch, adapter, named)
            for each in in_place:
                if each is not None:
                    adapter.note_written(each)
        else:
            results = self._step_by_step(arrays, outs)
        for place, each in enumerate(outs):
            if each is not None and results[place] is not each:
                each[...], results[place] = results[place], each
        return self._packed(results) if self._is_tuple else results[0]

    def explained(self, arrays: Sequence[Any]) -> str:
        """How it runs on these, which are the arguments and then the trace's other arrays."""
        adapter = self._adapter(arrays)
        given = self._readable(adapter, arrays) if adapter else {}
        launch = self._launch(adapter, given, [None] * len(self.results)) if adapter else None
        return str(launch) if launch else f"\n  {_STEPWISE}, in the arrays' own library"

    def _adapter(self, arrays: Sequence[Any]) -> ArrayAdapter | None:
        """The data's adapter; None if the function has to run step by step."""
        data = [arrays[place] for place in self.data]
        own = [each for place, each in zip(self.data, data, strict=True) if place < self.trace.argument_count]
        if len(set(map(type, own))) > 1 and len(kinds := set(map(stepwise.kind_of, own))) > 1:
            raise TypeError(f"the arrays are of {' and '.join(sorted(kinds))}; fuse takes arrays of one kind")
        weights = [each for place in self._filters for each in self.trace.filters[place].arrays]
        if not own or not all(map(is_fusable, data)) or any(map(_is_recorded, weights)):
            return None
        return adapter_of(own[0])

    def _readable(self, adapter: ArrayAdapter, arrays: Sequence[Any]) -> dict[int, Any]:
        """The data by place. An array that the function did not get as an argument may be of another kind."""

        def readable(array: Any) -> Any:
            if adapter_of(array) is not adapter:
                device = adapter.layout(arrays[self.data[0]]).device
                return adapter.from_host(to_host("an operand", array), device)
            return array if adapter.is_plain(array) else adapter.copy(array)

        return {place: readable(arrays[place]) for place in self.data}

    def _launch(self, adapter: ArrayAdapter, arrays: Mapping[int, Any], outs: Sequence[Any]) -> Launch | None:
        every = *arrays.values(), *outs
        key: tuple[Any, ...] = tuple(
            [
                None if each is None else (adapter.key(each), adapter.address(each) % ALIGNMENT)
                for each in every
            ]
        )
        kept = {} if self._launches is None else self._launches
        launch = kept.get(key) or kept.setdefault(key, self._shared(key, adapter, arrays, outs))
        return None if launch is _STEPWISE else launch

    def _shared(
        self, key: tuple[Any, ...], adapter: ArrayAdapter, arrays: Mapping[int, Any], outs: Sequence[Any]
    ) -> Any:
        key += tuple(self.trace.steps), *self.results
        for filter in (self.trace.filters[place] for place in self._filters):
            key += (
                filter.origin or filter.spec,
                *filter.operands,
                *[fingerprint("weights", each, True) for each in filter.arrays],
            )
        if (launch := executor.launches[key]) is None:
            launch = self._bind(adapter, arrays, outs)
            executor.remember(
                key, launch, sum(executor.weight_count(self.trace.filters[place]) for place in self._filters)
            )
        return launch

    def _bind(self, adapter: ArrayAdapter, arrays: Mapping[int, Any], outs: Sequence[Any]) -> Any:
        places = {adapter.layout(each).device for each in (*arrays.values(), *outs) if each is not None}
        if len(places) > 1:
            raise ValueError(
                f"the arrays are on {' and '.join(sorted(places))}; fuse takes arrays on one device"
            )
        if any(0 in shape for shape in self.trace.shapes):
            return _STEPWISE

        def buffer(array: Any) -> Buffer:
            return Buffer(*adapter.layout(array)[:3], adapter.address(array) % ALIGNMENT == 0)

        given = {place: buffer(each) for place, each in arrays.items()}
        targets = [None if each is None else buffer(each) for each in outs]
        lowered = Lowering(self.trace, self.results, given, targets, adapter, device := places.pop())
        schedule = split(devices.named(device), lowered.graph)
        return Launch(lowered, schedule, self.trace.filters, adapter, device) if schedule else _STEPWISE

    def _run(self, launch: Launch, adapter: ArrayAdapter, arrays: dict[str, Any]) -> list[Any]:
        context = launch.context()
        if not context.is_captured:
            return launch(arrays, self._numbers, self.trace.filters, context)
        with adapter.graph_memory() as memory:
            (executor.in_graphs if self._launches is None else self._launches)[launch, memory] = None
            return launch(arrays, self._numbers, self.trace.filters, context)

    def _step_by_step(self, arrays: Sequence[Any], outs: Sequence[Any]) -> list[Any]:
        results = stepwise.evaluate(self.trace, self.results, arrays)
        pairs = [(out, result) for out, result in zip(outs, results, strict=True) if out is not None]
        if any(_is_masked(result) and not _is_masked(out) for out, result in pairs):
            raise TypeError("out is a plain array, and would lose the result's mask; it takes a masked array")
        # A result may be an argument, and that an out.
        return [_copied(each) for each in results] if len(pairs) > 1 else results

    def _outs(self, out: Any) -> list[Any]:
        if out is None:
            return [None] * len(self.results)
        outs = list(out) if isinstance(out, tuple) else [out]
        if len(outs) != len(self.results):
            raise ValueError(
                f"out has {len(outs)} arrays; it takes one for each of the {len(self.results)} results"
            )
        for each, step in zip(outs, self.results, strict=True):
            if each is not None:
                _check_out(each, self.trace.shapes[step], self.trace.steps[step][1])
        return outs

    def _takes(
        self, adapter: ArrayAdapter, out: Any, step: int, given: Mapping[int, Any], outs: Sequence[Any]
    ) -> bool:
        """Whether kernels can write a result straight there."""
        if out is None:
            return False
        if adapter_of(out) is not adapter:
            raise TypeError(f"out is a {type(out).__name__}; it takes {adapter.name}, as the arguments are")
        if not (is_fusable(out) and adapter.is_plain(out) and dtype_of(out) == self.trace.steps[step][1]):
            return False
        weights = (each for place in self._filters for each in self.trace.filters[place].arrays)
        others = [each for each in (*given.values(), *outs, *weights) if adapter_of(each) is adapter]
        return sum(_overlap(adapter, out, each) for each in others) == 1


def _check_out(out: Any, shape: tuple[int, ...], dtype: str) -> None:
    adapter = adapter_of(out)
    if adapter is None:
        raise TypeError(f"out is a {type(out).__name__}; it takes an array that can be written")
    layout = adapter.layout(out)
    if layout.shape != shape:
        raise ValueError(f"out has shape {layout.shape}; it takes the result's shape, {shape}")
    if not casts_within_kind(dtype, layout.dtype):
        raise TypeError(f"out has type {layout.dtype}; it takes one that holds the result's, {dtype}")
    repeats = 0 not in shape and any(
        length > 1 and not step for length, step in zip(shape, layout.steps, strict=True)
    )
    if repeats or not adapter.is_writable(out):
        raise ValueError("out is read-only or a broadcast view; it takes an array that can be written")


def _overlap(adapter: ArrayAdapter, first: Any, second: Any) -> bool:
    (a, b), (c, d) = (
        [adapter.address(each) + end for end in adapter.layout(each).span] for each in (first, second)
    )
    return a < d and c < b


def _is_recorded(value: Any) -> bool:
    """Whether a framework records what is done with the array, to differentiate, compile or defer it."""
    name = library_of(value).name
    if name == "torch":
        from faltung._routes.torch import autograd, eager

        return autograd.any_carries_derivative(value) or not eager.has_memory(value)
    return name in ("jax", "dask")


def _is_masked(array: Any) -> bool:
    return library_of(array).route == "masked"


def is_fusable(array: Any) -> bool:
    return adapter_of(array) is not None and not _is_masked(array) and not _is_recorded(array)


def _copied(array: Any) -> Any:
    adapter = adapter_of(array)
    return adapter.copy(array) if adapter and is_fusable(array) else copy(array)
