"""A TIFF's place on the map, and what GDAL notes of missing data, scale and offset."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from faltung._files import coding
from faltung._files.contents import Wanted

_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, _RPC = 33550, 33922, 34264, 50844
_KEYS, _KEY_NUMBERS, _KEY_TEXT = 34735, 34736, 34737
_GDAL_METADATA, _GDAL_NODATA = 42112, 42113
_PLACE = (_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, _RPC, _KEYS, _KEY_NUMBERS, _KEY_TEXT)
TAGS = (*_PLACE, _GDAL_METADATA, _GDAL_NODATA)

_RASTER_TYPE_KEY, _PIXEL_IS_POINT = 1025, 2
# Among the rational polynomial coefficients, for columns and then rows.
_RPC_OFFSETS, _RPC_SCALES = [3, 2], [8, 7]
_SCALING_ROLES = ("scale", "offset")


def read(page: Any) -> tuple[dict[int, Any], list[str]]:
    """The values of the tags, and names for them."""
    found = {code: page.tags.valueof(code) for code in _PLACE if code in page.tags}
    names = ["georeferencing"] * bool(found)
    if _KEY_TEXT in found:  # the keys point into it, so not even a space may be stripped
        tag, file = page.tags[_KEY_TEXT], page.parent.filehandle
        file.seek(tag.valueoffset)
        found[_KEY_TEXT] = file.read(tag.count)
    # Statistics, and notes on the compression, are true of the source only.
    found[_GDAL_METADATA] = items = [
        item
        for item in _items(page)
        if not item.get("name", "").startswith("STATISTICS_") and item.get("domain") != "IMAGE_STRUCTURE"
    ]
    return found, names + ["GDAL metadata"] * any(item.get("role") not in _SCALING_ROLES for item in items)


def _items(page: Any) -> list[ElementTree.Element]:
    """GDAL's metadata. A scale or offset in the file beside the TIFF overrides that in its tag."""
    items = {
        (item.get("role") or at, item.get("sample"), item.get("domain")): item
        for at, item in enumerate(_parsed(page.tags.valueof(_GDAL_METADATA), "GDAL_METADATA tag"))
    }
    for band, role in product(_bands_beside(page), _SCALING_ROLES):
        if text := band.findtext(role.title()):
            sample = str(int(band.get("band", 1)) - 1)
            item = ElementTree.Element("Item", name=role.upper(), sample=sample, role=role)
            item.text, items[role, sample, None] = text, item
    return list(items.values())


def _bands_beside(page: Any) -> list[ElementTree.Element]:
    path = Path(page.parent.filehandle.path + ".aux.xml")
    return _parsed(path.read_bytes(), path.name).findall("PAMRasterBand") if os.path.isfile(path) else []


def _parsed(xml: str | bytes | None, what: str) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(xml or "<Nothing/>")
    except ElementTree.ParseError as error:
        raise ValueError(f"its {what}, which may scale its values, is no XML: {error}") from None


def missing(page: Any) -> float | None:
    """Also has tifffile fill the tiles that a sparse file leaves out with it."""
    beside = {text for band in _bands_beside(page) if (text := band.findtext("NoDataValue"))}
    if len(beside) > 1:
        raise ValueError(
            f"its bands have the nodata values {', '.join(sorted(beside))}; it takes one for all"
        )
    text = str(beside.pop() if beside else page.tags.valueof(_GDAL_NODATA, "")).replace(",", ".").strip()
    if not text:
        return None
    try:
        marker: float = float(text)
    except ValueError:
        raise ValueError(f"its nodata value is {text!r}; it takes a number") from None
    with suppress(ValueError):
        marker = int(text)  # a float cannot hold every 64-bit marker
    if coding.holds(page.dtype.name, marker):
        page.nodata = coding.marker_for(page.dtype.name, marker)
    return marker


def scaling(series: Any, alpha: bool) -> coding.Scaling | None:
    """Each band has its own."""
    bands = series.keyframe.samplesperpixel - alpha
    terms = {"scale": np.ones(bands), "offset": np.zeros(bands)}
    for item in _items(series.keyframe):
        if (role := item.get("role")) in terms and (band := int(item.get("sample", -1))) in range(bands):
            terms[role][band] = float(item.text or "")
    slope, intercept = (
        each.reshape([-1 if letter == "S" else 1 for letter in series.axes]) for each in terms.values()
    )
    if not (slope.all() and np.isfinite([slope, intercept]).all()):
        raise ValueError(
            f"its scale is {slope.ravel()} and its offset {intercept.ravel()}, which give no values"
        )
    if (slope == 1).all() and not intercept.any():
        return None
    return coding.Scaling(slope, intercept, np.promote_types(series.dtype, float).name)


def tags(wanted: Wanted, marker: float | None, is_scaled: bool) -> list[tuple[Any, ...]]:
    """For tifffile's `extratags`."""
    found = dict(wanted.source.details.get("geo", {}))
    root = ElementTree.Element("GDALMetadata")
    root.extend(i for i in found.pop(_GDAL_METADATA, ()) if is_scaled or i.get("role") not in _SCALING_ROLES)
    found |= dict(_moved(found, wanted))
    if len(root):
        found[_GDAL_METADATA] = ElementTree.tostring(root, "unicode").encode()
    if marker is not None:
        found[_GDAL_NODATA] = repr(marker).encode()
    return [_tag(code, value) for code, value in found.items()]


def _tag(code: int, value: Any) -> tuple[Any, ...]:
    if isinstance(value, bytes):
        return code, "s", 0, value, True
    numbers = np.ravel(value).tolist()
    return code, "H" if code == _KEYS else "d", len(numbers), numbers, True


def _moved(found: dict[int, Any], wanted: Wanted) -> Iterator[tuple[int, Any]]:
    """The tags that say where pixels lie, for the grid of results."""
    steps = np.array([wanted.step_along("X"), wanted.step_along("Y")])
    origins = np.array([wanted.origin_along("X"), wanted.origin_along("Y")])
    if (steps == 1).all() and not origins.any():
        return
    # Raster coordinates count from the first pixel's corner, unless a key says from its centre.
    keys = found.get(_KEYS, ())
    is_point = (_RASTER_TYPE_KEY, _PIXEL_IS_POINT) in zip(keys[4::4], keys[7::4], strict=False)
    start = origins + (0 if is_point else (1 - steps) / 2)
    scale = np.array(found.get(_PIXEL_SCALE, ()), float)
    if _TIE_POINTS in found:
        points = np.array(found[_TIE_POINTS], float).reshape(-1, 6)
        if scale[:2].any():  # many readers take the point to be the first pixel's, so it stays with its pixel
            points[:, 3:5] += (start + (steps - 1) * points[:, :2]) * scale[:2] * [1, -1]
        else:
            points[:, :2] = (points[:, :2] - start) / steps
        yield _TIE_POINTS, points
    if scale.size:
        yield _PIXEL_SCALE, [*scale[:2] * steps, *scale[2:]]
    if _TRANSFORMATION in found:
        to_source = np.diag([*steps, 1.0, 1.0])
        to_source[:2, 3] = start
        yield _TRANSFORMATION, np.reshape(found[_TRANSFORMATION], (4, 4)) @ to_source
    if _RPC in found:  # these always count from the centre
        terms = np.array(found[_RPC], float)
        terms[_RPC_OFFSETS] = (terms[_RPC_OFFSETS] - origins) / steps
        terms[_RPC_SCALES] /= steps
        yield _RPC, terms
