"""The geometry that the direct and separable kernels share: threads, their blocks of sums, the patch they
read and the way their results leave. The host's half of `patch.cuh`, `finish.cuh` and `store_tile.cuh`.
"""

from math import lcm
from typing import NamedTuple

from faltung._core import dtypes
from faltung._core.axis import round_up
from faltung._core.problem import Problem
from faltung._gpu import cost
from faltung._gpu.arguments import index_dtype, problem_config
from faltung._gpu.frame import Frame
from faltung._gpu.source import Config

VECTOR_BYTES = 16
_LINE_BYTES = 128
# Kernel parameters take 4 KB in all.
MOST_BYTES_BY_VALUE = 2048
# Kernels count a tap's distance from the first in an int.
_LONGEST_REACH = 1 << 30


def chunk_of(problem: Problem) -> int:
    """Sums that fill one vector."""
    return VECTOR_BYTES // dtypes.ITEMSIZE[problem.acc_dtype]


def weight_size(problem: Problem) -> int:
    """Bytes of a weight in the hot loop."""
    is_complex = dtypes.is_complex(problem.weight_dtype)
    return dtypes.ITEMSIZE[problem.acc_dtype if is_complex else dtypes.real_of(problem.acc_dtype)]


def result_size(problem: Problem) -> int:
    """Bytes of a result before it is rounded."""
    return dtypes.ITEMSIZE[problem.epilogue_dtype]


def travels_by_value(problem: Problem, weights: int) -> bool:
    return (
        not problem.device_weights
        and problem.kernels == 1
        and weights * weight_size(problem) <= MOST_BYTES_BY_VALUE
    )


def threads_for(extent: int, per_thread: int, overhead: float, window: int, most: int) -> int:
    """The power of two of threads that covers `extent` sums with least waste, each tile wasting `overhead`.

    It exceeds `most` only to hold a whole pooling `window`.
    """
    counts = [1 << bits for bits in range(11) if (per_thread << bits) >= window] or [most]

    def waste(threads: int) -> float:
        kept = max(threads * per_thread // window * window, 1)
        return -(-extent // kept) * (threads * per_thread + overhead)

    return min(reversed([n for n in counts if n <= most] or counts[:1]), key=waste)


class Shape(NamedTuple):
    threads_across: int
    threads_down: int
    rows_per_thread: int
    columns_per_thread: int

    @property
    def threads(self) -> int:
        return self.threads_across * self.threads_down

    @property
    def sums_per_thread(self) -> int:
        return self.rows_per_thread * self.columns_per_thread


def store_config(frame: Frame, rows: int, columns: int, threads: int, out_aligned: bool) -> Config:
    """What `cuda/store_tile.cuh` needs, for a tile that keeps `rows` by `columns` sums."""
    pool = frame.columns.pool
    lanes = 1 if pool < 8 else min(1 << (pool // 2).bit_length() - 1, cost.WARP, threads)
    return {
        "channels": frame.channels,
        "x_dense": frame.x_step == 1,
        "out_dense": frame.out_step == 1,
        "out_aligned": out_aligned,
        "ragged": frame.width // pool % chunk_of(frame.problem) > 0,
        "tile_rows": rows,
        "tile_columns": columns,
        "depth_pool": frame.depth.pool,
        "row_pool": frame.rows.pool,
        "column_pool": pool,
        "lanes_per_window": lanes,
    }


class Tile:
    """A shape laid over a frame, for `row_taps` by `column_taps` taps at a time.

    `columns` is fewer than the threads span where the patch may be no wider than they are (`narrow`).
    With `any_alignment`, the kernel does not depend on where rows start and end.
    """

    def __init__(
        self,
        frame: Frame,
        shape: Shape,
        row_taps: int,
        column_taps: int,
        narrow: bool = False,
        any_alignment: bool = False,
    ) -> None:
        problem, rows, columns = frame.problem, frame.rows, frame.columns
        self.frame, self.shape, self.chunk = frame, shape, chunk_of(problem)
        self._any_alignment = any_alignment
        chunk, span = self.chunk, shape.threads_across * shape.columns_per_thread
        halo = (column_taps - 1) * columns.dilation * frame.channels
        lead = -columns.left * frame.channels % chunk
        room = ((span - lead - halo - 1) // columns.stride + 1) // chunk * chunk if narrow else span
        window = frame.window
        # A whole number of sectors, or at least of vectors, keeps every tile as aligned as the first.
        units = (lcm(window, 2 * chunk), lcm(window, chunk), window)
        self.columns = next(
            (room // unit * unit for unit in units if room >= 4 * unit), room // window * window
        )
        self.rows = shape.threads_down * shape.rows_per_thread // rows.pool * rows.pool

        whole_chunks = self.columns % chunk == 0 and (
            column_taps >= columns.taps or column_taps * columns.dilation * frame.channels % chunk == 0
        )
        self.x_aligned = (
            problem.x_aligned
            and not any_alignment
            and chunk > 1
            and frame.x_step == 1
            and whole_chunks
            and all(axis.x_step % chunk == 0 for axis in frame.outer_axes)
        )
        self.lead = lead if self.x_aligned else 0
        self.patch_rows = (shape.threads_down * shape.rows_per_thread - 1) * rows.stride
        self.patch_rows += (row_taps - 1) * rows.dilation + 1
        self.patch_columns = (
            span if narrow else round_up(self.lead + (span - 1) * columns.stride + halo + 1, chunk)
        )

        in_registers = (
            shape.columns_per_thread == chunk and chunk % window == shape.rows_per_thread % rows.pool == 0
        )
        pools_channels = frame.channels > 1 and columns.pool > 1
        stores_directly = in_registers and self._stores_vectors(chunk // window) and frame.out_step == 1
        self.stages_stores = pools_channels or not stores_directly

    def _stores_vectors(self, count: int) -> bool:
        frame = self.frame
        return count == 1 or (
            frame.problem.out_aligned
            and frame.out_step == 1
            and count * dtypes.ITEMSIZE[frame.problem.out_dtype] <= VECTOR_BYTES
            and self.columns // frame.columns.pool % count == 0
            and all(axis.out_step % count == 0 for axis in frame.outer_axes)
        )

    def _needs_more_registers(self) -> bool:
        """Whether staging, addressing or a wide window takes more than in the usual case."""
        frame, problem = self.frame, self.frame.problem
        converts_singly = problem.x_dtype != problem.acc_dtype and not self.x_aligned
        spread = frame.x_step != 1 or frame.columns.stride * frame.columns.dilation > 1
        return converts_singly or spread or index_dtype(problem) == "int64" or problem.acc_dtype == "int64"

    @property
    def is_possible(self) -> bool:
        frame = self.frame
        reach = max(frame.rows.extent, frame.columns.extent * frame.channels)
        return self.rows > 0 and self.columns > 0 and self.shape.threads <= 1024 and reach <= _LONGEST_REACH

    @property
    def patch_bytes(self) -> int:
        return self.patch_rows * self.patch_columns * VECTOR_BYTES // self.chunk

    @property
    def store_buffer_bytes(self) -> int:
        results = self.shape.threads * self.shape.sums_per_thread if self.stages_stores else self.chunk
        return round_up(results * result_size(self.frame.problem), VECTOR_BYTES)

    def staged_bytes(self, weights: int, by_value: bool) -> int:
        return VECTOR_BYTES if by_value else round_up(weights * weight_size(self.frame.problem), VECTOR_BYTES)

    def resident_blocks(self, registers: int, threads: int = 0) -> int:
        """`registers` is what the hot path needs. Uncapped, the repair routines would set the occupancy."""
        registers += 32 * self._needs_more_registers() + 16 * (self.chunk < 4)
        return min(max(cost.blocks_by_registers(registers, threads or self.shape.threads), 1), 16)

    def config(self, by_value: bool, registers: int = 255, threads: int = 0) -> Config:
        frame, shape = self.frame, self.shape
        return {
            **problem_config(frame.problem),
            **store_config(frame, self.rows, self.columns, shape.threads, self._stores_vectors(self.chunk)),
            **shape._asdict(),
            **({"ragged": True} if self._any_alignment else {}),
            "blocks_per_multiprocessor": self.resident_blocks(registers, threads),
            "x_aligned": self.x_aligned,
            "lead": self.lead,
            "patch_rows": self.patch_rows,
            "patch_columns": self.patch_columns,
            "row_stride": frame.rows.stride,
            "row_dilation": frame.rows.dilation,
            "column_stride": frame.columns.stride,
            "column_dilation": frame.columns.dilation,
            "stages_stores": self.stages_stores,
            "weights_by_value": by_value,
        }

    # ---- Modelled costs, for one tile ----

    def staging(self) -> "OpCounts":
        problem = self.frame.problem
        group = self.chunk if self.x_aligned else 1
        rows = -(-self.patch_rows // self.shape.threads_down)
        groups = self.patch_columns / (self.shape.threads_across * group)
        converting = group * 2 * (problem.x_dtype != problem.acc_dtype)
        traffic = self.patch_rows * self.patch_columns * cost.moved(problem.x_dtype, self.frame.x_step)
        lines = self._scattered(self.patch_rows * self.patch_columns / group, group, problem.x_dtype)
        return OpCounts(20 + rows * (5 + groups * (2 + converting)), self.patch_bytes + lines, traffic)

    def stencil(
        self, row_taps: int, column_taps: int, slots_per_tap: int, rows: int | None = None
    ) -> "OpCounts":
        """One `accumulate` by every thread."""
        frame, shape = self.frame, self.shape
        rows = rows or shape.rows_per_thread
        lines = min(
            rows * row_taps, (rows - 1) * frame.rows.stride + (row_taps - 1) * frame.rows.dilation + 1
        )
        halo = (column_taps - 1) * frame.columns.dilation * frame.channels
        span = shape.columns_per_thread * frame.columns.stride + halo + self.lead * (column_taps > 1)
        loads = lines * min(-(-span // self.chunk), shape.columns_per_thread * column_taps)
        conflicts = min(frame.columns.stride & -frame.columns.stride, 8)
        products = rows * shape.columns_per_thread * row_taps * column_taps * slots_per_tap
        return OpCounts(products + loads, loads * conflicts * VECTOR_BYTES * shape.threads)

    def finishing(self) -> "OpCounts":
        problem, shape = self.frame.problem, self.shape
        per_sum = (
            3
            + 3 * (problem.out_dtype != problem.acc_dtype)
            + 4 * self.stages_stores
            + 8 * problem.renormalize
        )
        results = self.rows * self.columns / (self.frame.rows.pool * self.frame.columns.pool)
        traffic = results * cost.moved(problem.out_dtype, self.frame.out_step)
        group = self.chunk if self._stores_vectors(self.chunk) else 1
        lines = self._scattered(results / group, group, problem.out_dtype)
        return OpCounts(30 + shape.sums_per_thread * per_sum, 2 * self.store_buffer_bytes + lines, traffic)

    def _scattered(self, accesses: float, group: int, dtype: str) -> float:
        """What it costs, as shared traffic, that each row of threads touches a cache line of its own."""
        run = self.shape.threads_across * group * dtypes.ITEMSIZE[dtype]
        return accesses / self.shape.threads_across * _LINE_BYTES * (run < _LINE_BYTES // 2)


class OpCounts(NamedTuple):
    instructions: float  # for each thread
    shared_traffic: float
    cache_traffic: float = 0

    @staticmethod
    def total(*terms: tuple[float, "OpCounts"]) -> "OpCounts":
        """The sum of (how many times, what)."""
        return OpCounts(*(sum(times * counts[field] for times, counts in terms) for field in range(3)))
