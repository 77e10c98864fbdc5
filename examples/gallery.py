"""Runs the examples of docs/gallery.md, and draws the picture under each from what it has `shown`."""

import re
from pathlib import Path

import numpy as np
import skimage

PAGE = Path(__file__).parents[1] / "docs" / "gallery.md"

names = {}
for code, picture in re.findall(
    r"```python\n(.*?)```\s*(?:!\[.*?\]\((.*?)\))?", PAGE.read_text("utf-8"), re.DOTALL
):
    exec(code, names)
    if picture:
        panels = [np.atleast_3d(image) * np.ones(3) for image in names["shown"]]
        skimage.io.imsave(PAGE.parent / picture, skimage.img_as_ubyte(np.hstack(panels).clip(0, 1)))
        print("Wrote", picture)
