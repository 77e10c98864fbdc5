"""The tiles of the tensor-core kernels.

The host's half of `cuda/fragments.cuh`, `half_patch.cuh` and `store_fragments.cuh`.
"""

from math import gcd
from typing import NamedTuple

from faltung._core import dtypes
from faltung._core.axis import round_up
from faltung._gpu import cost
from faltung._gpu.arguments import problem_config
from faltung._gpu.frame import Frame
from faltung._gpu.source import Config
from faltung._gpu.tile import VECTOR_BYTES, OpCounts

HALF_BYTES = 2
# Where channels come last, so many of them fill a vector.
CHANNELS_PER_VECTOR = VECTOR_BYTES // HALF_BYTES
_LINE_BYTES = 128
# Samples that move together. Where rows are aligned to fewer than the least, whole groups are shifted.
_GROUP, _LEAST_GROUP = 8, 4
# Instructions of a thread, counted in the machine code.
_SETTING_UP, _PER_EDGE_TRIP, _PER_SHIFTED_SAMPLE, _PER_SHIFTED_RESULT = 130, 100, 4, 5
# Of an unaligned row, so many groups are read sample by sample.
_END_GROUPS = 3
# On an H100: for the samples, and then for the weights and the barriers around them. Transposed samples wait
# in registers, so the weights are asked for only afterwards, and each from a sector of its own.
_WAITS, _WAITS_TRANSPOSING = 2, 4
# A trip finds its samples in the cache.
_TRIP_SECONDS = 0.5e-6


def half_of(x_dtype: str) -> str:
    """What the tensor cores multiply, for such samples."""
    return "bfloat16" if x_dtype == "bfloat16" else "float16"


class Warps(NamedTuple):
    """Each warp has that many fragments of 16x8 sums. So many warps lie `abreast` in each plane."""

    fragments_down: int
    fragments_across: int
    abreast: int
    planes: int = 1

    @property
    def threads(self) -> int:
        return self.abreast * self.planes * cost.WARP

    @property
    def fragments(self) -> int:
        """Of one warp."""
        return self.fragments_down * self.fragments_across


class FragmentTile:
    """Warps laid over a frame. Bands are cut into blocks, of 16 samples for factors and else of 8."""

    def __init__(self, frame: Frame, warps: Warps) -> None:
        problem = frame.problem
        self.frame, self.warps = frame, warps
        self.rows, self.columns = 16 * warps.fragments_down, 8 * warps.fragments_across * warps.abreast
        block = 16 if problem.separable else 8
        self._row_spacing = 1 if problem.separable else warps.fragments_down

        halo, left = (frame.columns.taps - 1) * frame.channels, frame.columns.left * frame.channels
        steps = [frame.columns.length * frame.channels, *(axis.x_step for axis in frame.outer_axes)]
        widest = gcd(_GROUP, *steps) if problem.x_aligned and warps.planes == 1 else 1
        self.x_aligned = widest >= _LEAST_GROUP
        # A patch starts on a whole group. Narrower groups are worth it where that saves the band a block.
        groups = (widest, _LEAST_GROUP) if self.x_aligned else (_GROUP,)
        self.x_group = min(groups, key=lambda group: round_up(-left % group + halo, block))
        self.lead = -left % self.x_group if self.x_aligned else 0
        self.patch_columns = self.columns + round_up(self.lead + halo, block)
        self.patch_rows = self.rows + round_up(frame.rows.taps - 1, 16 if problem.separable else 1)
        self.blocks_across = (self.patch_columns - self.columns) // block + 1
        self.blocks_down = (self.patch_rows - self.rows) // block + 1 if problem.separable else 1

        self._out_size = dtypes.ITEMSIZE[problem.out_dtype]
        whole = gcd(VECTOR_BYTES // self._out_size, self.columns)
        steps = [frame.width, *(axis.out_step for axis in frame.outer_axes)]
        widest = gcd(whole, *steps) if problem.out_aligned else 1
        self.out_aligned = widest >= min(_LEAST_GROUP, 8 // self._out_size)
        self.out_group = widest if self.out_aligned else whole

    def _skewed_bytes(self, rows: int, row_bytes: int) -> int:
        pitch = round_up(row_bytes, VECTOR_BYTES << (self._row_spacing == 1))
        return self.warps.planes * (rows * pitch + -(-rows // self._row_spacing) * VECTOR_BYTES)

    @property
    def buffer_bytes(self) -> int:
        """Of the patch, whose place the results then take."""
        return max(
            self._skewed_bytes(self.patch_rows, self.patch_columns * HALF_BYTES),
            self._skewed_bytes(self.rows, self.columns * self._out_size),
        )

    def config(self, parts: int, by_value: bool, registers: int) -> Config:
        frame, warps = self.frame, self.warps
        return {
            **problem_config(frame.problem),
            "Half": half_of(frame.problem.x_dtype),
            "parts": parts,
            "channels": frame.channels,
            "x_dense": warps.planes == 1,
            "out_dense": warps.planes == 1,
            "threads_across": warps.abreast * cost.WARP,
            "threads_down": warps.planes,
            "fragments_down": warps.fragments_down,
            "fragments_across": warps.fragments_across,
            "depth_taps": 1,
            "row_taps": frame.rows.taps,
            "column_taps": frame.columns.taps,
            "lead": self.lead,
            "patch_rows": self.patch_rows,
            "patch_columns": self.patch_columns,
            "x_group": self.x_group,
            "x_aligned": self.x_aligned,
            "out_group": self.out_group,
            "out_aligned": self.out_aligned,
            "weights_by_value": by_value,
            "blocks_per_multiprocessor": self._resident_blocks(registers),
        }

    def _resident_blocks(self, registers: int) -> int:
        return min(max(cost.blocks_by_registers(registers, self.warps.threads), 1), 16)

    def allowed_registers(self, needed: int) -> int:
        """The compiler takes all that the launch bounds leave it."""
        return cost.registers_for_blocks(self._resident_blocks(needed), self.warps.threads)

    def _edge_trips(self, down: int, across: int) -> float:
        """A thread's trips for margins and unaligned ends, one after another, if so many tiles share them."""
        frame, rows, columns = self.frame, self.frame.rows, self.frame.columns
        above, beside = (axis.overhang * (axis.boundary != "constant") for axis in (rows, columns))
        ends = _END_GROUPS * (self.warps.planes == 1 and not self.x_aligned)
        items = (
            above * self.patch_columns / down + (beside * frame.channels + ends) * self.patch_rows / across
        )
        return items / (self.warps.abreast * cost.WARP)

    @property
    def _tiles(self) -> tuple[int, int]:
        """Down and across a plane."""
        return -(-self.frame.rows.sums // self.rows), -(-self.frame.width // self.columns)

    @property
    def waits(self) -> float:
        is_transposed = self.warps.planes > 1
        return (_WAITS_TRANSPOSING if is_transposed else _WAITS) + self._edge_trips(*self._tiles)

    @property
    def tail_seconds(self) -> float:
        """The last tile is a corner, and the launch lasts until it has its margins."""
        down, across = self._tiles
        return (
            self._edge_trips(min(down, 2), min(across, 2)) - self._edge_trips(down, across)
        ) * _TRIP_SECONDS

    def loading_and_storing(self) -> OpCounts:
        problem, warps = self.frame.problem, self.warps
        samples = warps.planes * self.patch_rows * self.patch_columns
        results = warps.planes * self.rows * self.columns
        x_size = dtypes.ITEMSIZE[problem.x_dtype]
        if warps.planes > 1:
            per_sample, per_result = 2.5, 3.5
            # Each pixel is a cache line of its own, and at least a sector.
            lines = (samples + results) / warps.planes * _LINE_BYTES
            waste = max(2 * CHANNELS_PER_VECTOR // warps.planes, 1)
        else:
            per_sample = 6 / self.x_group + (x_size == 1)
            per_result = 1.5 + 2 * dtypes.is_integer(problem.out_dtype) + 5 / self.out_group
            per_sample += _PER_SHIFTED_SAMPLE * (not self.x_aligned)
            per_result += _PER_SHIFTED_RESULT * (not self.out_aligned)
            # What is shifted is read as several words, each of which passes over all of its cache lines.
            lines = samples * (x_size if self.x_aligned else x_size * (x_size + 1))
            lines += results * self._out_size * (1 if self.out_aligned else 4)
            waste = 1
        return OpCounts(
            _SETTING_UP
            + _PER_EDGE_TRIP * self._edge_trips(*self._tiles)
            + (samples * per_sample + results * per_result) / warps.threads,
            samples * HALF_BYTES + 2 * results * max(self._out_size, HALF_BYTES) + lines,
            (samples * x_size + results * self._out_size) * waste,
        )
