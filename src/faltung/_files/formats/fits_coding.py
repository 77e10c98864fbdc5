"""How FITS stores values: BITPIX, BSCALE, BZERO and BLANK, and the range in DATAMIN and DATAMAX."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from faltung._files import coding
from faltung._files.contents import Wanted
from faltung._routes import slabs, stored
from faltung._routes.boxes import boxes

KEYWORDS = ("BSCALE", "BZERO", "BLANK")
_TYPES = {8: "uint8", 16: "int16", 32: "int32", 64: "int64", -32: "float32", -64: "float64"}
_BITPIX = {name: bitpix for bitpix, name in _TYPES.items()}
# Integers of the other sign are stored with a BZERO of half their range.
_OTHER_SIGN = {"uint8": "int8", "int16": "uint16", "int32": "uint32", "int64": "uint64"}
_STORED_AS = {other: own for own, other in _OTHER_SIGN.items()}
# A pass over the samples holds each as a float64, and a few masks and copies of those.
_BYTES_PER_SAMPLE = 64


class _OtherSign:
    """Stored integers, read and assigned as the type that they stand for. Only the top bit differs."""

    def __init__(self, samples: Any) -> None:
        self._samples, self.dtype = samples, np.dtype(_OTHER_SIGN[samples.dtype.name])
        self.shape, self.ndim, self.chunks = samples.shape, samples.ndim, getattr(samples, "chunks", None)
        self._top = self.dtype.type(_zero(self.dtype.name))

    def __getitem__(self, index: Any) -> NDArray[Any]:
        values = np.asarray(self._samples[index]).astype(self.dtype)
        values ^= self._top
        stored.release_pages(self._samples)
        return values

    def __setitem__(self, index: Any, values: NDArray[Any]) -> None:
        self._samples[index] = (values ^ self._top).view(self._samples.dtype.name)
        stored.release_pages(self._samples)


def _zero(dtype: str) -> int:
    return int(np.iinfo(dtype).min) - int(np.iinfo(_STORED_AS[dtype]).min) if dtype in _STORED_AS else 0


def stored_type(header: Any) -> np.dtype[Any]:
    if header["BITPIX"] not in _TYPES:
        raise ValueError(f"its BITPIX is {header['BITPIX']!r}; it takes one of {', '.join(map(str, _TYPES))}")
    return np.dtype(_TYPES[header["BITPIX"]]).newbyteorder(">")


def declared(samples: Any, header: Any) -> dict[str, Any]:
    """Fields of `Contents`. Floats have no BLANK: they use NaN."""
    slope, intercept = _number(header, "BSCALE", 1), _number(header, "BZERO", 0)
    blank = _number(header, "BLANK", None) if samples.dtype.kind != "f" else None
    if slope == 0:
        raise ValueError("its BSCALE is 0, which gives no values")
    other = _OTHER_SIGN.get(samples.dtype.name)
    if other and (slope, intercept) == (1, _zero(other)):
        return {"samples": _OtherSign(samples), "missing": None if blank is None else blank + _zero(other)}
    scaling = None if (slope, intercept) == (1, 0) else coding.Scaling(slope, intercept)
    return {"samples": samples, "missing": blank, "scaling": scaling}


def _number(header: Any, keyword: str, default: Any) -> Any:
    value = header.get(keyword)
    if value is not None and type(value) not in (int, float):
        raise ValueError(f"its {keyword} is {value!r}; it takes a number")
    return default if value is None else value


class Storage(NamedTuple):
    dtype: str
    scaling: coding.Scaling | None
    marker: float | None

    @property
    def bitpix(self) -> int:
        return _BITPIX[_STORED_AS.get(self.dtype, self.dtype)]

    @property
    def stored_type(self) -> np.dtype[Any]:
        return stored_type({"BITPIX": self.bitpix})

    def view(self, samples: Any) -> Any:
        """Of stored samples, as `dtype`."""
        return _OtherSign(samples) if self.dtype in _STORED_AS else samples

    def declare(self, header: Any) -> None:
        slope, intercept = self.scaling[:2] if self.scaling else (1, 0)
        zero = _zero(self.dtype)
        intercept += slope * zero
        if (slope, intercept) != (1, 0) or "BSCALE" in header or "BZERO" in header:
            header["BSCALE"], header["BZERO"] = slope, intercept
        if self.marker is None:
            header.remove("BLANK", ignore_missing=True, remove_all=True)
        else:
            header["BLANK"] = int(self.marker) - zero

    def update_range(self, header: Any, samples: Any) -> None:
        """Those of DATAMIN and DATAMAX that the header has. Without any number, they have no value."""
        if "DATAMIN" not in header and "DATAMAX" not in header:
            return
        low, high = np.inf, -np.inf
        for values in _in_slabs(coding.Values(self.view(samples), self.scaling, self.marker, None)):
            is_number = np.isfinite(values)
            low, high = values.min(initial=low, where=is_number), values.max(initial=high, where=is_number)
        for keyword, value in (("DATAMIN", low), ("DATAMAX", high)):
            if keyword in header:
                header[keyword] = float(value) if low <= high else None


def storage(wanted: Wanted) -> Storage:
    source = wanted.source
    dtype, scaling, marker = wanted.storage(can_pack="fits" in source.details)
    if dtype not in (*_BITPIX, *_STORED_AS):
        raise ValueError(f"FITS cannot hold {dtype}; --dtype takes an integer type, float32 or float64")
    if np.dtype(dtype).kind == "f":
        return Storage(dtype, scaling, None)
    # Many readers turn integers with a BLANK into floats, so there is none unless it is needed.
    are_floats = "fits" in source.details and source.samples.dtype.kind == "f"
    if are_floats and any(np.isnan(each).any() for each in _in_slabs(source.samples)):
        marker = coding.marker_for(dtype, np.nan)
    return Storage(dtype, scaling, marker)


def _in_slabs(samples: Any) -> Iterator[NDArray[Any]]:
    for box in boxes(samples.shape, slabs.slab_of(samples.shape, _BYTES_PER_SAMPLE)):
        yield samples[box]
        stored.release_pages(samples)
