"""PNG and JPEG, through imageio. Pixels stay in stored order, under the same orientation tag."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import imageio.v3 as imageio
import numpy as np
from PIL import Image

from faltung._files import limits
from faltung._files.contents import Contents, Wanted
from faltung._files.formats import library
from faltung._files.sink import Sink, sink_for

_ORIENTATION_TAG = 274
_JPEG_QUALITY = 95
# Pillow would read these with 8 bits, and cannot write them.
_DEEP_COLOUR = ("RGB;16B", "RGBA;16B", "LA;16B")
_WITH_ALPHA = {"1": "LA", "L": "LA", "P": "RGBA", "RGB": "RGBA"}


@contextmanager
def read(path: Path) -> Iterator[Contents]:
    with warnings.catch_warnings():
        # Pillow refuses a header that claims twice as many pixels as it warns of.
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        with Image.open(path, formats=("PNG", "JPEG")) as header:
            if header.format == "PNG" and getattr(header, "n_frames", 1) > 1:
                raise ValueError("it is an animation; it takes a single picture")
            is_deep = header.tile[0][3] in _DEEP_COLOUR
            mode, details = _mode(header), _details(header)
        if is_deep:
            pixels = library("imagecodecs", "16-bit colour PNG").png_decode(path.read_bytes())
        else:
            pixels = imageio.imread(path, plugin="pillow", index=0, mode=mode)
    alpha = pixels.ndim == 3 and pixels.shape[2] in (2, 4) and not details["cmyk"]
    yield Contents(pixels, "YXS"[: pixels.ndim], alpha, details=details)


def _mode(header: Any) -> str | None:
    """The mode to convert to: sums of palette indices or of single bits would mean nothing."""
    if "transparency" in header.info:
        return _WITH_ALPHA.get(header.mode)
    return {"1": "L", "P": "RGB"}.get(header.mode)


def _details(header: Any) -> dict[str, Any]:
    details = {name: header.info.get(name) for name in ("exif", "icc_profile", "dpi")}
    exif = Image.Exif()
    exif.load(details["exif"] or b"")
    return details | {"orientation": exif.get(_ORIENTATION_TAG), "cmyk": header.mode == "CMYK"}


@contextmanager
def write(path: Path, wanted: Wanted) -> Iterator[Sink]:
    is_png = path.suffix.lower() == ".png"
    _check_fits("PNG" if is_png else "JPEG", wanted)
    pixels = np.empty(wanted.shape, wanted.dtype)
    yield sink_for(pixels)
    if pixels.shape[2:] == (1,):
        pixels = pixels[..., 0]
    if pixels.ndim == 3 and pixels.itemsize == 2:
        path.write_bytes(library("imagecodecs", "16-bit colour PNG").png_encode(pixels))
    else:
        quality: dict[str, Any] = {} if is_png else {"quality": _JPEG_QUALITY, "subsampling": "4:4:4"}
        # Given a file, Pillow's JPEG encoder writes to its descriptor and ignores a short write.
        keywords = {"extension": path.suffix.lower(), "is_batch": False, **_kept(wanted), **quality}
        path.write_bytes(imageio.imwrite("<bytes>", pixels, plugin="pillow", **keywords))


def _check_fits(format: str, wanted: Wanted) -> None:
    source, shape = wanted.source, wanted.shape
    cmyk = source.details.get("cmyk")
    channels = [1, 2, 3, 4] if format == "PNG" else [1, 4 if cmyk else 3]
    types = ["uint8", "uint16"] if format == "PNG" else ["uint8"]
    if (source.alpha and format == "JPEG") or (cmyk and format == "PNG"):
        raise ValueError(f"{format} cannot hold {'CMYK' if cmyk else 'an alpha channel'}; TIFF can")
    if len(shape) not in (2, 3) or (*shape, 1)[2] not in channels or source.channel_axis not in (None, 2):
        raise ValueError(
            f"{format} cannot hold shape {shape}; it takes (rows, columns) or (rows, columns, colours)"
        )
    if wanted.dtype not in types:
        raise ValueError(f"{format} cannot hold {wanted.dtype}; --dtype takes {' or '.join(types)}")
    limits.check_at_once("the result", shape, wanted.dtype)


def _kept(wanted: Wanted) -> dict[str, Any]:
    """Pillow's keywords for what the source said about its pixels."""
    details = wanted.source.details
    kept = {name: details[name] for name in ("exif", "icc_profile") if details.get(name)}
    if details.get("orientation") and "exif" not in kept:
        kept["exif"] = Image.Exif()
        kept["exif"][_ORIENTATION_TAG] = details["orientation"]
    if dpi := details.get("dpi"):
        kept["dpi"] = dpi[0] / wanted.step_along("X"), dpi[1] / wanted.step_along("Y")
    return kept | ({"mode": "CMYK"} if details.get("cmyk") else {})
