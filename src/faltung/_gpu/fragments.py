"""The tiles of the tensor-core kernels.

The host's half of `cuda/fragments.cuh`, `half_patch.cuh` and `store_fragments.cuh`.
"""

from math import gcd
from typing import NamedTuple

from faltung._core import dtypes
from faltung._gpu import cost
from faltung._gpu.arguments import problem_config
from faltung._gpu.frame import Frame
from faltung._gpu.source import Config
from faltung._gpu.tile import VECTOR_BYTES, OpCounts, round_up

HALF_BYTES = 2
# Where channels come last, so many of them fill a vector.
CHANNELS_PER_VECTOR = VECTOR_BYTES // HALF_BYTES
_LINE_BYTES = 128
# Instructions of a thread, counted in the machine code.
_SETTING_UP, _PER_MARGIN_SAMPLE = 130, 100
# For the samples, and then for the weights and the barriers around them.
_WAITS = 1.5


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
        widest = gcd(8, *steps) if problem.x_aligned and warps.planes == 1 else 1
        # A patch starts on a whole group. Narrower groups are worth it where that saves the band a block.
        self.x_group = min((widest, min(widest, 4)), key=lambda group: round_up(-left % group + halo, block))
        self.lead = -left % self.x_group
        self.patch_columns = self.columns + round_up(self.lead + halo, block)
        self.patch_rows = self.rows + round_up(frame.rows.taps - 1, 16 if problem.separable else 1)
        self.blocks_across = (self.patch_columns - self.columns) // block + 1
        self.blocks_down = (self.patch_rows - self.rows) // block + 1 if problem.separable else 1

        self._out_size = dtypes.ITEMSIZE[problem.out_dtype]
        steps = [self.columns, frame.width, *(axis.out_step for axis in frame.outer_axes)]
        self.out_group = gcd(VECTOR_BYTES // self._out_size, *steps) if problem.out_aligned else 1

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
            "out_group": self.out_group,
            "weights_by_value": by_value,
            "blocks_per_multiprocessor": min(max(cost.REGISTERS // (registers * warps.threads), 1), 16),
        }

    @property
    def _margin_trips(self) -> float:
        """The samples beyond x that a thread fetches one by one, on average over the tiles."""
        frame, rows, columns = self.frame, self.frame.rows, self.frame.columns
        above, beside = (axis.overhang * (axis.boundary != "constant") for axis in (rows, columns))
        down, across = -(-rows.sums // self.rows), -(-frame.width // self.columns)
        samples = above * self.patch_columns / down + beside * frame.channels * self.patch_rows / across
        return samples / (self.warps.abreast * cost.WARP)

    @property
    def waits(self) -> float:
        return _WAITS + self._margin_trips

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
            lines, waste = samples * x_size + results * self._out_size, 1
        return OpCounts(
            _SETTING_UP
            + _PER_MARGIN_SAMPLE * self._margin_trips
            + (samples * per_sample + results * per_result) / warps.threads,
            samples * HALF_BYTES + 2 * results * max(self._out_size, HALF_BYTES) + lines,
            (samples * x_size + results * self._out_size) * waste,
        )
