"""OME-Zarr: a group that names the axes of its arrays, and gives each level of a pyramid its place."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from faltung._files.contents import Wanted
from faltung._files.formats import zarr_groups

_TRANSFORMS = "coordinateTransformations"


class Level(NamedTuple):
    """Each of the last three is a part of the one before."""

    group: Path
    attributes: dict[str, Any]
    image: dict[str, Any]
    dataset: dict[str, Any]

    @property
    def others(self) -> list[str]:
        return [each["path"] for each in self.image["datasets"] if each is not self.dataset]


def level(path: Path) -> Level | None:
    for group in zarr_groups.around(path):
        attributes = zarr_groups.attributes(group)
        for image in _images(attributes):
            for dataset in image.get("datasets", ()):
                if group / dataset.get("path", "") == path:
                    return Level(group, attributes, image, dataset)
    return None


def image_of(path: Path) -> dict[str, Any] | None:
    """An array that lies beside the levels is taken to have their axes."""
    found = level(path)
    return found.image if found else next(_images(zarr_groups.attributes(path.parent)), None)


def axis_names(image: dict[str, Any]) -> list[str]:
    """Before version 0.4 an axis was only a name, and before 0.3 there were always these five."""
    return [axis["name"] if isinstance(axis, dict) else axis for axis in image.get("axes", "tczyx")]


def _images(attributes: dict[str, Any]) -> Iterator[dict[str, Any]]:
    holder = attributes.get("ome", attributes)
    images = holder.get("multiscales") if isinstance(holder, dict) else None
    return (each for each in images or () if isinstance(each, dict))


def moved(target: Path, wanted: Wanted) -> dict[Path, Any]:
    """The documents that change when the result becomes `target`. Raises if it would have no known place."""
    if not (new := level(target)):
        return {}
    path = wanted.source.details.get("zarr path")
    old = level(path) if path else None
    if old and old.group == new.group and (transforms := _on_new_grid(old, wanted)) is not None:
        if transforms == new.dataset.get(_TRANSFORMS, []):
            return {}
        new.dataset[_TRANSFORMS] = transforms
        return zarr_groups.with_attributes(new.group, new.attributes)
    if (shape := zarr_groups.shape(target)) not in (None, wanted.shape):
        raise ValueError(
            f"{target} is a level of an OME-Zarr image, with shape {shape}; the result has shape "
            f"{wanted.shape}, and no known scale or position in that image"
        )
    return {}


def _on_new_grid(source: Level, wanted: Wanted) -> list[Any] | None:
    transforms = source.dataset.get(_TRANSFORMS, [])
    if not transforms:
        return []
    given = {each["type"]: each.get(each["type"]) for each in transforms}
    if None in given.values() or given.keys() - {"translation"} != {"scale"} or "input" in transforms[0]:
        return None
    scale = np.multiply(given["scale"], wanted.steps)
    start = np.multiply(given["scale"], wanted.origins) + given.get("translation", 0)
    translation = [{"type": "translation", "translation": start.tolist()}]
    return [{"type": "scale", "scale": scale.tolist()}] + translation * bool(start.any() or len(given) > 1)
