"""Choosing among the images of a file that can hold several."""

from collections.abc import Iterable, Sequence
from pathlib import Path

_MOST_LISTED = 20


def listed(names: Iterable[object]) -> str:
    every = list(map(str, names))
    rest = len(every) - _MOST_LISTED
    return ", ".join(every[:_MOST_LISTED]) + (f" and {rest:,} more" if rest > 0 else "")


def no_choice(cause: str, file: Path, images: Sequence[str]) -> ValueError:
    choices = listed(file / name for name in images)
    return ValueError(f"{cause}; name one of its images: {choices}" if images else cause)


def only(file: Path, images: Sequence[str]) -> str:
    if len(images) != 1:
        raise no_choice(f"it holds {len(images) or 'no'} images", file, images)
    return images[0]
