import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage, signal

from faltung._files import job

soundfile = pytest.importorskip("soundfile")


@pytest.fixture(autouse=True)
def short_blocks(monkeypatch):
    monkeypatch.setattr(job, "_BLOCK_SAMPLES", 3000)


@pytest.fixture
def stereo(apply, rng):
    soundfile.write("in.wav", rng.uniform(-0.5, 0.5, (8000, 2)), 8000, "PCM_16")
    return soundfile.read("in.wav")[0]


@pytest.mark.parametrize(
    ("name", "subtype"),
    [("in.wav", each) for each in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW")]
    + [("in.flac", "PCM_16"), ("in.flac", "PCM_24")],
)
def test_a_unit_kernel_changes_no_bit(apply, rng, name, subtype):
    with soundfile.SoundFile(name, "w", 22050, 2, subtype) as file:
        file.title = "Noise"
        file.write(rng.uniform(-1, 1, (4000, 2)))
    output = name.replace("in", "out")
    apply(f"{name} {output} --kernel 0,1,0")
    with soundfile.SoundFile(output) as result:
        assert (result.samplerate, result.subtype, result.title) == (22050, subtype, "Noise")
        np.testing.assert_array_equal(result.read(), soundfile.read(name)[0])


@pytest.mark.parametrize(("channels", "responses"), [(2, 1), (2, 2), (1, 2)])
def test_a_reverb_rings_on_in_each_channel(apply, rng, channels, responses):
    soundfile.write("in.flac", rng.uniform(-0.5, 0.5, (8000, channels)), 8000, "PCM_16")
    soundfile.write("room.wav", rng.normal(0, 0.01, (40, responses)), 8000, "FLOAT")
    apply("in.flac out.wav --kernel room.wav")
    sound, room = (soundfile.read(name, always_2d=True)[0] for name in ("in.flac", "room.wav"))
    exact = signal.fftconvolve(sound, room, axes=0)
    np.testing.assert_allclose(soundfile.read("out.wav")[0], exact, rtol=0, atol=0.51 / 2**15)


@pytest.mark.parametrize("boundary", ["constant", "wrap"])
def test_smoothing_keeps_the_timing_and_stride_the_pitch(apply, stereo, boundary):
    apply(f"in.wav out.wav --kernel box:5 --stride 2 --boundary {boundary} --scale 1,0.5 --dtype float32")
    result, rate = soundfile.read("out.wav")
    assert rate == 4000
    exact = ndimage.uniform_filter1d(stereo, 5, axis=0, mode=boundary)[::2] * [1, 0.5]
    np.testing.assert_allclose(result, exact, rtol=0, atol=1e-6)


def test_clipping_is_counted(apply, stereo):
    loud = stereo * 3
    apply(
        "in.wav out.wav --kernel 0,3,0",
        warns=f"clipped {np.count_nonzero((loud < -1) | (loud >= 1)):,} of 16,000",
    )
    np.testing.assert_array_equal(soundfile.read("out.wav")[0], np.clip(loud, -1, 1 - 2.0**-15))


def test_memory_does_not_grow_with_the_sound(apply, stereo):
    soundfile.write("long.wav", np.tile(stereo, (50, 1)), 8000, "PCM_16")
    apply("in.wav out.wav --kernel 0,1,0")
    tracemalloc.start()
    apply("long.wav out.wav --kernel 0,1,0 --force")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < Path("long.wav").stat().st_size / 2


def test_a_wav_from_a_pipe_has_no_length_and_is_whole(apply, stereo):
    wav = Path("in.wav").read_bytes()
    Path("piped.wav").write_bytes(wav[:4] + b"\xff" * 4 + wav[8:40] + b"\xff" * 4 + wav[44:])
    apply("piped.wav out.wav --kernel 0,1,0")
    np.testing.assert_array_equal(soundfile.read("out.wav")[0], stereo)


def test_mismatches_are_named(apply, stereo):
    soundfile.write("fast.wav", np.ones(9) / 9, 48000)
    soundfile.write("three.wav", np.ones((9, 3)) / 9, 8000)
    np.save("array.npy", np.ones(99))
    apply.refuses("in.wav out.wav --kernel fast.wav", "48000 Hz", "8000 Hz")
    apply.refuses("in.wav out.wav --kernel three.wav", "has 3 channels and the input 2")
    apply.refuses("fast.wav out.wav --kernel '1,2;3,4'", "has shape (2, 2)", "along 1 of its axes")
    apply.refuses("in.wav out.wav --kernel box:5 --stride 3", "8000 Hz is no multiple")
    apply.refuses("in.wav out.flac --kernel box:5 --dtype float32", "FLAC cannot hold FLOAT", "int24")
    apply.refuses("array.npy out.wav --kernel box:5", "needs a sample rate")
