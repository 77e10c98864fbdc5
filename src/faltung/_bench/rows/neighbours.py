"""Problems next to the headline rows, which show that nothing is tuned to one shape.

A row has a target where a headline row lends it one.
"""

from collections.abc import Iterator
from dataclasses import replace

from faltung._bench.case import Case, blur, dense
from faltung._bench.harness import Harness
from faltung._bench.result import Target, copies, faster
from faltung._bench.row import Row, Timed
from faltung._bench.rows.hard_data import holes
from faltung.kernels import gaussian


def rows(harness: Harness) -> Iterator[Row]:
    def like(gpu_copies: float, cpu_speed_up: float) -> Target:
        return copies(gpu_copies) if harness.is_gpu else faster(cpu_speed_up)

    side, depth = (8192, 512) if harness.is_gpu else (2048, 256)
    samples, image, volume = side * side, (side, side), (depth,) * 3

    yield Timed("1d-even", Case((samples - 1,), dense(8)), like(1.08, 2.2))
    yield Timed("1d-batch", Case((samples // 256, 256), dense(15), axes=(1,)))
    yield Timed("1d-complex", Case((samples // 2,), dense(63, dtype="complex64"), "complex64"))
    yield Timed("1d-bank", Case((1, samples // 16), dense(16, 31), axes=(1,)))
    yield Timed("1d-equal", Case((2**20,), dense(2**20), mode="full"))

    yield Timed("2d-even", Case(image, dense(4, 4)), like(1.15, 2))
    yield Timed("2d-wide", Case(image, dense(3, 7)), like(1.15, 2))
    yield Timed("2d-tall", Case(image, dense(7, 3)), like(1.15, 2))
    yield Timed("2d-ragged", Case((side - 189, side + 107), dense(3, 3)), like(1.2, 2))
    yield Timed("2d-stack", Case((samples // 64**2, 64, 64), dense(3, 3), axes=(1, 2)), like(1.2, 2))
    yield Timed(
        "2d-channels", Case((samples // 512**2, 512, 512), dense(samples // 512**2, 5, 5), axes=(1, 2))
    )
    for sigma in (8, 40):
        yield Timed(f"2d-gauss{sigma}", Case(image, gaussian(sigma, ndim=2), boundary="reflect"))
    yield Timed("2d-psf", Case(image, dense(151, 151)))
    yield Timed("2d-equal", Case((1024, 1024), dense(1024, 1024), mode="full"))
    for name, weights in (("2d-omit", blur(5, 5)), ("2d-omit-gauss", gaussian(3, ndim=2))):
        plain = Case(image, weights)
        yield Timed(name, replace(plain, nan="omit", data=holes), Target(2.5, "plain"), {"plain": plain})

    yield Timed("3d-ragged", Case((depth - 3, depth - 1, depth + 1), dense(3, 3, 3)), like(1.3, 2))
    yield Timed("3d-u16", Case(volume, blur(3, 3, 3), "uint16"))
    yield Timed("3d-u16-gauss", Case(volume, gaussian(2, ndim=3), "uint16", boundary="reflect"))
    yield Timed("3d-psf", Case((depth // 2,) * 3, dense(64, 64, 64)))
