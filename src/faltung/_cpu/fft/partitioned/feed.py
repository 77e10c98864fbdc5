"""Takes a block through every convolver.

    x --load--> rings of samples --sums--> a tick's sums --store--> out        and after each tick: advance

All of a block is loaded before any result is stored, so `out` may overlap it in any way.
"""

from math import inf

from faltung._core import dtypes
from faltung._cpu.builder import WORD, Code, Value
from faltung._cpu.elements import interleaved, narrowed, part_count, stored_dtype, widened
from faltung._cpu.fft.partitioned.records import SEGMENT, TICK, WIDTH, Convolver, Dim, Kernel, Params, Term
from faltung._cpu.fft.partitioned.terms import Types


def emit_feed(code: Code) -> None:
    """So many samples, from time `start` on. With a null `out`, it only brings the state up to date."""
    address, x, out, start, count = code.arguments(5)
    params, end = address.record(Params), start + count
    for channel in code.range(0, params.channels):
        params.load.call(address, channel, x, start, count)
    time = code.variable(start)
    with code.loop(lambda: time.value < end):
        stop = end.min((time.value | TICK - 1) + 1)
        with code.when(out != 0):
            for index in code.range(0, params.convolver_count):
                params.sums.call(address, index, time.value, stop)
            done = _results_before(params, time.value) - _results_before(params, start)
            for channel in code.range(0, params.channels):
                params.store.call(
                    address, channel, out + done * params.dims.record(Dim).out_step, time.value, stop
                )
        with code.when(stop & TICK - 1 == 0):
            for index in code.range(0, params.convolver_count):
                params.advance.call(address, index, stop)
        time.value = stop
    code.finish()


def _results_before(params: Params[Value], time: Value) -> Value:
    return (time * params.up + params.stride - 1) // params.stride


def _offset(params: Params[Value], channel: Value, step: str) -> Value:
    offset, rest = channel.code.variable(0), channel.code.variable(channel)
    for index in channel.code.range(1, params.rank):
        dim = params.dims.record(Dim, index)
        offset.value += rest.value % dim.length * getattr(dim, step)
        rest.value //= dim.length
    return offset.value


def emit_load(code: Code, dtype: str, is_exact: bool) -> None:
    """One channel's samples, into its history and its convolvers' rings."""
    address, channel, x, start, count = code.arguments(5)
    params = address.record(Params)
    along, first = params.dims.record(Dim), x + _offset(params, channel, "x_step")
    history = params.history + _offset(params, channel, "history_step")
    for index in code.range(0, count):
        element = (first + index * along.x_step).load(stored_dtype(dtype), part_count(dtype))
        (history + ((start + index) & params.ring_mask) * along.history_step).store(element)
    each_channel = params.up * params.term_count
    for number in code.range(0, each_channel):
        convolver = params.convolvers.record(Convolver, channel * each_channel + number)
        term = params.terms.record(Term, number % params.term_count)
        peak = code.variable(_peak_at(params, convolver, start).load("float64"))
        for index in code.range(0, count):
            stored = (first + index * along.x_step + term.sample_offset).load(stored_dtype(dtype))
            sample = (
                _limb(stored, dtype, term) if is_exact else widened(stored, dtypes.real_of(dtype), "float64")
            )
            time = start + index
            place = time & params.ring_mask
            (convolver.samples + place * WORD).store(sample)
            with code.when(place < WIDTH):
                (convolver.samples + (params.ring_mask + 1 + place) * WORD).store(sample)
            with code.when(~sample.is_finite()):
                convolver.spoiled_until.store(time + convolver.kernel.record(Kernel).taps)
            peak.value = abs(sample).min(inf).max((time & SEGMENT - 1 == 0).select(0, peak.value))
            _peak_at(params, convolver, time).store(peak.value)
    code.finish()


def _peak_at(params: Params[Value], convolver: Convolver[Value], time: Value) -> Value:
    return convolver.peaks + (time & params.ring_mask) // SEGMENT * WORD


def _limb(stored: Value, dtype: str, term: Term[Value]) -> Value:
    whole = widened(stored, dtype, "uint64" if stored.is_unsigned else "int64")
    size = (whole < 0).select(-whole, whole).view("uint64")
    limb = (size >> term.sample_shift & term.sample_mask).view("int64")
    return (whole < 0).select(-limb, limb).to("float64")


def emit_store(code: Code, types: Types) -> None:
    """One channel's results for the times from `start` to `stop`. Each comes from one phase's convolvers."""
    address, channel, out, start, stop = code.arguments(5)
    params = address.record(Params)
    position = _results_before(params, start) * params.stride
    time, phase = code.variable(position // params.up), code.variable(position % params.up)
    target = code.variable(out + _offset(params, channel, "out_step"))
    time_step, phase_step = params.stride // params.up, params.stride % params.up
    out_step = params.dims.record(Dim).out_step
    rounding = "wrap" if types.total == "int64" and dtypes.ITEMSIZE[types.out] == WORD else "saturate"
    with code.loop(lambda: time.value < stop):
        parts = [code.variable(code.constant(0, types.total, 1)) for _ in range(part_count(types.out))]
        first = (channel * params.up + phase.value) * params.term_count
        for number in code.range(0, params.term_count):
            term = params.terms.record(Term, number)
            sums = params.convolvers.record(Convolver, first + number).sums
            value = (sums + (time.value & TICK - 1) * WORD).load("float64", 1)
            value = value.intrinsic("rint").to(types.total) if types.is_exact else value
            for index, part in enumerate(parts):
                with code.when(term.result_part == index):
                    part.value += value * term.factor.view(types.total)
        target.value.store(narrowed(interleaved([part.value for part in parts]), types.out, rounding))
        target.value += out_step
        carries = phase.value + phase_step >= params.up
        time.value += time_step + carries.to("int64")
        phase.value += phase_step - carries.select(params.up, 0)
    code.finish()
