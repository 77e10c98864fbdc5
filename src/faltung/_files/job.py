"""One run of `faltung apply`: checks everything that it can, then filters a file into another."""

import gc
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from faltung._call.filter import Filter
from faltung._call.operands import Meta, dtype_of
from faltung._call.options import Options, dtype_name
from faltung._call.resolve import Call, resolve
from faltung._call.spec import Spec
from faltung._core import dtypes
from faltung._files import atomic, formats, kernel, limits, rate, sound_blocks, transparency
from faltung._files.contents import Contents, Wanted
from faltung._files.formats import members
from faltung._files.formats.names import format_of, located, sidecars
from faltung._files.formats.reading import library
from faltung._files.kernel import Kernel
from faltung._files.sink import Sink
from faltung._routes import slabs
from faltung._routes.dispatch import dispatch

# An unlabelled array's axes are taken for channels up to this length.
_MOST_CHANNELS = 4


@dataclass(frozen=True)
class Request:
    source: Path
    target: Path
    kernel: str | Kernel | None  # only a request with a rate needs none
    keywords: Mapping[str, Any]  # those of `correlate` that were given, and `op`
    normalize: bool = False
    scheduler: str | None = None
    force: bool = False
    rate: int | None = None
    siblings: Collection[str] = ()  # the images of the source's file that the same command filters


class Reporter(Protocol):
    def warn(self, message: str) -> None: ...

    def progress(self, results: int) -> AbstractContextManager[Callable[[int], None]]:
        """Gives a function to call with each count of results done."""


def run(request: Request, reporter: Reporter) -> None:
    formats.check_input(request.source)
    writer = formats.module_for(request.target)
    records = _guard(request)
    _check_free(request, writer)
    with ExitStack() as until_renamed:
        # Windows renames no file that is mapped, and replaces none. The maps go with this call's variables.
        warnings = _write_draft(request, writer, records, reporter, until_renamed)
        if request.scheduler is not None:
            gc.collect()  # Dask's graphs have cycles
    for warning in warnings:
        reporter.warn(warning)


def _guard(request: Request) -> atomic.Records | None:
    """For a result that goes among the other members of its file, which other commands may be changing."""
    (file, member), format = located(request.target), format_of(request.target)
    is_in_place = file.resolve() == located(request.source).file.resolve()
    return atomic.unchanged(file) if member or (format and format.has_members and is_in_place) else None


def _check_free(request: Request, writer: Any) -> None:
    """A new member may join a file without `--force`."""
    file, member = located(request.target)
    atomic.check_free(file, request.force or bool(member))
    if member and file.exists() and not request.force:
        if writer.holds(file, member):
            raise FileExistsError(f"{request.target} exists; --force replaces it")
        if not os.access(file, os.W_OK):
            raise PermissionError(f"{file} is read-only; --force replaces it")


def _write_draft(
    request: Request,
    writer: Any,
    records: atomic.Records | None,
    reporter: Reporter,
    until_renamed: ExitStack,
) -> list[str]:
    """Returns the warnings."""
    with formats.opened(request.source) as found:
        source = _with_channels_guessed(found, request.keywords.get("axes"))
        are_channels_guessed = source is not found and "axes" not in request.keywords
        if request.rate is not None:
            request, source = _resampling(request, source, request.rate)
        if request.scheduler is not None:
            source = _for_a_cluster(source)
        call = _call(request, source)
        filter = resolve(source.without_alpha, None, *call)
        wanted = _wanted(request, source, filter.spec)
        if hasattr(writer, "records"):
            records = partial(writer.records, wanted)
        file, force = located(request.target).file, request.force or bool(wanted.member)
        draft = until_renamed.enter_context(atomic.replacing(file, force, records))
        with writer.write(draft, wanted) as declared:
            sink = replace(declared, dtype=np.dtype(_working_dtype(filter, source, declared)))
            filter = resolve(source.without_alpha, Meta(filter.spec.shape, dtype_of(sink)), *call)
            if sink.levels and sink.missing is None and sink.valid is None:
                sink = replace(sink, missing=wanted.missing(sink.array.dtype.name))
            with reporter.progress(prod(sink.shape)) as sink.tally.advance:
                transfer = partial(_transfer, source=source, scheduler=request.scheduler)
                if source.alpha:
                    transparency.fill(wanted, transfer, *_parts(source, filter, sink))
                else:
                    transfer(filter, source.without_alpha, sink)
    warnings = list(sink.warnings)
    if behind := [name for name in sink.left_behind if name not in request.siblings]:
        warnings.append(f"left as they were, on the old grid: {members.listed(behind)}")
    if are_channels_guessed:
        taken = " and ".join(map(str, source.axes_among("CS")))
        warnings.append(f"took axis {taken} of shape {source.shape} for channels; see --axes")
    dropped = [name for name in dict.fromkeys(source.metadata) if name not in sink.kept]
    if request.source.resolve() != request.target.resolve():
        dropped += [f"the file {each.name}" for each in sidecars(request.source)]
    if declared.missing is None and sink.missing is not None:
        dropped.append(f"the note that {sink.missing} means missing data")
    if dropped:
        warnings.append(f"dropped from {request.target}: {', '.join(dropped)}")
    if stale := [each.name for each in sidecars(request.target)]:
        warnings.append(f"left as they were, and may not fit the new {request.target}: {', '.join(stale)}")
    if sink.tally.clipped:
        warnings.append(
            f"clipped {sink.tally.clipped:,} of {prod(sink.shape):,} results to fit {request.target}; "
            "see --dtype, --scale, --bias, --activation and --normalize"
        )
    return warnings


def _with_channels_guessed(source: Contents, axes: Any) -> Contents:
    """An array that does not name its axes may still be a colour picture, or stereo."""
    rank = len(source.shape)
    filtered = [] if axes is None else np.mod(np.atleast_1d(axes), rank)
    short = [a for a, length in enumerate(source.shape) if length <= _MOST_CHANNELS and a not in filtered]
    if not source.is_unlabelled or len(short) in (0, rank):
        return source
    letters = ["C" if axis in short else "Q" for axis in range(rank)]
    if rank - len(short) > 1 and letters[-1] == "C" and source.shape[-1] > 1:
        letters[-1] = "S"
    return replace(source, letters="".join(letters))


def _resampling(request: Request, source: Contents, new: int) -> tuple[Request, Contents]:
    """The request with the resampler as its kernel, and the sound as any kernel of its own leaves it."""
    old, keywords = rate.of(source), request.keywords
    if request.kernel is None:
        rate.check_flags([*keywords, "normalize"] if request.normalize else keywords)
    else:
        filter = resolve(source.without_alpha, None, *_call(request, source))
        old = _wanted(replace(request, rate=None), source, filter.spec).rate
        source, keywords = rate.after(filter, source, old, keywords)
    resampler, factors = rate.resampler(old, new)
    return replace(request, kernel=resampler, keywords={**keywords, **factors}, normalize=False), source


def _for_a_cluster(source: Contents) -> Contents:
    """Workers read Zarr themselves. Other samples are sent to them, which an open file cannot be."""
    if source.rate is not None:
        raise ValueError("--scheduler is given, and the input is a sound, which is filtered as a stream")
    if "zarr" in source.details:
        return source
    limits.check_at_once("with --scheduler, an input other than Zarr", source.shape, source.samples.dtype)
    return replace(source, samples=np.asarray(source.samples[...]))


def _call(request: Request, source: Contents) -> Call:
    keywords = {name: value for name, value in request.keywords.items() if name != "dtype"}
    axes = _axes(source, keywords.pop("axes", None))
    found = request.kernel
    if not isinstance(found, Kernel):
        found = kernel.load(found or "", source, axes, keywords.get("up", 1))
    if request.normalize:
        found = kernel.normalized(found, axes)
    is_sound = source.rate is not None
    defaults: dict[str, Any] = {
        "op": found.op,
        "boundary": "constant" if is_sound else "reflect",
        # An impulse response rings on after the end of a sound.
        "mode": "full" if is_sound and found.is_sound and "pad" not in keywords else "same",
    }
    scale, bias = (
        _per_channel(name, keywords.pop(name, unit), source) for name, unit in (("scale", 1), ("bias", 0))
    )
    return Call(Options(axes=axes, **defaults | keywords), found.weights, scale, bias)


def _axes(source: Contents, given: Any) -> tuple[int, ...]:
    rank = len(source.shape)
    axes = source.natural_axes if given is None else np.atleast_1d(given).tolist()
    if not axes or any(not -rank <= axis < rank for axis in axes):
        raise ValueError(f"--axes is {given}; it takes axes of the input, which has shape {source.shape}")
    placed = tuple(axis % rank for axis in axes)
    if (source.rate or source.alpha) and source.channel_axis in placed:
        raise ValueError(
            f"--axes is {given}, and axis {source.channel_axis} holds channels, which do not mix"
        )
    return placed


def _per_channel(name: str, value: Any, source: Contents) -> Any:
    if not isinstance(value, tuple):
        return value
    if source.channel_axis is None:
        raise ValueError(f"--{name} has {len(value)} values, and the input has no channels; it takes one")
    return np.reshape(value, [-1 if axis == source.channel_axis else 1 for axis in range(len(source.shape))])


def _wanted(request: Request, source: Contents, spec: Spec) -> Wanted:
    shape = [
        length + (source.alpha and axis == source.channel_axis) for axis, length in enumerate(spec.shape)
    ]
    if 0 in shape:
        raise ValueError(f"--pool leaves no results: the input has shape {source.shape}")
    limits.check_samples("the result", shape)
    origins = (
        (centre - window.left + (window.pool - 1) * window.stride / 2) / window.up
        for window, centre in zip(spec.windows, spec.centres, strict=True)
    )
    dtype, ratios = request.keywords.get("dtype"), tuple(Fraction(w.hop, w.up) for w in spec.windows)
    if request.rate and source.rate:  # a lone result's window has lost its stride
        ratios = Fraction(source.rate, request.rate), *ratios[1:]
    asked = dtype if dtype is None or (dtype == "int24" and source.rate) else dtype_name(dtype, "--dtype")
    file, member = located(request.target)
    wanted = Wanted(source, file.parent, tuple(shape), asked, ratios, tuple(origins), member)
    if dtypes.is_complex(spec.dtype) and not dtypes.is_complex(wanted.dtype):
        raise ValueError(
            f"the result is complex, and {wanted.dtype} cannot hold it; "
            "it takes --dtype complex64 or complex128, or --activation abs"
        )
    if wanted.dtype == "bfloat16":
        raise ValueError(
            "--dtype is bfloat16, which none of the formats can hold; it takes float16 or float32"
        )
    if wanted.dtype == "bool" and source.has_missing:
        raise ValueError("the input declares missing data, and bool cannot mark it; it takes another --dtype")
    return wanted


def _working_dtype(filter: Filter, source: Contents, sink: Sink) -> str:
    """The type that results are computed in. The sink narrows them itself, to count those that clip."""
    own = source.without_alpha.dtype.name
    if sink.levels is None:
        return own if sink.scaling else sink.dtype.name
    if dtypes.float_for(own) == "float32" and sink.levels.high < 2**16:
        return "float32"
    is_integral = filter.spec.is_integral(filter.dtypes(source.without_alpha))
    return "int64" if is_integral and own != "uint64" else "float64"


def _parts(source: Contents, filter: Filter, sink: Sink) -> Iterator[tuple[Filter, Any, Sink]]:
    """The calls for colour and for alpha, which only follows the pixels to their new grid."""
    spec, axis = filter.spec, source.channel_axis or 0
    colours = spec.shape[axis]
    yield filter, source.without_alpha, sink.channels(axis, 0, colours)
    # A window as wide as `up` holds one sample, which is the nearest to its centre.
    centred = (
        window._replace(
            taps=window.up, dilation=1, left=window.left - centre + window.up // 2, boundary="nearest"
        )
        for window, centre in zip(spec.windows, spec.centres, strict=True)
    )
    along = spec.along({i: each for i, each in enumerate(centred) if i in spec.axes}, source.opacity.shape)
    plain = along._replace(cval=0, nan="propagate", activation=None, pool_op="mean", method="auto")
    opaque = sink.levels.high / source.opaque if sink.levels else 1
    carry = transparency.with_unit_weight(plain, scale=opaque)
    yield carry, source.opacity, replace(sink.channels(axis, colours, 1), scaling=None, missing=None)


def _transfer(filter: Filter, x: Any, sink: Sink, source: Contents, scheduler: str | None) -> None:
    filter = filter.replace(dtype=dtype_of(sink))
    if source.rate is not None:
        sound_blocks.fill(filter, x, sink)
    elif scheduler is not None:
        library("distributed", "--scheduler")
        library("dask.array", "--scheduler")
        from faltung._files import cluster

        cluster.fill(scheduler, filter, x, sink)
    else:
        slabs.fill(filter, x, sink, dispatch)
