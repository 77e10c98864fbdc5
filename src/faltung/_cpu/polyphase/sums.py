"""What each worker does with a tile.

    x --load--> staged --sum--> sums --store--> out

A block is one vector of results in each of eight cycles. They have the same phases, so a vector of weights
is loaded once for all eight.
"""

from collections.abc import Iterator
from functools import reduce
from typing import Generic, NamedTuple, TypeVar

from faltung._core.dtypes import ITEMSIZE, is_integer
from faltung._cpu import parallel
from faltung._cpu.builder import CACHE_LINE, WORD, Code, Value, Variable
from faltung._cpu.compensated import CompensatedSum, end_run
from faltung._cpu.driver import DONE, OUT_OF_MEMORY
from faltung._cpu.records import UNBOUND
from faltung._cpu.sums import TAPS_PER_RUN
from faltung._cpu.tile import Tile

T = TypeVar("T")

# Enough independent sums to hide a multiply-add's latency, and few enough for their addresses to keep to
# registers.
BLOCK_CYCLES = 8


class Variant(NamedTuple):
    """Samples and weights are read so many lanes at a time, and repeated to fill a vector."""

    dtype: str
    sample_lanes: int
    weight_lanes: int
    in_runs: bool  # a window is too long for one chain of additions


class PolyphaseParams(NamedTuple, Generic[T]):
    """Steps and offsets count bytes."""

    tiles: T
    cycles: T  # -> Cycle for each axis
    window: T  # samples
    offsets: T  # -> of each, from the first
    storing_scratch: T  # offsets into a worker's memory
    staged: T
    sums: T
    scratch_bytes: T
    # Given with the values:
    loading: T = UNBOUND  # -> Params whose tiles are the samples
    storing: T = UNBOUND  # -> Params whose tiles are the results
    weights: T = UNBOUND  # -> by kernel and group: what the sums start from, then the weights for each sample


class Cycle(NamedTuple, Generic[T]):
    """The results along one axis after which the weights repeat."""

    results: T
    source_step: T  # from one cycle to the next
    group_count: T
    groups: T  # -> Group for each
    kernel_step: T  # from one result's weights to the next's, on a batch axis


class Group(NamedTuple, Generic[T]):
    """Adjacent results that are summed together: the offsets within a cycle."""

    source: T
    target: T
    weights: T


def emit_polyphase(code: Code, variant: Variant) -> None:
    params_address, x, out, worker = code.arguments(4)
    params = params_address.record(PolyphaseParams)
    memory = code.c_call("malloc", params.scratch_bytes + CACHE_LINE)
    scratch, block = (memory + CACHE_LINE) & -CACHE_LINE, _Block(code, params, variant)
    with code.when(memory != 0):
        for number in parallel.tasks(worker, params.tiles):
            Tile(params.loading, scratch, x, out, number).load(scratch + params.staged)
            results = Tile(params.storing, scratch + params.storing_scratch, x, out, number)
            for row in _rows(params, results, scratch):
                _sum_row(params, results, row, block)
            results.store(scratch + params.sums)
            results.finish_results()
        code.c_call("free", memory)
    code.finish((memory == 0).select(OUT_OF_MEMORY, DONE))


def _rows(params: PolyphaseParams[Value], tile: Tile, scratch: Value) -> Iterator[Group[Value]]:
    """Where each row of results has its samples, its sums and its weights."""
    code, outer = tile.code, tile.params.rank - 1
    rows = code.variable(1)
    for _, _, span in tile.axes(outer):
        rows.value *= span.sums
    for row in code.range(0, rows.value):
        rest = code.variable(row)
        source, target, weights = map(
            code.variable, (scratch + params.staged, scratch + params.sums, params.weights)
        )
        for index, axis, span in tile.axes(outer):
            cycle, place = params.cycles.record(Cycle, index), rest.value % span.sums
            group = cycle.groups.record(Group, place % cycle.results)
            source.value += place // cycle.results * cycle.source_step + group.source
            target.value += place * axis.step
            weights.value += group.weights + (span.first + place) * cycle.kernel_step
            rest.value //= span.sums
        yield Group(source.value, target.value, weights.value)


def _sum_row(params: PolyphaseParams[Value], tile: Tile, row: Group[Value], block: "_Block") -> None:
    code, across = tile.code, tile.params.rank - 1
    (axis, span), cycle = tile.axis(across), params.cycles.record(Cycle, across)
    cycles = (span.sums + cycle.results - 1) // cycle.results
    for first in code.range(0, cycles, BLOCK_CYCLES):
        # Past the row's end, its last cycle repeats.
        own = [(first + each).min(cycles - 1) for each in range(BLOCK_CYCLES)]
        sources = [row.source + each * cycle.source_step for each in own]
        targets = [row.target + each * cycle.results * axis.step for each in own]
        for index in code.range(0, cycle.group_count):
            group = cycle.groups.record(Group, index)
            weights = row.weights + group.weights
            sums = block.sums([source + group.source for source in sources], weights)
            for target, each in zip(targets, sums, strict=True):
                (target + group.target).store(each)
            if is_integer(sums[0].dtype):
                continue
            with code.when((~reduce(Value.__add__, sums).is_finite()).any()):
                for each in code.range(first, (first + BLOCK_CYCLES).min(cycles)):
                    block.repair(
                        row.source + each * cycle.source_step + group.source,
                        row.target + each * cycle.results * axis.step + group.target,
                        weights,
                    )


class _Block:
    def __init__(self, code: Code, params: PolyphaseParams[Value], variant: Variant) -> None:
        self._code, self._params, self._variant = code, params, variant
        self._dtype, self._lanes = variant.dtype, code.lanes(variant.dtype)

    def sums(self, sources: list[Value], weights: Value) -> list[Value]:
        code, window = self._code, self._params.window
        runs = [Variable(self._weight(weights, -1)) for _ in sources]

        def add(begin: Value | int, end: Value) -> None:
            for index in code.range(begin, end):
                weight, offset = self._weight(weights, index), self._offset(index)
                for run, source in zip(runs, sources, strict=True):
                    run.value = run.value.plus_product(self._sample(source + offset), weight)

        if not self._variant.in_runs:
            add(0, window)
            return [run.value for run in runs]
        totals = [code.stack(code.vector_bytes) for _ in sources]
        for total in totals:
            total.store(code.constant(0, self._dtype, self._lanes))
        for begin in code.range(0, window, TAPS_PER_RUN):
            add(begin, (begin + TAPS_PER_RUN).min(window))
            for run, total in zip(runs, totals, strict=True):
                end_run(run, total)
        return [total.load(self._dtype, self._lanes) for total in totals]

    def repair(self, source: Value, target: Value, weights: Value) -> None:
        """Sums those that are not finite again in float64, where a weight of zero ignores its sample."""
        code, sums = self._code, target.load(self._dtype, self._lanes)
        with code.when((~sums.is_finite()).any()):
            total = CompensatedSum(code.constant(0, self._dtype, self._lanes))
            total.add(self._weight(weights, -1))
            for index in code.range(0, self._params.window):
                weight, sample = self._weight(weights, index), self._sample(source + self._offset(index))
                total.add(weight.to("float64") * (weight != 0).select(sample, 0).to("float64"))
            target.store(sums.is_finite().select(sums, total.value))

    def _offset(self, index: Value) -> Value:
        return (self._params.offsets + index * WORD).load()

    def _sample(self, address: Value) -> Value:
        return self._repeated(address, self._variant.sample_lanes)

    def _weight(self, weights: Value, index: Value | int) -> Value:
        lanes = self._variant.weight_lanes
        return self._repeated(weights + (index + 1) * (lanes * ITEMSIZE[self._dtype]), lanes)

    def _repeated(self, address: Value, lanes: int) -> Value:
        return address.load(self._dtype, lanes).shuffled(list(range(lanes)) * (self._lanes // lanes))
