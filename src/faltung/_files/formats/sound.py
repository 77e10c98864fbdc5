"""WAV and FLAC, through soundfile. Samples are floats between -1 and 1, of shape (frames, channels)."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray

from faltung._files import limits, signals
from faltung._files.contents import Contents, Wanted
from faltung._files.formats import sound_header
from faltung._files.formats.reading import Lazy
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
_MOST_FLAC_CHANNELS = 8
_HIGHEST_FLAC_RATE = 655_350
_UNCOUNTED = 2**63 - 1


class _Bytes(io.FileIO):
    """A file, or a part of one, for libsndfile. That overlooks some failures, so the first is kept here."""

    def __init__(self, path: Path, mode: str, extent: range | None = None) -> None:
        super().__init__(path, mode)
        self._extent, self._failure = extent, list[OSError]()
        self.seek(0)

    def tell(self) -> int:
        return super().tell() - (self._extent.start if self._extent else 0)

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        if self._extent and whence != io.SEEK_CUR:
            offset += self._extent.stop if whence == io.SEEK_END else self._extent.start
            whence = io.SEEK_SET
        super().seek(offset, whence)
        return self.tell()

    def write(self, data: Any, /) -> int:
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self._failure.append(error)
        return len(data)

    def check(self) -> None:
        if self._failure:
            raise self._failure[0]


class _Sound(soundfile.SoundFile):  # type: ignore[misc]
    """Calls that may reach `_Bytes` hold signals back, since an exception cannot pass through libsndfile."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        with signals.postponed():
            super().__init__(*arguments, **keywords)

    def seekable(self) -> bool:
        """Or soundfile would seek after each read, which fails at the end of a FLAC from a pipe."""
        return False

    def close(self) -> None:
        if not self.closed:
            with signals.postponed():
                super().close()


class _Reader:
    """A sound file as an array that is sliced along time."""

    def __init__(self, file: Any, frames: int, md5: bytes | None) -> None:
        self._file, self._bits, self._position = file, _BITS.get(file.subtype, 16), 0
        self._md5, self._digest = md5, hashlib.md5(usedforsecurity=False)
        self.shape = frames, file.channels
        self.dtype = np.dtype(_FLOATS.get(file.subtype) or ("float32" if self._bits <= 16 else "float64"))

    def __getitem__(self, frames: Any) -> NDArray[Any]:
        start, stop, _ = (slice(None) if frames is ... else frames).indices(self.shape[0])
        with signals.postponed():
            if start != self._position:
                self._file.seek(start)
                self._md5 = None
            block, self._position = _read(self._file, stop - start, self.dtype.name), stop
        if len(block) < stop - start:
            raise ValueError(f"it is truncated: it has {start + len(block):,} of {self.shape[0]:,} frames")
        if self._md5:
            self._check(block)
        return block

    def _check(self, block: NDArray[Any]) -> None:
        """libsndfile checks each frame of a FLAC, but not the sum of them all."""
        levels = (block * 2.0 ** (self._bits - 1)).astype(
            "<i4" if self._bits > 16 else f"<i{self._bits // 8}"
        )
        self._digest.update(levels.reshape(-1, 1).view(np.uint8)[:, : self._bits // 8].tobytes())
        if self._position == self.shape[0] and self._digest.digest() != self._md5:
            raise ValueError("it is damaged: its samples do not match its MD5 checksum")


class _Writer:
    """A sound file as an array that is assigned from start to end."""

    def __init__(self, file: Any, target: _Bytes, frames: int, dtype: str, shift: int = 0) -> None:
        self._file, self._target, self._shift = file, target, shift
        self.shape, self.dtype = (frames, file.channels), np.dtype(dtype)

    def __setitem__(self, box: Any, block: NDArray[Any]) -> None:
        with signals.postponed():
            self._file.write(block << self._shift if self._shift else block)
        self._target.check()


@contextmanager
def read(path: Path) -> Iterator[Contents]:
    with ExitStack() as stack:
        file = stack.enter_context(_Sound(path))
        header = sound_header.read(path)
        details = {"container": file.format, "subtype": file.subtype, "tags": file.copy_metadata()}
        if header.extent and soundfile.check_format("RAW", file.subtype):
            part = stack.enter_context(_Bytes(path, "r", header.extent))
            order = "BIG" if file.endian == "BIG" else "LITTLE"
            file = stack.enter_context(
                _Sound(part, "r", file.samplerate, file.channels, file.subtype, order, "RAW")
            )
        frames = _count(path) if file.frames == _UNCOUNTED else file.frames
        samples = Lazy(path, _Reader(file, frames, header.md5))
        yield Contents(samples, "TC", rate=file.samplerate, details=details, metadata=header.metadata)


def _read(file: Any, frames: int, dtype: str) -> NDArray[Any]:
    try:
        return file.read(frames, dtype, always_2d=True)
    except soundfile.LibsndfileError as error:
        raise ValueError(f"it is truncated or damaged ({error.error_string})") from error


def _count(path: Path) -> int:
    """The frames of a FLAC that was written to a pipe."""
    with _Sound(path) as file:
        return sum(iter(lambda: len(_read(file, 2**16, "int16")), 0))


@contextmanager
def write(path: Path, wanted: Wanted) -> Iterator[Sink]:
    rate = wanted.rate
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
    elif channels > _MOST_FLAC_CHANNELS or rate > _HIGHEST_FLAC_RATE:
        raise ValueError(
            f"the result has {channels} channels at {rate} Hz; FLAC holds at most {_MOST_FLAC_CHANNELS} "
            f"at {_HIGHEST_FLAC_RATE} Hz, and WAV more"
        )
    kept: list[str] = []
    with _Bytes(path, "w+") as target:
        with _Sound(target, "w", rate, channels, subtype, format=container) as file:
            for tag, text in wanted.source.details["tags"].items():
                if "\N{REPLACEMENT CHARACTER}" not in text:  # soundfile reads only UTF-8
                    setattr(file, tag, text)
            if subtype in _FLOATS:
                yield sink_for(_Writer(file, target, frames, _FLOATS[subtype]), kept=kept)
            else:
                # libsndfile keeps the high bits of an int32 as they are, where it would truncate a float.
                unit = 1 << bits - 1
                array = _Writer(file, target, frames, "int32", 32 - bits)
                yield sink_for(array, Levels(-unit, unit - 1, unit), kept=kept)
        target.check()
    kept += sound_header.read(path).metadata  # libsndfile does not say which tags it left out


def _subtype(container: str, wanted: Wanted) -> str:
    held = soundfile.available_subtypes(container)
    subtypes = _SUBTYPES | ({} if "PCM_S8" in held else {"int8": "PCM_U8"})
    own = wanted.source.details["subtype"]
    name = wanted.asked_dtype or ("int8" if _BITS.get(own) == 8 else own)
    subtype = subtypes.get(name, name)
    if subtype not in held:
        types = ", ".join(name for name, each in subtypes.items() if each in held)
        raise ValueError(f"{container} cannot hold {subtype} samples; --dtype takes {types}")
    return subtype
