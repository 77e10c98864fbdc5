"""What PNG, JPEG and TIFF all say of how a picture is shown, and pass to each other in `Contents.details`.

orientation     as EXIF numbers them
icc_profile     or, from a PNG, `gamma` and `chromaticity`
dpi             along X and Y; or `aspect`, the same without a unit
cmyk            the channels are inks
inverted        the values rise from white to black
other_channels  words for channels that are none of grey, RGB, CMYK and alpha
"""

from collections.abc import Mapping
from typing import Any

from faltung._files.contents import Contents
from faltung._files.formats.reading import library

_NAMES = {
    "icc_profile": "colour profile",
    "gamma": "gamma",
    "chromaticity": "chromaticity",
    "dpi": "resolution",
    "cmyk": "CMYK",
    "inverted": "white as zero",
}
KEPT = ("orientation", *_NAMES.values())

# White, red, green and blue, each as x and y.
_SRGB_CHROMATICITY = (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
_SRGB_GAMMA = 1 / 2.2
_AS_GOOD_AS_SRGB = 0.005


def names(details: Mapping[str, Any]) -> list[str]:
    found = [name for key, name in _NAMES.items() if details.get(key)]
    found += ["pixel aspect"] * bool(details.get("aspect"))
    return found + ["orientation"] * (details.get("orientation") not in (None, 1))


def profile(source: Contents) -> bytes | None:
    """The colour profile. One is made for a gamma or chromaticity that viewers would not assume."""
    details = source.details
    gamma, points = details.get("gamma") or _SRGB_GAMMA, details.get("chromaticity") or _SRGB_CHROMATICITY
    pairs = zip((gamma, *points), (_SRGB_GAMMA, *_SRGB_CHROMATICITY), strict=True)
    if details.get("icc_profile") or all(abs(own - usual) < _AS_GOOD_AS_SRGB for own, usual in pairs):
        return details.get("icc_profile")
    white, *primaries = ((x, y, 1) for x, y in zip(points[::2], points[1::2], strict=True))
    colours = {"primaries": sum(primaries, ())} if source.without_alpha.shape[2:] == (3,) else {}
    make = library("imagecodecs", "a PNG's gamma in another format").cms_profile
    return make("rgb" if colours else "gray", whitepoint=white, gamma=1 / gamma, **colours)
