"""Time against kernel size, for the planner's choice and for each forced method."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from faltung import Separable
from faltung._bench.case import Case, by_plan, dense
from faltung._bench.harness import Harness
from faltung._bench.peers import Peer
from faltung._bench.result import Result, Target
from faltung._bench.row import Contenders, Row
from faltung._core.method import Bid
from faltung._core.planner import BidName

BEST_FORCED = "best forced"

# For each rank: the input on a GPU, the input on the CPU, and the taps along each axis.
_SERIES = (
    ((2**26,), (2**22,), [2**power - 1 for power in range(2, 16)]),
    ((8192, 8192), (2048, 2048), [3, 5, 7, 9, 11, 13, 15, 21, 31, 45, 63, 101, 151]),
    ((512, 512, 512), (160, 160, 160), [3, 5, 7, 9, 11, 15, 21, 31]),
)
# Direct sums are not forced beyond this many products, where a call takes many times as long as an FFT.
_MOST_PRODUCTS_ON_GPU = 6e11
_MOST_PRODUCTS_ON_CPU = 1e10
# A kernel that is modelled at under so many times the winner's time is forced too.
_CLOSE = 1.5


@dataclass(frozen=True)
class _Point:
    name: str  # the series, a hyphen, and the taps along each axis
    case: Case
    target = Target(1.15, BEST_FORCED)

    @property
    def problem(self) -> str:
        return str(self.case)

    def prepare(self, harness: Harness, peers: Sequence[Peer]) -> Callable[[], Result]:
        families, rivals = {str(case.method): case for case in self._forced(harness)}, self._rivals(harness)
        forced = families | rivals
        contenders = Contenders(harness, self.case, forced, peers if len(self.case.passes) == 1 else ())

        def measure() -> Result:
            result = contenders.race()
            if times := [seconds for method in forced if (seconds := result.measured(method))]:
                result.baselines[BEST_FORCED] = min(times)
            for name in rivals:
                result.baselines.pop(name, None)
            return result

        return measure

    def _rivals(self, harness: Harness) -> dict[str, Case]:
        """The kernels that lose within their family, by so little that the cost model may have it wrong."""
        plan: Any = by_plan(self.case, self.case.inputs(harness)[0])
        ranking, rivals = plan._choice.ranking, {}
        for bid in plan._choice.every_bid():
            if bid.seconds < _CLOSE * ranking[0].seconds and _kernel(bid) not in map(_kernel, ranking):
                rivals[f"bid {_kernel(bid)}"] = replace(self.case, method=BidName(_kernel(bid)))
        return rivals

    def _forced(self, harness: Harness) -> Iterator[Case]:
        products = replace(self.case, weights=self.case.kernel).products
        methods = ["direct"] * (
            products <= (_MOST_PRODUCTS_ON_GPU if harness.is_gpu else _MOST_PRODUCTS_ON_CPU)
        )
        x = self.case.inputs(harness)[0]
        for method in methods + ["separable"] * (len(self.case.passes) > 1) + ["fft"]:
            case = replace(self.case, method=method)
            try:
                by_plan(case, x)
            except ValueError:  # the method cannot do this job
                continue
            yield case


def _kernel(bid: Bid) -> str:
    """Its name without the variant."""
    return ".".join(bid.name.split(".")[: 2 if bid.family == "fft" else 1])


def rows(harness: Harness) -> Iterator[Row]:
    """A series of dense kernels for each rank, then series of separable ones, which race no peers."""
    series = [(on_gpu if harness.is_gpu else on_cpu, sizes) for on_gpu, on_cpu, sizes in _SERIES]
    for shape, sizes in series:
        for size in sizes:
            yield _Point(f"{len(shape)}d-{size}", Case(shape, dense(*[size] * len(shape))))
    for shape, sizes in series[1:]:
        for size in sizes[::2]:
            weights = Separable(*dense(len(shape), size))
            yield _Point(f"{len(shape)}d-separable-{size}", Case(shape, weights))


def by_series(results: Sequence[Result]) -> dict[str, dict[int, Result]]:
    series: dict[str, dict[int, Result]] = {}
    for result in results:
        name, _, size = result.name.rpartition("-")
        series.setdefault(name, {})[int(size)] = result
    return series


def verdicts(results: Sequence[Result]) -> Iterator[str]:
    """How far the planner's choice falls behind, at worst, along each series."""
    for name, points in by_series(results).items():
        if ratios := {size: ratio for size, each in points.items() if (ratio := each.ratio(BEST_FORCED))}:
            size = max(ratios, key=ratios.__getitem__)
            yield f"{name}: auto takes up to {ratios[size]:.2f}x the best forced time, at size {size}."
