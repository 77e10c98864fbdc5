"""The convolvers of all a signal's channels, with their tables and their memory."""

import ctypes
from collections.abc import Sequence
from functools import partial
from math import prod

import numpy as np

from faltung._arrays.numpy import address
from faltung._core import dtypes
from faltung._cpu import jit
from faltung._cpu.builder import CACHE_LINE, WORD
from faltung._cpu.fft.butterflies import emit_inner_pass
from faltung._cpu.fft.partitioned.feed import emit_feed, emit_load, emit_store
from faltung._cpu.fft.partitioned.levels import emit_advance
from faltung._cpu.fft.partitioned.partitions import PartitionedKernel
from faltung._cpu.fft.partitioned.records import SEGMENT, TICK, WIDTH, Convolver, Dim, Params
from faltung._cpu.fft.partitioned.sums import emit_sums
from faltung._cpu.fft.partitioned.terms import Types, terms
from faltung._cpu.fft.reductions import Array
from faltung._cpu.fft.transform import emit_inverse
from faltung._cpu.load_store import Memory, aligned

_feeder = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 5)


def ring_length(samples: int) -> int:
    """Of a ring that keeps so many, and the whole segments that they lie in."""
    return 1 << (max(samples + SEGMENT, WIDTH * SEGMENT) - 1).bit_length()


class Convolvers:
    """`feed(x, out, start, count)` takes two addresses, the samples so far, and how many more there are.

    Time is the last axis of `weights`, of `shape` and of all steps, which are in bytes. The last length in
    `shape` is a `ring_length` for a window and a block. `history` is the address and the steps of an array
    of that shape, in which sample t is kept at t modulo that length.
    """

    def __init__(
        self,
        weights: Array,
        shape: Sequence[int],
        history: tuple[int, Sequence[int]],
        types: Types,
        up: int,
        stride: int,
        fade_exception: bool,
    ) -> None:
        *channels, ring = shape
        stacks, found = terms(types, _phases(weights, up))
        real = None if types.is_exact else dtypes.float_for(types.x, types.out)
        self._kernels = [
            [PartitionedKernel(each, real, fade_exception) for each in stack] for stack in stacks
        ]
        numbers = np.arange(len(stacks[0])).reshape(*weights.shape[:-1], up)
        kernels = [
            self._kernels[stack][number]
            for number in np.broadcast_to(numbers, (*channels, up)).ravel().tolist()
            for _, stack in found
        ]
        sizes = (ring + WIDTH) * WORD, ring // SEGMENT * WORD, TICK * WORD, CACHE_LINE
        self._state = aligned((len(kernels), sum(sizes) + max(each.level_bytes for each in kernels)), "uint8")
        convolvers = [
            Convolver(kernel.address, *np.cumsum([address(state), *sizes]).tolist())
            for kernel, state in zip(kernels, self._state, strict=True)
        ]
        dims = [Dim(length, step, 0, 0) for length, step in zip(shape, history[1], strict=True)]
        self._dims, self._tables = np.array(dims[::-1], np.int64), Memory()
        params = Params(
            load=jit.routine(emit_load, types.x, types.is_exact),
            sums=jit.routine(emit_sums, fade_exception),
            store=jit.routine(emit_store, types._replace(x="")),
            advance=jit.routine(emit_advance),
            inverse=jit.routine(emit_inverse),
            joins=jit.routine(emit_inner_pass, "float64", False),
            convolvers=self._tables.hold(convolvers),
            convolver_count=len(convolvers),
            channels=prod(channels),
            up=up,
            stride=stride,
            terms=self._tables.hold([term for term, _ in found]),
            term_count=len(found),
            ring_mask=ring - 1,
            history=history[0],
            dims=address(self._dims),
            rank=len(shape),
        )
        self.feed = partial(_feeder(jit.routine(emit_feed)), self._tables.hold(params))
        self.clear()

    def clear(self) -> None:
        """As after silence. It also touches every page, so that the first blocks need not wait for any."""
        self._state.fill(0)

    def set_steps(self, x: Sequence[int], out: Sequence[int]) -> None:
        for index, steps in enumerate(zip(reversed(x), reversed(out), strict=True)):
            self._dims[index, -2], self._dims[index, -1] = steps


def _phases(weights: Array, up: int) -> Array:
    """A stack of each kernel's polyphase components."""
    kernels = weights.reshape(-1, weights.shape[-1])
    filled = np.pad(kernels, [(0, 0), (0, -kernels.shape[1] % up)])
    return filled.reshape(len(kernels), -1, up).swapaxes(1, 2).reshape(len(kernels) * up, -1)
