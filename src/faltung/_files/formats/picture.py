"""PNG and JPEG, through Pillow. Pixels stay in stored order, under the same orientation tag."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from faltung._files import limits
from faltung._files.coding import Scaling
from faltung._files.contents import Contents, Wanted
from faltung._files.formats import appearance, exif, png
from faltung._files.sink import Sink, sink_for

_JPEG_QUALITY = 95
_JPEG_LONGEST_SIDE = 65_500
_JPEG_MOST_EXIF_BYTES = 65_533
# By how a JPEG's segments start. The first few are read by Pillow, and written anew.
_SEGMENTS = {
    (b"JFIF", b"Exif", b"ICC_PROFILE", b"Adobe"): None,
    (b"JFXX",): "thumbnail",
    (b"http://ns.adobe.com/",): "XMP",
    (b"Photoshop",): "Photoshop and IPTC data",
    (b"MPF",): "further pictures",
}


@contextmanager
def read(path: Path) -> Iterator[Contents]:
    with warnings.catch_warnings():
        # Pillow warns of faults in EXIF that it reads past, and of half as many pixels as it refuses.
        warnings.simplefilter("ignore")
        with Image.open(path, formats=("PNG", "JPEG")) as image:
            pixels, details, names = png.decoded(path, image) if image.format == "PNG" else _jpeg(image)
            from_exif, exif_names = exif.read(image)
    details |= from_exif | {name: image.info.get(name) for name in ("icc_profile", "dpi")}
    alpha = pixels.ndim == 3 and pixels.shape[2] in (2, 4) and not details.get("cmyk")
    names = [*appearance.names(details), *exif_names, *names]
    yield Contents(pixels, "YXS"[: pixels.ndim], alpha, details=details, metadata=names)


def _jpeg(image: Any) -> tuple[Any, dict[str, Any], list[str]]:
    found = (
        next((name for starts, name in _SEGMENTS.items() if body.startswith(starts)), f"segment {marker}")
        for marker, body in image.applist
        if marker != "COM"
    )
    details = {"cmyk": image.mode == "CMYK", "comment": image.info.get("comment")}
    if image.info.get("jfif_unit") == 0 and len(set(image.info["jfif_density"])) > 1:
        details["aspect"] = image.info["jfif_density"]
    return np.asarray(image), details, [*filter(None, found), *["comment"] * bool(details["comment"])]


@contextmanager
def write(path: Path, wanted: Wanted) -> Iterator[Sink]:
    source, is_png = wanted.source, path.suffix.lower() == ".png"
    is_stretched = source.bits is not None and wanted.asked_dtype is None
    dtype = "uint8" if is_stretched and wanted.dtype == "bool" else wanted.dtype
    _check_fits("PNG" if is_png else "JPEG", wanted, dtype)
    pixels = np.empty(wanted.shape, dtype)
    tags, profile = exif.encoded(wanted), None if is_png else appearance.profile(source)
    kept = [*appearance.KEPT, "EXIF", *(png.KEPT if is_png else ["comment"])]
    if not is_png and len(tags) > _JPEG_MOST_EXIF_BYTES:
        raise ValueError(f"JPEG cannot hold {len(tags):,} bytes of EXIF; PNG can")
    if not is_png and not any(_jpeg_dpi(wanted)):
        kept.remove("resolution")
    yield sink_for(pixels, **_shades(source, dtype, is_stretched, kept))
    if pixels.shape[2:] == (1,):
        pixels = pixels[..., 0]
    # Given a file, Pillow's JPEG encoder writes to its descriptor and ignores a short write.
    path.write_bytes(png.encoded(pixels, wanted, tags) if is_png else _as_jpeg(pixels, wanted, tags, profile))


def _shades(source: Contents, dtype: str, is_stretched: bool, kept: list[str]) -> dict[str, Any]:
    """Both formats have black at zero, and white at the top of the type."""
    top = np.iinfo(dtype).max
    white = 2**source.bits - 1 if source.bits and is_stretched else top
    scaling = Scaling(-white / top, white) if source.details.get("inverted") else Scaling(white / top, 0)
    return {"scaling": None if scaling.slope == 1 else scaling, "kept": kept + ["bit depth"] * is_stretched}


def _as_jpeg(pixels: Any, wanted: Wanted, tags: bytes, profile: bytes | None) -> bytes:
    details, file = wanted.source.details, io.BytesIO()
    is_cmyk = details.get("cmyk")
    image = Image.frombytes("CMYK", pixels.shape[1::-1], pixels) if is_cmyk else Image.fromarray(pixels)
    image.save(
        file,
        "JPEG",
        quality=_JPEG_QUALITY,
        subsampling="4:4:4",
        exif=tags,
        icc_profile=profile,
        comment=details.get("comment"),
        dpi=_jpeg_dpi(wanted),
    )
    return file.getvalue()


def _jpeg_dpi(wanted: Wanted) -> tuple[float, float]:
    """Zeros unless it fits 16 bits, as a microscope's may not."""
    dpi = wanted.resolution(wanted.source.details.get("dpi") or (0, 0))
    return dpi if all(0 < round(each) < 2**16 for each in dpi) else (0, 0)


def _check_fits(format: str, wanted: Wanted, dtype: str) -> None:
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
    if other := source.details.get("other_channels"):
        raise ValueError(f"{format} cannot hold {other}; TIFF can")
    if format == "JPEG" and max(shape) > _JPEG_LONGEST_SIDE:
        raise ValueError(f"JPEG cannot hold shape {shape}; it takes sides of {_JPEG_LONGEST_SIDE:,} at most")
    if dtype not in types:
        raise ValueError(f"{format} cannot hold {dtype}; --dtype takes {' or '.join(types)}")
    limits.check_at_once("the result", shape, dtype)
