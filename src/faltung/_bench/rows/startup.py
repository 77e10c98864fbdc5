"""The cost of `import faltung` and of a first call, each in a new process."""

from collections.abc import Iterator
from compileall import compile_dir
from functools import cache, partial
from pathlib import Path
from shutil import copytree
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

from faltung._bench import fresh
from faltung._bench.case import Case, by_function, dense
from faltung._bench.check import Reference
from faltung._bench.harness import Harness
from faltung._bench.result import Result, Target, at_most
from faltung._bench.row import Measured, Row

_IMPORT = "import numpy, time; t = time.perf_counter(); import faltung; print(time.perf_counter() - t)"
_CASES = {
    "": Case((512, 512), dense(7, 7)),
    "-large": Case((2048, 2048), dense(7, 7)),
    "-fft": Case((2048, 2048), dense(31, 31)),
}


def rows(harness: Harness) -> Iterator[Row]:
    results = cache(partial(_measure, harness))

    def row(name: str, kind: str, problem: str, target: Target | None) -> Row:
        return Measured(name + kind, problem, target, lambda: results(kind)[name])

    yield row("import", "", "import faltung, after NumPy", at_most(0.05))
    for kind, case in _CASES.items():
        yield row("first-call", kind, f"{case}, empty cache", at_most(3 if harness.is_gpu else 0.5))
        yield row(
            "first-cached", kind, "the same in a later process", None if harness.is_gpu else at_most(0.15)
        )
        yield row("recompiled", kind, "kernels which that compiled", at_most(0))


def _measure(harness: Harness, kind: str) -> dict[str, Result]:
    with TemporaryDirectory() as name:
        folder = Path(name)
        # An installed package has its bytecode, which a checkout may lack.
        package = copytree(fresh.PACKAGE, folder / "faltung")
        compile_dir(package, quiet=1)
        caches = fresh.caches_in(folder)

        def call() -> tuple[float, set[tuple[Path, int]]]:
            seconds = fresh.output_of(fresh.printing(first_call, harness.name, kind), package, **caches)
            stored = [
                path for each in fresh.KERNEL_CACHES for path in (folder / each).rglob("*") if path.is_file()
            ]
            return seconds, {(path, path.stat().st_mtime_ns) for path in stored}

        (cold, written), (later, rewritten) = call(), call()
        return {
            "import": Result(median(fresh.output_of(_IMPORT, package) for _ in range(3))),
            "first-call": Result(cold),
            "first-cached": Result(later),
            "recompiled": Result(len(rewritten - written), "kernels"),
        }


def first_call(device: str, kind: str) -> float:
    """Includes loading the back end. The array is made without a kernel, so that none is compiled before."""
    case = _CASES[kind]
    x = host = dense(*case.shape)
    if device != "cpu":
        import cupy

        cupy.cuda.Device(int(device.removeprefix("cuda:"))).use()
        x = cupy.asarray(host)
    start = perf_counter()
    y = by_function(case, x)(x)
    y = y if device == "cpu" else y.get()
    seconds = perf_counter() - start
    Reference(Harness(), case, host).check(y)
    return seconds
