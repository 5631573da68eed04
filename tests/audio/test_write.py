"""Other libraries read the WAV files that tellapart writes."""

import wave

import numpy as np
import pytest
import soundfile
from scipy.io import wavfile

from tellapart.audio import write
from tellapart.audio.decode import probe_file

RAMP = np.linspace(-1.5, 1.5, 8001, dtype=np.float32)


def write_wav(path, samples, rate, is_high_resolution=False):
    with write.open_wav_writer(path, rate, is_high_resolution=is_high_resolution) as append_samples:
        append_samples(samples)


def test_int16_samples_are_rounded_and_clipped(tmp_path):
    write_wav(tmp_path / "x.wav", RAMP, 8000)
    with wave.open(str(tmp_path / "x.wav")) as file:
        assert file.getparams()[:4] == (1, 2, 8000, 8001)
    np.testing.assert_allclose(soundfile.read(tmp_path / "x.wav")[0], RAMP.clip(-1, 1), atol=2**-15)


@pytest.mark.filterwarnings("error")
def test_float32_samples_are_unchanged(tmp_path):
    write_wav(tmp_path / "x.wav", RAMP, 8000, is_high_resolution=True)
    np.testing.assert_array_equal(wavfile.read(tmp_path / "x.wav")[1], RAMP)
    np.testing.assert_array_equal(soundfile.read(tmp_path / "x.wav", dtype="float32")[0], RAMP)


@pytest.mark.parametrize("is_float", [False, True])
def test_header_beyond_4_gib_is_valid_rf64(is_float, tmp_path):
    data_size = 5 << 30
    header = write._build_header(48000, is_float, data_size)
    with (tmp_path / "x.wav").open("wb") as file:
        file.truncate(file.write(header) + data_size)
    sample_count = data_size // (4 if is_float else 2)
    assert soundfile.info(tmp_path / "x.wav").frames == sample_count
    assert probe_file(tmp_path / "x.wav").seconds == pytest.approx(sample_count / 48000)
    assert len(header) == len(write._build_header(48000, is_float))
    (tmp_path / "x.wav").unlink()


def test_concatenate_files_uses_highest_sample_rate(tmp_path):
    tone = np.sin(np.arange(16000, dtype=np.float32) * (2 * np.pi * 200 / 16000)) / 2
    paths = [tmp_path / f"{name}.wav" for name in "abcd"]
    for path, audio in zip(paths, [(tone, 16000), (tone[:0], 8000), (tone[::2], 8000), (tone, 16000)], strict=True):
        write_wav(path, *audio)
    assert write.concatenate_files(paths, tmp_path / "all.wav") == [0, 1, 1, 2]
    samples, rate = soundfile.read(tmp_path / "all.wav")
    assert rate == 16000
    np.testing.assert_allclose(samples, np.tile(tone, 3), atol=0.02)


def test_interrupted_write_keeps_existing_file_and_removes_temporary_file(tmp_path):
    (tmp_path / "x.wav").write_text("old")
    with pytest.raises(KeyboardInterrupt), write.open_wav_writer(tmp_path / "x.wav", 8000) as append_samples:
        append_samples(RAMP)
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
