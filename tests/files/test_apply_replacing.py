"""What a replaced file keeps, where links lead, and what signals leave."""

import os
import pickle
import shutil
import signal
import stat
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from faltung._files import permissions
from faltung._files.sink import Sink

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes and signals")

DOUBLE = "--kernel box:1 --scale 2 --force"


@pytest.fixture
def image(apply, image):
    np.save("a.npy", image)
    return image


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def after_each_write(monkeypatch, action):
    def write(*arguments, write=Sink.__setitem__):
        write(*arguments)
        action()

    monkeypatch.setattr(Sink, "__setitem__", write)


def acl(user):
    """Linux's form of the list that lets the owner write, `user` read, and nobody else in."""
    entries = (1, 6, -1), (2, 4, user), (4, 0, -1), (16, 4, -1), (32, 0, -1)
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


@pytest.mark.parametrize("bits", [0o600, 0o664, 0o444])
def test_the_mode_is_kept_and_the_draft_is_private(apply, image, monkeypatch, bits):
    seen = []
    after_each_write(monkeypatch, lambda: seen.extend(map(mode, Path().glob(".faltung-*"))))
    os.chmod("a.npy", bits)
    apply(f"a.npy a.npy {DOUBLE}")
    assert (mode("a.npy"), seen) == (bits, [0o700])


def test_a_new_file_has_the_usual_mode(apply, image):
    apply(f"a.npy b.npy {DOUBLE}")
    assert mode("b.npy") == mode("a.npy")


def test_a_zarr_array_keeps_the_modes_of_its_folders_and_files(apply, image):
    apply(f"a.npy a.zarr {DOUBLE}")
    os.chmod("a.zarr", 0o750)
    os.chmod("a.zarr/zarr.json", 0o640)
    apply(f"a.npy a.zarr {DOUBLE}")
    paths = Path("a.zarr"), *Path("a.zarr").rglob("*")
    assert {(path.is_dir(), mode(path)) for path in paths} == {(True, 0o750), (False, 0o640)}


def test_the_owner_and_group_are_kept_or_the_group_loses_its_rights(apply, image, monkeypatch):
    def refuse(*arguments):
        raise PermissionError

    if os.geteuid():
        pytest.skip("only root can give a file away")
    os.chown("a.npy", 1234, 5678)
    os.chmod("a.npy", 0o664)
    apply(f"a.npy a.npy {DOUBLE}")
    assert (os.stat("a.npy").st_uid, os.stat("a.npy").st_gid, mode("a.npy")) == (1234, 5678, 0o664)
    monkeypatch.setattr(os, "chown", refuse)
    apply(f"a.npy a.npy {DOUBLE}")
    assert mode("a.npy") == 0o644


def test_extended_attributes_are_kept_and_none_inherited(apply, image):
    attributes = {"user.origin": b"telescope", permissions._ACL: acl(1234)}
    np.save("b.npy", image)
    try:
        for name, value in attributes.items():
            os.setxattr("a.npy", name, value)
        os.setxattr(".", "system.posix_acl_default", acl(5678))
    except (AttributeError, OSError):
        pytest.skip("the file system has no extended attributes")
    apply(f"a.npy a.npy {DOUBLE}")
    apply(f"a.npy b.npy {DOUBLE}")
    assert {name: os.getxattr("a.npy", name) for name in attributes} == attributes
    assert not {*attributes} & {*os.listxattr("b.npy")}


def test_a_symbolic_link_is_followed_and_a_hard_link_keeps_the_original(apply, image):
    os.mkdir("links")
    os.symlink("../a.npy", "links/soft.npy")
    os.link("a.npy", "links/hard.npy")
    apply(f"links/soft.npy links/soft.npy {DOUBLE}")
    assert os.readlink("links/soft.npy") == "../a.npy"
    np.testing.assert_array_equal(np.load("a.npy"), 2 * image)
    np.testing.assert_array_equal(np.load("links/hard.npy"), image)


def test_only_files_are_replaced(apply, image):
    os.mkfifo("pipe.npy")
    os.symlink("gone/a.npy", "nowhere.npy")
    apply.refuses(f"a.npy pipe.npy {DOUBLE}", "a pipe")
    apply.refuses(f"a.npy nowhere.npy {DOUBLE}", "there is no folder", "gone")


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"])
def test_a_signal_leaves_nothing_even_if_another_follows(apply, image, monkeypatch, name):
    def remove(*arguments, remove=shutil.rmtree, **keywords):
        signal.raise_signal(number)
        remove(*arguments, **keywords)

    number = signal.Signals[name]
    earlier = signal.signal(number, signal.default_int_handler)  # the tests may be run with it ignored
    after_each_write(monkeypatch, lambda: signal.raise_signal(number))
    monkeypatch.setattr(shutil, "rmtree", remove)
    status, _ = apply._run(f"a.npy a.npy {DOUBLE}")
    assert signal.signal(number, earlier) is signal.default_int_handler
    assert (status, os.listdir()) == (128 + number, ["a.npy"])
    np.testing.assert_array_equal(np.load("a.npy"), image)


def test_nohup_is_respected(apply, image, monkeypatch):
    earlier = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    after_each_write(monkeypatch, lambda: signal.raise_signal(signal.SIGHUP))
    apply(f"a.npy a.npy {DOUBLE}")
    signal.signal(signal.SIGHUP, earlier)
    np.testing.assert_array_equal(np.load("a.npy"), 2 * image)


def test_a_signal_waits_for_the_renames(apply, image, monkeypatch):
    def rename(*arguments, rename=os.rename):
        rename(*arguments)
        signal.raise_signal(signal.SIGTERM)

    zarr = pytest.importorskip("zarr")
    zarr.create_array("a.zarr", data=image)
    monkeypatch.setattr(os, "rename", rename)
    status, _ = apply._run(f"a.zarr a.zarr {DOUBLE}")
    assert (status, sorted(os.listdir())) == (128 + signal.SIGTERM, ["a.npy", "a.zarr"])
    np.testing.assert_array_equal(zarr.open_array("a.zarr")[...], 2 * image)


def test_a_writer_that_outlives_the_command_leaves_nothing(apply, image, monkeypatch):
    """As Zarr's threads do, and a cluster's workers."""

    def stop(sink, box, results):
        late.append(lambda: write(pickle.loads(pickle.dumps(replace(sink, tally=None))), box, results))
        signal.raise_signal(signal.SIGTERM)

    pytest.importorskip("zarr")
    late, write = [], Sink.__setitem__
    monkeypatch.setattr(Sink, "__setitem__", stop)
    apply._run(f"a.npy a.zarr {DOUBLE}")
    with pytest.raises(FileNotFoundError):
        late[0]()
    assert os.listdir() == ["a.npy"]
