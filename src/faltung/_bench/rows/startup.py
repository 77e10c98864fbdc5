"""The cost of `import faltung` and of a first call, each in a new process."""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

from faltung._bench import fresh
from faltung._bench.case import Case, by_function, dense
from faltung._bench.check import Reference
from faltung._bench.result import Result, at_most
from faltung._bench.row import Measured, Row
from faltung._bench.site import Site

_IMPORT = "import numpy, time; t = time.perf_counter(); import faltung; print(time.perf_counter() - t)"
_CASE = Case((512, 512), dense(7, 7))


def rows(site: Site) -> Iterator[Row]:
    calls = cache(partial(_first_calls, site))
    yield Measured("import", "import faltung, after NumPy", at_most(0.05), _import)
    cold = f"{_CASE}, empty cache"
    yield Measured("first-call", cold, at_most(3 if site.is_gpu else 0.5), lambda: Result(calls()[0]))
    later = "the same in a later process"
    yield Measured("first-cached", later, None if site.is_gpu else at_most(0.15), lambda: Result(calls()[1]))
    yield Measured(
        "recompiled", "kernels that it compiled", at_most(0), lambda: Result(calls()[2], "kernels")
    )


def _import() -> Result:
    return Result(median(fresh.output_of(_IMPORT) for _ in range(3)))


def _first_calls(site: Site) -> tuple[float, float, int]:
    """The seconds with empty caches, the seconds in a later process, and how many kernels that stored."""
    with TemporaryDirectory() as folder:

        def run() -> tuple[float, set[tuple[Path, int]]]:
            caches = {
                name: f"{folder}/{name}"
                for name in ("FALTUNG_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH")
            }
            seconds = fresh.value_of(first_call, site.name, **caches)
            kernels = [path for path in Path(folder).glob("*_DIR/**/*") if path.is_file()]
            return seconds, {(path, path.stat().st_mtime_ns) for path in kernels}

        (cold, written), (warm, rewritten) = run(), run()
    return cold, warm, len(rewritten - written)


def first_call(device: str) -> float:
    """Includes loading the back end. The array is made without a kernel, so that none is compiled before."""
    site = Site()
    x = host = dense(*_CASE.shape)
    if device != "cpu":
        import cupy

        cupy.cuda.Device(int(device.removeprefix("cuda:"))).use()
        x = cupy.asarray(host)
    start = perf_counter()
    y = by_function(_CASE, x)(x)
    y = y if device == "cpu" else y.get()
    seconds = perf_counter() - start
    Reference(site, _CASE, host).check(y)
    return seconds
