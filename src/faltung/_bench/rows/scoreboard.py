"""The headline rows: against a copy on the GPU, and against the fastest peer on the CPU."""

from collections.abc import Iterator

from faltung._bench.case import Case, blur, by_plan, dense
from faltung._bench.harness import Harness
from faltung._bench.result import Target, at_most, copies, faster
from faltung._bench.row import Row, Timed
from faltung.kernels import gaussian


def rows(harness: Harness) -> Iterator[Row]:
    return _on_gpu() if harness.is_gpu else _on_cpu()


def _on_gpu() -> Iterator[Row]:
    signal, image, volume = (2**26,), (8192, 8192), (512, 512, 512)
    yield Timed("1d-short", Case((1_500_000,), dense(2047), mode="valid"), at_most(35e-6))
    for taps, limit in ((7, 1.08), (127, 1.5), (2047, 1.9), (32767, 7)):
        yield Timed(f"1d-{taps}", Case(signal, dense(taps), mode="valid"), copies(limit))
    yield Timed("1d-pool", Case(signal, dense(5), pool=256), copies(0.55))
    yield Timed("1d-axis0", Case((262144, 256), dense(63), axes=(0,)), copies(1.6))
    for name, side, planned in (("2d-tiny", 256, 13e-6), ("2d-small", 2048, 15e-6)):
        yield Timed(name, Case((side, side), dense(3, 3)), at_most(22e-6))
        yield Timed(f"{name}-plan", Case((side, side), dense(3, 3), entry=by_plan), at_most(planned))
    for side, limit in ((3, 1.08), (5, 1.15), (7, 1.2), (9, 1.45), (15, 1.9), (31, 2.9), (63, 6)):
        yield Timed(f"2d-{side}", Case(image, dense(side, side)), copies(limit))
    yield Timed("2d-odd", Case((8191, 8191), dense(5, 5), boundary="reflect"), copies(1.2))
    yield Timed("2d-f64", Case(image, dense(5, 5, dtype="float64"), "float64"), copies(1.2))
    yield Timed("2d-rgb", Case((4320, 7680, 3), blur(5, 5), "uint8", (0, 1), boundary="reflect"), copies(2.6))
    yield Timed("2d-pool", Case(image, dense(3, 3), pool=2), copies(0.7))
    yield Timed("2d-gauss", Case(image, gaussian(3, ndim=2), boundary="reflect"), copies(1.5))
    yield Timed("3d-3", Case(volume, dense(3, 3, 3)), copies(1.3))
    yield Timed("3d-5", Case((256, 256, 256), dense(5, 5, 5)), copies(2.2))
    yield Timed("3d-7", Case(volume, dense(7, 7, 7)), copies(5.5))
    yield Timed("3d-15", Case(volume, dense(15, 15, 15)), copies(8))
    yield Timed("3d-gauss", Case(volume, gaussian(2, ndim=3), boundary="reflect"), copies(2))


def _on_cpu() -> Iterator[Row]:
    image, volume = (2048, 2048), (256, 256, 256)
    for taps, speed_up in ((15, 2.2), (127, 2.2), (2047, 1.4)):
        yield Timed(f"1d-{taps}", Case((1_500_000,), dense(taps), mode="valid"), faster(speed_up))
    yield Timed("1d-pool", Case((2**24,), dense(5), pool=256), faster(5))
    for side, speed_up in ((3, 2), (5, 2), (7, 2), (15, 2), (31, 1.2)):
        yield Timed(f"2d-{side}", Case(image, dense(side, side)), faster(speed_up))
    yield Timed("2d-rgb", Case((*image, 3), blur(5, 5), "uint8", (0, 1)), faster(3))
    yield Timed("2d-gauss", Case(image, gaussian(3, ndim=2)), faster(1.8))
    for side in (3, 5):
        yield Timed(f"3d-{side}", Case(volume, dense(side, side, side)), faster(2))
    yield Timed("3d-gauss", Case(volume, gaussian(2, ndim=3)), faster(2))
    yield Timed("tiny", Case((1000,), dense(7)), faster(1, than="SciPy ndimage"))
    yield Timed("tiny-plan", Case((1000,), dense(7), entry=by_plan), Target(2, "NumPy correlate"))
