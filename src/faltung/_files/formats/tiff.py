"""TIFF pictures and stacks, through tifffile and memory maps: the pages, and what their samples stand for."""

import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, FILETYPE, PHOTOMETRIC

from faltung._files import limits
from faltung._files.coding import Scaling
from faltung._files.contents import Contents, Wanted
from faltung._files.formats import appearance, geotiff, microscopy, tiff_tags
from faltung._files.formats.reading import library
from faltung._files.sink import Levels, Sink, sink_for

_ALIGNMENT = 64
# Offsets have 32 bits, except in BigTIFF. Some room is left for metadata.
_MOST_CLASSIC_BYTES = 2**32 - 2**25
_MOST_TAG_BYTES_PER_PAGE = 512
_WITHOUT_CODECS = (
    COMPRESSION.NONE,
    COMPRESSION.ADOBE_DEFLATE,
    COMPRESSION.DEFLATE,
    COMPRESSION.LZMA,
    COMPRESSION.PACKBITS,
)
_KEPT_COMPRESSIONS = (
    COMPRESSION.ADOBE_DEFLATE,
    COMPRESSION.DEFLATE,
    COMPRESSION.LZMA,
    COMPRESSION.LZW,
    COMPRESSION.ZSTD,
)
_JPEGS = (COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_GREYS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE)
# Sums of these samples would mean nothing.
_NOT_SHADES = {
    PHOTOMETRIC.PALETTE: "indices into a palette",
    PHOTOMETRIC.CFA: "a camera's colour mosaic",
    PHOTOMETRIC.CIELAB: "CIELAB, with signed and unsigned channels",
    PHOTOMETRIC.LOGL: "logarithms",
    PHOTOMETRIC.LOGLUV: "logarithms",
}
# The defaults of YCbCrCoefficients and ReferenceBlackWhite, as numerators and denominators.
_LUMA = (299, 1000, 587, 1000, 114, 1000)
_BLACK_AND_WHITE = (0, 1, 255, 1, 128, 1, 255, 1, 128, 1, 255, 1)


@contextmanager
def read(path: Path) -> Iterator[Contents]:
    with ExitStack() as stack:
        stack.enter_context(_damage_raises())
        file = stack.enter_context(tifffile.TiffFile(path))
        if len(file.series) > 1 and file.is_shaped:  # a stack that was written page by page
            file = stack.enter_context(tifffile.TiffFile(path, is_shaped=False))
        masks = [each for each in file.series if each.keyframe.is_mask]
        images = [each for each in file.series if each not in masks] or file.series
        images = [each for each in images if not each.keyframe.is_reduced] or images
        if len(images) != 1:
            raise ValueError(f"it holds {len(images)} unlike images or stacks; it takes one")
        (series,) = images
        contents = _contents(file, series)
        other_pages = len(file.pages) - series.size // series.keyframe.size
        for mask in masks:
            if mask is not series and not mask.keyframe.is_reduced:
                contents, other_pages = replace(contents, valid=_valid(mask, series)), other_pages - len(mask)
        if contents.valid is None and os.path.isfile(beside := f"{path}.msk"):
            mask = stack.enter_context(tifffile.TiffFile(beside)).series[0]
            contents = replace(contents, valid=_valid(mask, series))
        if series.keyframe.subifds or other_pages > 0:
            contents = replace(contents, metadata=[*contents.metadata, "overviews or other pages"])
    yield contents


@contextmanager
def _damage_raises() -> Iterator[None]:
    """tifffile reads a truncated stack as a shorter one, and says so only in its log."""
    errors = []

    def noted(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            errors.append(record.getMessage())
        return False

    tifffile.logger().addFilter(noted)
    try:
        yield
    finally:
        tifffile.logger().removeFilter(noted)
        if errors:
            raise ValueError(f"it is truncated or damaged ({errors[0]})")


def _contents(file: Any, series: Any) -> Contents:
    page = series.keyframe
    photometric = page.photometric if "PhotometricInterpretation" in page.tags else PHOTOMETRIC.MINISBLACK
    if photometric in _NOT_SHADES and series.dtype.kind in "bu" and not file.is_imagej:
        raise ValueError(f"its pixels are {_NOT_SHADES[photometric]}; it takes grey levels or colours")
    if any(each in _ALPHAS for each in page.extrasamples[:-1]):
        raise ValueError("it has channels after its alpha; it takes alpha as the last")
    alpha = any(each in _ALPHAS for each in page.extrasamples)
    is_narrow = isinstance(page.bitspersample, int) and page.bitspersample < 8 * series.dtype.itemsize
    bits = page.bitspersample if is_narrow and series.dtype.kind in "bu" else None
    missing = geotiff.missing(page)
    samples = _samples(series)
    if photometric == PHOTOMETRIC.YCBCR:
        is_decoded = page.compression in _JPEGS and page.planarconfig == 1 and not page.extrasamples
        samples, photometric = samples if is_decoded else _as_rgb(samples, series), PHOTOMETRIC.RGB
    scaling = geotiff.scaling(series, alpha) or microscopy.scaling(file, series)
    # To ImageJ white as zero is a way to show measurements, and tifffile stores boolean masks so.
    is_shade = series.dtype.kind == "u" and series.dtype.itemsize <= 2 and not (file.is_imagej or scaling)
    if photometric == PHOTOMETRIC.MINISWHITE and is_shade:
        scaling = Scaling(-1, 2**page.bitspersample - 1, series.dtype.name)
    details, names = tiff_tags.read(series)
    metadata, own_names, lost_names = microscopy.read(file, series)
    details |= {
        "cmyk": photometric == PHOTOMETRIC.SEPARATED,
        "inverted": photometric == PHOTOMETRIC.MINISWHITE and not is_shade,
        "other_channels": _other_channels(page, photometric, alpha),
        "tiff_names": [*details["tiff_names"], *own_names],
        "tiff": {
            **metadata,
            "photometric": photometric,
            "extrasamples": page.extrasamples or None,
            "compression": page.compression if page.compression in _KEPT_COMPRESSIONS else None,
        },
    }
    names = [*appearance.names(details), *details["tiff_names"], *lost_names, *names]
    return Contents(
        samples,
        series.axes,
        alpha,
        details=details,
        metadata=names + ["bit depth"] * (bits is not None) + ["lookup table"] * microscopy.has_colours(page),
        scaling=scaling,
        missing=missing,
        bits=bits,
        premultiplied=EXTRASAMPLE.ASSOCALPHA in page.extrasamples,
    )


def _other_channels(page: Any, photometric: Any, alpha: bool) -> str | None:
    if photometric not in (*_GREYS, PHOTOMETRIC.RGB, PHOTOMETRIC.SEPARATED):
        return f"{getattr(photometric, 'name', photometric)} colour"
    if page.extrasamples and not alpha and page.samplesperpixel != 3:
        return f"{page.samplesperpixel} bands, of which the last is no alpha"
    return None


def _samples(series: Any) -> Any:
    limits.check_samples("it", series.shape)
    page = series.keyframe
    if series.dataoffset is not None:
        file = page.parent
        limits.check_present(series.dataoffset + series.nbytes, file.filehandle.size)
        dtype = file.byteorder + series.dtype.char
        return np.memmap(file.filehandle.path, dtype, "r", series.dataoffset, series.shape)
    if page.compression not in _WITHOUT_CODECS:
        library("imagecodecs", f"TIFF with {getattr(page.compression, 'name', 'unknown')} compression")
    if page.bitspersample not in (1, 8, 16, 32, 64, 128) and not isinstance(page.bitspersample, tuple):
        library("imagecodecs", f"TIFF with {page.bitspersample} bits a sample")
    limits.check_at_once("a strip or tile", page.chunks, series.dtype)
    # tifffile would make up what is not there.
    for each in series:
        if each is None:
            raise ValueError("some of its planes are missing, or are in files that are")
        if page.compression != COMPRESSION.NONE:
            ends = map(sum, zip(each.dataoffsets, each.databytecounts, strict=False))
            limits.check_present(max(ends, default=0), each.parent.filehandle.size)
        if page.compression == COMPRESSION.LERC and series.dtype.kind == "f":
            decode = library("imagecodecs", "LERC").lerc_decode
            segments = each.parent.filehandle.read_segments(each.dataoffsets, each.databytecounts)
            if any(segment and decode(segment, masks=True)[1] is not None for segment, _ in segments):
                raise ValueError("its LERC compression masks missing data; it takes another compression")
    return series.asarray(out=limits.scratch(tempfile.gettempdir(), series.shape, series.dtype))


def _valid(mask: Any, series: Any) -> Any:
    """GDAL's mask, which is one for all bands."""
    shape = [1 if letter == "S" else length for letter, length in zip(series.axes, series.shape, strict=True)]
    if mask.size != prod(shape):
        raise ValueError(f"its mask has shape {mask.shape}; it takes one value for each pixel")
    return _samples(mask).reshape(shape)


def _as_rgb(samples: Any, series: Any) -> Any:
    page = series.keyframe
    if page.bitspersample != 8 or page.samplesperpixel != 3:
        raise ValueError("its pixels are YCbCr, and not three bytes each; it takes those, or RGB")
    luma, ends = page.tags.valueof(529, _LUMA), page.tags.valueof(532, _BLACK_AND_WHITE)
    red, green, blue = np.divide(luma[::2], luma[1::2])
    black, white = np.divide(ends[::2], ends[1::2]).reshape(3, 2).T
    to_rgb = np.array([[1, 0, 2 - 2 * red], [0, 0, 0], [1, 2 - 2 * blue, 0]])
    to_rgb[1] = ([1, 0, 0] - red * to_rgb[0] - blue * to_rgb[2]) / green
    to_rgb *= [255, 127, 127] / (white - black)
    colours = limits.scratch(tempfile.gettempdir(), samples.shape, np.uint8)
    source, target = (np.moveaxis(each, series.axes.index("S"), -1) for each in (samples, colours))
    for row in np.ndindex(source.shape[:-2]):
        target[row] = np.rint((source[row] - black) @ to_rgb.T).clip(0, 255)
    return colours


@contextmanager
def write(path: Path, wanted: Wanted) -> Iterator[Sink]:
    dtype, declared = _coding(wanted)
    if len(wanted.shape) < 2 or dtype == "bool":
        raise ValueError(f"TIFF cannot hold {dtype} of shape {wanted.shape}; it takes planes of numbers")
    limits.check_room(path.parent, wanted.shape, dtype)
    keywords = _keywords(wanted, dtype, declared)
    if wanted.source.valid is not None and "tiff" in wanted.source.details:
        declared["valid"] = limits.scratch(path.parent, wanted.shape, bool)
    is_mapped = not (keywords.get("compression") or keywords.get("bitspersample") or "valid" in declared)
    flavour = {name: keywords.pop(name, None) for name in ("ome", "imagej")}
    # Compression can also make data longer.
    size = limits.size_in_bytes(wanted.shape, dtype) * (1 if is_mapped else 2)
    planes = wanted.shape[: -2 - ("S" in wanted.source.letters)]
    is_big = size + _MOST_TAG_BYTES_PER_PAGE * prod(planes) > _MOST_CLASSIC_BYTES
    if is_big and flavour["imagej"]:  # which reads no BigTIFF, but finds the planes after the first by itself
        keywords |= {"compression": None, "truncate": True}
        is_big, is_mapped = False, True
    # tifffile ignores an error in closing a file that it opened, and that is when the last bytes are written.
    with path.open("wb+") as file:
        if is_mapped:
            with tifffile.TiffWriter(file, bigtiff=is_big, **flavour) as writer:
                offset, size = writer.write(  # type: ignore[misc]
                    shape=wanted.shape, dtype=dtype, align=_ALIGNMENT, returnoffset=True, **keywords
                )
            limits.reserve(file, offset + size)
            array = np.memmap(file, dtype, "r+", offset, wanted.shape)
            yield sink_for(array, **declared)
            array.flush()
            return
        array = limits.scratch(path.parent, wanted.shape, dtype)
        yield sink_for(array, **declared)
        with tifffile.TiffWriter(file, bigtiff=is_big, **flavour) as writer:
            rows = _rows(array, wanted.source.letters, keywords.get("bitspersample"))
            writer.write(
                array if keywords["compression"] else rows, shape=array.shape, dtype=dtype, **keywords
            )
            if "valid" in declared:
                valid = declared["valid"].all(wanted.source.axes_among("S"))
                writer.write(valid, subfiletype=FILETYPE.MASK, compression="zlib", metadata=None)


def _rows(array: Any, letters: str, bits: int | None) -> Iterator[bytes]:
    """tifffile would write an uncompressed array through NumPy, which misses a short write."""
    for row in array.reshape(-1, prod(array.shape[-2 if letters.endswith("S") else -1 :])):
        if bits:  # imagecodecs packs only from 2026.3 on
            wide = row.astype(row.dtype.newbyteorder(">"))[:, None].view(np.uint8)
            row = np.packbits(np.unpackbits(wide, 1)[:, -bits:])
        yield row.tobytes()


def _coding(wanted: Wanted) -> tuple[str, dict[str, Any]]:
    """The type to store, and fields of the sink. Without `--dtype`, samples mean what the source's did."""
    source, own = wanted.source, wanted.source.samples.dtype.name
    kept = [*appearance.KEPT, "pixel aspect", *source.details.get("tiff_names", ())]
    dtype = wanted.dtype
    declared: dict[str, Any] = {"kept": kept}
    if "tiff" in source.details and (wanted.asked_dtype is None or (dtype == own and not source.bits)):
        dtype = own
        kept += ["bit depth", "lookup table"]
        declared |= {"scaling": source.scaling, "premultiplied": source.premultiplied}
        if source.bits == 1:
            dtype, declared["scaling"] = "uint8", Scaling(1 / 255, 0)
        elif source.bits:
            declared["levels"] = Levels(0, 2**source.bits - 1)
    is_masked = source.missing is None and "tiff" in source.details
    return dtype, declared | {"missing": None if is_masked else wanted.missing(dtype)}


def _keywords(wanted: Wanted, dtype: str, declared: dict[str, Any]) -> dict[str, Any]:
    source = wanted.source
    keywords = dict(source.details.get("tiff") or _from_another_format(source))
    is_as_stored = "scaling" in declared
    keywords |= microscopy.keywords(wanted, dtype, is_as_stored) | tiff_tags.keywords(wanted)
    keywords["extratags"] += geotiff.tags(wanted, declared["missing"], is_as_stored)
    if "levels" in declared:  # tifffile compresses whole bytes only
        keywords |= {"bitspersample": source.bits, "compression": None, "rowsperstrip": 1}
    if not is_as_stored:
        if keywords["photometric"] in _GREYS and not source.details.get("inverted"):
            keywords |= {"colormap": None, "photometric": PHOTOMETRIC.MINISBLACK}
        if source.premultiplied:
            keywords["extrasamples"] = (*keywords["extrasamples"][:-1], EXTRASAMPLE.UNASSALPHA)
    if "S" in source.letters:
        keywords["planarconfig"] = "contig" if source.letters.endswith("S") else "separate"
    return keywords


def _from_another_format(source: Contents) -> dict[str, Any]:
    colours = source.without_alpha.shape[-1] if source.letters.endswith("S") else 1
    photometric = "separated" if source.details.get("cmyk") else "rgb" if colours >= 3 else "minisblack"
    return {"photometric": photometric, "extrasamples": ["unassalpha"] if source.alpha else None}
