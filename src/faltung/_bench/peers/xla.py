"""JAX: a jitted sum of shifted slices, which XLA fuses into one kernel."""

import os
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from faltung._bench.case import Case
from faltung._bench.harness import Harness
from faltung._bench.peers.offer import Offer
from faltung._bench.peers.steps import pooled, rounded

_MOST_TAPS = 127


def version(harness: Harness) -> str:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or it takes most of the GPU's memory
    if harness.is_gpu and jax.default_backend() != "gpu":
        raise ImportError("this build of JAX cannot use the GPU")
    return jax.__version__


def offers(case: Case, harness: Harness) -> Iterator[Offer]:
    if case.taps > _MOST_TAPS:
        return

    def correlate(x: Any) -> Any:
        y = x.astype(case.float_dtype)
        if len(case.passes) == 1:
            y = _shifted_sum(case, y, case.passes[0], case.filtered)
        else:
            for kernel, axis in zip(case.passes, case.filtered, strict=True):
                # Fused, each pass would be computed again for every tap of the next.
                y = _shifted_sum(case, jax.lax.optimization_barrier(y), kernel, (axis,))
        return rounded(jnp, case, pooled(jnp, case, y))

    def convert(x: Any) -> Any:
        with jax.enable_x64(True):
            return jnp.from_dlpack(harness.xp.ascontiguousarray(x))

    with jax.enable_x64(True):
        compiled = jax.jit(correlate).lower(convert(harness.xp.empty(case.shape, case.dtype))).compile()
    is_wide = np.finfo(case.float_dtype).bits == 64
    yield Offer(
        "XLA",
        jax.enable_x64(True)(compiled) if is_wide else compiled,
        "constant",
        convert,
        compiles=harness.is_gpu,
    )


def _shifted_sum(case: Case, x: Any, kernel: Any, axes: tuple[int, ...]) -> Any:
    windows = {axis: case.windows[axis] for axis in axes}
    pads = [(windows[a].left, windows[a].right, 0) if a in axes else (0, 0, 0) for a in range(x.ndim)]
    padded = jax.lax.pad(x, np.zeros((), x.dtype), pads)
    strides = [case.stride if axis in axes else 1 for axis in range(x.ndim)]
    counts = [windows[axis].positions if axis in axes else length for axis, length in enumerate(x.shape)]
    terms = []
    for tap in np.ndindex(*(kernel.shape[axis] if axis in axes else 1 for axis in range(x.ndim))):
        weight = kernel[tuple(slice(i, i + 1) if axis in axes else slice(None) for axis, i in enumerate(tap))]
        shifted = jax.lax.slice(padded, tap, np.add(tap, counts).tolist(), strides)
        terms.append(shifted * (weight.conj() if weight.size > 1 else weight.conj().ravel()[0]))
    return sum(terms[1:], terms[0])
