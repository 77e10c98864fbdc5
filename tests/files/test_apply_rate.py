"""`--rate` and `--up` on sounds."""

import shlex
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from scipy import signal

from faltung._cli import main

soundfile = pytest.importorskip("soundfile")

pytestmark = pytest.mark.usefixtures("short_blocks")


@pytest.fixture
def sample_rate():
    return 44100


def assert_holds(path, rate, exact, error=0.51 / 2**15):
    result, found = soundfile.read(path)
    assert found == rate
    np.testing.assert_allclose(result, exact, rtol=0, atol=error, strict=True)


@pytest.mark.parametrize("rate", [48000, 8000, 22050, 88200, 44100, 44101])
def test_a_rate_needs_no_kernel_and_gives_scipys_samples(apply, stereo, rate):
    apply(f"in.wav out.flac --rate {rate}")
    assert soundfile.info("out.flac").subtype == "PCM_16"
    assert_holds("out.flac", rate, signal.resample_poly(stereo, rate, 44100))


def test_the_manuals_conversion_keeps_the_pitch(apply):
    page = (Path(__file__).parents[2] / "docs" / "files.md").read_text("utf-8")
    (line,) = (each for each in page.splitlines() if each.endswith("--rate 48000"))
    _, _, source, target, *flags = shlex.split(line)
    tone = [np.sin(2 * np.pi * 1000 * np.arange(rate // 2) / rate) / 2 for rate in (44100, 48000)]
    soundfile.write(source, tone[0], 44100, "PCM_24")
    apply(shlex.join([source, target, *flags]))
    result, rate = soundfile.read(target)
    assert (rate, soundfile.info(target).subtype) == (48000, "PCM_24")
    np.testing.assert_allclose(result[20:-20], tone[1][20:-20], rtol=0, atol=1e-3, strict=True)


@pytest.mark.parametrize("rate", [48000, 7350])
def test_a_sound_of_three_frames_gets_the_rate(apply, rate):
    soundfile.write("in.wav", [0.25, 0.5, -0.25], 44100, "DOUBLE")
    apply(f"in.wav out.wav --rate {rate}")
    assert_holds("out.wav", rate, signal.resample_poly([0.25, 0.5, -0.25], rate, 44100), 1e-15)


def test_the_boundary_and_the_steps_after_the_sum_apply(apply, stereo):
    apply("in.wav out.wav --rate 48000 --boundary wrap --scale 1,0.5 --dtype float64")
    assert_holds("out.wav", 48000, signal.resample_poly(stereo, 160, 147, padtype="wrap") * [1, 0.5], 1e-14)


def test_a_kernel_comes_first(apply, rng):
    soundfile.write("in.wav", rng.uniform(-0.3, 0.3, 9001), 44100, "PCM_16")
    soundfile.write("room.wav", rng.normal(0, 0.01, (500, 2)), 44100, "FLOAT")
    apply("in.wav out.wav --kernel room.wav --scale 2 --stride 2 --rate 16000 --dtype int24")
    sound, room = (soundfile.read(name, always_2d=True)[0] for name in ("in.wav", "room.wav"))
    exact = signal.resample_poly(2 * signal.fftconvolve(sound, room, axes=0)[::2], 16000, 22050)
    assert_holds("out.wav", 16000, exact, 1e-6)


def test_up_and_stride_take_a_filter_of_ones_own(apply, stereo):
    taps = signal.firwin(61, 1 / 3) * 3
    soundfile.write("taps.wav", taps, 3 * 44100, "DOUBLE")
    apply("in.wav out.wav --kernel taps.wav --up 3 --stride 2")
    assert_holds("out.wav", 66150, signal.upfirdn(taps, stereo, 3, 2, axis=0))
    apply.refuses("in.wav other.wav --kernel taps.wav --up 2", "132300 Hz", "88200 Hz after --up")


def test_a_causal_filter_keeps_the_length(apply, stereo):
    apply("in.wav out.wav --kernel 0.5,0.3,0.2 --mode causal")
    assert_holds("out.wav", 44100, signal.lfilter([0.5, 0.3, 0.2], 1, stereo, axis=0))


@pytest.mark.parametrize("flags", ["--rate 88200", "--rate 2205 --kernel box:9 --stride 10"])
def test_memory_does_not_grow_with_the_sound(apply, stereo, flags):
    soundfile.write("long.wav", np.tile(stereo, (30, 1)), 44100, "PCM_16")
    apply(f"in.wav out.wav {flags}")
    tracemalloc.start()
    apply(f"long.wav out.wav {flags} --force")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < Path("long.wav").stat().st_size / 2


def test_places_in_the_old_sound_are_dropped_and_named(apply, stereo):
    wav = Path("in.wav").read_bytes() + b"".join(name + b"\4\0\0\0" + bytes(4) for name in (b"cue ", b"smpl"))
    Path("in.wav").write_bytes(b"RIFF" + (len(wav) - 8).to_bytes(4, "little") + wav[8:])
    apply("in.wav out.wav --rate 48000", warns="dropped from out.wav: cue points, loops\n")
    assert b"smpl" not in Path("out.wav").read_bytes()


@pytest.mark.parametrize(
    "flags", ["--rate 48000", "--kernel 1 --stride 900", "--kernel 1 --stride 900 --rate 7"]
)
def test_a_flac_is_read_to_its_checksum(apply, stereo, flags):
    soundfile.write("in.flac", stereo[:-2], 44100)
    flac = Path("in.flac").read_bytes()
    Path("in.flac").write_bytes(flac[:30] + bytes([flac[30] ^ 4]) + flac[31:])
    apply.refuses(f"in.flac out.wav {flags}", "MD5")


def test_what_cannot_be_resampled_is_named(apply, stereo):
    np.save("in.npy", stereo)
    apply.refuses("in.npy out.wav --rate 48000", "--rate resamples a sound", "WAV or FLAC")
    apply.refuses("in.wav out.wav --rate 0", "--rate is 0")
    apply.refuses("in.wav out.wav --rate 2000000011", "the filter from 44100 to 2000000011 Hz", "limit")
    apply.refuses("in.wav out.flac --rate 705600", "FLAC holds at most")
    apply.refuses("in.wav out.wav --rate 48000 --stride 2", "--stride is given with --rate")
    apply.refuses("in.wav out.wav --rate 48000 --normalize", "--normalize is given with --rate")
    apply.refuses("in.wav out.wav --kernel 1 --up 3 --stride 8", "44100 Hz is no multiple of 8")
    apply.refuses("in.wav out.wav --kernel 1 --up 100000", "4410000000 Hz")


def test_without_a_rate_the_kernel_is_required(apply, stereo, capfd):
    with pytest.raises(SystemExit, match="2"):
        main(["apply", "in.wav", "out.wav"])
    assert "--kernel" in capfd.readouterr().err
