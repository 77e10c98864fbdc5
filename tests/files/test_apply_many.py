"""Many inputs, and a folder as the output."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest

from faltung._files.sink import Sink

DOUBLE = "--kernel box:1 --scale 2"


@pytest.fixture
def inputs(apply, rng):
    arrays = {"a.npy": rng.standard_normal((8, 9)), "b.npy": rng.standard_normal((7, 6))}
    for name, array in arrays.items():
        np.save(name, array)
    return arrays


def assert_doubled(folder, inputs):
    assert sorted(os.listdir(folder)) == sorted(inputs)
    for name, array in inputs.items():
        np.testing.assert_array_equal(np.load(Path(folder, name)), 2 * array)


def test_results_take_the_names_of_their_inputs(apply, inputs):
    apply(f"a.npy b.npy new/out {DOUBLE}")
    assert_doubled("new/out", inputs)
    apply(f"a.npy one {DOUBLE}")
    assert_doubled("one", {"a.npy": inputs["a.npy"]})
    apply(f"a.npy out.bmp {DOUBLE}", warns="out.bmp has no known ending, so it is a folder")


def test_a_folder_stands_for_its_files_and_is_replaced_only_by_force(apply, inputs):
    Path("notes.txt").touch()
    Path("._a.npy").touch()
    apply(f". out {DOUBLE}")
    assert_doubled("out", inputs)
    status, said = apply._run(f"out out {DOUBLE}")
    assert status == 1 and said.count("exists; --force") == 2
    apply(f"out out {DOUBLE} --force")
    assert_doubled("out", {name: 2 * array for name, array in inputs.items()})


def test_it_goes_on_past_bad_files_and_lists_them(apply, inputs):
    Path("cut.npy").write_bytes(Path("a.npy").read_bytes()[:200])
    Path("notes.txt").touch()
    status, said = apply._run(f"cut.npy a.npy none.npy notes.txt b.npy out {DOUBLE}")
    *each, summary = said.splitlines()
    assert (status, summary) == (1, "faltung: 3 of 5 inputs failed: cut.npy, none.npy, notes.txt")
    for line, cause in zip(each, ("truncated", "does not exist", "has no known format"), strict=True):
        assert cause in line
    assert_doubled("out", inputs)


def test_a_warning_names_its_input(apply, inputs):
    np.save("c.npy", np.ones((9, 9, 3)))
    apply(f"a.npy c.npy out {DOUBLE}", warns="warning: c.npy: took axis 2")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (f"a.npy b.npy sub/a.npy {DOUBLE}", "the last argument takes a folder"),
        (f"a.npy b.npy notes.txt {DOUBLE}", "notes.txt is no folder"),
        (f"b.npy a.npy sub/a.npy out {DOUBLE}", "a.npy and sub/a.npy would both be written to out/a.npy"),
        (f"a.npy a.npy . {DOUBLE}", "would both be written"),
        (f"a.h5 a.h5/x out {DOUBLE}", "would both be written"),
        (f"a.npy link.npy sub {DOUBLE}", "the result of a.npy would replace the input link.npy"),
        ("a.npy b.npy . --kernel a.npy", "would replace the kernel a.npy"),
        (f"absent out {DOUBLE}", "faltung: absent does not exist"),
        (f"notes.txt out {DOUBLE}", "faltung: notes.txt has no known format"),
        (f"empty out {DOUBLE}", "the folder empty has no file"),
        (f"a.npy b.npy notes.txt/out {DOUBLE}", "cannot make the folder notes.txt/out"),
        ("a.npy new/out --kernel gauss:1", "which is no file"),
    ],
)
def test_what_is_refused_leaves_everything_as_it_was(apply, inputs, arguments, cause):
    for folder in ("sub", "empty"):
        os.mkdir(folder)
    np.save("sub/a.npy", np.ones((5, 5)))
    os.symlink("sub/a.npy", "link.npy")
    Path("notes.txt").touch()
    apply.refuses(f"{arguments} --force", cause)


def test_ctrl_c_keeps_what_is_finished_and_starts_no_more(apply, inputs, monkeypatch, interruptible):
    def interrupted(sink, box, results, write=Sink.__setitem__):
        if sink.shape == inputs["b.npy"].shape:
            signal.raise_signal(signal.SIGINT)
        write(sink, box, results)

    monkeypatch.setattr(Sink, "__setitem__", interrupted)
    np.save("c.npy", inputs["a.npy"])
    status, said = apply._run(f"a.npy b.npy c.npy out {DOUBLE}")
    assert (status, said) == (
        130,
        "faltung: warning: stopped with 1 of 3 results written, the last of them out/a.npy\n",
    )
    assert_doubled("out", {"a.npy": inputs["a.npy"]})


def test_a_terminal_shows_how_far_it_is(apply, inputs, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    status, said = apply._run(f"a.npy b.npy out {DOUBLE}")
    assert status == 0 and "Inputs (2)" in said and "100%" in said


def test_members_of_one_file_go_into_one_file(apply, image):
    h5py = pytest.importorskip("h5py")
    with h5py.File("a.h5", "w") as file:
        file.update({"x": image, "g/y": -image, "z": image})
    apply(f"a.h5/x a.h5/g/y out {DOUBLE}")
    with h5py.File("out/a.h5") as file:
        for name, factor in (("x", 2), ("g/y", -2), ("z", 1)):
            np.testing.assert_array_equal(file[name], factor * image)


@pytest.mark.parametrize("version", [2, 3])
def test_arrays_of_a_zarr_group_go_into_a_group(apply, image, version):
    zarr = pytest.importorskip("zarr")
    zarr.open_group("g.zarr", zarr_format=version).create_group("inner").create_array("a", data=image)
    assert apply._run(f"g.zarr/inner/a g.zarr/other/none out {DOUBLE}")[0] == 1
    group = zarr.open_group("out/g.zarr", mode="r")
    assert (group.metadata.zarr_format, list(group)) == (version, ["inner"])
    np.testing.assert_array_equal(group["inner"]["a"][...], 2 * image)


def test_the_endings_of_fits_and_hdf5_do_not_change_what_a_folder_or_a_zarr_array_is(apply, inputs):
    zarr = pytest.importorskip("zarr")
    os.mkdir("scan.h5")
    zarr.open_group("g.zarr")
    apply(f"a.npy scan.h5/a.npy {DOUBLE}")
    apply(f"scan.h5/a.npy g.zarr/a.fits {DOUBLE}")
    np.testing.assert_array_equal(zarr.open_group("g.zarr")["a.fits"][...], 4 * inputs["a.npy"])
