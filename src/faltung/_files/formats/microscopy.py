"""The axes, spacing and calibration that OME, ImageJ and tifffile itself keep in a TIFF's description."""

from typing import Any

import numpy as np
import tifffile

from faltung._files.coding import Scaling
from faltung._files.contents import Wanted

_IMAGEJ_TYPES = ("uint8", "uint16", "int16", "float32")
# What tifffile works out from the array that it writes.
_IMAGEJ_DERIVED = ("ImageJ", "images", "channels", "slices", "frames", "hyperstack")
_IMAGEJ_DROPPED = ("Labels", "Overlays", "ROI")
# A function from samples to values, its coefficients and its unit. Function 0 is c0 + c1 * sample.
_IMAGEJ_CALIBRATION = ("cf", "c0", "c1")
_OME_DERIVED = {
    *("Image", "Pixels", "Channel", "TiffData", "ID", "UUID", "Creator", "Type", "DimensionOrder"),
    *("BigEndian", "Interleaved", "SignificantBits", "SamplesPerPixel", *(f"Size{a}" for a in "XYZCT")),
}
# The entries that give the distance between samples, and the sample at zero, with their axes.
_SPACINGS = {"spacing": "Z", "finterval": "T", "TimeIncrement": "T", **{f"PhysicalSize{a}": a for a in "ZYX"}}
_ORIGINS = {"xorigin": "X", "yorigin": "Y", "zorigin": "Z"}


def read(file: Any, series: Any) -> tuple[dict[str, Any], list[str], list[str]]:
    """tifffile's keywords, names for what they keep, and names for what they do not."""
    metadata: Any = {}
    dropped: list[str] = []
    name = "tifffile's metadata"
    if file.is_ome:
        name, (metadata, dropped) = "OME spacing and names", _ome(file, series)
    elif file.is_imagej:
        name, own = "ImageJ metadata", file.imagej_metadata
        metadata = {key: own[key] for key in own if key not in (*_IMAGEJ_DERIVED, *_IMAGEJ_DROPPED)}
        dropped = [f"ImageJ {key}" for key in _IMAGEJ_DROPPED if key in own]
    elif series.kind == "shaped":
        own = file.shaped_metadata[0]
        metadata = {key: own[key] for key in own if key not in ("shape", "truncated")}
    elif len(series) == 1:  # its tags tell its shape
        metadata = None
    keywords = {
        "ome": file.is_ome or None,
        "imagej": file.is_imagej and not file.is_ome,
        "metadata": metadata,
        "colormap": series.keyframe.colormap if file.is_imagej else None,
    }
    return keywords, [name] * bool(set(metadata or ()) - {"axes", "mode", "loop"}), dropped


def _ome(file: Any, series: Any) -> tuple[dict[str, Any], list[str]]:
    root = tifffile.xml2dict(file.ome_metadata)["OME"]
    images = _listed(root.get("Image"))
    image: Any = next((each for each in images if each.get("Name") == series.name), (*images, {})[0])
    pixels = image.get("Pixels") or {}
    channels = _listed(pixels.get("Channel"))
    metadata = {key: pixels[key] for key in pixels if key.startswith(tuple(_SPACINGS))}
    if "Name" in image:
        metadata["Name"] = str(image["Name"])
    if channels and all("Name" in channel for channel in channels):
        metadata["Channel"] = {"Name": [str(channel["Name"]) for channel in channels]}
    keys = (key for part in (root, image, pixels, *channels) for key in part if part[key] and key.isalnum())
    dropped = [f"OME {key}" for key in keys if key not in {*_OME_DERIVED, "Name", *metadata}]
    return metadata, dropped + ["other OME images"] * (len(images) > 1)


def _listed(elements: Any) -> list[Any]:
    """xml2dict gives a list only where there are several."""
    return elements if isinstance(elements, list) else [elements] if elements else []


def scaling(file: Any, series: Any) -> Scaling | None:
    """ImageJ's straight-line calibration, which is also how it stores signed integers."""
    function, intercept, slope = map((file.imagej_metadata or {}).get, _IMAGEJ_CALIBRATION)
    if function != 0 or not slope or series.dtype.kind != "u":
        return None
    return Scaling(float(slope), float(intercept or 0))


def has_colours(page: Any) -> bool:
    """Whether it has a lookup table other than the ramp from black to white."""
    table = page.colormap
    return table is not None and not np.array_equal(table >> 8, [np.arange(256)] * 3)


def keywords(wanted: Wanted, dtype: str, is_as_stored: bool) -> dict[str, Any]:
    source = wanted.source
    own = source.details.get("tiff", {})
    types = _IMAGEJ_TYPES[:1] if "S" in source.letters else _IMAGEJ_TYPES
    if own.get("imagej") and dtype not in types:
        raise ValueError(f"an ImageJ TIFF cannot hold {dtype}; --dtype takes {', '.join(types)}")
    if own.get("metadata", {}) is None:
        return {}
    metadata = dict(own.get("metadata", {}))
    for key, value in metadata.items():
        if key in _SPACINGS and isinstance(value, int | float):
            metadata[key] = value * wanted.step_along(_SPACINGS[key])
        elif key in _ORIGINS and isinstance(value, int | float):
            metadata[key] = (value - wanted.origin_along(_ORIGINS[key])) / wanted.step_along(_ORIGINS[key])
    if source.scaling and not is_as_stored:
        metadata = {key: metadata[key] for key in metadata if key not in _IMAGEJ_CALIBRATION}
    return {"metadata": metadata | ({"axes": source.letters} if "YX" in source.letters else {})}
