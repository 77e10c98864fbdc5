"""A convolver's results: the direct taps, the levels' sums, and a check of those that the FFT might show in.

The transforms leave out NaN and infinities, whose products are put back here. Their rounding is harmless
unless the loudest samples lie under zero weights, or, without the fade exception, under faint ones.
So a result that is small beside the levels' *risk* needs a witness, or else is summed directly:

    under the fade exception    risk: the levels' peak     witness: a sample of `risk_share` of it
    without                     risk: their bound          witness: terms whose sizes add up to that share
"""

from collections.abc import Callable, Iterator
from math import inf, ulp
from operator import add, mul

from faltung._cpu.builder import WORD, Code, Operand, Value
from faltung._cpu.compensated import CompensatedSum
from faltung._cpu.fft.part import flushed
from faltung._cpu.fft.partitioned.levels import header_of, job_tile
from faltung._cpu.fft.partitioned.records import (
    HEADER_BYTES,
    SEGMENT,
    TICK,
    WIDTH,
    Convolver,
    Header,
    Kernel,
    Level,
    Params,
    Tap,
)
from faltung._cpu.fft.reductions import LANES, across

_TAPS_PER_RUN = 32  # are added one after another, so that the error does not grow with their number
_ANY_SIZE = ulp(0)


def emit_sums(code: Code, fade_exception: bool) -> None:
    """For the times from `start` to `stop`, within one tick."""
    address, index, start, stop = code.arguments(4)
    sums = _Sums(address.record(Params), index)
    for time in code.range(start & -WIDTH, stop, WIDTH):
        sums.add_up(time)
    floor = sums.floor(start, fade_exception)
    is_spoiled = sums.convolver.spoiled_until.load() > start
    with code.when(is_spoiled | (floor > 0)):
        for time in code.range(start, stop):
            sums.check(time, is_spoiled, floor, fade_exception)
    code.finish()


class _Sums:
    def __init__(self, params: Params[Value], index: Value) -> None:
        self._code, self._mask = index.code, params.ring_mask
        self.convolver = params.convolvers.record(Convolver, index)
        self._kernel = self.convolver.kernel.record(Kernel)

    def _place(self, time: Value) -> Value:
        return self.convolver.sums + (time & TICK - 1) * WORD

    def _levels(self, time: Value) -> Iterator[tuple[Header[Value], Value]]:
        """Those that have sums for this time, and the address of the one."""
        for number in self._code.range(0, self._kernel.level_count):
            level = self._kernel.levels.record(Level, number)
            tile = job_tile(self.convolver, level, (time >> level.shift) - 1)
            header = header_of(tile)
            with self._code.when(header.peak > 0):
                yield header, tile + HEADER_BYTES + (level.size + (time & level.size - 1)) * WORD

    def add_up(self, time: Value) -> None:
        code, kernel, place = self._code, self._kernel, self._place(time)
        zero = code.constant(0, "float64", WIDTH)
        total = code.variable(zero)
        for _, at in self._levels(time):
            total.value += at.load("float64", WIDTH)
        place.store(total.value)
        for first in code.range(0, kernel.direct_count, _TAPS_PER_RUN):
            total.value = zero
            for index in code.range(first, kernel.direct_count.min(first + _TAPS_PER_RUN)):
                lag, weight = kernel.direct.record(Tap, index)
                samples = (self.convolver.samples + ((time - lag) & self._mask) * WORD).load("float64", WIDTH)
                total.value = total.value.plus_product(samples, weight.view("float64"))
            place.store(place.load("float64", WIDTH) + total.value)

    def floor(self, time: Value, fade_exception: bool) -> Value:
        """What a witness must reach; zero if none is needed."""
        risk, share = self._code.variable(self._code.constant(0, "float64")), self._kernel.risk_share
        for header, _ in self._levels(time):
            risk.value = header.peak.max(risk.value) if fade_exception else risk.value + header.bound
        return ((share != 0) & (risk.value > 0)).select(
            (risk.value * share.view("float64")).max(_ANY_SIZE), 0
        )

    def check(self, time: Value, is_spoiled: Value, floor: Value, fade_exception: bool) -> None:
        code, place = self._code, self._place(time)
        # Quieter samples alone could not make a result this large.
        least = 2 * floor * self._kernel.gain.view("float64") if fade_exception else floor
        is_suspect = code.variable((floor > 0) & ~(abs(place.load("float64")) > least))
        with code.when(is_spoiled):
            found = self._total(time, inf, lambda x, w: x.is_finite().select(0, x * w), lambda t: t == t)
            with code.when(found != 0):
                place.store(found)
                is_suspect.value = False
        with code.when(is_suspect.value):
            if fade_exception:
                found = self._total(time, floor, lambda x, _: flushed(abs(x), floor), lambda t: t < floor)
            else:
                found = self._total(time, _ANY_SIZE, lambda x, w: abs(x * w), lambda t: t < floor)
            with code.when(found < floor):
                # A recursive filter before this one may leave subnormal samples where silence should be.
                smallest = self._kernel.negligible.view("float64").max(_ANY_SIZE)
                place.store(self._total(time, smallest, mul, lambda t: t == t))

    def _total(
        self,
        time: Value,
        floor: Operand,
        term: Callable[[Value, Value], Value],
        goes_on: Callable[[Value], Value],
    ) -> Value:
        """Of `term(samples, weights)` in a window, but for zero weights and segments quieter than `floor`.

        It stops early where `goes_on` fails for the total so far.
        """
        code, convolver, kernel = self._code, self.convolver, self._kernel
        oldest, total = time - kernel.taps + 1, CompensatedSum(code.constant(0, "float64"))
        group, is_open = code.variable(oldest & -(WIDTH * SEGMENT)), code.flag(True)
        with code.loop(lambda: (group.value <= time) & is_open.value):
            peaks = (convolver.peaks + (group.value & self._mask) // SEGMENT * WORD).load("float64", WIDTH)
            segments = code.variable((peaks >= floor).packed().to("int64"))  # a bit for each to visit
            with code.loop(lambda: (segments.value != 0) & is_open.value):
                first = group.value + segments.value.trailing_zeros() * SEGMENT
                is_within = (first + SEGMENT > oldest) & (first <= time)
                tap = is_within.select(first + SEGMENT - oldest, 0)
                with code.when(is_within & ((kernel.has_weights + tap // SEGMENT).load("uint16") != 0)):
                    samples = convolver.samples + (first & self._mask) * WORD
                    total.add(self._segment(samples, kernel.backwards + tap * WORD, term))
                    is_open.value = goes_on(total.value)
                segments.value &= segments.value - 1
            group.value += WIDTH * SEGMENT
        return total.value

    def _segment(self, samples: Value, weights: Value, term: Callable[[Value, Value], Value]) -> Value:
        total = self._code.variable(self._code.constant(0, "float64", LANES))
        for offset in self._code.range(0, SEGMENT * WORD, LANES * WORD):
            x, w = ((first + offset).load("float64", LANES) for first in (samples, weights))
            total.value += (w != 0).select(term(x, w), 0)
        return across(add, total.value)
