"""`faltung ladder`."""

import json
import os
import re
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from faltung._cli.bench import check_can_draw


class Ladder(StrEnum):
    line = "1d"
    pool = "pool"
    image = "2d"
    volume = "3d"


# The shapes of x and of the weights.
_DEFAULTS = {
    Ladder.line: ((1_500_000,), (2047,)),
    Ladder.pool: ((2**26,), (5,)),
    Ladder.image: ((2048, 2048), (3, 3)),
    Ladder.volume: ((256, 256, 256), (5, 5, 5)),
}
_POOL_SIZE, _SEED, _WARMUP = 256, 0, 3


def ladder(
    ladders: Annotated[list[Ladder], Argument(help="The ladders to climb.")],
    size: Annotated[str | None, Option(help="Of x: N, or ROWSxCOLUMNS and so on.")] = None,
    kernel_size: Annotated[str | None, Option(help="Taps, in the same form.")] = None,
    pool_size: Annotated[int | None, Option(min=1, help=f"For pool. Default: {_POOL_SIZE}.")] = None,
    threads: Annotated[int | None, Option(help="In a block, for 1d and pool. Default: 256.")] = None,
    normalize: Annotated[bool, Option("--normalize", help="For 3d: divide by the number of taps.")] = False,
    seed: Annotated[int | None, Option(min=0, help=f"Of the random data. Default: {_SEED}.")] = None,
    warmup: Annotated[
        int | None, Option(min=0, help=f"Untimed runs of each stage. Default: {_WARMUP}.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of the table.")] = False,
    plot: Annotated[Path | None, Option(help="Draw a chart into this file.")] = None,
    show: Annotated[bool, Option("--show", help="Print the arrays; of a large one, its corners.")] = False,
) -> None:
    """Check and time textbook CUDA kernels, an optimisation at a time. A wrong one gives exit status 1.

    For 2d, the variables MATRIX_HEIGHT, MATRIX_WIDTH, MASK_SIZE, SEED and WARMUP replace the defaults.
    """
    from faltung.ladder import _job, _measure, _report, _runner, _stages

    runs = []
    for name in ladders:
        shape, taps, first_seed, first_warmup = _defaults(name)
        job = _job.checked(
            name.value,
            _shape("--size", size, shape),
            _shape("--kernel-size", kernel_size, taps),
            pool=pool_size or (_POOL_SIZE if name is Ladder.pool else None),
            normalize=normalize,
            threads=threads,
        )
        for stage in _stages.stages_of(job.ladder):
            stage.check(job)
        runs.append((job, first_seed if seed is None else seed, first_warmup if warmup is None else warmup))
    if plot:
        check_can_draw(plot)

    def print_array(name: str, array: Any) -> None:
        if show:
            print(f"{name}:\n{array}\n", file=sys.stderr if as_json else sys.stdout)

    driver = _runner.open_gpu(None)
    results = [_measure.measure(driver, *run, print_array) for run in runs]
    report = _report.report(driver, results)
    print(json.dumps(report, indent=1) if as_json else "\n".join(_report.lines(report)))
    if plot:
        from faltung.ladder._chart import draw

        draw(report, plot)
    if wrong := [name for result in results for name in result.wrong]:
        print(f"faltung: wrong results from {', '.join(wrong)}", file=sys.stderr)
        raise Exit(1)


def _defaults(name: Ladder) -> tuple[tuple[int, ...], tuple[int, ...], int, int]:
    """The shape, taps, seed and warm-up that hold where no option is given."""
    shape, taps = _DEFAULTS[name]
    if name is not Ladder.image:
        return shape, taps, _SEED, _WARMUP
    shape = _variable("MATRIX_HEIGHT", shape[0], 1), _variable("MATRIX_WIDTH", shape[1], 1)
    taps = (_variable("MASK_SIZE", taps[0], 1),) * 2
    return shape, taps, _variable("SEED", _SEED, 0), _variable("WARMUP", _WARMUP, 0)


def _variable(name: str, default: int, least: int) -> int:
    text = os.environ.get(name) or str(default)
    if not text.isdecimal() or int(text) < least:
        raise ValueError(f"{name} is {text!r}; it takes an integer of at least {least}")
    return int(text)


def _shape(option: str, text: str | None, default: tuple[int, ...]) -> tuple[int, ...]:
    if text is None:
        return default
    sizes = text.split("x")
    if len(sizes) not in (1, len(default)) or not all(re.fullmatch(r"0*[1-9]\d*", size) for size in sizes):
        example = "x".join(map(str, default))
        raise ValueError(
            f"{option} is {text!r}; it takes a positive integer, or one an axis, as in {example}"
        )
    return tuple(map(int, sizes)) * (len(default) // len(sizes))
