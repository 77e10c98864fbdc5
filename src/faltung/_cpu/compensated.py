"""Long sums in a routine being written."""

from faltung._cpu.builder import Value, Variable


class CompensatedSum:
    """A running total whose error does not grow with the number of terms.

    float32 terms are added as float64. With float64 terms, what each addition rounds away is kept aside.
    """

    def __init__(self, zero: Value) -> None:
        self._dtype = zero.dtype
        self._total, self._lost = Variable(zero.to("float64")), Variable(zero.to("float64"))

    def add(self, term: Value) -> None:
        before = self._total.value
        self._total.value = after = before + term.to("float64")
        if self._dtype == "float64":
            kept = after - before
            self._lost.value += (before - (after - kept)) + (term - kept)

    @property
    def wide(self) -> Value:
        # After an infinity the correction is NaN, and the plain total is right.
        total, lost = self._total.value, self._lost.value
        return lost.is_finite().select(total + lost, total)

    @property
    def value(self) -> Value:
        return self.wide.to(self._dtype)


def end_run(run: Variable, total: Value) -> None:
    """Moves a run's sums into the totals at that address, which stay in memory to leave the registers free.

    What the addition rounds away stays behind and starts the next run, as in Kahan's sum.
    """
    before = total.load(run.value.dtype, run.value.lanes, volatile=True)
    total.store(after := before + run.value)
    run.value -= after - before
