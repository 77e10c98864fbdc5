"""FITS images, through astropy's headers and memory maps. The file's other HDUs are copied as they are."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from astropy.io import fits

from faltung._files import limits
from faltung._files.contents import Contents, Wanted
from faltung._files.formats import fits_checksums, fits_coding, fits_hdus, fits_tiles, fits_wcs, members
from faltung._files.formats.fits_coding import Storage
from faltung._files.formats.fits_hdus import RECORD, File, Hdu, header_of
from faltung._files.formats.fits_tiles import Tiling
from faltung._files.formats.names import located
from faltung._files.formats.reading import reading
from faltung._files.sink import Sink, sink_for

_STRUCTURE = re.compile(r"SIMPLE|XTENSION|BITPIX|NAXIS\d*|EXTEND|BLOCKED|GROUPS|PCOUNT|GCOUNT")
_REST = "the other HDUs"
_TABLES = "the HDUs with the tables of its world coordinates"
_IDENTITY = ("EXTNAME", "EXTVER")
# These say nothing that another format would miss.
_BOOKKEEPING = (*_IDENTITY, *fits_coding.KEYWORDS, "CHECKSUM", "DATASUM", "DATAMIN", "DATAMAX", "")


class _Image(NamedTuple):
    file: File
    number: int
    header: Any
    tiling: Tiling | None

    @property
    def hdu(self) -> Hdu:
        return self.file.hdus[self.number]

    @property
    def was_primary(self) -> bool:
        """Before it was tile-compressed, which put an empty HDU in front of it."""
        return self.number == 1 and "ZSIMPLE" in self.hdu.header and not _holds_anything(self.file.hdus[0])


class _Place(NamedTuple):
    """Of the result, in the file to write."""

    file: File | None  # which has the HDUs around it
    before: list[Hdu]
    after: list[Hdu]
    is_primary: bool
    identity: dict[str, Any] | None = None  # None keeps the source's
    is_new: bool = False  # the file, which takes only the source's primary header


@contextmanager
def read(path: Path) -> Iterator[Contents]:
    name, member = located(path)
    with fits_hdus.opened(name) as file:
        number = _chosen(file, member)
        hdu = file.hdus[number]
        fits_checksums.check(file.plain, hdu)
        if hdu.is_tiled:
            header, samples, tiling = fits_tiles.read(path, file, number)
        else:
            header, tiling = hdu.header, None
            samples = np.memmap(file.plain, fits_coding.stored_type(header), "r", hdu.data, hdu.shape)
        others = [each for each in file.hdus if each is not hdu and _holds_anything(each)]
        metadata = {
            "world coordinates": fits_wcs.is_in(header),
            _TABLES: _tables(file, header),
            "header keywords": _has_keywords(header),
            _REST: others and not member,
        }
        yield Contents(
            letters=fits_wcs.letters(header, hdu.shape),
            details={"fits": _Image(file, number, header, tiling)},
            metadata=[what for what, is_there in metadata.items() if is_there],
            **fits_coding.declared(samples, header),
        )


def _chosen(file: File, member: str) -> int:
    images = [label for label in file.images if fits_hdus.parted(label)[0] not in fits_wcs.DISTORTIONS]
    number = file.find(member or members.only(file.path, images))
    if number is None or file.labels[number] not in file.images:
        cause = f"it has no HDU {member}" if number is None else f"its HDU {member} holds no image"
        raise members.no_choice(cause, file.path, images)
    return number


def _tables(file: File, header: Any) -> set[bytes]:
    """The HDUs of the file that the header's world coordinates refer to."""
    names = fits_wcs.tables(header)
    return {file.bytes_of(hdu) for hdu in file.hdus if hdu.name in names}


def _holds_anything(hdu: Hdu) -> bool:
    return hdu.end > hdu.data or _has_keywords(hdu.header)


def _has_keywords(header: Any) -> bool:
    return any(not (key in _BOOKKEEPING or _STRUCTURE.fullmatch(key)) for key in header)


def name_of(path: Path, member: str) -> str:
    with fits_hdus.opened(path) as file:
        return file.labels[_chosen(file, member)]


def holds(path: Path, member: str) -> bool:
    with reading(path), fits_hdus.opened(path) as file:
        return file.find(member) is not None


@contextmanager
def write(path: Path, wanted: Wanted) -> Iterator[Sink]:
    image, storage = wanted.source.details.get("fits"), fits_coding.storage(wanted)
    tiling = _tiling(path, image)
    if tiling:
        limits.check_at_once("a tile-compressed result", wanted.shape, storage.dtype)
    limits.check_room(path.parent, wanted.shape, storage.dtype)
    with ExitStack() as stack:
        stack.enter_context(fits_hdus.quietly())
        place = _place(wanted.folder / path.name, wanted, stack, is_tiled=bool(tiling))
        cards, warnings = _cards(wanted, storage, place)
        sink = partial(
            sink_for,
            scaling=storage.scaling,
            missing=storage.marker,
            kept=_kept(wanted, image, place) if image else (),
            left_behind=_alike(image) if image and wanted.has_new_grid and not wanted.member else (),
            warnings=warnings,
        )
        file = stack.enter_context(fits_hdus.created(path))
        if place.file and place.before:
            _copy_primary(place.file, file, extensions=len(place.before) + len(place.after))
            place.file.copy(place.before[1:], file)
        elif tiling or not place.is_primary:
            file.write(fits.PrimaryHDU().header.tostring().encode())
        if tiling:
            samples = limits.scratch(path.parent, wanted.shape, storage.stored_type.name)
            yield sink(storage.view(samples))
            storage.update_range(cards, samples)
            as_primary = place.is_primary or (image and not wanted.member and "ZSIMPLE" in image.hdu.header)
            algorithm = fits_tiles.write(file, samples, cards, tiling, bool(as_primary))
            if image and image.tiling and (tiling.is_lossy or algorithm != tiling.algorithm):
                warnings.append(
                    f"compressed with {algorithm} and no loss, unlike the input's {tiling.algorithm}"
                )
        else:
            header = header_of(*_structure(wanted, storage, place.is_primary), *cards.cards)
            with _mapped(file, header, wanted.shape, storage) as samples:
                yield sink(storage.view(samples))
        if place.file:
            place.file.copy(place.after, file)


def _kept(wanted: Wanted, image: _Image, place: _Place) -> list[str]:
    file = None if place.is_new else place.file
    is_there = {
        _REST: file and file.path.samefile(image.file.path),
        _TABLES: file and _tables(file, image.header) >= _tables(image.file, image.header),
    }
    return [each for each in wanted.source.metadata if is_there.get(each, True)]


def _alike(image: _Image) -> list[str]:
    """The file's other images of the same shape."""
    others = (
        pair for pair in zip(image.file.labels, image.file.hdus, strict=True) if pair[1] is not image.hdu
    )
    return [label for label, hdu in others if hdu.is_image and hdu.shape == image.hdu.shape]


def _copy_primary(source: File, file: IO[bytes], extensions: int) -> None:
    """Its header may count the extensions."""
    hdu = source.hdus[0]
    if "NEXTEND" not in hdu.header or extensions == len(source.hdus) - 1:
        source.copy([hdu], file)
        return
    with reading(source.path):
        fits_checksums.check(source.plain, hdu)  # a new checksum would hide any damage
    header = header_of(*map(copy, hdu.header.cards))
    header["NEXTEND"] = extensions
    fits_checksums.update(header, fits_hdus.blocks(source.plain, hdu.data, hdu.end))
    file.write(header.tostring().encode())
    file.writelines(fits_hdus.blocks(source.plain, hdu.data, hdu.end))


def _tiling(path: Path, image: _Image | None) -> Tiling | None:
    """The source's, unless the names ask to pack or to unpack."""
    own = image and image.tiling
    if path.suffix.lower() == ".fz":
        return own or Tiling()
    return None if image and image.file.path.suffix.lower() == ".fz" else own


def _place(target: Path, wanted: Wanted, stack: ExitStack, is_tiled: bool) -> _Place:
    """Without a name it takes the source's place among the source's HDUs."""
    image, member = wanted.source.details.get("fits"), wanted.member
    if image and image.was_primary and not (member or is_tiled):
        return _Place(image.file, [], image.file.hdus[2:], is_primary=True)
    if not member:
        return _instead_of(image.file, image.number) if image else _Place(None, [], [], is_primary=True)
    if target.exists():
        with reading(target):
            file = stack.enter_context(fits_hdus.opened(target))
            number = file.find(member)
        if number is not None:
            hdu = file.hdus[number]
            if not hdu.is_image:
                raise ValueError(f"{target / member} is no image; --force does not replace those")
            identity = {key: hdu.header[key] for key in _IDENTITY if key in hdu.header}
            return _instead_of(file, number)._replace(identity=identity)
        place = _Place(file, file.hdus, [], is_primary=False)
    elif member.upper() in ("0", "PRIMARY"):
        return _Place(None, [], [], is_primary=True, identity={})
    elif image and image.file.hdus[0].end == image.file.hdus[0].data:  # a header that speaks for all the HDUs
        place = _Place(image.file, image.file.hdus[:1], [], is_primary=False, is_new=True)
    else:
        place = _Place(None, [], [], is_primary=False)
    if not member.isdecimal():
        if not (member.isascii() and member.isprintable()):
            raise ValueError(f"{member!r} cannot name an HDU; it takes ASCII")
        given = zip(_IDENTITY, fits_hdus.parted(member), strict=True)
        return place._replace(identity={key: value for key, value in given if value is not None})
    if int(member) != (following := len(place.before) or 1):
        raise ValueError(f"{target} has no HDU {member}; a new one takes a name, or the number {following}")
    return place._replace(identity={})


def _instead_of(file: File, number: int) -> _Place:
    return _Place(file, file.hdus[:number], file.hdus[number + 1 :], is_primary=number == 0)


def _cards(wanted: Wanted, storage: Storage, place: _Place) -> tuple[Any, list[str]]:
    """All but those of the HDU's structure. With warnings."""
    image, warnings = wanted.source.details.get("fits"), []
    own = image.header.cards if image else []
    cards = header_of(*(copy(card) for card in own if not _STRUCTURE.fullmatch(card.keyword)))
    if place.identity is not None:
        for key in _IDENTITY:
            cards.remove(key, ignore_missing=True, remove_all=True)
        cards.update(place.identity)
    storage.declare(cards)
    if image and wanted.has_new_grid:
        fits_wcs.inherit(cards, image.file.hdus[0].header)
    if dropped := fits_wcs.move(cards, wanted):
        warnings.append(f"dropped the keywords that name pixels of the old grid: {', '.join(dropped)}")
    return cards, warnings


def _structure(wanted: Wanted, storage: Storage, is_primary: bool) -> list[tuple[str, Any, str]]:
    """The first cards, with the source's comments."""
    lengths = {f"NAXIS{n}": int(length) for n, length in enumerate(reversed(wanted.shape), 1)}
    array = {"BITPIX": storage.bitpix, "NAXIS": len(lengths), **lengths}
    if is_primary:
        values: dict[str, Any] = {"SIMPLE": True, **array, "EXTEND": True}
    else:
        values = {"XTENSION": "IMAGE", **array, "PCOUNT": 0, "GCOUNT": 1}
    like = image.header if (image := wanted.source.details.get("fits")) else fits.Header()
    return [(key, value, like.comments[key] if key in like else "") for key, value in values.items()]


@contextmanager
def _mapped(file: IO[bytes], header: Any, shape: tuple[int, ...], storage: Storage) -> Iterator[Any]:
    """The samples of an HDU at the end of the file. Its header is written last, since it sums them up."""
    start = file.tell()
    data = start + len(header.tostring())
    end = data + -(-limits.size_in_bytes(shape, storage.dtype) // RECORD) * RECORD
    file.truncate(end)
    limits.reserve(file, end)
    samples = np.memmap(file, storage.stored_type, "r+", data, shape)
    yield samples
    samples.flush()
    storage.update_range(header, samples)
    fits_checksums.update(header, fits_hdus.blocks(file, data, end))
    file.seek(start)
    file.write(header.tostring().encode())
    file.seek(end)
