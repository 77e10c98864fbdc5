"""Large files in little memory: a Zarr volume, and a long sound. Each run has a process of its own."""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import faltung
from faltung._bench import fresh
from faltung._bench.harness import Harness
from faltung._bench.result import Result, Target, WrongResult, at_most, faster
from faltung._bench.row import Measured, Row

# 4 GB of float32, and a tenth of that.
_SIDE, _SIDE_OF_A_TENTH = 1000, 464
_CHUNK = 128
_SIGMA = 2
_COMPRESSORS = {"raw": None, "zstd": "auto"}  # the second is Zarr's default
_PEER = "dask-image"

_RATE = 48_000
_SOUND_SECONDS, _REVERB_SECONDS = 600, 3

# The whole command, from its imports to the finished file.
_REVERBERATE = """
from faltung._bench.rows.large import timed
def command(folder={folder!r}):
    from faltung._cli import app
    app(["apply", folder + "/in.wav", folder + "/out.wav", "-k", folder + "/room.wav"], standalone_mode=False)
print(timed({folder!r}, command))
"""


class _Cost(NamedTuple):
    seconds: float
    bytes: float  # the peak of resident memory


def rows(harness: Harness) -> Iterator[Row]:
    if harness.is_gpu or sys.platform != "linux":
        return
    # Several rows show figures of the same runs.
    volume, reverb = cache(_volume), cache(_reverb)

    def against_peer(codec: str, unit: str) -> Result:
        figures = {name: getattr(cost, unit) for name, cost in volume(codec, _SIDE).items()}
        return Result(figures.pop("faltung"), unit, figures)

    def against_a_tenth(unit: str) -> Result:
        whole, tenth = (getattr(volume("raw", side)["faltung"], unit) for side in (_SIDE, _SIDE_OF_A_TENTH))
        return Result(whole, unit, {"a tenth": tenth})

    for codec in _COMPRESSORS:
        problem, measure = f"Zarr {_SIDE}^3, {codec}, sigma {_SIGMA}", partial(against_peer, codec)
        yield Measured(f"zarr-{codec}", problem, faster(3, _PEER), partial(measure, "seconds"))
        yield Measured(f"zarr-{codec}-memory", problem, at_most(1e9), partial(measure, "bytes"))
    for name, unit, most in (("zarr-scaling", "seconds", 12.5), ("zarr-scaling-memory", "bytes", 1.25)):
        problem = f"Zarr {_SIDE}^3 and {_SIDE_OF_A_TENTH}^3, raw"
        yield Measured(name, problem, Target(most, "a tenth"), partial(against_a_tenth, unit))
    sound = f"{_SOUND_SECONDS} s of stereo, {_REVERB_SECONDS} s reverb"
    yield Measured("reverb", sound, at_most(_SOUND_SECONDS / 100), lambda: Result(reverb().seconds))
    yield Measured("reverb-memory", sound, at_most(1e9), lambda: Result(reverb().bytes, "bytes"))


def _cost(code: str, folder: str) -> _Cost:
    """Runs `code`, which prints its seconds and leaves its peak in the folder."""
    os.sync()  # so that no earlier write is still using the disk
    seconds = fresh.output_of(code)
    return _Cost(seconds, float(Path(folder, "peak").read_text()))


def timed(folder: str, work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    seconds = time.perf_counter() - start
    Path(folder, "peak").write_text(str(fresh.memory("VmHWM")))
    return seconds


def _volume(codec: str, side: int) -> dict[str, _Cost]:
    import zarr

    layout: dict[str, Any] = {"chunks": (_CHUNK,) * 3, "compressors": _COMPRESSORS[codec], "overwrite": True}
    names = ["faltung", *[_PEER] * (side == _SIDE and find_spec("dask_image") is not None)]
    rng, costs = np.random.default_rng(0), {}
    with tempfile.TemporaryDirectory(prefix="faltung-bench-") as folder:
        x = zarr.create_array(f"{folder}/x", shape=(side,) * 3, dtype="float32", **layout)
        for start in range(0, side, _CHUNK):
            x[start : start + _CHUNK] = rng.random((min(_CHUNK, side - start), side, side), np.float32) - 0.5
        for name in names:
            out = zarr.create_array(f"{folder}/out", shape=x.shape, dtype=x.dtype, **layout)
            costs[name] = _cost(fresh.printing(smooth, folder, name), folder)
            _check_volume(name, x, out)
    return costs


def smooth(folder: str, name: str) -> float:
    import zarr

    x, out = zarr.open_array(f"{folder}/x", mode="r"), zarr.open_array(f"{folder}/out", mode="r+")
    if name == _PEER:
        import dask.array as da
        from dask_image.ndfilters import gaussian_filter

        # At its best: without Zarr's slow search for empty chunks, and without a lock.
        eager: Any = out.with_config({"write_empty_chunks": True})
        return timed(folder, lambda: da.store(gaussian_filter(da.from_zarr(x), _SIGMA), eager, lock=False))
    weights = faltung.kernels.gaussian(_SIGMA, ndim=3)
    return timed(folder, lambda: faltung.correlate(x, weights, boundary="reflect", out=out))


def _check_volume(name: str, x: Any, out: Any) -> None:
    """A rod through every layer of chunks along each axis, which also has both ends and an edge."""
    from scipy import ndimage

    halo, edge = 4 * _SIGMA, 2 * _CHUNK
    rod = [slice(None), slice(0, 4), slice(edge - 2, edge + 2)]
    around = [slice(None), slice(0, 4 + halo), slice(edge - 2 - halo, edge + 2 + halo)]
    inner = [slice(None), slice(0, 4), slice(halo, halo + 4)]
    for shift in range(3):
        results, samples, kept = (tuple(each[shift:] + each[:shift]) for each in (rod, around, inner))
        _check(name, out[results], ndimage.gaussian_filter(x[samples].astype(float), _SIGMA)[kept], 1e-6)


def _reverb() -> _Cost:
    import soundfile
    from scipy import signal

    rng, taps = np.random.default_rng(0), _REVERB_SECONDS * _RATE
    with tempfile.TemporaryDirectory(prefix="faltung-bench-") as folder:
        with soundfile.SoundFile(f"{folder}/in.wav", "w", _RATE, 2, "PCM_16") as file:
            for _ in range(_SOUND_SECONDS):
                file.write(rng.uniform(-0.5, 0.5, (_RATE, 2)))
        room = rng.normal(0, 0.003, (taps, 2)) * np.logspace(0, -3, taps)[:, None]  # falls by 60 dB
        soundfile.write(f"{folder}/room.wav", room, _RATE, "FLOAT")
        cost = _cost(_REVERBERATE.format(folder=folder), folder)
        ending = soundfile.read(f"{folder}/in.wav", start=-20 * taps)[0]
        expected = signal.fftconvolve(ending, room, axes=0)[taps:]
        _check("faltung", soundfile.read(f"{folder}/out.wav", start=-len(expected))[0], expected, 2.0**-15)
    return cost


def _check(name: str, actual: Any, expected: Any, allowed: float) -> None:
    if not (error := np.abs(actual - expected).max()) <= allowed:
        raise WrongResult(f"{name} is off by {error:.3g} where {allowed:.3g} is allowed")
