"""The source of every kind of kernel, as it would be planned for a card. Nothing is compiled or run."""

import numpy as np
import twin
import weight_gradient_oracle
from gpu import real_data
from gpu.cases import CASES, WIDE_FFTS
from gpu.stage_cases import STAGE_CASES
from gpu.watch import watching
from places import Place
from twin.driver import H100, Driver, Module

from faltung._core.dtypes import ITEMSIZE
from faltung._gpu import cost
from faltung.ladder import _job, _stages

# The commands' windows; blocks of 1024 threads leave each the fewest registers, and need the largest tile.
_LADDER_JOBS = {
    "1d": _job.checked("1d", (9999,), (2047,), threads=1024),
    "pool": _job.checked("pool", (9999,), (5,), pool=256),
    "2d": _job.checked("2d", (99, 99), (3, 3)),
    "3d": _job.checked("3d", (99, 99, 99), (5, 5, 5), normalize=True),
}
_TWIN = Place("twin", twin.upload, np.array)


class _IdleModule(Module):
    def launcher(self, name, shared_bytes):
        assert shared_bytes <= self._limits.shared_per_block, f"{name} is too large for {self._limits.model}"
        return lambda *launch: None


class _IdleDriver(Driver):
    def load(self, text):
        return _IdleModule(None, self.limits, None)


def ladder_source(stage):
    return _stages.STAGES[stage].source(_LADDER_JOBS[_stages.ladder_of(stage)])


def sources(limits):
    """Each kernel's source, with its name."""
    twin.install()
    driver, rng = _IdleDriver(limits), np.random.default_rng(0)
    kernels = [*_filters(driver, rng), *_gradients(driver, rng)]
    # Arrays that need 64-bit indices take gigabytes, so one kernel of each name is given them by hand.
    for kernel in {kernel.name: kernel for kernel in kernels if "Index" in kernel.config}.values():
        kernels.append(kernel._replace(config={**kernel.config, "Index": "int64"}))
    textbook = [name for name, stage in _stages.STAGES.items() if isinstance(stage, _stages.Textbook)]
    return {kernel.text: kernel.name for kernel in kernels} | {ladder_source(name): name for name in textbook}


def _filters(driver, rng):
    def kernels_of(case):
        if driver.limits != H100:  # a smaller card may have no room for the tile that a case names
            case = case._replace(method=".".join(case.method.split(".")[:3]))
        with watching(driver, probed=True) as kernels:
            _TWIN.run(*case.arrays(rng), **case.forced)
        return kernels

    for name, case in CASES.items():
        has_room = name != "factors-padded-wide" or driver.limits.shared_per_block > 128 << 10
        if has_room and (case.dtype != "bfloat16" or cost.has_tensor_cores(case.dtype, driver.limits)):
            yield from kernels_of(case)
    for dtype in ITEMSIZE:
        yield from kernels_of(CASES["plane"]._replace(dtype=dtype, keywords={"dtype": dtype}))
    for case in STAGE_CASES.values():
        yield from case.kernels(_TWIN, driver)
    for case in WIDE_FFTS.values():
        yield from kernels_of(case)
    for variant in ("one_kernel", "in_passes"):
        with watching(driver) as kernels:
            real_data.with_fade_exception(_TWIN, np.zeros(real_data.LINE, np.float32), np.ones(500), variant)
        yield from kernels


def _gradients(driver, rng):
    weight_gradients = [(*case, "float32") for case in weight_gradient_oracle.CASES.values()]
    weight_gradients += [((30, 50), (3, 3), (0, 1), {}, dtype) for dtype in ("float64", "complex128")]
    with (
        watching(driver) as kernels,
    ):
        for x_shape, shape, axes, window, dtype in weight_gradients:
            x = np.zeros(x_shape, dtype)
            g = weight_gradient_oracle.gradient_for(rng, x, shape, axes, dtype, **window)
            weight_gradient_oracle.run(_TWIN, x, g, shape, axes, dtype, **window)
        weight_gradient_oracle.unpool(
            *(_TWIN.put(np.zeros((9 * n, n), np.float32)) for n in (2, 1)), relu=True
        )
    return kernels
