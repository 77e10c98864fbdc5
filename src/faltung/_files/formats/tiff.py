"""TIFF pictures and stacks, ImageJ's and OME's included, through tifffile and memory maps."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from faltung._files import limits
from faltung._files.contents import Contents, Wanted
from faltung._files.formats import library
from faltung._files.sink import Sink, sink_for

_ORIENTATION_TAG = 274
_ALIGNMENT = 64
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
_IMAGEJ_TYPES = ("uint8", "uint16", "int16", "float32")
# What tifffile works out from the array that it writes.
_IMAGEJ_DERIVED = (
    "ImageJ",
    "images",
    "channels",
    "slices",
    "frames",
    "hyperstack",
    "Labels",
    "Overlays",
    "ROI",
)
# The entries of ImageJ's and OME's metadata that give the distance between samples, with their axes.
_SPACINGS = {"spacing": "Z", "finterval": "T", "TimeIncrement": "T", **{f"PhysicalSize{a}": a for a in "ZYX"}}


@contextmanager
def read(path: Path) -> Iterator[Contents]:
    with ExitStack() as stack:
        stack.enter_context(_damage_raises())
        file = stack.enter_context(tifffile.TiffFile(path))
        if len(file.series) > 1 and file.is_shaped:  # a stack that was written page by page
            file = stack.enter_context(tifffile.TiffFile(path, is_shaped=False))
        if len(file.series) != 1:
            raise ValueError(f"it holds {len(file.series)} unlike images or stacks; it takes one")
        (series,) = file.series
        page = series.keyframe
        if page.photometric == PHOTOMETRIC.PALETTE and not file.is_imagej:
            raise ValueError("its pixels are indices into a palette; it takes grey levels or colours")
        alpha = page.extrasamples[-1:] in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
        contents = Contents(_samples(path, file, series), series.axes, alpha, details=_details(file, page))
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


def _samples(path: Path, file: Any, series: Any) -> Any:
    limits.check_samples("it", series.shape)
    if series.dataoffset is not None:
        limits.check_present(series.dataoffset + series.nbytes, path.stat().st_size)
        return np.memmap(path, file.byteorder + series.dtype.char, "r", series.dataoffset, series.shape)
    page = series.keyframe
    if page.compression not in _WITHOUT_CODECS:
        library("imagecodecs", f"TIFF with {page.compression.name} compression")
    limits.check_at_once("a strip or tile", page.chunks, series.dtype)
    return series.asarray(out=limits.scratch(tempfile.gettempdir(), series.shape, series.dtype))


def _details(file: Any, page: Any) -> dict[str, Any]:
    metadata: dict[str, Any] = {}
    if file.is_ome:
        image = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
        pixels = image["Pixels"]
        metadata = {name: pixels[name] for name in pixels if name.startswith(tuple(_SPACINGS))}
        channels = pixels.get("Channel")
        if isinstance(channels, list) and all("Name" in channel for channel in channels):
            metadata["Channel"] = {"Name": [str(channel["Name"]) for channel in channels]}
    elif file.is_imagej:
        metadata = {
            name: value for name, value in file.imagej_metadata.items() if name not in _IMAGEJ_DERIVED
        }
    elif file.is_shaped:
        metadata = {name: value for name, value in file.shaped_metadata[0].items() if name != "shape"}
    decoded_to_rgb = page.photometric == PHOTOMETRIC.YCBCR
    keywords = {
        "ome": file.is_ome,
        "imagej": file.is_imagej and not file.is_ome,
        "metadata": metadata,
        "photometric": PHOTOMETRIC.RGB if decoded_to_rgb else page.photometric,
        "colormap": page.colormap,
        "extrasamples": page.extrasamples or None,
        "resolutionunit": page.resolutionunit,
        "resolution": page.resolution,
        "compression": page.compression if page.compression in _KEPT_COMPRESSIONS else None,
    }
    return {
        "tiff": keywords,
        "orientation": page.tags.valueof(_ORIENTATION_TAG),
        "icc_profile": page.iccprofile,
        "cmyk": page.photometric == PHOTOMETRIC.SEPARATED,
    }


@contextmanager
def write(path: Path, wanted: Wanted) -> Iterator[Sink]:
    if len(wanted.shape) < 2 or wanted.dtype == "bool":
        raise ValueError(
            f"TIFF cannot hold {wanted.dtype} of shape {wanted.shape}; it takes planes of numbers"
        )
    limits.check_room(path.parent, wanted.shape, wanted.dtype)
    keywords = _keywords(wanted)
    # tifffile ignores an error in closing a file that it opened, and that is when the last bytes are written.
    with path.open("wb+") as file:
        if keywords.get("compression") is None:
            offset, size = tifffile.imwrite(  # type: ignore[misc]
                file, shape=wanted.shape, dtype=wanted.dtype, align=_ALIGNMENT, returnoffset=True, **keywords
            )
            limits.reserve(file, offset + size)
            array = np.memmap(file, wanted.dtype, "r+", offset, wanted.shape)
            yield sink_for(array)
            array.flush()
        else:
            array = limits.scratch(path.parent, wanted.shape, wanted.dtype)
            yield sink_for(array)
            tifffile.imwrite(file, array, **keywords)


def _keywords(wanted: Wanted) -> dict[str, Any]:
    source = wanted.source
    keywords = dict(source.details.get("tiff") or _from_another_format(source))
    if keywords.get("imagej") and wanted.dtype not in _IMAGEJ_TYPES:
        raise ValueError(
            f"an ImageJ TIFF cannot hold {wanted.dtype}; --dtype takes {', '.join(_IMAGEJ_TYPES)}"
        )
    if keywords.get("colormap") is not None and wanted.dtype != source.samples.dtype.name:
        keywords |= {"colormap": None, "photometric": PHOTOMETRIC.MINISBLACK}
    if "S" in source.letters:
        keywords["planarconfig"] = "contig" if source.letters.endswith("S") else "separate"
    if resolution := keywords.get("resolution"):
        keywords["resolution"] = (
            resolution[0] / wanted.step_along("X"),
            resolution[1] / wanted.step_along("Y"),
        )
    keywords["metadata"] = {
        name: value * wanted.step_along(_SPACINGS[name]) if name in _SPACINGS else value
        for name, value in keywords.get("metadata", {}).items()
    }
    if "YX" in source.letters:
        keywords["metadata"]["axes"] = source.letters
    if orientation := source.details.get("orientation"):
        keywords["extratags"] = [(_ORIENTATION_TAG, "H", 1, int(orientation), False)]
    return keywords | {"iccprofile": source.details.get("icc_profile")}


def _from_another_format(source: Contents) -> dict[str, Any]:
    colours = source.without_alpha.shape[-1] if source.letters.endswith("S") else 1
    photometric = "separated" if source.details.get("cmyk") else "rgb" if colours >= 3 else "minisblack"
    keywords = {"photometric": photometric, "extrasamples": ["unassalpha"] if source.alpha else None}
    dpi = source.details.get("dpi")
    return keywords | ({"resolution": tuple(map(float, dpi)), "resolutionunit": "inch"} if dpi else {})
