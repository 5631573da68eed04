"""Every format decodes to the same samples at the same times, or raises an error that names the file."""

import errno
import io
import shutil
import socket
import struct
import subprocess
import tracemalloc

import numpy as np
import pytest
import soundfile
from scipy.io import wavfile
from scipy.signal import correlate

from tellapart import InputError
from tellapart.audio.channels import MultichannelStream
from tellapart.audio.decode import decode_file, get_audio_start, measure_duration, probe_file
from tellapart.audio.mixdown import Mixdown, read_mono
from tellapart.records import SAMPLE_RATE, Audio, Track

SECONDS = 12
VIDEO_INPUT = "-f lavfi -i color=s=16x16:r=2:d=12"
ENCODINGS = [
    "-ar 44100 x.mp3",
    "-ar 22050 -q:a 5 x.MP3",
    "-ar 44100 -aac_coder fast x.m4a",
    "-ar 44100 x.wma",
    "-compression_level 0 x.opus",
    "x.ogg",
    "x.flac",
    "-ar 22050 x.aiff",
    "-ar 8000 -c:a pcm_mulaw x.wav",
    "-ar 96000 -c:a pcm_s24le x.wav",
    "-ar 48000 -c:a pcm_f32le x.wav",
    "-c:a adpcm_ima_wav x.wav",
    "-ac 6 x.wav",
    f"{VIDEO_INPUT} -aac_coder fast x.mp4",
    f"{VIDEO_INPUT} -c:a pcm_s16be x.mov",
    f"{VIDEO_INPUT} -c:v libvpx -compression_level 0 x.webm",
    "-f mp3 named-wrongly.wav",
]
DAMAGE_ENCODINGS = [
    "x.mp3",
    "-q:a 5 x.mp3",
    "-aac_coder fast x.m4a",
    "x.flac",
    "x.wma",
    "x.ogg",
    "-compression_level 0 x.webm",
]


@pytest.fixture(scope="module")
def speech(example_directory):
    return read_mono([Track(example_directory / "audio/visit1.opus")])[: SECONDS * SAMPLE_RATE]


@pytest.fixture(scope="module")
def wav_path(speech, tmp_path_factory):
    path = tmp_path_factory.mktemp("plain") / "plain.wav"
    soundfile.write(path, speech, SAMPLE_RATE)
    return path


@pytest.fixture
def encode_speech(wav_path, run_ffmpeg, tmp_path):
    def run_conversion(encoding):
        *options, name = encoding.split()
        return run_ffmpeg("-i", wav_path, *options, tmp_path / name)

    return run_conversion


def assert_aligned_at(second, decoded, speech, min_correlation=0.8):
    """Assert that 2 s of `speech` from `second` occur in `decoded` within 30 ms of the same time."""
    expected, window = (
        speech[second * SAMPLE_RATE :][: 2 * SAMPLE_RATE],
        decoded[(second - 1) * SAMPLE_RATE :][: 4 * SAMPLE_RATE],
    )
    lag = correlate(window, expected, "valid").argmax()
    assert abs(lag / SAMPLE_RATE - 1) <= 0.03
    assert np.corrcoef(window[lag:][: len(expected)], expected)[0, 1] > min_correlation


def decode_with_damage(path):
    audio = Mixdown([Track(path)])
    return np.concatenate(list(audio.iter_blocks())), audio.channels.get_damaged_spans()


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_each_encoding_decodes_to_aligned_audio(encoding, encode_speech, speech):
    decoded, damage = decode_with_damage(encode_speech(encoding))
    assert len(decoded) / SAMPLE_RATE == pytest.approx(SECONDS, abs=0.15)
    assert_aligned_at(1, decoded, speech)
    assert_aligned_at(9, decoded, speech)
    assert not len(damage)


def test_amr_with_discontinuous_transmission_stays_aligned(wav_path, speech, tmp_path):
    sox = shutil.which("sox") or pytest.skip("sox is not installed")
    subprocess.run([sox, wav_path, "-r", "8000", "-C", "7", "-t", "amr-nb", tmp_path / "call.amr"], check=True)
    decoded, damage = decode_with_damage(tmp_path / "call.amr")
    assert_aligned_at(9, decoded, speech, min_correlation=0.6)
    assert not len(damage)


@pytest.mark.parametrize(
    "apply_fault",
    [lambda x: [0 * x, x], lambda x: [x, -x], lambda x: [x + 0.2], lambda x: [x / 1000]],
    ids=["dead", "opposed", "offset", "low"],
)
def test_downmix_preserves_speech_despite_wiring_faults(apply_fault, speech, tmp_path):
    soundfile.write(tmp_path / "x.wav", np.transpose(apply_fault(speech)), SAMPLE_RATE, "PCM_24")
    decoded = read_mono([Track(tmp_path / "x.wav")])
    assert abs(decoded @ speech) / np.linalg.norm(decoded) / np.linalg.norm(speech) > 0.999


def test_audio_streams_decode_as_channels(speech, wav_path, run_ffmpeg, tmp_path):
    both = "-map 0 -map 0 -map 0 -filter:a:1 areverse -c:a pcm_s16le -c:a:2 aac -disposition:a:0 default"
    first, second = np.hstack(list(decode_file(run_ffmpeg("-i", wav_path, *both.split(), tmp_path / "x.mov"))))
    np.testing.assert_allclose([first, second[::-1]], [speech, speech], atol=1e-4)


@pytest.mark.parametrize("options", ["-c:a:1 aac -aac_coder fast", "-ar:a:1 48000", "-ar:a:1 8000 -c:a:1 pcm_mulaw"])
@pytest.mark.parametrize("bleed_gain", [0, 0.25])
def test_stream_in_other_encoding_is_kept_if_its_content_differs(options, bleed_gain, speech, run_ffmpeg, tmp_path):
    is_first_half = np.arange(len(speech)) < len(speech) // 2
    microphones = [speech * np.where(is_own, 1, bleed_gain) for is_own in (is_first_half, ~is_first_half)]
    for name, samples in zip("ab", microphones, strict=True):
        soundfile.write(tmp_path / f"{name}.wav", samples, SAMPLE_RATE)
    inputs = ["-i", tmp_path / "a.wav", "-i", tmp_path / "b.wav", "-map", 0, "-map", 1]
    path = run_ffmpeg(*inputs, "-c:a", "pcm_s16le", *options.split(), tmp_path / "x.mkv")
    decoded, damage = decode_with_damage(path)
    assert probe_file(path).channel_count == 2 and not len(damage)
    assert_aligned_at(1, decoded, speech)
    assert_aligned_at(9, decoded, speech)


@pytest.mark.parametrize(
    "options",
    [
        "-c:a:1 ac3 -ac:a:1 2 -ar:a:1 48000",
        "-c:a:1 libmp3lame -b:a:1 24k -filter:a:1 volume=0.3",
        "-c:a:1 flac -filter:a:1 volume=0",
    ],
)
def test_stream_that_repeats_the_main_stream_or_is_silent_is_dropped(options, wav_path, run_ffmpeg, tmp_path):
    arguments = f"-map 0 -map 0 -c:a:0 pcm_s16le -disposition:a:0 default {options}".split()
    info = probe_file(run_ffmpeg("-i", wav_path, *arguments, tmp_path / "x.mkv"))
    assert (info.channel_count, info.rate) == (1, SAMPLE_RATE)


@pytest.mark.parametrize(("delay", "video"), [(4.9, "color=s=16x16:r=25"), (9.0, "color=s=16x16:r=25"), (4.9, None)])
def test_late_audio_in_intact_matroska_is_not_damage(delay, video, wav_path, speech, run_ffmpeg, tmp_path):
    video_input = ["-f", "lavfi", "-i", f"{video}:d={SECONDS + delay}"] if video else []
    path = run_ffmpeg(*video_input, "-itsoffset", delay, "-i", wav_path, "-c:a", "flac", tmp_path / "x.mkv")
    decoded, damage = decode_with_damage(path)
    assert not len(damage)
    assert_aligned_at(9, decoded, speech)
    assert get_audio_start(path) == pytest.approx(delay if video else 0, abs=0.002)


@pytest.mark.parametrize("magic", [b"\x06dss", b"\x03ds2", b"\x03enc"])
def test_proprietary_dictation_file_is_identified(magic, tmp_path):
    (tmp_path / "x.dss").write_bytes(magic + bytes(4092))
    with pytest.raises(InputError, match=r"dictation file.*recorder's own software") as error:
        probe_file(tmp_path / "x.dss")
    assert "damaged" not in str(error.value) and "ffmpeg -i" not in str(error.value)


def test_unusual_wav_matches_reference_library_or_raises(data_directory):
    outcomes = []
    for path in sorted((data_directory / "formats").rglob("*.wav")):
        try:
            samples = np.hstack(list(decode_file(path)))
        except InputError as error:
            outcomes.append("refused")
            assert path.name in str(error)
        else:
            outcomes.append("read")
            np.testing.assert_allclose(samples.T, read_with_reference_library(path), atol=1e-6)
    assert outcomes.count("read") >= 15


def read_with_reference_library(path):
    try:
        return soundfile.read(path, always_2d=True)[0]
    except soundfile.LibsndfileError:
        samples = wavfile.read(path)[1]
        return samples / 2.0 ** (8 * samples.itemsize - 1)


@pytest.mark.parametrize("declared_size", [0, 1000, 0x7FFF_FFFF, 0xFFFF_FFFF])
def test_wrong_wav_data_size_is_ignored(declared_size, wav_path, speech, tmp_path):
    content = bytearray(wav_path.read_bytes())
    struct.pack_into("<I", content, content.index(b"data") + 4, declared_size)
    (tmp_path / "x.wav").write_bytes(content)
    np.testing.assert_allclose(read_mono([Track(tmp_path / "x.wav")]), speech, atol=1e-4)


def test_trailing_metadata_chunk_is_not_decoded(wav_path, tmp_path):
    (tmp_path / "x.wav").write_bytes(wav_path.read_bytes() + b"LIST" + struct.pack("<I", 40_000) + b"x" * 40_000)
    assert measure_duration(tmp_path / "x.wav") == SECONDS


@pytest.mark.parametrize("generate_bytes", [bytes, np.random.default_rng(0).bytes], ids=["zeros", "noise"])
@pytest.mark.parametrize("encoding", DAMAGE_ENCODINGS)
def test_damage_is_reported_and_later_audio_stays_aligned(encoding, generate_bytes, encode_speech, speech):
    path = encode_speech(encoding)
    content = bytearray(path.read_bytes())
    start, size = len(content) // 4, len(content) // 12
    content[start : start + size] = generate_bytes(size)
    path.write_bytes(content)
    decoded, damage = decode_with_damage(path)
    assert_aligned_at(9, decoded, speech)
    assert len(damage)
    assert 1.5 < damage.min() < damage.max() < 7.5


def test_truncated_file_is_reported(encode_speech):
    path = encode_speech("x.flac")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    decoded, damage = decode_with_damage(path)
    assert damage[-1, 0] == pytest.approx(len(decoded) / SAMPLE_RATE, abs=0.3)


def test_read_error_is_not_treated_as_end_of_file(encode_speech, monkeypatch):
    class FailingFile(io.FileIO):
        def readinto(self, buffer):
            if 200_000 < self.tell() < 300_000:
                raise OSError(errno.EIO, "the share is gone")
            return super().readinto(buffer)

    monkeypatch.setattr("tellapart.audio.container.FileIO", FailingFile)
    with pytest.raises(InputError, match="the share is gone"):
        measure_duration(encode_speech("-b:a 320k -ar 44100 x.mp3"))


def test_nan_samples_are_reported_as_damage(speech, tmp_path):
    broken = speech.copy()
    broken[3 * SAMPLE_RATE : 4 * SAMPLE_RATE] = np.nan
    soundfile.write(tmp_path / "x.wav", broken, SAMPLE_RATE, "FLOAT")
    decoded, damage = decode_with_damage(tmp_path / "x.wav")
    assert np.isfinite(decoded).all()
    np.testing.assert_allclose(damage, [(3, 4)], atol=0.15)


def test_concatenated_mp3_may_change_sample_rate(encode_speech, speech, tmp_path):
    parts = [encode_speech("-ar 44100 -ac 2 a.mp3"), encode_speech("-ar 22050 b.mp3")]
    (tmp_path / "x.mp3").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert measure_duration(tmp_path / "x.mp3") == pytest.approx(2 * SECONDS, abs=0.25)


def test_channel_layout_may_change_at_constant_channel_count(encode_speech, tmp_path):
    layouts = {"front": "3.0", "back": "3.0(back)"}
    parts = [encode_speech(f"-ar 32000 -af pan={layout}|c0=c0 {name}.ac3") for name, layout in layouts.items()]
    (tmp_path / "x.ac3").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert measure_duration(tmp_path / "x.ac3") == pytest.approx(2 * SECONDS, abs=0.25)


@pytest.mark.parametrize("name", ["a b.WAV", "entrevue à Zoë.wav", "门诊.wav", "100% #1 [a].wav", "-i.wav"])
def test_filename_may_contain_special_characters(name, wav_path, tmp_path):
    assert measure_duration(shutil.copy(wav_path, tmp_path / name)) == SECONDS


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile real.wav\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:12\n#EXTINF:12,\nreal.wav\n#EXT-X-ENDLIST\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:12\n#EXTINF:12,\nhttp://127.0.0.1:{port}/real.wav\n#EXT-X-ENDLIST\n",
    ],
)
@pytest.mark.parametrize("name", ["x.wav", "x.m3u8"])
def test_playlist_entries_are_not_opened(playlist, name, wav_path, tmp_path):
    shutil.copy(wav_path, tmp_path / "real.wav")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        (tmp_path / name).write_text(playlist.format(port=server.getsockname()[1]))
        with pytest.raises(InputError, match=name):
            measure_duration(tmp_path / name)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(("content", "cause"), [(b"", "is empty"), (b"Saw her on Monday.\n" * 50, "ffmpeg -i")])
def test_non_audio_file_raises_with_remedy(content, cause, tmp_path):
    (tmp_path / "visit.mp3").write_bytes(content)
    with pytest.raises(InputError, match=rf"visit\.mp3.*{cause}"):
        measure_duration(tmp_path / "visit.mp3")


def test_video_without_audio_stream_raises(run_ffmpeg, tmp_path):
    with pytest.raises(InputError, match="no audio stream"):
        measure_duration(run_ffmpeg(*VIDEO_INPUT.split(), tmp_path / "x.mp4"))


@pytest.mark.parametrize(
    ("channels", "rate", "limit"), [(65, SAMPLE_RATE, "64"), (1, 2000, "4,000"), (1, 768_000, "384,000")]
)
def test_format_limits_are_checked_from_header(channels, rate, limit, tmp_path):
    soundfile.write(tmp_path / "x.wav", np.zeros((100, channels)), rate)
    with pytest.raises(InputError, match=f"limit.*{limit}"):
        MultichannelStream([Track(tmp_path / "x.wav")])


def test_duration_limit_is_checked_from_header(tmp_path):
    soundfile.write(path := tmp_path / "x.wav", np.zeros(0), 4000, "PCM_U8")
    size = 25 * 3600 * 4000
    with path.open("r+b") as file:
        file.seek(-4, 2)
        file.write(struct.pack("<I", size))
        file.truncate(file.tell() + size)
    with pytest.raises(InputError, match="24 hours"):
        MultichannelStream([Track(path)])


def test_memory_use_is_independent_of_duration(tmp_path):
    soundfile.write(tmp_path / "x.flac", np.zeros(3600 * 4000, np.int16), 4000)
    tracemalloc.start()
    assert measure_duration(tmp_path / "x.flac") == 3600
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6


def test_tracks_are_simultaneous_and_parts_are_consecutive(wav_path, encode_speech, speech):
    other = encode_speech("-ar 48000 -af areverse other.wav")
    simultaneous, consecutive = (
        MultichannelStream([Track(wav_path), Track(other)]),
        Mixdown([Track(wav_path), Track(other, offset=SECONDS)]),
    )
    assert (simultaneous.channel_count, simultaneous.rate, consecutive.channels.channel_count) == (2, 48000, 1)
    assert_aligned_at(SECONDS + 9, np.concatenate(list(consecutive.iter_blocks())), np.r_[speech, speech[::-1]])


@pytest.mark.parametrize(
    "convert_array",
    [
        lambda x: x.astype(np.float64),
        lambda x: np.rint(x * 32768).astype(np.int16),
        lambda x: np.stack([x, x]),
        lambda x: np.stack([x, x], 1),
        lambda x: x.tolist(),
    ],
)
def test_array_dtypes_and_layouts_are_normalized(convert_array, speech):
    np.testing.assert_allclose(read_mono(Audio(convert_array(speech), SAMPLE_RATE)), speech, atol=1e-4)


@pytest.mark.parametrize(
    ("samples", "cause"),
    [(np.zeros(0), "shape"), (np.zeros((2, 2, 9)), "shape"), (np.full(9, np.nan), "NaN"), (np.arange(9), "64-bit")],
)
def test_invalid_array_raises(samples, cause):
    with pytest.raises(InputError, match=cause):
        read_mono(Audio(samples, SAMPLE_RATE))
