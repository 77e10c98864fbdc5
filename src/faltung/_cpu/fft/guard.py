"""Keeps a transform's rounding noise and NaN out of the results that they do not belong to.

    take out NaN and infinities -> list outliers -> transform -> see which sums stand -> peel --+
                                                        ^---------------------------------------+

A sum stands if the noise is small beside a lower bound on its magnitude. Peeling zeroes the loudest samples,
which lowers the noise of the next round. What is left when that no longer pays is summed directly.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from math import inf, nan

import numpy as np

from faltung._core.dtypes import ITEMSIZE
from faltung._core.guard import NEAR_UNDERFLOW, OUTLIER_SHARE
from faltung._cpu.builder import Code, Value
from faltung._cpu.fft.part import subroutine
from faltung._cpu.fft.records import Spectrum, Variant, Witnesses
from faltung._cpu.fft.suspects import Check, terms_in
from faltung._cpu.fft.tiling import VALUES_PER_RUN
from faltung._cpu.fft.witnesses import Judge

_CUT_RATIO = 8  # from one level that peeling tries to the next
_TERMS_PER_WINDOW = 256  # what finding its taps costs
_STEPS_PER_ROUND = 8  # a step that makes no transform costs about this much less than a round


def emit_guard(code: Code, variant: Variant) -> None:
    """Finishes the part at a `Place`, whose sums the fast path may have estimated and written already.

    Returns 0 if it would rather have the whole tile summed directly.
    """
    place, has_estimates = code.arguments(2)
    code.finish(_Guard(variant, place).run(has_estimates != 0))


class _Guard(Judge, Check):
    def run(self, has_estimates: Value) -> Value:
        code, state, pending = self.code, self.state, self.memory.pending
        state.has_carry.value, state.level_shift.value = 0, 0
        self.make_room_for_ranges()
        self.want_all()
        with code.when(~has_estimates):
            self._prepare()
        is_estimated, spent = code.variable(has_estimates), code.variable(0)
        left = code.variable(self.price(pending))
        is_wide, goes_on = code.variable((state.is_strict.value != 0) & ~has_estimates), code.flag(True)
        with self.loop(lambda: goes_on.value):
            price = is_wide.value.select(self.memory.wide_round_price, self.memory.round_price)
            with code.when(~is_estimated.value):
                with code.when(state.peak.value == 0):
                    left.value = self.settle(pending, 0.0, 0.0)
                with code.when((state.peak.value < self._least_peak) & (left.value != 0)):
                    self._raise()
                goes_on.value = left.value.min(self.memory.direct_price) > price + spent.value // 2
            with code.when(goes_on.value):
                narrow = self.variant.precision == "float32"
                for wide in code.branches(is_wide.value) if narrow else [True]:
                    goes_on.value = self._round("float64" if wide else "float32", is_estimated.value) != 0
                    if not wide:
                        is_wide.value, goes_on.value = ~goes_on.value, True
                is_estimated.value, left.value = False, self.price(pending)
                spent.value += price
        by_windows = left.value <= self.memory.direct_price
        with code.when(by_windows & (left.value != 0)):
            self.sum_windows(pending)
        return by_windows

    @subroutine
    def _measure(self) -> None:
        self.measure()

    @property
    def _least_peak(self) -> Value:
        """Samples that peak below this are to be raised."""
        return (self.state.worth.value == 1).to("float64") * NEAR_UNDERFLOW[self.variant.real]

    def _raise(self) -> None:
        code, state, real = self.code, self.state, self.variant.real
        for start, lanes in code.vectors(
            self.variant.planes * self.params.sample_count, (code.lanes(real), 1)
        ):
            at = self.place.samples + start * ITEMSIZE[real]
            at.store(at.load(real, lanes) * NEAR_UNDERFLOW[real] ** -0.5)
        state.worth.value = NEAR_UNDERFLOW[real] ** 0.5
        self._measure()
        self.find_levels()

    def _prepare(self) -> None:
        """The samples have been measured. Leaves them finite, without lone outliers, and measured again."""
        code, state, most = self.code, self.state, self.params.most_listed
        with code.when(self._take_out_non_finite() != 0):
            self.report_loss()
            state.owes_norm.value = 1
            self._measure()
            self._sum_edges()
        goes_on = code.variable((state.peak.value != 0) & (self.price(self.memory.pending) != 0))
        with code.when(goes_on.value), code.when(self.mark("nonzero", 0.0) <= most):
            self.list_marks()
            state.peak.value, goes_on.value = 0, False
        listed = code.variable(0)
        with self.loop(lambda: goes_on.value):
            cut = self._no_less_than_any(state.peak.value * OUTLIER_SHARE)
            listed.value += self.mark("at_least", cut).max(most // _STEPS_PER_ROUND // 2 + 1)
            goes_on.value = (2 * listed.value <= most) & (state.peak.value != 0)  # a transform follows
            with code.when(goes_on.value):
                self.list_marks()
                self._drop_loud(cut)

    def _sum_edges(self) -> None:
        """Under a large kernel, holes spare only windows that lie mostly over padding. Those are cheap."""
        code, pending = self.code, self.memory.pending
        rounds = self.memory.round_price + self.memory.wide_round_price  # they are small, so they take both
        budget = code.variable(rounds.min(self.memory.direct_price) * VALUES_PER_RUN)
        for is_summing in (False, True):
            for word, first in self.words(pending):
                with code.when(budget.value > 0):
                    for bit in self.set_bits(word):
                        corner, taps = self.unpadded(first + bit)
                        if is_summing:
                            self.put_one(first + bit, self.unpadded_sum(corner, taps))
                        else:
                            budget.value -= terms_in(taps) + _TERMS_PER_WINDOW
        with code.when(budget.value > 0):
            self.clear(pending)

    def _no_less_than_any(self, level: Value) -> Value:
        """A level that no zero reaches."""
        return level.max(float(np.finfo(self.variant.real).smallest_subnormal))

    def _take_out_non_finite(self) -> Value:
        """Settles the windows that hold such samples, and counts the samples."""
        code, memory, hits, others = self.code, self.memory, self.memory.hits, self.memory.other_hits
        has_infinities, nans = self.state.peak.value == inf, self.mark("nan", 0.0)
        with code.when(nans != 0):
            self.near_marks()
            self.settle(hits, nan, nan)
            self.drop("nan", 0.0)
        with code.when(has_infinities):
            if self.variant.planes == 2:
                self.mark("infinite", 0.0)
                self.near_marks()
                self.settle(hits, inf, nan)
            else:
                for mask, sign in ((hits, 1), (others, -1)):
                    self.clear(mask)
                    for support, level in (("positive", sign * inf), ("negative", -sign * inf)):
                        with code.when(self.mark("equal", level) != 0):
                            self.dilate(support, mask)
                self.combine("copy", memory.marks, hits)
                self.combine("and", memory.marks, others)
                for mask, value in ((memory.marks, nan), (hits, inf), (others, -inf)):
                    self.combine("and", mask, memory.pending)
                    self.settle(mask, value, value)
            self.drop("infinite", 0.0)
        return nans + has_infinities.to("int64")

    @subroutine
    def _round(self, precision: str, is_estimated: Value) -> Value:
        """Tells whether another in this precision could help."""
        code, state, pending = self.code, self.state, self.memory.pending
        price = self.memory.wide_round_price if precision == "float64" else self.memory.round_price
        with code.when(~is_estimated), self.entry(precision, Spectrum) as spectrum:
            work = self.work_of(precision)
            self.fill_with_samples(work, precision, spectrum)
            self.set_thresholds(self.noise_of(work, self.variant.planes, precision, spectrum), spectrum)
            self.put_estimates(precision, pending, -inf)
        if self.variant.weights_may_cancel:
            # The weight used, the one part that owes no norm, is a divisor: no witness excuses its noise.
            with code.when(state.owes_norm.value == 0):
                self._settle_empty_windows(code.constant(-1))
                self.sum_small(precision)
        helps, left = code.flag(True), code.variable(0)

        @contextmanager
        def step(cost: Value) -> Iterator[None]:
            """Taken only if direct sums of what is pending cost more."""
            with code.when(left.value.min(self.memory.direct_price) > cost):
                yield
                left.value = self.price(pending)

        with self.entry("witnesses", Witnesses) as witnesses:
            self.judge(precision, witnesses)
            left.value, small = self.price(pending), price // _STEPS_PER_ROUND
            may_fade, seen = (state.is_strict.value == 0) & self.variant.fade_exception, code.variable(-1)
            if self.variant.fade_exception:
                with code.when(may_fade), step(small):
                    seen.value = self.allow_the_fade(precision, witnesses)
            with step(small * (seen.value < 0).to("int64")):
                self._settle_empty_windows(seen.value)
            # No smaller sample is a witness, even under the largest weight.
            peak, lowest = state.peak.value, self.least / witnesses.largest.view("float64")
            lowest = may_fade.select(state.foot.value, lowest / state.gain.value)
            lowest = self._no_less_than_any(lowest.min(peak / 4))
            with step(small):
                self.find_levels()
                self.mark("at_least", lowest)
                self.near_marks()
                self.judge_by_segments(self.memory.hits)
            halfway = lowest.intrinsic("sqrt") * peak.intrinsic("sqrt")
            with step(price), code.when(self._peel(lowest, halfway, price // 4) == 0):
                if precision == "float32":
                    helps.value = False
                else:
                    self.judge_by_magnitudes()
                    left.value = self.price(pending)
                    with step(price), code.when(self._peel(lowest, peak / 4, price) == 0):
                        half = left.value.min(self.memory.direct_price) // 2
                        helps.value = self._peel(lowest, peak / 4, half) != 0
        return helps.value

    @subroutine
    def _settle_empty_windows(self, seen: Value) -> None:
        """`seen` counts samples that no pending window holds."""
        code, memory, nonzero = self.code, self.memory, self.mark("nonzero", 0.0)
        with code.when(nonzero < self.params.sample_count):
            self.combine("copy", memory.other_hits, memory.pending)
            with code.when(nonzero != seen):
                self.near_marks()
                self.combine("without", memory.other_hits, memory.hits)
            self.settle(memory.other_hits, 0.0, 0.0)

    @subroutine
    def _peel(self, lowest: Value, highest: Value, budget: Value) -> Value:
        """Zeroes the samples from the lowest level up that the budget allows, and tells whether there is one.

        Pending windows that hold such a sample are summed directly first, or the samples are listed.
        """
        code, cut, is_done = self.code, self.code.variable(lowest), self.code.flag()
        goes_on = code.flag(True)
        with self.loop(lambda: goes_on.value & (cut.value <= highest)):
            listing, summing = self._peeling_prices(cut.value)
            is_done.value = listing.min(summing) <= budget
            goes_on.value = ~is_done.value
            with code.when(is_done.value):
                for lists in code.branches(listing < summing):
                    if lists:
                        self.mark("at_least", cut.value)
                        self.list_marks()
                    else:
                        self.sum_windows(self.memory.hits)
                        cut.value = self._deepened(cut.value, lowest)
                self._drop_loud(cut.value)
            with code.when(goes_on.value & (cut.value == lowest)):  # prices only fall on the way up
                goes_on.value = Value.min(*self._peeling_prices(highest)) <= budget
            cut.value *= _CUT_RATIO
        return is_done.value

    def _deepened(self, cut: Value, lowest: Value) -> Value:
        """In a steep fade, direct sums get through a round's range of sizes for less than the round."""
        code, deepest, goes_on = self.code, self.code.variable(cut), self.code.flag(True)
        with self.loop(lambda: goes_on.value):
            lower = self._no_less_than_any(deepest.value * (lowest / self.state.peak.value))
            _, price = self._peeling_prices(lower)
            goes_on.value = (price != 0) & (price <= 2 * self.memory.round_price)  # with its steps
            goes_on.value &= deepest.value >= self._least_peak
            with code.when(goes_on.value):
                self.sum_windows(self.memory.hits)
                deepest.value = lower
        return deepest.value

    def _peeling_prices(self, cut: Value) -> tuple[Value, Value]:
        listing = self.mark("at_least", cut) * self.params.run_count
        self.near_marks()
        self.spend(self.memory.round_price // _STEPS_PER_ROUND)
        return listing, self.price(self.memory.hits)

    def _drop_loud(self, cut: Value) -> None:
        self.drop("at_least", cut)
        self._measure()
