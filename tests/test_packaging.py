"""What is shipped, what importing it loads, and what it makes public."""

import inspect
import subprocess
import sys
import zipfile
from importlib import import_module
from pathlib import Path

import pytest

import faltung

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src" / "faltung"
PUBLIC = {
    "faltung": "Plan Separable Stream convolve correlate fuse kernels ladder ndimage numpy patch plan "
    "signal skimage unpatch",
    "faltung.skimage": "match_template richardson_lucy structural_similarity",
    "faltung.kernels": "box disk gabor gaussian laplace sobel",
    "faltung.ladder": "run stages",
    "faltung.ndimage": "convolve convolve1d correlate correlate1d gaussian_filter gaussian_filter1d "
    "gaussian_gradient_magnitude gaussian_laplace laplace prewitt sobel uniform_filter uniform_filter1d "
    "maximum_filter maximum_filter1d minimum_filter minimum_filter1d",
    "faltung.numpy": "convolve correlate",
    "faltung.signal": "convolve convolve2d correlate correlate2d fftconvolve oaconvolve "
    "decimate filtfilt lfilter resample_poly savgol_filter upfirdn",
}


def test_the_wheel_is_pure_python_and_holds_every_source(tmp_path):
    builders = pytest.importorskip("hatchling.builders.wheel")
    (wheel,) = builders.WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    assert wheel.endswith("-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        shipped = {Path(name) for name in archive.namelist() if ".dist-info/" not in name}
    sources = [path for path in PACKAGE.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    assert shipped == {path.relative_to(PACKAGE.parent) for path in sources}
    assert {".py", ".cuh", ".typed"} <= {path.suffix for path in shipped} <= {".py", ".cuh", ".cu", ".typed"}


def test_importing_loads_only_numpy_and_the_standard_library():
    code = "import numpy, sys; before = set(sys.modules); import faltung; print(*set(sys.modules) - before)"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=PACKAGE.parent, text=True).split()
    assert {name.partition(".")[0] for name in printed} - sys.stdlib_module_names <= {"faltung", "numpy"}
    assert not [name for name in printed if name.startswith(("faltung._cpu", "faltung._gpu", "faltung._cli"))]


def test_only_the_documented_modules_are_public():
    paths = [path.relative_to(PACKAGE.parent).with_suffix("") for path in PACKAGE.rglob("*.py")]
    modules = {".".join(path.parts).removesuffix(".__init__") for path in paths}
    assert {name for name in modules if "._" not in name} == set(PUBLIC)


@pytest.mark.parametrize("name", PUBLIC)
def test_only_the_documented_names_are_public(name):
    for module in PUBLIC:  # submodules become attributes when they are imported
        import_module(module)
    module = import_module(name)
    expected = set(PUBLIC[name].split())
    assert all(hasattr(module, each) for each in expected)
    own = {each for each in vars(module) if not each.startswith("_")}
    assert {each for each in own - expected if not _is_scipys(getattr(module, each))} == set()


def _is_scipys(value):
    return getattr(inspect.getmodule(value), "__name__", "").startswith("scipy.")


def test_classes_show_only_their_documented_attributes():
    def public(value):
        return {name for name in dir(value) if not name.startswith("_")}

    assert public(faltung.Separable([1])) == {"shape"}
    assert public(faltung.Stream([1])) == {"flush", "prepare"}
    assert public(faltung.plan([1.0], [1.0])) == set()
