"""`faltung apply`: its flags, and what it shows while it works. The work is in `faltung._files`."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer


def _flag(help: str, metavar: str, panel: str) -> Any:
    # Some releases of Typer spell a flag in capitals if `metavar` is its own name.
    return typer.Option(help=help, metavar=metavar, rich_help_panel=panel, show_default=False)


_window = partial(_flag, panel="The window (a,b,... gives a value for each filtered axis)")
_finish = partial(_flag, panel="After the sum, in this order")
_compute = partial(_flag, panel="Where and how")


def apply(
    sources: Annotated[
        list[Path],
        typer.Argument(
            metavar="IN",
            help="WAV, FLAC, PNG, JPEG, TIFF, NIfTI, FITS, HDF5, .npy or Zarr, or a folder of them. "
            "file.fits/NAME, file.h5/NAME and group.zarr/NAME choose an image.",
            readable=False,
        ),
    ],
    target: Annotated[
        Path,
        typer.Argument(
            metavar="OUT",
            help="Its ending chooses the format. Without a known ending it is a folder, made if absent, "
            "where each result takes the name of its input.",
            readable=False,
        ),
    ],
    kernel: Annotated[
        str | None,
        typer.Option(
            "--kernel",
            "-k",
            metavar="KERNEL",
            help="sobel, sobel:AXIS, laplace, gaussian:SIGMA, gaussian:SIGMA:ORDER, gabor:FREQUENCY,THETA, "
            "box:SIZE or disk:RADIUS; numbers such as '1,2,1;2,4,2;1,2,1'; a text matrix; or a file in any "
            "of the formats.",
            show_default=False,
        ),
    ] = None,
    rate: Annotated[
        int | None,
        typer.Option(
            help="Resample a sound to this rate, after any kernel.", metavar="HZ", show_default=False
        ),
    ] = None,
    normalize: Annotated[bool, typer.Option("--normalize", help="Make the weights sum to 1.")] = False,
    force: Annotated[bool, typer.Option("--force", "-f", help="Replace outputs that exist.")] = False,
    op: Annotated[str | None, _window("convolve, or correlate (the default for names).", "NAME")] = None,
    axes: Annotated[str | None, _window("By default those of space, or of time.", "N")] = None,
    mode: Annotated[
        str | None, _window("same, valid, causal, or full (the default for two sounds).", "NAME")
    ] = None,
    pad: Annotated[str | None, _window("Instead of --mode: N, LEFT,RIGHT or 'L,R;L,R'.", "N")] = None,
    boundary: Annotated[
        str | None, _window("reflect, mirror, nearest, wrap, or constant (the default for sound).", "RULE")
    ] = None,
    cval: Annotated[float | None, _window("What a constant boundary holds.", "X")] = None,
    up: Annotated[str | None, _window("Up-sample by this factor first, with zeros.", "N")] = None,
    stride: Annotated[str | None, _window("The distance between windows.", "N")] = None,
    dilation: Annotated[str | None, _window("The distance between taps.", "N")] = None,
    nan: Annotated[str | None, _window("propagate, omit or keep.", "RULE")] = None,
    scale: Annotated[str | None, _finish("A factor, or one for each channel.", "X")] = None,
    bias: Annotated[str | None, _finish("A term to add, or one for each channel.", "X")] = None,
    activation: Annotated[str | None, _finish("relu, abs or silu.", "NAME")] = None,
    pool: Annotated[str | None, _finish("The size of the windows to pool.", "N")] = None,
    pool_op: Annotated[str | None, _finish("max, or mean.", "NAME")] = None,
    dtype: Annotated[str | None, _finish("The type to store. By default that of IN.", "TYPE")] = None,
    method: Annotated[str | None, _compute("auto, direct, separable or fft.", "NAME")] = None,
    device: Annotated[str | None, _compute("cpu, cuda or cuda:N.", "NAME")] = None,
    workers: Annotated[int | None, _compute("CPU threads.", "N")] = None,
    scheduler: Annotated[str | None, _compute("Run on this dask.distributed cluster.", "ADDRESS")] = None,
) -> None:
    """Filter or resample sounds, pictures, volumes or arrays, along time or space, never across channels."""
    from faltung._files import batch, job, signals

    if kernel is None and rate is None:
        raise typer.BadParameter("it is missing, and only --rate needs none", param_hint="--kernel")
    keywords = {
        "op": op,
        "axes": _values("--axes", axes, int),
        "mode": _values("--mode", mode, str.strip),
        "pad": pad and _single([_values("--pad", pair, int) for pair in pad.split(";")]),
        "boundary": _values("--boundary", boundary, str.strip),
        "cval": cval if cval is None else _number(cval),
        "up": _values("--up", up, int),
        "stride": _values("--stride", stride, int),
        "dilation": _values("--dilation", dilation, int),
        "nan": nan,
        "scale": _values("--scale", scale, _number),
        "bias": _values("--bias", bias, _number),
        "activation": activation,
        "pool": _values("--pool", pool, int),
        "pool_op": pool_op,
        "dtype": dtype,
        "method": method,
        "device": device,
        "workers": workers,
    }
    given = {name: value for name, value in keywords.items() if value is not None}
    request_for = partial(
        job.Request,
        kernel=kernel,
        keywords=given,
        normalize=normalize,
        scheduler=scheduler,
        force=force,
        rate=rate,
    )
    with signals.unwinding():
        batch.run(sources, target, request_for, _Terminal())


def _values(flag: str, text: str | None, parse: Callable[[str], Any]) -> Any:
    try:
        return None if text is None else _single([parse(each) for each in text.split(",")])
    except ValueError:
        kind = "whole numbers" if parse is int else "numbers"
        raise ValueError(f"{flag} is {text!r}; it takes {kind}, parted by commas") from None


def _single(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else tuple(values)


def _number(text: str | float) -> float:
    """An integer where it is whole, which keeps sums of integers exact."""
    value = float(text)
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


class _Terminal:
    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import Progress

        console = Console(stderr=True, soft_wrap=True)
        self._bars = Progress(console=console, transient=True, disable=not console.is_terminal)
        self._subject = ""

    def warn(self, message: str) -> None:
        print(f"faltung: warning: {self._subject}{message}", file=sys.stderr)

    def fail(self, error: Exception) -> None:
        message = " ".join(str(error).split()) or type(error).__name__
        print(f"faltung: {self._subject}{message}", file=sys.stderr)

    def progress(self, results: int) -> AbstractContextManager[Callable[[int], None]]:
        return self._bar("Filtering", results)

    @contextmanager
    def each(self, sources: Sequence[Path]) -> Iterator[Iterator[Path]]:
        def in_turn(advance: Callable[[int], None]) -> Iterator[Path]:
            for source in sources:
                self._subject = f"{source}: "
                yield source
                advance(1)

        try:
            with self._bar(f"Inputs ({len(sources):,})", len(sources)) as advance:
                yield in_turn(advance)
        finally:
            self._subject = ""

    @contextmanager
    def _bar(self, label: str, total: int) -> Iterator[Callable[[int], None]]:
        """Below any other that is showing."""
        with ExitStack() as stack:
            is_first = not self._bars.tasks
            task = self._bars.add_task(label, total=total)
            stack.callback(self._bars.remove_task, task)
            if is_first:
                stack.enter_context(self._bars)
            yield partial(self._bars.advance, task)
