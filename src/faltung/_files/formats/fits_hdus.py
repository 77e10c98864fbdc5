"""A FITS file as a row of HDUs: their names, and where their bytes lie."""

import gzip
import os
import re
import shutil
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning

from faltung._files import limits
from faltung._files.formats import members

RECORD = 2880
_CARD = 80
_BLOCK_BYTES = 1 << 22
# The default of the gzip program. Python's takes several times as long, and saves next to nothing.
_GZIP_LEVEL = 6


class Hdu(NamedTuple):
    header: Any  # as it is stored, so that of a table for a tile-compressed image
    start: int
    data: int  # where they start
    end: int  # of their padding

    @property
    def is_tiled(self) -> bool:
        return self.header.get("ZIMAGE") is True

    @property
    def is_image(self) -> bool:
        """It may be an empty one."""
        kind = self.header.get("XTENSION", "IMAGE")
        return self.is_tiled or (kind == "IMAGE" and not self.header.get("GROUPS"))

    @property
    def shape(self) -> tuple[int, ...]:
        """In NumPy's order."""
        axes = "ZNAXIS" if self.is_tiled else "NAXIS"
        return tuple(self.header[f"{axes}{n}"] for n in range(self.header[axes], 0, -1))

    @property
    def name(self) -> str:
        return str(self.header.get("EXTNAME", "" if self.start else "PRIMARY")).strip().upper()


class File(NamedTuple):
    path: Path
    plain: IO[bytes]  # without any gzip
    hdus: list[Hdu]

    @property
    def labels(self) -> list[str]:
        """For each HDU its name; or its name and version, or its number, where that is needed to tell it."""
        names = [hdu.name for hdu in self.hdus]
        versioned = [f"{hdu.name},{hdu.header.get('EXTVER', 1)}" for hdu in self.hdus]
        counts = Counter(names + versioned)
        return [
            next((each for each in both if counts[each] == 1 and both[0] and not each.isdecimal()), str(at))
            for at, both in enumerate(zip(names, versioned, strict=True))
        ]

    @property
    def images(self) -> list[str]:
        pairs = zip(self.labels, self.hdus, strict=True)
        return [label for label, hdu in pairs if hdu.is_image and hdu.shape and all(hdu.shape)]

    def find(self, member: str) -> int | None:
        if member.isdecimal():
            return int(member) if int(member) < len(self.hdus) else None
        name, version = parted(member)
        found = [
            at
            for at, hdu in enumerate(self.hdus)
            if (name == hdu.name or (name, at) == ("PRIMARY", 0))
            and version in (None, hdu.header.get("EXTVER", 1))
        ]
        if len(found) > 1:
            labels = self.labels
            raise members.no_choice(
                f"{len(found)} HDUs are named {name}", self.path, [labels[n] for n in found]
            )
        return found[0] if found else None

    def bytes_of(self, hdu: Hdu) -> bytes:
        return b"".join(blocks(self.plain, hdu.start, hdu.end))

    def copy(self, hdus: list[Hdu], target: IO[bytes]) -> None:
        """Byte for byte, so that their checksums hold."""
        for hdu in hdus:
            target.writelines(blocks(self.plain, hdu.start, hdu.end))


def parted(member: str) -> tuple[str, int | None]:
    """The EXTNAME and EXTVER of `SCI,2`."""
    found = re.fullmatch(r"(.*), *(\d+)", member)
    return (found[1].upper(), int(found[2])) if found else (member.upper(), None)


def header_of(*cards: Any) -> Any:
    """`fits.Header` would let each card take the place of a blank one before it."""
    header = fits.Header()
    for card in cards:
        header.append(card, useblanks=False, end=True)
    return header


def blocks(file: IO[bytes], start: int, end: int) -> Iterator[bytes]:
    """With the last padding, which some programs leave out."""
    for at in range(start, end, _BLOCK_BYTES):
        file.seek(at)
        size = min(_BLOCK_BYTES, end - at)
        yield file.read(size).ljust(size, b"\0")


@contextmanager
def quietly() -> Iterator[None]:
    """astropy warns of each card that strays from the standard, and of damage that is refused here."""
    with warnings.catch_warnings(action="ignore", category=AstropyWarning):
        try:
            yield
        except fits.VerifyError as error:
            raise ValueError(f"a FITS header has a fault: {str(error).partition(', fix it')[0]}") from error


@contextmanager
def opened(path: Path) -> Iterator[File]:
    with ExitStack() as stack:
        stack.enter_context(quietly())
        if path.suffix.lower() == ".gz":
            unpacked = stack.enter_context(tempfile.TemporaryFile())
            _unpack(path, unpacked)
            plain = stack.enter_context(open(unpacked.fileno(), "rb", closefd=False))
        else:
            plain = stack.enter_context(path.open("rb"))
        yield File(path, plain, _hdus(plain))


def _unpack(path: Path, temporary: IO[bytes]) -> None:
    with gzip.open(path) as packed:
        try:
            shutil.copyfileobj(packed, temporary, _BLOCK_BYTES)
            temporary.flush()
        except OSError as error:
            if not error.strerror:
                raise
            raise OSError(
                f"unpacking it into {tempfile.gettempdir()} (see TMPDIR): {error.strerror}"
            ) from error


def _check_start(card: bytes) -> None:
    if not card:
        raise ValueError("it is empty")
    if not card.startswith(b"SIMPLE"):  # astropy would unpack it, and give places that are not the file's
        raise ValueError(
            "it does not start with SIMPLE; if it is compressed, it takes gzip and the ending .gz"
        )
    if re.match(rb"SIMPLE *= *F", card):
        raise ValueError(
            "it has SIMPLE = F, and so does not claim to follow the standard; it takes SIMPLE = T"
        )
    if not re.match(rb"SIMPLE *= *T", card):
        raise ValueError("its first card is truncated or damaged; it takes SIMPLE = T")


def _hdus(plain: IO[bytes]) -> list[Hdu]:
    hdus: list[Hdu] = []
    size = plain.seek(0, os.SEEK_END)
    plain.seek(0)
    _check_start(plain.read(_CARD))
    plain.seek(0)
    try:
        for hdu in fits.open(plain, memmap=False, disable_image_compression=True):
            if not hasattr(hdu, "fileinfo") or hdu.size < 0:
                break
            place = hdu.fileinfo()
            limits.check_present(place["datLoc"] + hdu.size, size)
            hdus.append(Hdu(hdu.header, place["hdrLoc"], place["datLoc"], place["datLoc"] + place["datSpan"]))
            plain.seek(hdus[-1].end)
            if plain.read(8) != b"XTENSION":  # astropy would skip it, or stop there with a warning
                if any(block.strip(b"\0 \r\n") for block in blocks(plain, hdus[-1].end, size)):
                    break
                return hdus
    except (KeyError, TypeError, OSError) as error:
        raise ValueError(f"the header of HDU {len(hdus)} is truncated or damaged ({error})") from error
    raise ValueError(f"the header of HDU {len(hdus)} is truncated or damaged")


@contextmanager
def created(path: Path) -> Iterator[IO[bytes]]:
    """A plain file, in which one can seek. Any gzip is applied at the end."""
    if path.suffix.lower() != ".gz":
        with path.open("wb+") as file:
            yield file
        return
    with tempfile.TemporaryFile(dir=path.parent) as plain:
        yield plain
        plain.seek(0)
        with gzip.open(path, "wb", _GZIP_LEVEL) as packed:
            shutil.copyfileobj(plain, packed, _BLOCK_BYTES)
