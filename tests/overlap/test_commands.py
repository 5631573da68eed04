from itertools import pairwise

import numpy as np
import pytest
import soundfile
import soxr

import tellapart
from tellapart import Audio, timeline
from tellapart.formats import rttm
from tellapart.records import SAMPLE_RATE
from training.speaker_pairs import SpeakerPair, compute_f_scores, compute_si_sdr_gain, count_label_matches, sample_pairs

METHODS = ["separator", "gu-stern", "bic"]


@pytest.fixture
def pair(speech):
    return SpeakerPair(speech[:, : 3 * SAMPLE_RATE]).scale_to_snr(5)


def compute_clustering_f(pair, turns):
    labels = np.full_like(pair.reference_labels, -1)
    for turn in turns:
        labels[timeline.spans_to_mask([(turn.start, turn.end)], len(labels))] = int(turn.speaker) - 1
    return compute_f_scores(count_label_matches(pair.reference_labels, labels)[None])[2]


@pytest.mark.parametrize(
    ("method", "min_f_score"),
    [
        ("separator", 0.82),
        ("gu-stern", 0.56),
        pytest.param("gu-stern", 0.6, marks=pytest.mark.xfail(reason="it reaches 0.58", strict=True)),
        ("bic", 0.52),
    ],
)
def test_dominant_exceeds_the_trivial_baseline_on_real_speech(data_directory, method, min_f_score):
    pairs = [pair.scale_to_snr(5) for pair in sample_pairs("train", 24)]
    scores = [
        compute_clustering_f(pair, tellapart.dominant(Audio(pair.mixture, SAMPLE_RATE), method=method))
        for pair in pairs
    ]
    assert np.mean(scores) > min_f_score


@pytest.mark.parametrize("method", METHODS)
def test_dominant_turns_are_disjoint_and_gain_invariant(speech, method):
    turns = tellapart.dominant(Audio(speech.sum(0), SAMPLE_RATE), method=method)
    seconds = [sum(turn.end - turn.start for turn in turns if turn.speaker == name) for name in "12"]
    assert seconds[0] >= seconds[1] > 1
    assert all(earlier.end <= later.start for earlier, later in pairwise(turns))
    assert tellapart.dominant(Audio(speech.sum(0) / 64, SAMPLE_RATE), method=method) == turns


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("sample_count", [1, 170, 900, SAMPLE_RATE])
def test_dominant_handles_silence_and_very_short_input(pair, method, sample_count):
    assert tellapart.dominant(Audio(np.zeros(sample_count, np.float32), SAMPLE_RATE), method=method) == ()
    turns = tellapart.dominant(Audio(pair.mixture[:sample_count], SAMPLE_RATE), method=method)
    assert all(turn.end <= sample_count / SAMPLE_RATE for turn in turns)


@pytest.mark.parametrize("method", METHODS)
def test_dominant_returns_no_turns_for_less_than_one_resampled_sample(method):
    assert tellapart.dominant(Audio(np.full(1, 0.1, np.float32), 48_000), method=method) == ()


def test_dominant_rejects_an_unknown_method(pair):
    with pytest.raises(tellapart.UsageError, match="gu-stern"):
        tellapart.dominant(Audio(pair.mixture, SAMPLE_RATE), method="gustern")


def test_dominant_cli_prints_rttm(run_cli, pair, tmp_path):
    soundfile.write(tmp_path / "two at once.wav", pair.mixture, SAMPLE_RATE)
    output = run_cli("dominant", tmp_path / "two at once.wav", check=True).stdout
    assert output.startswith("SPEAKER two_at_once 1 ")
    assert compute_clustering_f(pair, rttm.parse_rttm(output)["two_at_once"]) > 0.8


@pytest.mark.parametrize("gain", [1, 2**-12], ids=["normal", "quiet"])
def test_separate_keeps_the_source_order_through_turns_and_silence(speech, gain):
    turns = np.array([[1, 1, 0, 0, 0, 1, 1, 0], [1, 0, 0, 1, 1, 1, 0, 1]], np.float32).repeat(6 * SAMPLE_RATE, 1)
    pair = SpeakerPair(np.tile(speech, 4) * turns * gain)
    estimates = [source.samples for source in tellapart.separate(Audio(pair.mixture, SAMPLE_RATE))]
    assert compute_si_sdr_gain(pair.sources, pair.mixture, estimates) > 8


@pytest.mark.parametrize(("rate", "seconds"), [(8000, 1), (11025, 0.001), (44100, 10.001), (48000, 7)])
def test_separated_sources_sum_to_the_mixture_without_clipping(speech, rate, seconds):
    mixture = soxr.resample(30 * speech.sum(0), SAMPLE_RATE, rate)[: int(seconds * rate)].clip(-1, 1)
    first, second = tellapart.separate(Audio(mixture, rate))
    assert first.rate == second.rate == rate
    assert np.abs(first.samples + second.samples - mixture).max() < 1e-6
    assert np.abs([first.samples, second.samples]).max() < 1


def test_separate_is_independent_of_the_job_count(speech):
    serial, parallel = (tellapart.separate(Audio(speech.sum(0), SAMPLE_RATE), jobs=jobs)[0] for jobs in (1, 3))
    assert np.array_equal(serial.samples, parallel.samples)


@pytest.mark.parametrize("seconds", [1, 8], ids=["single-pass", "chunked"])
def test_separate_returns_silence_for_silence(seconds):
    sources = tellapart.separate(Audio(np.zeros(seconds * SAMPLE_RATE, np.float32), SAMPLE_RATE))
    assert not any(source.samples.any() for source in sources)


def test_separate_cli_writes_two_files_without_overwriting(run_cli, pair, tmp_path):
    soundfile.write(tmp_path / "clip.wav", pair.mixture, SAMPLE_RATE)
    arguments = "separate", tmp_path / "clip.wav", "--out", tmp_path / "out"
    sources = [soundfile.read(path)[0] for path in run_cli(*arguments, check=True).stdout.splitlines()]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["clip_1.wav", "clip_2.wav"]
    assert compute_si_sdr_gain(pair.sources, pair.mixture, sources) > 5
    repeated = run_cli(*arguments)
    assert (repeated.returncode, "clip_1.wav already exists" in repeated.stderr) == (2, True)


def test_separate_reports_a_non_audio_file_and_writes_nothing(tmp_path):
    (tmp_path / "notes.wav").write_text("not audio")
    with pytest.raises(tellapart.InputError, match=r"notes\.wav"):
        tellapart.separate(tmp_path / "notes.wav", tmp_path / "out")
    assert not (tmp_path / "out").exists()
