"""Which of a TIFF's tags are copied to the result, which are worked out anew, and which are dropped."""

from typing import Any

from tifffile import DATATYPE, RESUNIT, TIFF

from faltung._files.contents import Wanted
from faltung._files.formats import appearance, geotiff

_UNITS_PER_INCH = {RESUNIT.INCH: 1, RESUNIT.CENTIMETER: 2.54}
_COPIED = {
    **dict.fromkeys(("DocumentName", "Make", "Model", "DateTime", "Artist", "Copyright"), "text tags"),
    **dict.fromkeys(
        ("WhitePoint", "PrimaryChromaticities", "InkSet", "InkNames", "NumberOfInks"), "colour tags"
    ),
}
# These tell how the source is laid out and who wrote it, or are read elsewhere.
_SPENT = {
    *("ImageWidth", "ImageLength", "ImageDepth", "BitsPerSample", "SamplesPerPixel", "SampleFormat"),
    *("NewSubfileType", "SubfileType", "SubIFDs", "PageNumber", "PlanarConfiguration", "FillOrder"),
    *("StripOffsets", "StripByteCounts", "RowsPerStrip", "TileOffsets", "TileByteCounts"),
    *("TileWidth", "TileLength", "TileDepth", "Compression", "Predictor", "JPEGTables", "LercParameters"),
    *(
        "T4Options",
        "T6Options",
        "PhotometricInterpretation",
        "ExtraSamples",
        "ColorMap",
        "ReferenceBlackWhite",
    ),
    *("YCbCrCoefficients", "YCbCrSubSampling", "YCbCrPositioning", "MinSampleValue", "MaxSampleValue"),
    *("SMinSampleValue", "SMaxSampleValue", "XResolution", "YResolution", "ResolutionUnit", "Orientation"),
    *("InterColorProfile", "Software", "HostComputer", "IJMetadata", "IJMetadataByteCounts"),
}
_WORDS = {"ExifTag": "EXIF", "GPSTag": "GPS position", "ImageResources": "Photoshop data", "XMP": "XMP"}


def read(series: Any) -> tuple[dict[str, Any], list[str]]:
    """Details, and the names of the tags that no result keeps. `tiff_names` are those that a TIFF does."""
    page = series.keyframe
    geo, kept = geotiff.read(page)
    copied, dropped, description = [], [], None
    for tag in page.tags:
        name = _COPIED.get(tag.name)
        if tag.name == "ImageDescription" and tag.value and isinstance(tag.value, str):
            if tag.value in (page.shaped_description, page.imagej_description) or tag.value[-4:] == "OME>":
                continue
            # A stack's planes have one each, and a vendor's describes the layout.
            if series.kind == "shaped" or (series.kind in ("generic", "uniform") and len(series) == 1):
                description = tag.value.encode()
                kept.append("description")
                continue
        if name:
            copied.append(_as_written(tag))
            kept.append(name)
        elif tag.name not in _SPENT and tag.code not in geotiff.TAGS and not _is_blank(tag):
            dropped.append(_WORDS.get(tag.name, f"tag {tag.name}"))
    orientation, resolution = page.tags.valueof("Orientation"), page.resolution
    details = {
        "orientation": int(orientation) if orientation in range(1, 9) else None,
        "icc_profile": page.iccprofile,
        "geo": geo,
        "tiff_tags": copied,
        "tiff_description": description,
        "tiff_names": kept,
    }
    if "XResolution" in page.tags and min(resolution) > 0:
        details["tiff_resolution"] = resolution, page.resolutionunit
        if page.resolutionunit in _UNITS_PER_INCH:
            details["dpi"] = tuple(each * _UNITS_PER_INCH[page.resolutionunit] for each in resolution)
        elif resolution[0] != resolution[1]:
            details["aspect"] = resolution
    return details, dropped


def _is_blank(tag: Any) -> bool:
    return tag.dtype == DATATYPE.ASCII and not tag.value


def _as_written(tag: Any) -> tuple[Any, ...]:
    """As a value and not as bytes, since the result's byte order may differ."""
    value = tag.value.encode() if isinstance(tag.value, str) else tag.value
    return tag.code, tag.dtype, tag.count, value, True


def keywords(wanted: Wanted) -> dict[str, Any]:
    details = wanted.source.details
    tags = list(details.get("tiff_tags", ()))
    if orientation := details.get("orientation"):
        tags.append((TIFF.TAGS["Orientation"], "H", 1, int(orientation), False))
    found: dict[str, Any] = {"extratags": tags, "iccprofile": appearance.profile(wanted.source)}
    found["description"] = details.get("tiff_description")
    resolution, unit = details.get("tiff_resolution") or (details.get("dpi"), RESUNIT.INCH)
    if not resolution:
        resolution, unit = details.get("aspect", (1, 1)), RESUNIT.NONE
    return found | {"resolution": wanted.resolution(resolution), "resolutionunit": unit}
