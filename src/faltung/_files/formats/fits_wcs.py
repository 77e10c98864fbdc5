"""A FITS header's world coordinates: what its axes are, and how they follow the results to their grid.

The cards are edited one by one. `astropy.wcs` would write them back in other units and another form.
"""

import re
from collections.abc import Callable
from copy import copy
from typing import Any

from faltung._files.contents import Wanted

_DESCRIPTION = re.compile(r"(?:(?:CTYPE|CRPIX|CRVAL|CDELT)\d+|(?:PC|CD)(?:\d+_\d+|\d{6}))([A-Z]?)")
# An early draft of the standard wrote PC1_2 as PC001002.
_MATRIX = re.compile(r"(PC|CD|LTM)(\d+(?=_)|\d{3})_?(\d+)([A-Z]?)")
_IRAF = re.compile(r"LTV\d|LTM\d_\d|WAT0_001")
#: The HDUs that hold tables of distortions, by the keywords that refer to them.
DISTORTIONS = {
    "WCSDVARR": re.compile(r"C[PQ]DIS\d+[A-Z]?"),
    "D2IMARR": re.compile(r"D2IMDIS\d+[A-Z]?|AXISCORR"),
}
_FIXED_TO_PIXELS = {
    "a table of distortions": re.compile("|".join(each.pattern for each in DISTORTIONS.values())),
    "a DSS plate solution": re.compile(r"AMDX1"),
}
_SECTIONS = ("DATASEC", "TRIMSEC", "BIASSEC")
_SPECTRAL = {"FREQ", "ENER", "WAVN", "VRAD", "WAVE", "VOPT", "ZOPT", "AWAV", "VELO", "BETA"}
_OLD_SPECTRAL = {"FELO", "FREQUENCY", "VELOCITY", "WAVELENGTH", "LAMBDA"}
_CHANNELS = {"STOKES", "COMPLEX", "RGB", *_SPECTRAL, *_OLD_SPECTRAL}
_TIMES = {"TIME", "UTC", "TAI", "TT", "TDB", "TCG", "TCB", "GPS", "UT1", "MJD"}


def is_in(header: Any) -> bool:
    return any(map(_DESCRIPTION.fullmatch, header))


def tables(header: Any) -> set[str]:
    """The names of the HDUs in which it looks up distortions or coordinates."""
    names = {name for name, keywords in DISTORTIONS.items() if any(map(keywords.fullmatch, header))}
    return names | {str(header[key]).upper() for key in header if re.fullmatch(r"PS\d+_0[A-Z]?", key)}


def inherit(header: Any, primary: Any) -> None:
    """Gives an extension the primary header's description as its own, where INHERIT says that it applies."""
    if header.get("INHERIT") is True and not is_in(header):
        for card in primary.cards:
            is_part = _DESCRIPTION.fullmatch(card.keyword) or _change(card.keyword, lambda n: 1, lambda n: 0)
            if is_part and card.keyword not in header:
                header.append(copy(card))


def letters(header: Any, shape: tuple[int, ...]) -> str:
    """The spectral axis of a cube holds channels. That of a spectrum is the one to filter along."""
    kinds = (str(header.get(f"CTYPE{n}")).upper().partition("-")[0] for n in range(len(shape), 0, -1))
    found = "".join("C" if kind in _CHANNELS else "T" if kind in _TIMES else "Q" for kind in kinds)
    lengths = [length for length, letter in zip(shape, found, strict=True) if letter == "Q"]
    if len(lengths) < 2 or max(lengths) == 1:
        return "Q" * len(shape)
    # An axis of one sample only records a coordinate.
    return "".join("C" if shape[axis] == 1 and axis < len(shape) - 2 else it for axis, it in enumerate(found))


def move(header: Any, wanted: Wanted) -> list[str]:
    """Returns the keywords that it dropped."""
    rank = len(wanted.shape)
    steps = {rank - axis: wanted.steps[axis] for axis in range(rank) if wanted.moves(axis)}
    origins = {n: wanted.origins[rank - n] for n in steps}
    dropped = []
    if steps.keys() & {1, 2}:
        for what, keywords in _FIXED_TO_PIXELS.items():
            if found := next(filter(keywords.fullmatch, header), None):
                raise ValueError(
                    f"the input's world coordinates have {what} ({found}), which cannot follow a new grid; "
                    "it takes --mode same, without --pad, --up, --stride or --pool"
                )
        dropped = [key for key in _SECTIONS if key in header]
    for key in dropped:
        header.remove(key, remove_all=True)
    _spell_out_defaults(header, steps)
    for card in header.cards if steps else ():
        if change := _change(card.keyword, lambda n: steps.get(int(n), 1), lambda n: origins.get(int(n), 0)):
            factor, term = change
            if (factor, term) != (1, 0):
                card.value = _number(card) * factor + term
    return dropped


def _spell_out_defaults(header: Any, steps: dict[int, float]) -> None:
    """A keyword that is left out has a value too, and that changes like any other."""
    entries = [found.groups() for found in map(_MATRIX.fullmatch, header) if found]

    def axes_in(matrix: str, alternate: str) -> set[int]:
        return {int(n) for name, *both, own in entries if (name, own) == (matrix, alternate) for n in both}

    for alternate in sorted({found[1] for found in map(_DESCRIPTION.fullmatch, header) if found}):
        for n, step in steps.items():
            header.setdefault(f"CRPIX{n}{alternate}", 0.0)
            if step == 1:
                continue
            if axes_in("PC", alternate) or not axes_in("CD", alternate):
                header.setdefault(f"CDELT{n}{alternate}", 1.0)
            elif n not in axes_in("CD", alternate) and f"CDELT{n}{alternate}" not in header:
                header[f"CD{n}_{n}{alternate}"] = 1.0
    for n in steps if any(map(_IRAF.fullmatch, header)) else ():
        header.setdefault(f"LTV{n}", 0.0)
        if n not in axes_in("LTM", ""):
            header[f"LTM{n}_{n}"] = 1.0


def _change(
    keyword: str, step: Callable[[Any], float], origin: Callable[[Any], float]
) -> tuple[float, float] | None:
    """A factor and a term. Pixels count from 1, so pixel p of the result is 1 + origin + step (p - 1)."""
    if found := re.fullmatch(r"(?:CRPIX|LTV)(\d+)[A-Z]?", keyword):
        return 1 / step(found[1]), 1 - (1 + origin(found[1])) / step(found[1])
    if found := re.fullmatch(r"CDELT(\d+)[A-Z]?", keyword):
        return step(found[1]), 0
    if found := _MATRIX.fullmatch(keyword):
        row, column = step(found[2]), step(found[3])
        return {"CD": column, "PC": column / row, "LTM": 1 / row}[found[1]], 0
    # SIP's polynomials take pixels and give pixels.
    if found := re.fullmatch(r"([AB])P?_(?:(\d+)_(\d+)|DMAX)", keyword):
        powers = step(1) ** int(found[2] or 0) * step(2) ** int(found[3] or 0)
        return powers / step(1 if found[1] == "A" else 2), 0
    return None


def _number(card: Any) -> float:
    try:
        return float(card.value)
    except (TypeError, ValueError):
        raise ValueError(f"the input's {card.keyword} is no number, so it cannot follow a new grid") from None
