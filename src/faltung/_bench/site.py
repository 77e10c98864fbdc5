"""The device under test: its array library, its random data, and how to wait for it."""

import os
import platform
import threading
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faltung._core import devices


class Site:
    """The CPU, with NumPy arrays."""

    name = "cpu"
    is_gpu = False
    seconds = 0.3  # spent timing each contender
    longest_batch = 1e-3  # seconds of calls, back to back, between two readings of the clock
    cache_bytes = 1 << 27  # inputs that add up to this overflow the last-level cache

    def __init__(self) -> None:
        self.xp: Any = np
        self._noise: dict[str, Any] = {}
        self._lock = threading.Lock()

    @property
    def cores(self) -> int:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

    @property
    def hardware(self) -> str:
        facts = Path("/proc/cpuinfo")
        lines = facts.read_text().splitlines() if facts.exists() else []
        models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
        return f"{models[0] if models else platform.machine()}, {self.cores} cores"

    def noise(self, dtype: str, count: int) -> Any:
        """At least `count` seeded values that rows share: zero-mean, or spanning an integer type's range."""
        with self._lock:
            if len(self._noise.get(dtype, ())) < count:
                self._noise[dtype] = self._draw(np.dtype(dtype), 1 << (count - 1).bit_length())
            return self._noise[dtype]

    def _draw(self, dtype: np.dtype[Any], count: int) -> Any:
        if dtype.kind == "c":
            return self._draw(np.finfo(dtype).dtype, 2 * count).view(dtype)
        values = self.xp.random.default_rng(0).random(count, dtype=np.float32)
        if dtype.kind == "f":
            values = values.astype(dtype, copy=False)
            values -= 0.5
            values *= 12**0.5
            return values
        limits = np.iinfo(dtype)
        return (values * float(limits.max - limits.min) + float(limits.min)).astype(dtype)

    def to_host(self, array: Any) -> NDArray[Any]:
        return np.asarray(array)

    def enter(self) -> None:
        """Makes the device current in this thread."""

    def wait(self, result: Any) -> None:
        """Returns when the work that makes `result` is done."""
        if hasattr(result, "block_until_ready"):  # JAX dispatches from a thread of its own
            result.block_until_ready()

    def tidy(self) -> None:
        """Between rows, gives back memory that libraries are holding for reuse."""


class GpuSite(Site):
    """One GPU, with CuPy arrays."""

    is_gpu = True
    seconds = 0.04
    longest_batch = 6e-3  # so that starting and draining the queue add under 1%

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = devices.named(name).name
        index = int(self.name.removeprefix("cuda:"))
        self.xp = import_module("cupy")
        self.device = self.xp.cuda.Device(index)
        self.properties = self.xp.cuda.runtime.getDeviceProperties(index)
        self.cache_bytes = max(self.cache_bytes, 2 * self.properties["l2CacheSize"])
        self.enter()

    @property
    def hardware(self) -> str:
        return self.properties["name"].decode()

    def to_host(self, array: Any) -> NDArray[Any]:
        return self.xp.asnumpy(array)

    def enter(self) -> None:
        self.device.use()

    def wait(self, result: Any) -> None:
        super().wait(result)
        self.device.synchronize()

    def tidy(self) -> None:
        free, total = self.device.mem_info
        if free < total / 2:
            self.xp.fft.config.get_plan_cache().clear()
            self.xp.get_default_memory_pool().free_all_blocks()


def site_named(device: str | None) -> Site:
    """The site for "cpu", "cuda" or "cuda:N"; for None, the GPU if there is one."""
    if device is None:
        device = "cuda" if find_spec("cupy") and import_module("cupy").cuda.is_available() else "cpu"
    return Site() if devices.checked(device) == "cpu" else GpuSite(device)
