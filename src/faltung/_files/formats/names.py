"""What a file's name tells: its format, and the files that go with it."""

import os
from pathlib import Path
from typing import NamedTuple


class Format(NamedTuple):
    name: str
    module: str
    suffixes: tuple[str, ...]
    has_members: bool = False  # one file holds many images, and `file/name` chooses


class Place(NamedTuple):
    file: Path
    member: str  # the name of an HDU or a dataset, or ""


_FITS = (".fits", ".fit", ".fts")
_ZARR = Format("Zarr", "zarr", (".zarr",))
FORMATS = (
    Format("WAV", "sound", (".wav",)),
    Format("FLAC", "sound", (".flac",)),
    Format("PNG", "picture", (".png",)),
    Format("JPEG", "picture", (".jpg", ".jpeg")),
    Format("TIFF", "tiff", (".tif", ".tiff")),
    Format("NIfTI", "nifti", (".nii", ".nii.gz")),
    Format("a NumPy array", "npy", (".npy",)),
    Format("FITS", "fits", (*_FITS, *(f"{each}.gz" for each in _FITS), ".fz"), has_members=True),
    Format("HDF5", "hdf5", (".h5", ".hdf5"), has_members=True),
    _ZARR,
)
ENDINGS = ", ".join(suffix for format in FORMATS for suffix in format.suffixes)
_WORLD_FILES = {".tif": ".tfw", ".tiff": ".tfw", ".png": ".pgw", ".jpg": ".jgw", ".jpeg": ".jgw"}


def format_of(path: Path) -> Format | None:
    return _of_file(located(path).file)


def has_ending(path: Path) -> bool:
    return _by_ending(path) is not None


def located(path: Path) -> Place:
    """Parts `file.h5/name`. A folder that has such an ending is only a folder."""
    for parent in reversed(path.parents):
        if (format := _of_file(parent)) and format.has_members and not parent.is_dir():
            return Place(parent, path.relative_to(parent).as_posix())
    return Place(path, "")


def _of_file(path: Path) -> Format | None:
    """An array inside a Zarr group needs no ending of its own, and may be named after a FITS or HDF5 file."""
    format = _by_ending(path)
    if format and not format.has_members:
        return format
    is_in_group = any(parent.suffix == ".zarr" for parent in path.parents)
    return _ZARR if is_in_group and not path.is_file() else format


def _by_ending(path: Path) -> Format | None:
    return next((format for format in FORMATS if path.name.lower().endswith(format.suffixes)), None)


def sidecars(path: Path) -> list[Path]:
    """The files in which map programs keep a picture's statistics, overviews, mask and place."""
    names = [path.name + ending for ending in (".aux.xml", ".ovr", ".msk")]
    if world := _WORLD_FILES.get(path.suffix.lower()):
        names += [path.stem + ending for ending in (world, path.suffix + "w", ".wld")]
    return [path.parent / name for name in names if os.path.isfile(path.parent / name)]
