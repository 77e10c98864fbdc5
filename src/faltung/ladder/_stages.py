"""Every stage: its idea, what it can hold, the constants that its source is given, and its launches."""

import re
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from faltung._gpu.arguments import struct
from faltung.ladder._job import LADDERS, Job, times

FOLDER = Path(__file__).parent / "cuda"
_RUN = 8  # outputs of a thread, in the stages that slide a window
_COARSENING = 2
_SQUARE, _CUBE = 32, 8
_LONGEST_LINE = 2048
_WIDEST_HALO = 64  # with it, a square's inputs fit the 48 KB of static shared memory
_MOST_BLOCKS = 65535  # along a grid's y and z


class LaunchConfig(NamedTuple):
    """A kernel takes its input, its output, `sizes`, and any weights that are not in constant memory."""

    kernel: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    sizes: tuple[Any, ...]
    reads: str = "x"
    writes: str = "out"


class Setup(NamedTuple):
    constants: dict[str, int]
    launches: list[LaunchConfig]


class Textbook(NamedTuple):
    """A stage whose source is the file of its name."""

    name: str
    idea: str
    set_up: Callable[[Job], Setup]
    most_taps: int | None = None  # along each axis

    @property
    def has_constant_weights(self) -> bool:
        return not self.name.endswith("naive")

    def check(self, job: Job) -> None:
        if self.most_taps and max(job.taps) > self.most_taps:
            raise ValueError(
                f"weights has {times(job.taps)} taps; "
                f"the stage {self.name} holds at most {self.most_taps} along an axis"
            )

    def source(self, job: Job) -> str:
        given = "".join(f"constexpr int {name} = {n:d};\n" for name, n in self.set_up(job).constants.items())
        return given + _with_includes(f"{self.name.replace('-', '_')}.cu")


class Library(NamedTuple):
    """A stage that is a plan of Faltung's."""

    name: str
    idea: str
    method: str

    def check(self, job: Job) -> None:
        """It holds every job."""


Stage: TypeAlias = Textbook | Library


def _with_includes(name: str) -> str:
    """One text, so that the cache of compiled kernels sees a change to any part of it."""
    return re.sub(r'#include "(.+)"', lambda found: _with_includes(found[1]), (FOLDER / name).read_text())


def _blocks(items: int, per_block: int) -> int:
    return -(-items // per_block)


def _along_line(job: Job, kernel: str, items: int, per_block: int) -> LaunchConfig:
    return LaunchConfig(kernel, (_blocks(items, per_block),), (job.threads,), (np.int32(job.shape[0]),))


def _line(job: Job, run: int = 1) -> Setup:
    constants = {"taps": job.taps[0], "threads": job.threads, "run": run}
    return Setup(constants, [_along_line(job, "correlate", job.result_shape[0], job.threads * run)])


def _pooling(job: Job, kernel: str, coarsening: int) -> Setup:
    team = min(_blocks(job.pool, coarsening), job.threads)
    constants = {"taps": job.taps[0], "threads": job.threads, "pool": job.pool, "team": team}
    launch = _along_line(job, kernel, job.result_shape[0], job.threads // team)
    return Setup(constants | {"coarsening": coarsening}, [launch])


def _separate(job: Job) -> Setup:
    constants, (pooling,) = _pooling(job, "max_pool", coarsening=1)
    summing = _along_line(job, "correlate", job.shape[0], job.threads)
    return Setup(constants, [summing._replace(writes="sums"), pooling._replace(reads="sums")])


def _boxes(job: Job, block: tuple[int, ...], *, rim_only_loads: bool = False) -> Setup:
    """Covers an image or a volume with blocks, whose sides are in the order of the array's axes."""
    steps = [side - (taps - 1) * rim_only_loads for side, taps in zip(block, job.taps, strict=True)]
    shape = struct(np.array(job.shape, np.int32), alignment=4)
    starts = [range(0, n, step * _MOST_BLOCKS) for n, step in zip(job.shape[:-1], steps, strict=False)]
    launches = []
    for first in product(*starts):
        *outer, across = map(_blocks, np.subtract(job.shape, (*first, 0)).tolist(), steps)
        grid = across, *(min(count, _MOST_BLOCKS) for count in reversed(outer))
        launches.append(LaunchConfig("correlate", grid, block[::-1], (shape, *map(np.int32, first))))
    taps = {f"taps_{axis}": count for axis, count in zip("xyz", job.taps[::-1], strict=False)}
    return Setup(taps | {"side": block[0], "normalize": job.normalize}, launches)


_sliding = partial(_line, run=_RUN)
_fused = partial(_pooling, kernel="correlate", coarsening=_COARSENING)
_output_square = partial(_boxes, block=(_SQUARE,) * 2)
_input_square = partial(_output_square, rim_only_loads=True)
_input_cube = partial(_boxes, block=(_CUBE,) * 3, rim_only_loads=True)

_TEXTBOOK = (
    Textbook("1d-naive", "one output a thread, from global memory", _line, _LONGEST_LINE),
    Textbook("1d-constant", "weights in constant memory", _line, _LONGEST_LINE),
    Textbook("1d-shared", "a shared tile with its halo", _line, _LONGEST_LINE),
    Textbook("1d-registers", "eight outputs from a sliding window", _sliding, _LONGEST_LINE),
    Textbook("1d-vectors", "16-byte loads and stores", _sliding, _LONGEST_LINE),
    Textbook("1d-streaming", "read-only loads, streaming stores", _sliding, _LONGEST_LINE),
    Textbook("pool-separate", "a shared tile, then a pooling kernel", _separate, _LONGEST_LINE),
    Textbook("pool-fused", "one kernel, two sums a thread", _fused, _LONGEST_LINE),
    Textbook("2d-naive", "one output a thread, from global memory", partial(_boxes, block=(8, 32))),
    Textbook("2d-output-tile", "a thread for each output of a tile", _output_square, _WIDEST_HALO),
    Textbook("2d-input-tile", "a thread for each input of a tile", _input_square, _SQUARE),
    Textbook("3d-naive", "one output a thread, from global memory", partial(_boxes, block=(2, 4, 32))),
    Textbook("3d-input-tile", "a thread for each input of a cube", _input_cube, _CUBE),
)


def ladder_of(name: str) -> str:
    return name.partition("-")[0]


def stages_of(ladder: str) -> list[Stage]:
    return [
        *(stage for stage in _TEXTBOOK if ladder_of(stage.name) == ladder),
        Library(f"{ladder}-direct", "Faltung's direct kernel", "direct"),
        Library(f"{ladder}-auto", "Faltung's automatic choice", "auto"),
    ]


STAGES = {stage.name: stage for ladder in LADDERS for stage in stages_of(ladder)}
