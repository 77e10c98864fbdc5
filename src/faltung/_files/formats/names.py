"""What a file's name tells: its format, and the files that go with it."""

import os
from pathlib import Path
from typing import NamedTuple


class Format(NamedTuple):
    name: str
    module: str
    suffixes: tuple[str, ...]


FORMATS = (
    Format("WAV", "sound", (".wav",)),
    Format("FLAC", "sound", (".flac",)),
    Format("PNG", "picture", (".png",)),
    Format("JPEG", "picture", (".jpg", ".jpeg")),
    Format("TIFF", "tiff", (".tif", ".tiff")),
    Format("NIfTI", "nifti", (".nii", ".nii.gz")),
    Format("a NumPy array", "npy", (".npy",)),
    Format("Zarr", "zarr", (".zarr",)),
)
_WORLD_FILES = {".tif": ".tfw", ".tiff": ".tfw", ".png": ".pgw", ".jpg": ".jgw", ".jpeg": ".jgw"}


def format_of(path: Path) -> Format | None:
    """By the suffix. An array inside a Zarr group has none of its own."""
    for format in FORMATS:
        if path.name.lower().endswith(format.suffixes):
            return format
    is_in_group = any(parent.suffix == ".zarr" for parent in path.parents)
    return FORMATS[-1] if is_in_group and not path.is_file() else None


def sidecars(path: Path) -> list[Path]:
    """The files in which map programs keep a picture's statistics, overviews, mask and place."""
    names = [path.name + ending for ending in (".aux.xml", ".ovr", ".msk")]
    if world := _WORLD_FILES.get(path.suffix.lower()):
        names += [path.stem + ending for ending in (world, path.suffix + "w", ".wld")]
    return [path.parent / name for name in names if os.path.isfile(path.parent / name)]
