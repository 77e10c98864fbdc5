import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage, signal

from faltung._files import formats

soundfile = pytest.importorskip("soundfile")

pytestmark = pytest.mark.usefixtures("short_blocks")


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
        warns=f"clipped {np.count_nonzero((loud < -1) | (loud >= 1)):,} of {stereo.size:,}",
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


def chunk(name, body):
    return name + len(body).to_bytes(4, "little") + body + bytes(len(body) % 2)


def with_chunks(wav, *chunks):
    return chunk(b"RIFF", wav[8:] + b"".join(chunks))


@pytest.mark.parametrize(
    ("subtype", "length"),
    [
        ("PCM_16", 0x7FFFF000),
        ("PCM_24", 0x7FFFEFFC),  # SoX rounds down to whole frames
        ("PCM_16", 0x80000000),
        ("FLOAT", 0xFFFFFFFF),
        ("PCM_16", 0),
        ("ULAW", 0),
    ],
)
def test_a_wav_from_a_pipe_has_no_length_and_is_whole(apply, stereo, subtype, length):
    soundfile.write("in.wav", np.concatenate([np.zeros((9, 2)), stereo]), 8000, subtype)
    wav = Path("in.wav").read_bytes()
    at = wav.index(b"data") + 4
    for total in (0, min(length + at - 4, 0xFFFFFFFF)):
        piped = wav[:4], total.to_bytes(4, "little"), wav[8:at], length.to_bytes(4, "little"), wav[at + 4 :]
        Path("piped.wav").write_bytes(b"".join(piped))
        apply("piped.wav out.wav --kernel 0,1,0 --force")
        np.testing.assert_array_equal(soundfile.read("out.wav")[0], soundfile.read("in.wav")[0])


@pytest.mark.parametrize("length", [0x7FFFF000, 0xFFFFFFFF, 4000])
def test_a_wav_longer_than_its_length_field_can_say_is_read_to_its_end(apply, stereo, length):
    Path("long.wav").write_bytes(Path("in.wav").read_bytes()[:40] + length.to_bytes(4, "little"))
    os.truncate("long.wav", 44 + 2**32 + 4000)
    with formats.opened(Path("long.wav")) as sound:
        assert sound.shape == (2**30 + 1000, 2)


def test_an_empty_wav_does_not_have_its_tags_for_samples(apply):
    soundfile.write("in.wav", np.zeros(0), 8000)
    tags = chunk(b"LIST", b"INFO" + chunk(b"INAM", b"Silence\0"))
    Path("in.wav").write_bytes(with_chunks(Path("in.wav").read_bytes(), tags))
    apply.refuses("in.wav out.wav --kernel 1", "at least one sample")


def test_a_result_too_long_for_wav_is_rf64(apply, stereo, monkeypatch):
    monkeypatch.setattr("faltung._files.formats.sound._MOST_WAV_BYTES", 1000)
    apply("in.wav long.wav --kernel 0,1,0")
    assert soundfile.info("long.wav").format == "RF64"
    apply("long.wav out.flac --kernel 0,1,0")
    np.testing.assert_array_equal(soundfile.read("out.flac")[0], stereo)
    os.truncate("long.wav", 9000)
    apply.refuses("long.wav out.wav --kernel 1", "truncated")


@pytest.mark.parametrize("subtype", ["PCM_S8", "PCM_16", "PCM_24"])
def test_a_flac_is_held_to_its_checksums(apply, stereo, subtype):
    soundfile.write("in.flac", stereo, 8000, subtype)
    apply("in.flac whole.flac --kernel 0,1,0")
    whole = Path("in.flac").read_bytes()
    for at, cause in ((30, "MD5"), (len(whole) // 3, "damaged"), (len(whole) - 1, "damaged")):
        Path("in.flac").write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        apply.refuses("in.flac out.flac --kernel 0,1,0", "cannot read in.flac", cause)
        apply.refuses("in.wav out.flac --kernel in.flac", "cannot read in.flac", cause)


def test_a_flac_from_a_pipe_has_no_length_and_is_whole(apply, stereo):
    soundfile.write("in.flac", stereo, 8000)
    flac = Path("in.flac").read_bytes()
    Path("in.flac").write_bytes(flac[:22] + bytes(20) + flac[42:])
    apply("in.flac out.wav --kernel 0,1,0")
    np.testing.assert_array_equal(soundfile.read("out.wav")[0], stereo)


def test_what_a_wav_loses_is_named(apply, stereo):
    tags = chunk(b"INAM", b"Noise\0") + chunk(b"IENG", b"Desk 2\0") + chunk(b"IART", b"Caf\xe9\0")
    chunks = chunk(b"cue ", bytes(4)), chunk(b"iXML", b"<a/> "), chunk(b"LIST", b"INFO" + tags)
    Path("in.wav").write_bytes(with_chunks(Path("in.wav").read_bytes(), *chunks))
    apply("in.wav out.wav --kernel 1", warns="from out.wav: cue points, iXML chunk, tag IENG, tag artist\n")
    assert soundfile.SoundFile("out.wav").title == "Noise"
    apply("out.wav out.npy --kernel 1", warns="from out.npy: tag title\n")


def test_what_a_flac_loses_is_named(apply, stereo):
    def counted(text):
        return len(text).to_bytes(4, "little") + text

    soundfile.write("in.flac", stereo, 8000)
    flac = Path("in.flac").read_bytes()
    comments = counted(b"") + b"\2\0\0\0" + counted(b"TITLE=Noise") + counted(b"COMPOSER=Chance")
    blocks = b"\x06\0\0\x20" + bytes(32) + b"\x84" + len(comments).to_bytes(3) + comments
    Path("in.flac").write_bytes(flac[:42] + blocks + flac[flac.index(b"\xff\xf8", 42) :])
    apply("in.flac out.flac --kernel 1", warns="from out.flac: cover picture, tag composer\n")


def test_a_speaker_layout_is_kept_or_named(apply):
    soundfile.write("in.wav", np.zeros((99, 6)), 8000, format="WAVEX")
    apply("in.wav same.wav --kernel 1")
    wav = Path("in.wav").read_bytes()
    Path("in.wav").write_bytes(wav[:40] + b"\x0f\x06" + wav[42:])
    apply("in.wav other.wav --kernel 1", warns="speaker layout 0x60f")


@pytest.mark.parametrize(("channels", "rate"), [(9, 8000), (1, 768_000)])
def test_what_flac_cannot_hold_is_named(apply, channels, rate):
    soundfile.write("in.wav", np.zeros((99, channels)), rate)
    apply.refuses("in.wav out.flac --kernel 1", f"{channels} channels at {rate} Hz; FLAC holds")
