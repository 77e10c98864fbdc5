"""What this machine has, as `faltung info` reports it."""

import os
import platform
from collections.abc import Iterator
from importlib import import_module, metadata
from pathlib import Path
from typing import TypeAlias

import faltung
from faltung import _gpu
from faltung._bench.events import copy_seconds
from faltung._bench.harness import Harness
from faltung._core import disk_cache, threads
from faltung._cpu import jit
from faltung._gpu.driver import Driver

Facts: TypeAlias = dict[str, str]

# An array this many times the size of the L2 cache is copied at the speed of memory.
_CACHES_COPIED = 10


def gpus() -> tuple[list[Driver], list[str]]:
    """The GPUs that Faltung can use, and why it cannot use the others, or any."""
    drivers, reasons = [], []
    for index in range(max(_gpu_count(), 1)):
        try:
            drivers.append(_gpu.open_driver(index))
        except ValueError as error:
            reasons.append(str(error))
    return drivers, reasons


def _gpu_count() -> int:
    try:
        return import_module("cupy").cuda.runtime.getDeviceCount()
    except (ImportError, RuntimeError):  # opening the first GPU will name the cause
        return 0


def sections() -> Iterator[tuple[str, Facts]]:
    drivers, reasons = gpus()
    yield "cpu", _cpu()
    for driver in drivers:
        yield f"cuda:{driver.index}", _card(driver)
    for reason in reasons:
        yield "cuda", {"not available": reason}
    versions = {"Faltung": faltung.__version__, "Python": platform.python_version()}
    versions |= {name: metadata.version(name) for name in ("NumPy", "SciPy", "llvmlite")}
    folders = {"Faltung's kernels": str(disk_cache.folder())}
    if drivers:
        versions |= drivers[0].versions
        folders["CuPy's kernels"] = os.environ.get("CUPY_CACHE_DIR", str(Path.home() / ".cupy/kernel_cache"))
    yield "versions", versions
    yield "cache folders", folders


def _cpu() -> Facts:
    processor = jit.host()
    return {
        "name": Harness().hardware,
        "compiled for": f"{processor.name}, {processor.triple}",
        "vector width": f"{8 * processor.vector_bytes} bits, {processor.registers} registers",
        "threads": str(threads.worker_count(None)),
    }


def _card(driver: Driver) -> Facts:
    limits, has = driver.limits, driver.attributes
    block, grid = (" x ".join(str(has[f"Max{of}Dim{axis}"]) for axis in "XYZ") for of in ("Block", "Grid"))
    return {
        "name": limits.model,
        "compute capability": f"{limits.architecture / 10:.1f}",
        "multiprocessors": f"{limits.multiprocessors} at {limits.clock / 1e6:.0f} MHz",
        "threads": f"{has['MaxThreadsPerBlock']} a block, "
        f"{limits.threads_per_multiprocessor} a multiprocessor",
        "blocks": f"{has['MaxBlocksPerMultiprocessor']} a multiprocessor",
        "largest block": block,
        "largest grid": grid,
        "shared memory": f"{has['MaxSharedMemoryPerBlock'] >> 10} KiB a block "
        f"({limits.shared_per_block >> 10} on request), "
        f"{limits.shared_per_multiprocessor >> 10} a multiprocessor",
        "constant memory": f"{has['TotalConstantMemory'] >> 10} KiB",
        "L2 cache": f"{has['L2CacheSize'] / 2**20:.3g} MiB",
        "memory clock": f"{has['MemoryClockRate'] / 1e3:.0f} MHz",
        "bus width": f"{has['GlobalMemoryBusWidth']} bits",
        "peak bandwidth": f"{limits.bandwidth / 1e9:.0f} GB/s",
        "measured bandwidth": _measured_bandwidth(driver),
    }


def _measured_bandwidth(driver: Driver) -> str:
    size = _CACHES_COPIED * driver.attributes["L2CacheSize"]
    try:
        bandwidth = 2 * size / copy_seconds(driver, size)
    except MemoryError:
        return "unknown: too little memory is free"
    share = bandwidth / driver.limits.bandwidth
    return f"{bandwidth / 1e9:.0f} GB/s read plus written by a copy, {share:.0%} of peak"
