"""The harness around the device under test: its array library, its random data, and how to wait for it."""

import platform
import threading
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faltung._call.options import device_name
from faltung._core.axis import cut
from faltung._core.threads import usable_cores
from faltung._execute import devices

NOISE_PEAK = 3**0.5  # of uniform noise with unit variance
# Noise repeats after this many values. It is a prime, so that no row, plane or tile lines up with it.
_PERIOD = 1_048_583
# A strided array comes to the host in spans of at most this many bytes, gaps included.
_LONGEST_SPAN = 1 << 18


def _period(dtype: np.dtype[Any]) -> NDArray[Any]:
    rng = np.random.default_rng(0)
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, _PERIOD, dtype, endpoint=True)
    parts = rng.uniform(-NOISE_PEAK, NOISE_PEAK, _PERIOD * (2 if dtype.kind == "c" else 1))
    return parts.astype(np.finfo(dtype).dtype).view(dtype)


class Harness:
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
        return usable_cores()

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
                self._noise[dtype] = self.repeated(_period(np.dtype(dtype)), 1 << (count - 1).bit_length())
            return self._noise[dtype]

    def repeated(self, values: NDArray[Any], count: int) -> Any:
        return np.resize(values, count)

    def copy(self, packed: Any) -> Any:
        """The yardstick: the fastest copy that the device has, into a new array."""
        return packed.copy()

    def to_host(self, array: Any) -> NDArray[Any]:
        return np.asarray(array)

    def enter(self) -> None:
        """Makes the device current in this thread."""

    def wait(self, result: Any) -> None:
        """Returns when the work that makes `result` is done."""
        if hasattr(result, "block_until_ready"):  # JAX dispatches from a thread of its own
            result.block_until_ready()

    def release(self, *, if_short: bool = False) -> None:
        """Gives back memory that the array library is holding for reuse."""


class GpuHarness(Harness):
    """One GPU, with CuPy arrays. It only copies memory: each of CuPy's kernels takes a second to compile."""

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

    def repeated(self, values: NDArray[Any], count: int) -> Any:
        source, result = self.xp.asarray(values), self.xp.empty(count, values.dtype)
        for start in range(0, count, len(values)):
            part = result[start : start + len(values)]
            part.data.copy_from_device_async(source.data, part.nbytes)
        return result

    def copy(self, packed: Any) -> Any:
        # CuPy's own `copy` is an elementwise kernel, which takes nearly twice as long.
        result = self.xp.ndarray(packed.shape, packed.dtype)
        result.data.copy_from_device_async(packed.data, packed.nbytes)
        return result

    def to_host(self, array: Any) -> NDArray[Any]:
        reach = (np.array(array.shape) - 1) * array.strides
        span = int(reach.sum()) + array.itemsize
        if span > max(_LONGEST_SPAN, array.nbytes):
            axis = int(reach.argmax())
            half = array.shape[axis] // 2
            halves = cut(array, axis, None, half), cut(array, axis, half, None)
            return np.concatenate([self.to_host(each) for each in halves], axis)
        memory = self.xp.ndarray(span, np.uint8, array.data).get()
        return np.ndarray(array.shape, array.dtype, memory, strides=array.strides)

    def enter(self) -> None:
        self.device.use()

    def wait(self, result: Any) -> None:
        super().wait(result)
        self.device.synchronize()

    def release(self, *, if_short: bool = False) -> None:
        free, total = self.device.mem_info
        if not if_short or free < total / 2:
            self.xp.fft.config.get_plan_cache().clear()
            self.xp.get_default_memory_pool().free_all_blocks()


def harness_named(device: str | None) -> Harness:
    """The harness for "cpu", "cuda" or "cuda:N"; for None, the GPU if there is one."""
    if device is None:
        device = "cuda" if find_spec("cupy") and import_module("cupy").cuda.is_available() else "cpu"
    return Harness() if device_name(device) == "cpu" else GpuHarness(device)
