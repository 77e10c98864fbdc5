"""The CF conventions, in Zarr and HDF5: attributes for missing data and packed values, and names of axes."""

import base64
import re
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faltung._files import coding
from faltung._files.contents import Wanted

_PACKING = ("scale_factor", "add_offset")
#: A writer declares these anew.
CODING = ("_FillValue", "missing_value", "_Unsigned", *_PACKING)
#: These were true of the samples before they were filtered. Readers hide what lies outside a valid range.
RANGES = ("valid_range", "valid_min", "valid_max", "actual_range")
# Attributes that name other arrays, which place the samples of the source's grid.
_OF_THE_GRID = ("coordinates", "grid_mapping", "cell_measures", "ancillary_variables")
_LETTERS = {
    **{letter.lower(): letter for letter in "ZYXTC"},
    **dict.fromkeys(("channel", "channels", "band", "bands", "color", "colour", "rgb"), "C"),
    "time": "T",
}


class _Unified:
    """Samples with their declared sign, and one marker for all that are missing."""

    def __init__(self, samples: Any, dtype: np.dtype[Any], markers: list[float], valid: list[float]) -> None:
        self._samples, self._markers, self._valid = samples, markers, valid
        self.shape, self.dtype, self.ndim, self.chunks = samples.shape, dtype, samples.ndim, samples.chunks

    def __getitem__(self, index: Any) -> NDArray[Any]:
        samples = np.asarray(self._samples[index]).astype(self.dtype)
        if self._markers:
            missing = np.isin(samples, np.array(self._markers, self.dtype))
            samples[missing | (samples < self._valid[0]) | (samples > self._valid[1])] = self._markers[0]
        return samples


def declared(samples: Any, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Fields of `Contents`."""
    own = dtype = samples.dtype
    sign = {"true": "u", "false": "i"}.get(str(attributes.get("_Unsigned")).lower())
    if sign and own.kind in "iu":
        dtype = np.dtype(f"{sign}{own.itemsize}")

    def as_samples(name: str) -> list[float]:
        """Numbers in the stored type, like the samples, take the declared sign."""
        numbers = _numbers(attributes, name)
        if dtype == own:
            return numbers
        return [np.array(n, own).astype(dtype).item() if coding.holds(own.name, n) else n for n in numbers]

    markers = [] if own.kind == "b" else as_samples("_FillValue") + as_samples("missing_value")
    markers = sorted({str(n): n for n in markers if coding.holds(dtype.name, n)}.values(), key=_is_nan)
    valid = as_samples("valid_range") or [
        *(as_samples("valid_min") or [-np.inf]),
        *(as_samples("valid_max") or [np.inf]),
    ]
    if len(valid) != 2 or (
        dtype.kind in "iu" and any(isinstance(n, float) and np.isfinite(n) for n in valid)
    ):
        valid = [-np.inf, np.inf]  # floats cannot be a range of packed samples
    if dtype != own or (markers and (len(markers) > 1 or np.isfinite(valid).any())):
        samples = _Unified(samples, dtype, markers, valid)
    return {
        "samples": samples,
        "missing": markers[0] if markers else None,
        "scaling": _scaling(attributes, dtype),
    }


def _is_nan(number: float) -> bool:
    return number != number


def _scaling(attributes: Mapping[str, Any], dtype: np.dtype[Any]) -> coding.Scaling | None:
    slope, intercept = (
        _numbers(attributes, name) or [unit] for name, unit in zip(_PACKING, (1, 0), strict=True)
    )
    if len(slope + intercept) > 2 or not np.isfinite(slope + intercept).all() or slope == [0]:
        raise ValueError(f"its scale_factor is {slope} and its add_offset {intercept}, which give no values")
    if (slope, intercept) == ([1], [0]):
        return None
    return coding.Scaling(slope[0], intercept[0], np.promote_types(dtype, np.float64).name)


def _numbers(attributes: Mapping[str, Any], name: str) -> list[float]:
    given = attributes.get(name)
    try:
        numbers = [
            _number(each) for each in (given if isinstance(given, list) else [given]) if each is not None
        ]
    except (ValueError, TypeError, struct.error):
        raise ValueError(f"its attribute {name} is {given!r}; it takes a number") from None
    return numbers[:1] if name == "_FillValue" else numbers  # a pair is complex


def _number(given: Any) -> float:
    if isinstance(given, str) and given.endswith("="):
        return struct.unpack("<d", base64.b64decode(given))[0]
    return given if isinstance(given, int) else float(given)


def letters(names: Sequence[Any], rank: int) -> str:
    """Of axes with these names."""
    stems = (re.sub(r"(_\d+)+$", "", str(name).lower()) for name in names)
    return "".join(_LETTERS.get(stem, "Q") for stem in stems) if len(names) == rank else "Q" * rank


def storage(wanted: Wanted) -> tuple[str, coding.Scaling | None, float | None]:
    return wanted.storage(can_pack="attributes" in wanted.source.details)


def stale(wanted: Wanted) -> tuple[str, ...]:
    """The names of the source's attributes that are not true of the result."""
    return CODING + RANGES + _OF_THE_GRID * (wanted.shape != wanted.source.shape)


def still_true(wanted: Wanted) -> dict[str, Any]:
    attributes = wanted.source.details.get("attributes", {})
    return {name: value for name, value in attributes.items() if name not in stale(wanted)}


def packing(scaling: coding.Scaling | None) -> dict[str, Any]:
    return dict(zip(_PACKING, map(float, scaling[:2]), strict=True)) if scaling else {}


def zarr_attributes(
    dtype: str, scaling: coding.Scaling | None, marker: float | None, version: int
) -> dict[str, Any]:
    """As xarray puts them in Zarr."""
    attributes = packing(scaling)
    if marker is None:
        return attributes
    kind = np.dtype(dtype).kind
    if version == 2 or kind not in "fc":
        return attributes | {"_FillValue": "NaN" if _is_nan(marker) else marker}
    parts = [base64.b64encode(struct.pack("<d", part)).decode() for part in (marker, 0)]
    return attributes | {"_FillValue": parts if kind == "c" else parts[0]}
