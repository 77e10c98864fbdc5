"""The load step: one plane of a tile, from x into a buffer of the sums' type, with its boundary filled in.

Along each axis the samples are staged as polyphase components: the positions of one lie `stride` samples
apart, so that the sums see a stride of 1.

    x, stride 2    a b c d e f g h    ->    a c e g | b d f h
"""

from collections.abc import Iterator
from typing import NamedTuple

from faltung._core.axis import BOUNDARIES
from faltung._core.dtypes import ITEMSIZE, is_integer, limits, real_of
from faltung._core.expression import Expression, uses
from faltung._core.problem import Input
from faltung._cpu.builder import WORD, Code, Value
from faltung._cpu.elements import gather, interleaved, part_count, separated, stored_dtype, widened
from faltung._cpu.expression import broadcast, evaluate
from faltung._cpu.records import Params, Span, TileAxis


class Load(NamedTuple):
    x_dtype: str
    acc_dtype: str
    prologue: Expression | None
    inputs: tuple[Input, ...]
    complex_weights: bool  # also stage i times each sample, which the weights' imaginary parts apply to


def sample_index(axis: TileAxis[Value], position: Value) -> Value:
    """The sample that the boundary puts at `position`, or -1 for cval."""
    code, length = position.code, axis.length
    index = code.variable(position)
    with code.when((position < 0) | (position >= length)):
        boundary_is = {name: axis.boundary == number for number, name in enumerate(BOUNDARIES)}
        period = boundary_is["wrap"].select(
            length, boundary_is["reflect"].select(2 * length, (2 * length - 2).max(1))
        )
        phase = position % period
        phase += (phase < 0).select(period, 0)
        repeated = (phase < length).select(phase, period - phase - boundary_is["reflect"].select(1, 0))
        nearest = position.max(0).min(length - 1)
        index.value = boundary_is["constant"].select(-1, boundary_is["nearest"].select(nearest, repeated))
    return index.value


def first_position(axis: TileAxis[Value], span: Span[Value], component: Value) -> Value:
    return span.first * axis.stride - axis.left + component * axis.component_spacing


def emit_load(code: Code, load: Load) -> None:
    """Stages the plane whose sample (0, 0) is at `source`, or nothing but cval if that is null.

    Returns whether some sample exceeds the overflow bound, as an infinity does.
    """
    params_address, scratch, source, target = code.arguments(4)
    params = params_address.record(Params)
    down, across = (params.axes.record(TileAxis, params.rank - back) for back in (2, 1))
    rows, columns = (scratch.record(Span, params.rank - back) for back in (2, 1))
    loader = _Loader(code, load, params, across)

    def staged_rows() -> Iterator[tuple[Value, Value]]:
        for component in code.range(0, down.components):
            first = first_position(down, rows, component)
            for row in code.range(0, rows.sums + down.halo):
                index = sample_index(down, first + row * down.stride)
                yield index, target + component * down.component_step + row * down.step

    for number in code.range(0, across.components):
        first = first_position(across, columns, number)
        component = loader.component(first, columns.sums + across.halo, scratch + params.borders)
        for index, staged in staged_rows():
            for is_outside in code.branches((index < 0) | (source == 0)):
                if is_outside:
                    loader.fill(staged + number * across.component_step, component.positions)
                else:
                    loader.copy(
                        source + index * down.x_step, staged + number * across.component_step, component
                    )
    code.finish(loader.exceeds_overflow_bound())


class _Component(NamedTuple):
    """A polyphase component across, which is copied the same way in every row.

    | cval | one by one | by vectors | one by one | cval |
    0     low         begin         end         high   positions
    """

    first: Value
    positions: Value
    low: Value
    begin: Value
    end: Value
    high: Value
    indices: Value  # -> the sample at each position that goes one by one


class _Loader:
    def __init__(self, code: Code, load: Load, params: Params[Value], across: TileAxis[Value]) -> None:
        self._code, self._load, self._params, self._across = code, load, params, across
        self._lane_type = real_of(load.acc_dtype)
        self._lanes = code.lanes(self._lane_type)
        self._x_bytes, self._sum_bytes = ITEMSIZE[load.x_dtype], ITEMSIZE[load.acc_dtype]
        self._x_step = across.x_step * across.stride
        packed = self._x_step == params.channels * self._x_bytes
        self._is_contiguous = packed & (params.channel_x_step == self._x_bytes)
        self._cval = params.cval.load(self._lane_type, part_count(load.acc_dtype))
        # An integer type's largest stands for its samples' peak, which saves looking.
        known_peak = max(map(abs, limits(load.x_dtype))) if is_integer(load.x_dtype) else 0
        self._tracks_peak = not (is_integer(load.acc_dtype) or known_peak)
        first_peak = 0 if is_integer(load.acc_dtype) else known_peak
        self._peaks = {
            samples: code.variable(
                code.constant(first_peak, self._lane_type, samples * part_count(load.x_dtype))
            )
            for samples in (1, self._lanes)
        }

    def component(self, first: Value, positions: Value, indices: Value) -> _Component:
        across = self._across

        def positions_below(sample: Value | int) -> Value:
            return ((sample - first + across.stride - 1) // across.stride).max(0).min(positions)

        begin, end = positions_below(0), positions_below(across.length)
        by_vectors = (end - begin) * self._is_contiguous.select(self._params.channels, 1) >= self._lanes
        is_constant = across.boundary == BOUNDARIES.index("constant")
        low, high = is_constant.select(begin, 0), is_constant.select(end, positions)
        component = _Component(first, positions, low, begin, by_vectors.select(end, begin), high, indices)
        for position in self._one_by_one(component):
            (indices + position * WORD).store(sample_index(across, first + position * across.stride))
        return component

    def fill(self, staged: Value, positions: Value) -> None:
        for start, samples in self._code.vectors(positions * self._params.channels, (self._lanes, 1)):
            values = self._cval.shuffled(list(range(self._cval.lanes)) * samples)
            self._put(staged + start * self._sum_bytes, values)

    def copy(self, row: Value, staged: Value, component: _Component) -> None:
        across = self._across
        source = row + component.first * across.x_step + component.begin * self._x_step
        for is_contiguous in self._code.branches(self._is_contiguous):
            copy = self._copy_contiguous if is_contiguous else self._copy_strided
            copy(source, staged + component.begin * across.step, component.end - component.begin)
        for position in self._one_by_one(component):
            index, target = (component.indices + position * WORD).load(), staged + position * across.step
            for x_offset, offset in self._channels():
                self._convert([row + index * across.x_step + x_offset], 1, target + offset)
        self.fill(staged, component.low)
        self.fill(staged + component.high * across.step, component.positions - component.high)

    def exceeds_overflow_bound(self) -> Value:
        overflow_bound = self._params.overflow_bound.view("float64").to(self._lane_type)
        single, vector = ((peak.value > overflow_bound).any() for peak in self._peaks.values())
        return single | vector

    def _one_by_one(self, component: _Component) -> Iterator[Value]:
        skipped = component.end - component.begin
        for count in self._code.range(component.low, component.high - skipped):
            yield count + (count < component.begin).select(0, skipped)

    def _channels(self) -> Iterator[tuple[Value, Value]]:
        for channel in self._code.range(0, self._params.channels):
            yield channel * self._params.channel_x_step, channel * self._sum_bytes

    def _copy_contiguous(self, source: Value, target: Value, positions: Value) -> None:
        """Stores that straddle a vector's alignment take twice as long, so only the two at the ends do."""
        last = positions * self._params.channels - self._lanes

        def copy(start: Value | int) -> None:
            (ahead := source + start * self._x_bytes + self._params.ahead).prefetch()
            if uses(self._load.prologue, "mask"):
                self._mask_of(ahead).prefetch()
            self._convert([source + start * self._x_bytes], self._lanes, target + start * self._sum_bytes)

        with self._code.when(last >= 0):
            copy(0)
            aligned = (-target & (self._code.vector_bytes - 1)) // self._sum_bytes
            for start in self._code.range(aligned, last, self._lanes):
                copy(start)
            copy(last)

    def _copy_strided(self, source: Value, target: Value, positions: Value) -> None:
        code, step = self._code, self._across.step
        for has_channels in code.branches(self._params.channels > 1):
            if has_channels:
                for x_offset, offset in self._channels():
                    for position in code.range(0, positions):
                        self._convert(
                            [source + x_offset + position * self._x_step],
                            1,
                            target + offset + position * step,
                        )
            else:
                offsets = [lane * self._x_step for lane in range(self._lanes)]
                for start in code.covering(positions, self._lanes):
                    first = source + start * self._x_step
                    self._convert([first + offset for offset in offsets], self._lanes, target + start * step)

    def _convert(self, addresses: list[Value], samples: int, target: Value) -> None:
        """There is an address for each sample, or one for all if they are adjacent."""
        load = self._load

        def read(places: list[Value], dtype: str) -> Value:
            if len(places) > 1:
                return gather(places, dtype)
            return places[0].load(stored_dtype(dtype), samples * part_count(dtype))

        parts = [widened(read(addresses, load.x_dtype), load.x_dtype, self._lane_type)]
        if load.prologue:
            inputs = {"x": parts}
            for index, (name, dtype, _) in enumerate(load.inputs, 1):
                if name in load.prologue.inputs:
                    inputs[name] = broadcast(
                        self._code, (self._params.addresses + index * WORD).load(), dtype, samples
                    )
            if uses(load.prologue, "mask"):
                inputs["mask"] = [read(list(map(self._mask_of, addresses)), "bool") != 0]
            parts = evaluate(load.prologue, inputs)
        if self._tracks_peak:
            self._peaks[samples].value = abs(parts[0]).max(self._peaks[samples].value)
        if len(parts) * part_count(load.x_dtype) < part_count(load.acc_dtype):
            parts.append(self._code.constant(0, self._lane_type, samples))
        self._put(target, interleaved(parts))

    def _mask_of(self, sample: Value) -> Value:
        return self._params.mask_origin + (sample >> self._x_bytes.bit_length() - 1)

    def _put(self, target: Value, value: Value) -> None:
        target.store(value)
        if self._load.complex_weights:
            real, imaginary = separated(value, 2)
            (target + self._params.times_i_offset).store(interleaved([-imaginary, real]))
