"""The devices that a test body runs on, each with a way to move NumPy arrays there and back."""

import functools
import importlib.util

import numpy as np
import oracle

import faltung


def _has_gpu():
    if importlib.util.find_spec("cupy") is None:
        return False
    import cupy

    return cupy.cuda.is_available()


HAS_GPU = _has_gpu()


class Place:
    def __init__(self, name, upload, download):
        self.name, self._upload, self.get = name, upload, download

    def __repr__(self):
        return self.name

    def put(self, array):
        """A copy on the device with the same strides, so that views stay views."""
        array = np.asarray(array)
        if self.name == "cpu":
            return array
        if not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder("="))
        return self._upload(array)

    def run(self, x, weights, *, op="correlate", device_weights=False, **keywords):
        """One call on the device, from and to NumPy. `device_weights` puts the operands there too."""
        if device_weights:
            if isinstance(weights, faltung.Separable):
                weights = faltung.Separable(*map(self.put, weights._factors))
            else:
                weights = self.put(weights)
            keywords |= {k: self.put(keywords[k]) for k in ("scale", "bias") if np.ndim(keywords.get(k))}
        return self.get(getattr(faltung, op)(self.put(x), weights, **keywords))

    def check(self, x, weights, *, device_weights=False, **keywords):
        """Runs a call, holds it to the oracle, and returns the result."""
        result = self.run(x, weights, device_weights=device_weights, **keywords)
        oracle.assert_matches(result, x, np.asarray(weights), **keywords)
        return result


def underlying(array):
    """The bytes that a view spans, and where among them it starts."""
    low, high = np.lib.array_utils.byte_bounds(array)
    lowest = array[tuple(slice(-1, None) if s < 0 else slice(1) for s in array.strides) or ...]
    flat = np.lib.stride_tricks.as_strided(lowest.reshape(-1).view(np.uint8), (high - low,), (1,))
    return flat, array.ctypes.data - low


@functools.cache
def cpu():
    return Place("cpu", None, np.asarray)


@functools.cache
def gpu():
    if not HAS_GPU:
        import twin

        twin.install()
        return Place("twin", twin.upload, np.array)

    import cupy

    def upload(array):
        if array.size == 0:
            return cupy.asarray(array)
        flat, start = underlying(array)
        # An offset view stays as misaligned as it was on the host.
        lead = flat.ctypes.data % 16 // array.itemsize * array.itemsize
        memory = cupy.empty(lead + flat.size, np.uint8)
        memory[lead:].set(np.ascontiguousarray(flat))
        return cupy.ndarray(array.shape, array.dtype, memory.data + (lead + start), array.strides)

    return Place("cuda", upload, cupy.asnumpy)
