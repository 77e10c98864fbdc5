"""The migration page's examples print what it says, and the two sides of its tables agree."""

import doctest
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal

import faltung

PAGE = Path(__file__).parents[2] / "docs" / "migration.md"


def test_examples():
    failed, attempted = doctest.testfile(str(PAGE), module_relative=False, encoding="utf-8")
    assert attempted and not failed


def assert_rows_agree(prefixes, names):
    rows = re.findall(
        rf"^\| `((?:{prefixes})\..*)` \| `(faltung\..*)` \|$", PAGE.read_text("utf-8"), re.MULTILINE
    )
    assert len(rows) >= 5
    for theirs, ours in rows:
        expected, actual = (np.asarray(eval(call, names | {"faltung": faltung})) for call in (theirs, ours))
        tolerance = 1 if expected.dtype == np.uint8 else 1e-12
        assert actual.dtype == expected.dtype
        np.testing.assert_allclose(actual * 1.0, expected * 1.0, 0, tolerance, err_msg=ours, strict=True)


@pytest.fixture
def arrays(rng):
    shapes = {"x": (20, 30), "k": (3, 3), "s": 50, "v": 5}
    return {name: rng.random(shape) for name, shape in shapes.items()}


def test_scipy_table(arrays):
    assert_rows_agree("scipy|np", arrays | {"scipy": scipy, "np": np})


def test_opencv_table(arrays, rng):
    rgb = rng.integers(0, 90, (20, 30, 3), np.uint8)
    assert_rows_agree("cv2", arrays | {"cv2": pytest.importorskip("cv2"), "rgb": rgb})


def test_pytorch_table(rng):
    torch = pytest.importorskip("torch")
    shapes = {"t": (2, 4, 20, 30), "w": (4, 1, 3, 3), "b": 4}
    tensors = {name: torch.from_numpy(rng.standard_normal(shape)) for name, shape in shapes.items()}
    assert_rows_agree("F", tensors | {"F": torch.nn.functional, "C": 4})


def levels_apart(sigma, orders):
    """The page's bound: each pass multiplies the difference by its sum of |weights|, and adds a level."""
    levels, impulse = 0, np.eye(41)[20]
    for order in orders:
        levels = levels * np.abs(scipy.ndimage.gaussian_filter1d(impulse, sigma, order=order)).sum() + 1
    return levels + 1e-9


@pytest.mark.parametrize("dtype", ["int16", "int32"])
@pytest.mark.parametrize("sigma", [0.3, 0.5, 1.0])
def test_integer_gaussians_keep_the_stated_bound_on_flat_ground(rng, dtype, sigma):
    terraces = np.kron(rng.integers(-60, 60, (5, 11)), np.ones((27, 27), int)).astype(dtype)

    def difference(name, *arguments):
        ours, theirs = (getattr(m, name)(terraces, *arguments) for m in (faltung.ndimage, scipy.ndimage))
        return np.abs(ours.astype(int) - theirs).max()

    for orders in [(0, 0), (0, 1), (1, 0), (0, 2), (2, 2), (0, 4)]:
        assert difference("gaussian_filter", sigma, orders) <= levels_apart(sigma, orders)
    bound = levels_apart(sigma, (0, 2)) + levels_apart(sigma, (2, 0))
    assert difference("gaussian_laplace", sigma) <= bound
