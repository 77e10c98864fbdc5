"""WAV and FLAC, through soundfile. Samples are floats between -1 and 1, of shape (frames, channels)."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray

from faltung._files import limits
from faltung._files.contents import Contents, Wanted
from faltung._files.formats import Lazy
from faltung._files.sink import Levels, Sink, sink_for

_SUBTYPES = {
    "int8": "PCM_S8",
    "int16": "PCM_16",
    "int24": "PCM_24",
    "int32": "PCM_32",
    "float32": "FLOAT",
    "float64": "DOUBLE",
}
_FLOATS = {"FLOAT": "float32", "DOUBLE": "float64"}
# Companded and ADPCM subtypes decode to 16 bits.
_BITS = {"PCM_S8": 8, "PCM_U8": 8, "PCM_24": 24, "PCM_32": 32}
_MOST_WAV_BYTES = 2**32 - 2**16
# What a program that writes to a pipe puts in the header.
_LENGTH_UNKNOWN = 2**32 - 1


class _Frames:
    """A sound file as an array that is sliced, or assigned from start to end, along time."""

    def __init__(self, file: Any, frames: int, dtype: str, shift: int = 0) -> None:
        self._file, self._shift = file, shift
        self.shape, self.dtype = (frames, file.channels), np.dtype(dtype)

    def __getitem__(self, frames: Any) -> NDArray[Any]:
        start, stop, _ = (slice(None) if frames is ... else frames).indices(self.shape[0])
        if self._file.seekable() and self._file.tell() != start:
            self._file.seek(start)
        try:
            block = self._file.read(stop - start, self.dtype.name, always_2d=True)
        except soundfile.LibsndfileError as error:
            raise ValueError(f"it is truncated or damaged ({error.error_string})") from error
        if len(block) < stop - start:
            raise ValueError(f"it is truncated: it has {start + len(block):,} of {self.shape[0]:,} frames")
        return block

    def __setitem__(self, box: Any, block: NDArray[Any]) -> None:
        self._file.write(np.ascontiguousarray(block << self._shift if self._shift else block))


@contextmanager
def read(path: Path) -> Iterator[Contents]:
    with soundfile.SoundFile(path) as file:
        _check_whole(file.extra_info)
        dtype = _FLOATS.get(file.subtype) or ("float32" if _BITS.get(file.subtype, 16) <= 16 else "float64")
        details = {"container": file.format, "subtype": file.subtype, "tags": file.copy_metadata()}
        samples = Lazy(path, _Frames(file, file.frames, dtype))
        yield Contents(samples, "TC", rate=file.samplerate, details=details)


def _check_whole(log: str) -> None:
    """libsndfile reads a truncated WAV as a shorter one, and says so only in its log."""
    for claimed, present in re.findall(
        r"^ *(?:data|Riff size) : (\d+) \(should be (\d+)\)", log, re.MULTILINE
    ):
        if int(claimed) != _LENGTH_UNKNOWN:
            limits.check_present(int(claimed), int(present))


@contextmanager
def write(path: Path, wanted: Wanted) -> Iterator[Sink]:
    rate = _rate(wanted)
    frames, channels = wanted.shape
    container = path.suffix[1:].upper()
    subtype = _subtype(container, wanted)
    bits = 8 * np.dtype(_FLOATS[subtype]).itemsize if subtype in _FLOATS else _BITS.get(subtype, 16)
    if container == "WAV":
        limits.check_room(path.parent, (frames, channels, bits // 8), np.uint8)
        if frames * channels * bits // 8 > _MOST_WAV_BYTES:
            container = "RF64"
        elif wanted.source.details["container"] == "WAVEX":
            container = "WAVEX"
    with soundfile.SoundFile(path, "w", rate, channels, subtype, format=container) as file:
        for tag, text in wanted.source.details["tags"].items():
            setattr(file, tag, text)
        if subtype in _FLOATS:
            yield sink_for(_Frames(file, frames, _FLOATS[subtype]))
        else:
            # libsndfile keeps the high bits of an int32 as they are, where it would truncate a float.
            unit = 1 << bits - 1
            yield sink_for(_Frames(file, frames, "int32", 32 - bits), Levels(-unit, unit - 1, unit))


def _rate(wanted: Wanted) -> int:
    rate, step = wanted.source.rate, wanted.step_along("T")
    if rate is None:
        raise ValueError("a sound needs a sample rate, and the input has none; it takes a WAV or FLAC input")
    if rate % step:
        raise ValueError(
            f"--stride and --pool keep one frame in {step}, and {rate} Hz is no multiple of that"
        )
    return rate // step


def _subtype(container: str, wanted: Wanted) -> str:
    held = soundfile.available_subtypes(container)
    subtypes = _SUBTYPES | ({} if "PCM_S8" in held else {"int8": "PCM_U8"})
    own = wanted.source.details["subtype"]
    name = wanted.asked_type or ("int8" if _BITS.get(own) == 8 else own)
    subtype = subtypes.get(name, name)
    if subtype not in held:
        types = ", ".join(name for name, each in subtypes.items() if each in held)
        raise ValueError(f"{container} cannot hold {subtype} samples; --dtype takes {types}")
    return subtype
