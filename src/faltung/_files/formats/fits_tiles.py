"""Tile-compressed images, as fpack writes them. Results are compressed without loss."""

import io
from pathlib import Path
from typing import IO, Any, NamedTuple

from astropy.io import fits

from faltung._files import limits
from faltung._files.formats import fits_checksums
from faltung._files.formats.fits_hdus import File, blocks, header_of
from faltung._files.formats.reading import Lazy

_FOR_ANY_TYPE = ("GZIP_1", "GZIP_2", "NOCOMPRESS")
_MOST_PLIO_LEVELS = 2**24


class Tiling(NamedTuple):
    algorithm: str = "RICE_1"
    tile: tuple[int, ...] | None = None  # a row, by default
    shape: tuple[int, ...] | None = None  # of the image that had it
    is_lossy: bool = False


def read(path: Path, file: File, index: int) -> tuple[Any, Any, Tiling | None]:
    """The header of the image, and its samples as they are stored."""
    file.plain.seek(0)
    hdu = fits.open(file.plain, memmap=False, do_not_scale_image_data=True)[index]
    tile = tuple(map(int, hdu.tile_shape))
    samples = Lazy(path, hdu.section)
    samples.chunks = tile
    limits.check_at_once("a tile", tile, samples.dtype)
    table = file.hdus[index].header
    settings = {table[key]: table.get(f"ZVAL{key[5:]}") for key in table["ZNAME*"]}
    is_lossy = "ZSCALE" in table["TTYPE*"].values() or bool(settings.get("SCALE"))
    algorithm = table["ZCMPTYPE"].replace("RICE_ONE", "RICE_1")
    header = hdu.header
    for key in ("CHECKSUM", "DATASUM"):  # the result has them if either the image or its table had
        if key in table:
            header.setdefault(key, "")
    return header, samples, Tiling(algorithm, tile, samples.shape, is_lossy)


def write(file: IO[bytes], samples: Any, cards: Any, like: Tiling, as_primary: bool) -> str:
    """Returns the algorithm. `cards` go in as they are, which astropy would not let them."""
    algorithm = _lossless(like, samples)
    tile = like.tile and tuple(map(min, like.tile, samples.shape))
    image = fits.CompImageHDU(samples, compression_type=algorithm, tile_shape=tile, quantize_level=0)
    packed = io.BytesIO()
    fits.HDUList([fits.PrimaryHDU(), image]).writeto(packed)
    end = packed.tell()
    packed.seek(0)
    fits.Header.fromfile(packed)
    header = fits.Header.fromfile(packed)
    start = packed.tell()
    if as_primary:  # which tells funpack where it belongs
        header.insert("ZBITPIX", ("ZSIMPLE", True))
    for key in ["ZTENSION", "ZPCOUNT", "ZGCOUNT"] * as_primary + ["EXTNAME"] * ("EXTNAME" in cards):
        header.remove(key, ignore_missing=True)
    header = header_of(*header.cards, *cards.cards)
    fits_checksums.update(header, blocks(packed, start, end))
    file.write(header.tostring().encode())
    file.writelines(blocks(packed, start, end))
    return algorithm


def _lossless(like: Tiling, samples: Any) -> str:
    """The source's algorithm, where it holds these samples exactly."""
    if like.algorithm in _FOR_ANY_TYPE:
        return like.algorithm
    if samples.dtype.kind == "f" or samples.dtype.itemsize == 8:
        return "GZIP_2"
    if like.algorithm == "PLIO_1" and 0 <= samples.min() <= samples.max() < _MOST_PLIO_LEVELS:
        return like.algorithm
    # It overflows on wide integers, and takes no tile with a side under 4, as a new shape may leave.
    if like.algorithm == "HCOMPRESS_1" and samples.dtype.itemsize <= 2 and samples.shape == like.shape:
        return like.algorithm
    return "RICE_1"
