"""The model behind every bid: which of the GPU's units a kernel keeps busy, and for how long."""

from math import prod
from typing import NamedTuple

from faltung._core import dtypes
from faltung._core.problem import Problem
from faltung._gpu.driver import Limits

WARP = 32
REGISTERS = 65536  # of a multiprocessor
MOST_BLOCKS = 2**31 - 1

_SECTOR_BYTES = 32
_SCHEDULERS = 4
_RESIDENT_BLOCKS = 32
_RESERVED_SHARED_BYTES = 1024
_LAUNCH_SECONDS = 3e-6
_MEMORY_LATENCY_SECONDS = 1e-6
# Shares of peak bandwidth: what a copy reaches, and what the L2 cache delivers.
_COPY_RATE, _CACHE_RATE = 0.89, 1.7
# The clock that is sustained under load, as a share of the nominal one.
_SUSTAINED = 0.85
# Cycles between one warp's instructions, when nothing else hides their latency.
_CYCLES_ALONE = 2.5
# A multiprocessor's cycles for a product of 16x16 by 16x8 with float32 sums, by architecture. Of the others
# only the professional cards are faster than the default, and nothing here tells those apart.
_MATRIX_CYCLES, _SLOWEST_MATRIX_CYCLES = {80: 2.1, 90: 1.6, 100: 1.6}, 8


class Work(NamedTuple):
    """One launch. Counts are for one block unless they say otherwise."""

    blocks: int
    threads: int
    instructions: float  # issue slots, for each thread
    shared_bytes: int = 0
    shared_traffic: float = 0  # bytes to and from shared memory
    cache_traffic: float = 0  # bytes to and from the L2 cache
    memory_traffic: float = 0  # bytes to and from DRAM, for the whole launch
    registers: int = 64
    waits: float = 1  # round trips to memory that a block sits through
    matrix_products: float = 0  # on the tensor cores, of 16x16 by 16x8


def blocks_by_registers(registers: int, threads: int) -> int:
    """How many a multiprocessor has room for. Each of its schedulers has an equal share of the registers."""
    warps = _SCHEDULERS * (REGISTERS // (_SCHEDULERS * WARP * registers))
    return warps // -(-threads // WARP)


def registers_for_blocks(blocks: int, threads: int) -> int:
    """The most that a thread may take, with room for so many blocks."""
    return REGISTERS // (_SCHEDULERS * WARP * -(-blocks * -(-threads // WARP) // _SCHEDULERS))


def resident_blocks(work: Work, limits: Limits) -> int:
    """How many blocks a multiprocessor holds at once."""
    return min(
        _RESIDENT_BLOCKS,
        limits.threads_per_multiprocessor // work.threads,
        limits.shared_per_multiprocessor // (work.shared_bytes + _RESERVED_SHARED_BYTES),
        blocks_by_registers(work.registers, work.threads),
    )


def streaming(traffic: float, limits: Limits) -> float:
    """Seconds to move that many bytes to or from DRAM."""
    return traffic / (limits.bandwidth * _COPY_RATE)


def seconds(work: Work, limits: Limits) -> float:
    cycle = 1 / (limits.clock * _SUSTAINED)
    blocks_per_multiprocessor = -(-work.blocks // limits.multiprocessors)
    waves = -(-blocks_per_multiprocessor // max(resident_blocks(work, limits), 1))
    matrix_cycles = _MATRIX_CYCLES.get(limits.architecture, _SLOWEST_MATRIX_CYCLES)
    bounds = (
        streaming(work.memory_traffic, limits),
        work.blocks * work.cache_traffic / (limits.bandwidth * _CACHE_RATE),
        blocks_per_multiprocessor * work.instructions * work.threads / (WARP * _SCHEDULERS) * cycle,
        blocks_per_multiprocessor * work.shared_traffic / 128 * cycle,
        blocks_per_multiprocessor * work.matrix_products * matrix_cycles * cycle,
        waves * (work.waits * _MEMORY_LATENCY_SECONDS + work.instructions * _CYCLES_ALONE * cycle),
    )
    # The units work side by side, but never overlap perfectly: a soft maximum.
    return _LAUNCH_SECONDS + sum(bound**6 for bound in bounds) ** (1 / 6)


def has_tensor_cores(dtype: str, limits: Limits) -> bool:
    """For operands of float16 or bfloat16. Turing's GTX cards only emulate the instruction."""
    return limits.architecture >= (80 if dtype == "bfloat16" else 75) and "GTX" not in limits.model


def slowdown(real_dtype: str, limits: Limits) -> int:
    """Issue slots for one multiply-add of this type."""
    return {"float32": 1, "float64": limits.float64_slowdown, "int64": 7}[real_dtype]


def parts_per_tap(problem: Problem) -> int:
    """Real multiply-adds for one tap."""
    return (1 + dtypes.is_complex(problem.acc_dtype)) * (1 + dtypes.is_complex(problem.weight_dtype))


def slots_per_tap(problem: Problem, limits: Limits) -> int:
    return parts_per_tap(problem) * slowdown(dtypes.real_of(problem.acc_dtype), limits)


def moved(dtype: str, step: int) -> int:
    """Bytes that cross the cache for each element of a run with this step."""
    return min(dtypes.ITEMSIZE[dtype] * max(abs(step), 1), _SECTOR_BYTES)


def compulsory_traffic(problem: Problem) -> int:
    """Reading once the part of x that the windows reach, and writing the result once."""
    read = prod(
        min(axis.length, axis.span(axis.sums), axis.sums * axis.taps) for axis in problem.axes if axis.x_step
    )
    return read * dtypes.ITEMSIZE[problem.x_dtype] + problem.outputs * dtypes.ITEMSIZE[problem.out_dtype]
