"""The ladder's two public functions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from faltung._arrays import adapter_of, as_array, as_numpy
from faltung._arrays.adapter import ArrayAdapter
from faltung._bench.events import current_context
from faltung._call.operands import dtype_of
from faltung._core.problem import ALIGNMENT
from faltung._gpu.driver import Driver
from faltung.ladder._job import Job, checked
from faltung.ladder._runner import StageRunner, open_gpu
from faltung.ladder._stages import STAGES, Stage, ladder_of, stages_of


def stages(ndim: int, *, pool: bool = False) -> tuple[str, ...]:
    """List the stages of a ladder.

    Parameters
    ----------
    ndim : {1, 2, 3}
        The rank of the data.
    pool : bool, optional
        Choose the second 1-D ladder, which max-pools its sums.

    Returns
    -------
    names : tuple of str
        From the naive kernel up to Faltung's own.

    Examples
    --------
    >>> faltung.ladder.stages(3)
    ('3d-naive', '3d-input-tile', '3d-direct', '3d-auto')
    """
    if ndim not in (1, 2, 3):
        raise ValueError(f"ndim is {ndim!r}; it takes 1, 2 or 3")
    if pool and ndim != 1:
        raise ValueError(f"ndim is {ndim!r}; with pool it takes 1")
    return tuple(stage.name for stage in stages_of("pool" if pool else f"{int(ndim)}d"))


def run(
    stage: str,
    x: Any,
    weights: Any,
    *,
    pool: int | None = None,
    normalize: bool = False,
    threads: int | None = None,
) -> Any:
    """Correlate `x` with `weights` in float32, by one stage's kernel.

    Parameters
    ----------
    stage : str
        A name from `stages`.
    x, weights : array_like
        Real NumPy or CuPy arrays. An `x` on the host is copied to the current GPU.
    pool : int, optional
        For the "pool" stages: the size of a window. A ragged end is dropped.
    normalize : bool, optional
        For the "3d" stages: divide by the number of taps.
    threads : int, optional
        For the "1d" and "pool" stages: the threads in a block, from 1 to 1024. By default 256.

    Returns
    -------
    y : array
        CuPy's for a CuPy `x`, else NumPy's. In mode "valid" for the "1d" stages, and "same" for the others.

    Notes
    -----
    Unlike in `faltung.correlate`, the textbook kernels let a NaN through a weight of zero.

    Examples
    --------
    >>> faltung.ladder.run("1d-naive", [1, 2, 4], [1, 10])
    array([21., 42.], dtype=float32)
    """
    if not isinstance(stage, str) or stage not in STAGES:
        raise ValueError(f"stage is {stage!r}; it takes one of {', '.join(STAGES)}")
    shapes = _real_shape("x", x), _real_shape("weights", weights)
    job = checked(ladder_of(stage), *shapes, pool=pool, normalize=normalize, threads=threads)
    STAGES[stage].check(job)

    adapter = adapter_of(x)
    if adapter is None or adapter.on_host(x):
        driver = open_gpu(None)
        on_gpu = driver.arrays.from_host(_on_host("x", x), f"cuda:{driver.index}")
        return driver.arrays.to_host(_result(driver, STAGES[stage], job, on_gpu, weights))
    driver = open_gpu(int(adapter.layout(x).device.removeprefix("cuda:")))
    with driver.using(current_context(driver).stream):  # CuPy reshapes onto whichever GPU is current
        packed = _packed(driver.arrays, x)
    return _result(driver, STAGES[stage], job, packed, weights)


def _result(driver: Driver, stage: Stage, job: Job, x: Any, weights: Any) -> Any:
    runner = StageRunner(driver, job, x, _on_host("weights", weights))
    out = driver.arrays.allocator(job.result_shape, range(len(job.shape)), "float32", runner.device)()
    with runner.ready(stage, out) as queue:
        queue()
    return out


def _real_shape(name: str, array: Any) -> tuple[int, ...]:
    array = as_array(name, array)
    shape, dtype = tuple(array.shape), dtype_of(array, name)
    if dtype.startswith("complex"):
        raise TypeError(f"{name} is {dtype}; the ladder takes real numbers, and computes in float32")
    return shape


def _on_host(name: str, array: Any) -> NDArray[np.float32]:
    adapter = adapter_of(array)
    return np.ascontiguousarray(adapter.to_host(array) if adapter else as_numpy(name, array), np.float32)


def _packed(arrays: ArrayAdapter, x: Any) -> Any:
    """`x` as the kernels need it: in float32, without gaps, and aligned for vector loads."""
    if adapter_of(x) is not arrays:
        raise TypeError(f"x is a {type(x).__name__} on a GPU; there the ladder takes {arrays.name}")
    if x.dtype == np.float32 and x.flags.c_contiguous and arrays.address(x) % ALIGNMENT == 0:
        return x
    return arrays.copy(x.reshape(-1), "float32").reshape(x.shape)
