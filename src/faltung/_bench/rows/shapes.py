"""Shapes that tiles do not suit, and calls that keep changing, each against what it would replace."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np
import scipy.fft

from faltung import ndimage, signal
from faltung._bench import circular, fresh
from faltung._bench.case import Case, by_plan, dense, placeholder, shape_text
from faltung._bench.check import Reference, reference_for
from faltung._bench.dropin_calls import by_dropin, dropin_call
from faltung._bench.harness import Harness, harness_named
from faltung._bench.peers import Peer, scipy_like
from faltung._bench.peers.offer import Offer
from faltung._bench.race import fault
from faltung._bench.result import BEST_PEER, Cell, Result, Target, at_most, faster
from faltung._bench.row import Contenders, Measured, Row, Timed
from faltung._bench.rows import real, scoreboard
from faltung._bench.rows.frameworks import on_tensors
from faltung.kernels import gaussian

_LAYER_LENGTHS = 512, 1024, 2048, 3000, 8192
_UNTIMED_LENGTHS, _TIMED_LENGTHS = 30, 60
_SIGMAS = np.linspace(0.7, 9, 24).tolist()
_MANY_CORES = 16


def rows(harness: Harness) -> Iterator[Row]:
    yield from _point_spread_functions(harness)
    yield from _pairs(harness)
    if find_spec("torch"):
        yield from _layers(harness)
    yield from _changing_calls(harness)
    if not harness.is_gpu and harness.cores >= _MANY_CORES:
        for row in scoreboard.rows(harness):
            if isinstance(row, Timed) and row.target and row.target.of == BEST_PEER:
                yield replace(row, name=f"cores-{row.name}", target=faster(1.5))


@dataclass(frozen=True)
class _AgainstScipy:
    """A case with one peer, SciPy or cupyx, which computes it as `offers` says."""

    name: str
    case: Case  # a `placeholder` stands for dense weights
    target: Target
    offers: Callable[[Case, Harness], Iterator[Offer]]

    @property
    def problem(self) -> str:
        return f"{self.case.dropin.partition('.')[2]} {self.case}".strip()

    def prepare(self, harness: Harness, peers: Sequence[Peer]) -> Callable[[], Result]:
        weights = self.case.weights
        case = self.case if any(weights.strides) else replace(self.case, weights=dense(*weights.shape))
        return Contenders(harness, case, {}, [p._replace(offers=self.offers) for p in _scipy(peers)]).race


def _scipy(peers: Sequence[Peer]) -> list[Peer]:
    return [peer for peer in peers if peer.library in scipy_like.LIBRARIES]


def _kept_spectrum(case: Case, harness: Harness) -> Iterator[Offer]:
    # A longer transform may be the faster, if its factors are smaller.
    for lengths in dict.fromkeys([circular.lengths(case), circular.lengths(case, (2, 3))]):
        call = circular.correlator(harness, case, case.kernel, lengths)
        yield Offer(f"rfftn {shape_text(lengths)}", call, compiles=harness.is_gpu)


def _original(case: Case, harness: Harness) -> Iterator[Offer]:
    call = dropin_call(case, scipy_like.package_of(harness), harness.xp)
    call = _on_all_cores(harness, call) if case.dropin.startswith("signal") else call
    yield Offer(case.dropin, call, compiles=harness.is_gpu)


def _on_all_cores(harness: Harness, function: Callable[..., Any]) -> Callable[..., Any]:
    return function if harness.is_gpu else scipy.fft.set_workers(harness.cores)(function)


def _point_spread_functions(harness: Harness) -> Iterator[Row]:
    volume = (128, 512, 512) if harness.is_gpu else (64, 256, 256)
    if harness.is_gpu:
        yield _AgainstScipy(
            "psf-33", Case(volume, placeholder(33, 33, 33), entry=by_plan), faster(2), _kept_spectrum
        )
    whole = Case(volume, placeholder(*volume), boundary="wrap", entry=by_plan, promise="whole")
    yield _AgainstScipy("psf-whole", whole, faster(1), _kept_spectrum)


def _pairs(harness: Harness) -> Iterator[Row]:
    """`fftconvolve` of two arrays of data."""

    def row(name: str, case: Case, speed_up: float) -> Row:
        case = replace(case, dropin="signal.fftconvolve", entry=partial(by_dropin, harness), changing=True)
        return _AgainstScipy(name, case, faster(speed_up), _original)

    def equal(name: str, shape: tuple[int, ...], speed_up: float, **keywords: Any) -> Iterator[Row]:
        case = Case(shape, placeholder(*shape), promise="whole", **keywords)
        yield row(name, case, speed_up)
        yield row(f"{name}-full", replace(case, mode="full"), speed_up)

    gpu = harness.is_gpu
    if gpu:
        yield from equal("register", (1024, 1024), 1.4)
        yield from equal("delay", (2**22,), 1.4)
    else:
        yield row("equal-3d", Case((64, 256, 256), placeholder(64, 256, 256), promise="whole"), 1.7)
    for name, case in (("sweep-peer", real.sweep_with_inverse()), ("decay-peer", real.decay_in_a_room())):
        yield row(name, replace(case, promise="fade"), 1 if gpu else 2)
    yield from equal("windows", (4096, 32, 32), 3 if gpu else 4, axes=(1, 2))


def _layers(harness: Harness) -> Iterator[Row]:
    for length in _LAYER_LENGTHS:
        name = "long-layer" if length == max(_LAYER_LENGTHS) else f"long-layer-{length}"
        shape = 8, 768, length
        problem = f"{shape_text(shape)} * {shape_text(shape[1:])} causal, forward and backward"
        target = faster(2 if harness.is_gpu else 1.4)
        yield Measured(name, problem, target, on_tensors(harness, "long_layer", shape))
    if not harness.is_gpu:
        signals, bank, stride = (16, 32_000), (64, 400), 160
        problem = f"{shape_text(signals)} * {shape_text(bank)} stride={stride}, forward and backward"
        measure = on_tensors(harness, "strided_bank", signals, bank, stride)
        yield Measured("strided-bank", problem, faster(1), measure)


def _changing_calls(harness: Harness) -> Iterator[Row]:
    yield _NewLengths(at_most(500e-6) if harness.is_gpu else faster(2))
    if not harness.is_gpu:
        native = Case((256,), dense(16), boundary="reflect", dropin="ndimage.correlate1d", changing=True)
        dropin = replace(native, entry=partial(by_dropin, harness))
        yield _AgainstScipy("new-taps", native, Target(4, BEST_PEER), _original)
        yield _AgainstScipy("new-taps-dropin", dropin, Target(4, BEST_PEER), _original)
    problem = f"2048x2048, {len(_SIGMAS)} Gaussians from {_SIGMAS[0]:g} to {_SIGMAS[-1]:g}, empty cache"
    yield Measured("new-sigmas", problem, at_most(5 if harness.is_gpu else 2), partial(_new_sigmas, harness))


@dataclass(frozen=True)
class _NewLengths:
    """The figure is the mean of calls that are each made once, so a compile among them shows."""

    target: Target
    lengths: tuple[int, int] = 30_000, 200_000
    taps: tuple[int, int] = 2_000, 16_000
    name = "new-lengths"

    @property
    def problem(self) -> str:
        return "fftconvolve {} to {} * {} to {} full".format(*self.lengths, *self.taps)

    def prepare(self, harness: Harness, peers: Sequence[Peer]) -> Callable[[], Result]:
        rng, count = np.random.default_rng(0), _UNTIMED_LENGTHS + _TIMED_LENGTHS
        sizes = zip(rng.integers(*self.lengths, count), rng.integers(*self.taps, count), strict=True)
        cases = [Case((int(n),), dense(int(taps)), mode="full", promise="whole") for n, taps in sizes]
        noise = harness.noise("float32", self.lengths[1])
        pairs = [(noise[: case.shape[0]], harness.xp.asarray(case.weights[::-1].copy())) for case in cases]
        untimed, timed = pairs[:_UNTIMED_LENGTHS], pairs[_UNTIMED_LENGTHS:]
        references = [reference_for(harness, case, x) for case, (x, _) in zip(cases, pairs, strict=True)]

        def mean_seconds(fftconvolve: Callable[[Any, Any], Any], of_peer: bool) -> Cell:
            try:
                results = [fftconvolve(*pair) for pair in untimed]
                harness.wait(results[-1])
                start = perf_counter()
                results += [fftconvolve(*pair) for pair in timed]
                harness.wait(results[-1])
                seconds = perf_counter() - start
                for reference, result in zip(references, results, strict=True):
                    reference.check(result, of_peer=of_peer)
            except Exception as error:
                return fault(error)
            return seconds / len(timed)

        def measure() -> Result:
            result = Result(mean_seconds(signal.fftconvolve, False))
            for peer in _scipy(peers):
                original = _on_all_cores(
                    harness, import_module(f"{scipy_like.package_of(harness)}.signal").fftconvolve
                )
                result.peers[f"{peer.library} signal.fftconvolve"] = mean_seconds(original, True)
            return result

        return measure


def _new_sigmas(harness: Harness) -> Result:
    with TemporaryDirectory() as folder:
        code = fresh.printing(all_sigmas, harness.name, (2048, 2048), _SIGMAS)
        return Result(fresh.output_of(code, fresh.PACKAGE, **fresh.caches_in(Path(folder))))


def all_sigmas(device: str, shape: tuple[int, ...], sigmas: Sequence[float]) -> float:
    """The seconds for one call with each. That includes loading the back end, as for a first call."""
    harness, host = harness_named(device), dense(*shape)
    x = harness.xp.asarray(host)
    start = perf_counter()
    results = [ndimage.gaussian_filter(x, sigma) for sigma in sigmas]
    harness.wait(results[-1])
    seconds = perf_counter() - start
    for sigma, result in zip(sigmas, results, strict=True):
        case = Case(shape, gaussian(sigma, ndim=len(shape)), boundary="reflect")
        Reference(Harness(), case, host).check(harness.to_host(result))
    return seconds
