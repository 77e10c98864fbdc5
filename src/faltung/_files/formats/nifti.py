"""NIfTI, through nibabel. The result lies where the source does in the scanner's space."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from faltung._files import limits
from faltung._files.contents import Contents, Wanted
from faltung._files.sink import Sink, sink_for

_GZIP_MOST_RATIO = 1032
_NIFTI1_LONGEST_AXIS = 2**15 - 1


@contextmanager
def read(path: Path) -> Iterator[Contents]:
    # nibabel prints each fault of a header before it mends it, or raises with the same words.
    logging.getLogger("nibabel.global").setLevel(logging.CRITICAL)
    image: Any = nibabel.load(path, mmap="r")
    if not isinstance(image, nibabel.Nifti1Image):
        raise ValueError(f"it holds a {type(image).__name__}; it takes a volume")
    voxels: Any = image.dataobj
    stored = image.get_data_dtype()
    is_scaled = (voxels.slope, voxels.inter) != (1, 0)
    limits.check_at_once("it", image.shape, np.float64 if is_scaled else stored)
    present = path.stat().st_size * (_GZIP_MOST_RATIO if path.suffix.lower() == ".gz" else 1)
    limits.check_present(voxels.offset + limits.size_in_bytes(image.shape, stored), present)
    letters = "XYZTCCC"[: image.ndim]
    yield Contents(np.asanyarray(voxels), letters, details={"nifti": image, "is_scaled": is_scaled})


@contextmanager
def write(path: Path, wanted: Wanted) -> Iterator[Sink]:
    like = wanted.source.details.get("nifti")
    # nibabel fits a new slope and intercept to floats that it has to store as integers, so nothing clips.
    refit = wanted.asked_type is None and wanted.source.details.get("is_scaled")
    stored = like.get_data_dtype() if like is not None and refit else wanted.dtype
    limits.check_at_once("the result", wanted.shape, wanted.dtype)
    voxels = np.empty(wanted.shape, wanted.dtype, "C" if like is None else "F")
    is_long = max(wanted.shape) > _NIFTI1_LONGEST_AXIS
    kind = nibabel.Nifti2Image if is_long or isinstance(like, nibabel.Nifti2Image) else nibabel.Nifti1Image
    try:
        if like is None:
            image = kind(voxels, np.eye(4), dtype=stored)
        else:
            image = kind(voxels, None, like.header, dtype=stored)
            _place(image.header, wanted)
    except nibabel.spatialimages.HeaderDataError as error:
        raise ValueError(f"NIfTI cannot hold {stored} of shape {wanted.shape}: {error}") from None
    yield sink_for(voxels)
    image.to_filename(path)


def _place(header: Any, wanted: Wanted) -> None:
    """Follows the grid of results in both of the header's transforms, and in its voxel sizes."""
    if set(wanted.steps) == {1} and not any(wanted.origins):
        return
    space = min(len(wanted.shape), 3)
    to_source = np.eye(4)
    to_source[:space, :space] = np.diag(wanted.steps[:space])
    to_source[:space, 3] = wanted.origins[:space]
    zooms = np.multiply(header.get_zooms(), wanted.steps)
    for get, put in ((header.get_sform, header.set_sform), (header.get_qform, header.set_qform)):
        affine, code = get(coded=True)
        if code:
            put(affine @ to_source, int(code))
    header.set_zooms(zooms)
