"""Applies a filter to arrays in memory. A warm call is one look-up, one allocation and the program."""

from collections.abc import Callable, Hashable, Iterable
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from faltung._arrays import adapter_of, adapters, as_numpy
from faltung._arrays.adapter import ArrayAdapter, Layout
from faltung._arrays.numpy import MASKED
from faltung._call.filter import Filter
from faltung._call.operands import DeviceArray, LongContent, Operand, fingerprint, form, on_device
from faltung._call.spec import Spec
from faltung._core.cache import LRUCache
from faltung._core.method import Context, Program
from faltung._core.problem import ALIGNMENT
from faltung._execute import complex_holes, devices, rewrites
from faltung._execute.choice import Choice, choose
from faltung._execute.classify import Classified, Classifier
from faltung._execute.lowering import Traits

# Of the filter, x, its address, out or None, and the context.
Run: TypeAlias = Callable[[Filter, Any, int, Any, Context], Any]


class Launch(NamedTuple):
    """A choice bound to values. It serves every call with those values, on arrays of the same layouts."""

    run: Run
    context: Callable[[], Context]
    choice: Choice | None = None


# Launches are charged for what they may hold: a spectrum can be many times the size of its weights.
BYTES_PER_LAUNCH = 1 << 18
_BYTES_PER_WEIGHT = 256
_BYTES_PER_BINDER = 1 << 14
_MOST_WEIGHTS_KEPT = 1 << 21
# Keeping a launch of a few weights costs a third as much as making it, and pushes others out. So once a call
# has had more new values than the cache would hold, only some are kept.
_FEW_WEIGHTS, _VALUES_BEFORE_CHURN, _CHURN_PER_KEPT = 64, 256, 8
launches: LRUCache[Any] = LRUCache(1 << 26)

# What captured CUDA graphs point into, where there is no plan to hold it. We cannot know how long they live.
in_graphs: dict[Hashable, Any] = {}

_SUSPICIOUSLY_MANY_RESULTS = 2**36


def execute(filter: Filter, x: Any, out: Any = None) -> Any:
    """Filters an array on the device where it lies."""
    adapter = adapters.get(type(x)) or adapter_of(x)
    if adapter is None:
        return execute(filter, as_numpy("x", x), out)
    address = adapter.address(x)
    launch = launch_for(filter, adapter, x, address, out)
    run, context = launch.run, launch.context()
    if not context.is_captured:
        return run(filter, x, address, out, context)
    with adapter.graph_memory() as memory:
        (in_graphs if filter.launches is None else filter.launches)[run, memory] = None
        return run(filter, x, address, out, context)


def execute_masked(filter: Filter, x: Any) -> tuple[Any, Any]:
    """As if the masked samples were NaN. Gives the results, of float32 or float64, and which are NaN."""
    address = MASKED.address(x)
    launch = launch_for(filter, MASKED, x, address, None)
    return launch.run(filter, x, address, None, launch.context())


def launch_for(filter: Filter, adapter: ArrayAdapter, x: Any, address: int, out: Any) -> Launch:
    key: tuple[Any, ...] = adapter.key(x), address % ALIGNMENT, None if out is None else _out_key(out)
    if (own := filter.launches) is not None:
        if launch := own.get(key):
            return launch
        own.check(x)
        device = adapter.layout(x).device
        own.device = own.device or device
        if device != own.device:
            raise ValueError(f"x is on {device}; this plan takes arrays on {own.device}")
        return own.setdefault(key, _prepare(filter, adapter, x, out))
    key = without_values = (*key, filter.origin or filter.spec)
    for factor in filter.weights:
        key += (fingerprint("weights", factor, True),)
    if filter.operands:
        for name, operand in filter.operands.items():
            key += name, operand if type(operand) is float else fingerprint(name, operand, True)
    return launches[key] or _new_launch(filter, adapter, x, out, key, without_values)


def _new_launch(
    filter: Filter, adapter: ArrayAdapter, x: Any, out: Any, key: tuple[Any, ...], start: tuple[Any, ...]
) -> Launch:
    """For values that the cache does not have. `start` is the part of the key that comes before them."""
    forms = (*start, _Binder)
    for factor in filter.weights:
        forms += (form(factor),)
    for name, operand in filter.operands.items():
        forms += name, form(operand)
    if binder := launches[forms]:
        launch, weights = binder.bind(filter), binder.weight_count
        if binder.is_churning():
            return launch
    else:
        launch, weights = _prepare(filter, adapter, x, out, forms), weight_count(filter)
    remember(key, launch, weights)
    return launch


def remember(key: tuple[Any, ...], launch: object, weights: int) -> None:
    """Under a key that may have borrowed fingerprints, unless it holds too many weights."""
    if weights <= _MOST_WEIGHTS_KEPT:
        for part in key:
            if type(part) is LongContent:
                part.keep()
        launches.put(key, launch, BYTES_PER_LAUNCH + _BYTES_PER_WEIGHT * weights)


def weight_count(filter: Filter) -> int:
    """Of those on the host. Of weights on a GPU, a launch holds only the address."""
    return sum(prod(getattr(factor, "shape", ())) for factor in filter.weights if not on_device(factor))


def _out_key(out: Any) -> Hashable:
    adapter = adapter_of(out)
    if adapter is None:
        raise TypeError(f"out is a {type(out).__name__}; it takes an array of the same kind as x")
    if not adapter.is_writable(out):
        raise ValueError("out is read-only; it takes an array that can be written")
    return adapter.key(out), adapter.address(out) % ALIGNMENT


def check_out(spec: Spec, adapter: ArrayAdapter, x: Layout, out: Any) -> None:
    if adapter_of(out) is not adapter:
        raise TypeError(f"out is a {type(out).__name__}; it takes {adapter.name}, as x is one")
    layout = adapter.layout(out)
    spec.check_out(layout.shape, layout.dtype)
    if layout.device != x.device:
        raise ValueError(f"out is on {layout.device}; it takes an array on x's device, {x.device}")
    repeats = any(length > 1 and step == 0 for length, step in zip(layout.shape, layout.steps, strict=True))
    if repeats and 0 not in layout.shape:
        raise ValueError("out is a broadcast view; it takes an array with memory for every element")


def _prepare(filter: Filter, adapter: ArrayAdapter, x: Any, out: Any, forms: Hashable = None) -> Launch:
    """With `forms`, it leaves a `_Binder` under that key for the values to come, if one can serve them."""
    spec, layout = filter.spec, adapter.layout(x)
    shape, context = spec.shape, adapter.context(layout.device, spec.workers)
    # Kernels trust the spec, and front ends that cut a call up write their own.
    assert all(n in (1, w.length) for n, w in zip(layout.shape[::-1], spec.windows[::-1], strict=False))
    if out is not None:
        check_out(spec, adapter, layout, out)
    if 0 in shape or (out is None and prod(shape) > _SUSPICIOUSLY_MANY_RESULTS):
        empty = adapter.allocator(shape, range(len(shape)), spec.dtype, layout.device)
        empty()  # runs out of memory at once, where planning that many tiles would do so slowly
        if 0 in shape:
            return Launch(lambda filter, x, address, out, context: empty() if out is None else out, context)
    if detour := _by_detour(filter, adapter, x, layout, out):
        return Launch(detour[0], context, detour[1])
    binder = _Binder(filter, adapter, x, layout, out, context)
    # Other weights may change the sums' dtype, which operands on a GPU would have to be rewritten in.
    if forms and not any(map(on_device, filter.operands.values())):
        launches.put(forms, binder, _BYTES_PER_BINDER)
    return binder.bind(filter)


def _by_detour(
    filter: Filter, adapter: ArrayAdapter, x: Any, layout: Layout, out: Any
) -> tuple[Run, Choice | None] | None:
    """For a call that kernels cannot take as it is."""
    if not adapter.is_plain(x):
        choice = _prepare(filter, adapter, adapter.copy(x), out).choice
        return lambda filter, x, address, out, context: execute(filter, adapter.copy(x), out), choice
    if out is not None and not adapter.is_plain(out):
        return _by_way_of_a_copy, None
    if complex_holes.applies(filter, layout):
        return lambda filter, x, address, out, _: complex_holes.run(execute, filter, adapter, x, out), None
    if (rewrite := rewrites.needed(filter, adapter, layout)) is None:
        return None
    run, _, choice = _prepare(rewrite(filter), adapter, x, out)
    if any(map(on_device, filter.arrays)):  # whose values may change
        return lambda filter, x, address, out, context: execute(rewrite(filter), x, out), choice
    return run, choice


class _Binder:
    """Makes launches for the calls that differ only in their values."""

    def __init__(
        self,
        filter: Filter,
        adapter: ArrayAdapter,
        x: Any,
        layout: Layout,
        out: Any,
        context: Callable[[], Context],
    ) -> None:
        spec, self.weight_count = filter.spec, weight_count(filter)
        self._adapter, self._x, self._context = adapter, layout, context
        self._out = None if out is None else adapter.layout(out)
        self._aligned = (
            adapter.address(x) % ALIGNMENT == 0,
            out is None or adapter.address(out) % ALIGNMENT == 0,
        )
        self._classifier = Classifier(filter, layout)
        if out is None:
            self._allocate = adapter.allocator(spec.shape, self._classifier.order, spec.dtype, layout.device)
        self._choices: dict[tuple[Traits, int], Choice] = {}
        self._new_values = 0

    def is_churning(self) -> bool:
        """Counts one more set of values, and tells whether its launch is not worth keeping."""
        self._new_values = count = self._new_values + 1
        is_skipped = count > _VALUES_BEFORE_CHURN and count % _CHURN_PER_KEPT > 0
        return is_skipped and 0 < self.weight_count <= _FEW_WEIGHTS

    def bind(self, filter: Filter) -> Launch:
        classified = Classified(self._classifier, filter)
        key = classified.traits, len(classified.operands)
        choice = self._choices.get(key) or self._choices.setdefault(key, self._choose(classified))
        program = choice.winner.bind(classified.values(choice.problem))
        if self._out is None:
            allocating = _allocating_masked if self._adapter is MASKED else _allocating
            run = allocating(program, self._allocate, self._adapter.address)
        else:
            operands = (*classified.weights, *classified.operands.values())
            run = _filling(program, self._adapter, self._x, self._out, operands)
        return Launch(run, self._context, choice)

    def _choose(self, classified: Classified) -> Choice:
        structure = classified.structure(self._x, self._out, self._aligned)
        return choose(devices.named(self._x.device), structure._replace(is_masked=self._adapter is MASKED))


def _allocating(program: Program, allocate: Callable[[], Any], address_of: Callable[[Any], int]) -> Run:
    def run(filter: Filter, x: Any, address: int, out: None, context: Context) -> Any:
        result = allocate()
        program({"x": address, "out": address_of(result)}, context)
        return result

    return run


def _allocating_masked(
    program: Program, allocate: Callable[[], Any], address_of: Callable[[Any], int]
) -> Run:
    def run(filter: Filter, x: Any, address: int, out: None, context: Context) -> Any:
        mask = np.empty_like(result := allocate(), bool)
        masks = {"mask": address_of(x.mask), "out_mask": address_of(mask)}
        program({"x": address, "out": address_of(result), **masks}, context)
        return result, mask

    return run


def _filling(
    program: Program, adapter: ArrayAdapter, x: Layout, out: Layout, operands: Iterable[Operand]
) -> Run:
    # Two arrays overlap when the distance from one's address to the other's lies strictly inside a range.
    begin, end = out.span
    near_x = x.span[0] - end, x.span[1] - begin
    forbidden = [
        (operand.address + operand.layout.span[0] - end, operand.address + operand.layout.span[1] - begin)
        for operand in operands
        if isinstance(operand, DeviceArray)
    ]

    def run(filter: Filter, x: Any, address: int, out: Any, context: Context) -> Any:
        at = adapter.address(out)
        if near_x[0] < at - address < near_x[1] or (forbidden and any(a < at < b for a, b in forbidden)):
            return _by_way_of_a_copy(filter, x, address, out, context)
        program({"x": address, "out": at}, context)
        return out

    return run


def _by_way_of_a_copy(filter: Filter, x: Any, address: int, out: Any, context: Context) -> Any:
    out[...] = execute(filter, x)
    return out
