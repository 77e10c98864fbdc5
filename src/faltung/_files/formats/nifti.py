"""NIfTI, through nibabel. The result lies where the source does in the scanner's space."""

import gzip
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.typing import NDArray

from faltung._files import limits
from faltung._files.coding import Scaling
from faltung._files.contents import Contents, Wanted
from faltung._files.sink import Sink, sink_for

_GZIP_MOST_RATIO = 1032
_NIFTI1_LONGEST_AXIS = 2**15 - 1
# Of a level: far more than the rounding of a sum in float64, and far less than a filter changes.
_ON_A_LEVEL = 1e-4
_SLICE_TIMING = ("slice_code", "slice_start", "slice_end", "slice_duration")


@contextmanager
def read(path: Path) -> Iterator[Contents]:
    # nibabel prints each fault of a header before it mends it, or raises with the same words.
    logging.getLogger("nibabel.global").setLevel(logging.CRITICAL)
    image: Any = nibabel.load(path, mmap="r")
    if not isinstance(image, nibabel.Nifti1Image):
        raise ValueError(f"it holds a {type(image).__name__}; it takes a volume")
    voxels: Any = image.dataobj
    stored, is_packed = image.get_data_dtype(), path.suffix.lower() == ".gz"
    if stored.names:
        raise ValueError(f"its voxels are {''.join(stored.names)} colours; it takes numbers")
    scaling = None
    if (voxels.slope, voxels.inter) != (1, 0):
        scaling = Scaling(float(voxels.slope), float(voxels.inter), np.promote_types(stored, float).name)
    limits.check_at_once("it", image.shape, scaling.dtype if scaling else stored)
    present = path.stat().st_size * (_GZIP_MOST_RATIO if is_packed else 1)
    limits.check_present(voxels.offset + limits.size_in_bytes(image.shape, stored), present)
    samples = _unpacked(path, voxels) if is_packed else voxels.get_unscaled()
    letters, details = "XYZTCCC"[: image.ndim], {"nifti": image.header}
    yield Contents(samples, letters, details=details, metadata=_names(image.header), scaling=scaling)


def _unpacked(path: Path, voxels: Any) -> NDArray[Any]:
    with gzip.open(path) as file:
        samples = nibabel.volumeutils.array_from_file(
            voxels.shape, voxels.dtype, file, voxels.offset, mmap=False
        )
        while file.read(1 << 20):  # nibabel stops short of the checksum
            pass
    return samples


def _names(header: Any) -> list[str]:
    affine, code = header.get_best_affine(), header["sform_code"] or header["qform_code"]
    found = {
        "place in the scanner": code and (affine != np.eye(4)).any(),
        "voxel size": set(header.get_zooms()) != {1},
        "slice timing": header["slice_code"],
        "intent": header["intent_code"],
        "description": header["descrip"].item(),
        "header extensions": header.extensions,
    }
    return [name for name, is_there in found.items() if is_there]


@contextmanager
def write(path: Path, wanted: Wanted) -> Iterator[Sink]:
    like, scaling = wanted.source.details.get("nifti"), wanted.source.scaling
    is_rescaled = like is not None and scaling is not None and wanted.asked_dtype is None
    stored = wanted.source.samples.dtype if is_rescaled else np.dtype(wanted.dtype)
    limits.check_at_once("the result", wanted.shape, wanted.dtype)
    voxels = np.empty(wanted.shape, wanted.dtype, "C" if like is None else "F")
    is_long = max(wanted.shape) > _NIFTI1_LONGEST_AXIS
    kind = nibabel.Nifti2Image if is_long or isinstance(like, nibabel.Nifti2Header) else nibabel.Nifti1Image
    try:
        header = kind(voxels, np.eye(4) if like is None else None, like, dtype=stored).header
        if like is not None:
            _place(header, wanted)
    except nibabel.spatialimages.HeaderDataError as error:
        raise ValueError(f"NIfTI cannot hold {stored.name} of shape {wanted.shape}: {error}") from None
    yield sink_for(voxels, kept=() if like is None else _names(header))
    fitted = _fitted(voxels, stored, scaling) if scaling and is_rescaled and stored.kind in "iu" else None
    image = kind(_quantized(voxels, stored, fitted) if fitted else voxels, None, header, dtype=stored)
    if fitted:
        image.header.set_slope_inter(fitted.slope, fitted.intercept)
    image.to_filename(path)


def _fitted(values: NDArray[Any], stored: np.dtype[Any], own: Scaling) -> Scaling | None:
    """A scaling under which nothing clips: the source's if it loses nothing, or one with a level at zero.

    None leaves it to nibabel, whose fit is finer where the values lie far from zero.
    """
    levels, planes = np.iinfo(stored), np.atleast_2d(values.T)
    if all(_are_levels((plane - own.intercept) / own.slope, levels) for plane in planes):
        return own
    low = min(plane.min(initial=np.inf, where=np.isfinite(plane)) for plane in planes)
    high = max(plane.max(initial=-np.inf, where=np.isfinite(plane)) for plane in planes)
    if not low <= 0 <= high:
        return None
    # The header holds float32, in which a power of two times the slope is exact.
    zero = (levels.max + 1) // 2 if low < 0 and levels.min == 0 else 0
    slope = float(np.nextafter(np.float32(max(high, -low) / (levels.max - zero) or 1), np.float32(np.inf)))
    return Scaling(slope, -zero * slope)


def _are_levels(samples: NDArray[Any], levels: Any) -> bool:
    return bool(np.allclose(samples, np.rint(samples).clip(levels.min, levels.max), rtol=0, atol=_ON_A_LEVEL))


def _quantized(values: NDArray[Any], stored: np.dtype[Any], scaling: Scaling) -> NDArray[Any]:
    samples = np.empty(values.shape, stored, "F")
    sink = sink_for(np.atleast_2d(samples.T), scaling=scaling)
    for at, plane in enumerate(np.atleast_2d(values.T)):
        box = slice(at, at + 1), *(slice(0, length) for length in plane.shape)
        sink[box] = np.where(np.isnan(plane), 0, plane)[None]
    return samples


def _place(header: Any, wanted: Wanted) -> None:
    """Follows the grid of results in both of the header's transforms, its voxel sizes and its times."""
    slices = header.get_dim_info()[2]
    if slices in range(len(wanted.shape)) and wanted.shape[slices] != wanted.source.shape[slices]:
        for name in _SLICE_TIMING:
            header[name] = 0
    if set(wanted.steps) == {1} and not any(wanted.origins):
        return
    space = min(len(wanted.shape), 3)
    to_source = np.eye(4)
    to_source[:space, :space] = np.diag(wanted.steps[:space])
    to_source[:space, 3] = wanted.origins[:space]
    header["toffset"] += wanted.origin_along("T") * header["pixdim"][4]
    zooms = np.multiply(header.get_zooms(), wanted.steps)
    for get, put in ((header.get_sform, header.set_sform), (header.get_qform, header.set_qform)):
        affine, code = get(coded=True)
        if code:
            put(affine @ to_source, int(code))
    header.set_zooms(zooms)
