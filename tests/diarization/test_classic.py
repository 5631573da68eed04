"""The method of Zhang, Liu and Jing: each stage on synthetic data, then the pipeline on real recordings."""

from itertools import product

import numpy as np
import pytest

import tellapart
from tellapart import Audio, UsageError, timeline
from tellapart.audio.mixdown import Mixdown
from tellapart.diarization.classic.frontend import MfccFeatures, SpeechSteps
from tellapart.diarization.classic.resegmentation import decode_viterbi, resegment_steps
from tellapart.diarization.classic.segmentation import compute_similarity_curve, find_change_points
from tellapart.features.vectors import l2_normalize
from tellapart.records import SAMPLE_RATE
from tellapart.speech_models import ivector

WOMAN, OTHER_WOMAN, MAN = "ls1580", "ls4970", "ls7176"


def simulate_turns(sources, lengths, round_count, gap=0.4):
    """Return a conversation with a fixed turn length for each speaker, and each speaker's intervals."""
    parts, spans = [np.zeros(SAMPLE_RATE)], [[] for _ in sources]
    for number, (speaker_index, length) in product(range(round_count), enumerate(lengths)):
        start, size = sum(map(len, parts)) / SAMPLE_RATE, int(length * SAMPLE_RATE)
        parts += [
            sources[speaker_index].take(range(number * size, (number + 1) * size), mode="wrap"),
            np.zeros(int(gap * SAMPLE_RATE)),
        ]
        spans[speaker_index].append((start, start + length))
    samples = np.concatenate([*parts, np.zeros(SAMPLE_RATE)])
    return Audio(np.float32(samples + np.random.default_rng(0).normal(0, 1e-4, len(samples))), SAMPLE_RATE), spans


def diarize_classic(audio, **options):
    return tellapart.diarize(audio, method="classic", **options)


def compute_min_recall(result, spans):
    """Return the lowest recall of any reference speaker by the hypothesis speaker of the same number."""
    intersections = [
        timeline.intersect(result.spans(str(number)), speaker_spans) for number, speaker_spans in enumerate(spans, 1)
    ]
    return min(
        timeline.sum_durations(a) / timeline.sum_durations(np.array(b))
        for a, b in zip(intersections, spans, strict=True)
    )


def find_strongest_change(steps):
    curve = compute_similarity_curve(steps)
    changes = find_change_points(curve)
    changes = changes[(changes >= 20) & (changes <= len(steps) - 20)]
    return steps.spans[changes[curve[changes - 1].argmin()], 0]


@pytest.mark.parametrize("change_seconds", [3.0, 5.53, 8.87])
def test_change_in_frames_sampled_from_the_model_is_detected(change_seconds):
    model, rng = ivector.load_extractor(), np.random.default_rng(round(change_seconds))
    ubm, matrix = model.variability.ubm, model.variability.matrix
    sources = (ubm.means + np.moveaxis(matrix @ rng.normal(size=(matrix.shape[2], 2)), 2, 0))[..., :20]
    components = rng.choice(len(matrix), 240, p=ubm.weights / ubm.weights.sum()).repeat(5)
    frames = rng.normal(
        sources[np.int_(np.arange(1200) >= 100 * change_seconds), components], ubm.variances[components, :20] ** 0.5
    )
    steps = SpeechSteps.from_features(
        MfccFeatures(np.float16(frames), np.ones(1200), 12.0), np.array([[0.0, 12.0]]), model
    )
    assert find_strongest_change(steps) == pytest.approx(change_seconds, abs=0.3)


@pytest.mark.parametrize("readers", [(WOMAN, MAN), (OTHER_WOMAN, WOMAN), (MAN, OTHER_WOMAN)])
def test_change_between_readers_without_a_pause_is_detected(load_speech, readers):
    audio, spans = simulate_turns([load_speech(reader) for reader in readers], [6.25, 5], round_count=1, gap=0)
    steps = SpeechSteps.from_audio(Mixdown(audio), ivector.load_extractor())
    assert find_strongest_change(steps) == pytest.approx(spans[1][0][0], abs=0.3)


def test_change_points_are_local_minima_below_the_threshold():
    curve = np.full(60, 0.9, np.float32)
    curve[[10, 14, 30, 45, 51]] = 0.2, 0.3, 0.8, 0.3, 0.2
    assert find_change_points(curve).tolist() == [11, 46, 52]


def test_viterbi_matches_exhaustive_search():
    rng = np.random.default_rng(0)
    for scores, penalties in zip(rng.normal(size=(10, 5, 3)), rng.uniform(0, 2, (10, 5)), strict=True):
        totals = {p: scores[range(5), p].sum() - penalties[1:] @ (np.diff(p) != 0) for p in product(range(3), repeat=5)}
        assert tuple(decode_viterbi(scores, penalties.tolist())) == max(totals, key=totals.get)


def test_resegmentation_corrects_late_boundaries_and_a_mislabeled_segment():
    rng, expected = np.random.default_rng(0), np.arange(600) // 50 % 2
    windows = l2_normalize(np.float32(np.eye(16)[expected] + rng.normal(0, 0.4, (600, 16))))
    labels = np.roll(expected, 6)
    labels[115:135] = 1
    assert (resegment_steps(windows, labels, np.zeros(600, bool)) != expected).sum() < (labels != expected).sum() / 10


@pytest.mark.parametrize("gain", [1, 0.003])
def test_two_speakers_are_diarized_at_any_gain(load_speech, gain):
    audio, spans = simulate_turns([load_speech(WOMAN), load_speech(OTHER_WOMAN)], [4, 2.5], round_count=6, gap=0.6)
    result = diarize_classic(Audio(audio.samples * gain, SAMPLE_RATE))
    assert compute_min_recall(result, spans) > 0.95 and not result.doubts
    assert result.seconds == len(audio.samples) / SAMPLE_RATE
    pauses = [(end + 0.3, end + 0.5) for speaker_spans in spans for _, end in speaker_spans]
    assert not len(timeline.intersect([(turn.start, turn.end) for turn in result.turns], pauses))


@pytest.mark.parametrize(("gain", "length", "round_count"), [(0.1, 3, 6), (1, 0.4, 15)], ids=["quiet", "short answers"])
def test_quiet_or_brief_speaker_is_detected(load_speech, gain, length, round_count):
    audio, spans = simulate_turns([load_speech(WOMAN), gain * load_speech(MAN)], [3, length], round_count)
    assert compute_min_recall(diarize_classic(audio), spans) > 0.85


def test_speaker_changes_without_a_pause_are_marked_unsure(load_speech):
    audio, _ = simulate_turns([load_speech(WOMAN), load_speech(MAN)], [4, 4], round_count=3, gap=0)
    result = diarize_classic(audio)
    assert len(timeline.intersect(*(timeline.dilate(result.spans(name), 0.05) for name in "12")))
    assert not len(timeline.intersect(*(timeline.dilate(result.alone(name), 0.05) for name in "12")))


def test_third_speaker_is_reported_and_detected_when_allowed(load_speech):
    audio, spans = simulate_turns(
        [load_speech(reader) for reader in (WOMAN, MAN, OTHER_WOMAN)], [4, 4, 4], round_count=5
    )
    result = diarize_classic(audio)
    assert len(result.speakers) == 2 and "more speakers" in result.doubts[0]
    for speakers in (3, "1-5"):
        result = diarize_classic(audio, speakers=speakers)
        assert len(result.speakers) == 3 and compute_min_recall(result, spans) > 0.9 and not result.doubts


def test_monologue_is_reported_and_not_split_when_allowed(load_speech):
    audio, _ = simulate_turns([load_speech(MAN)], [4], round_count=14)
    assert diarize_classic(audio).doubts
    assert not diarize_classic(audio, speakers=1).doubts
    assert diarize_classic(audio, speakers="1-3").speakers == ("1",)


@pytest.mark.parametrize(
    ("noise_rms", "sample_count"), [(0, 5 * SAMPLE_RATE), (0.1, 5 * SAMPLE_RATE), (0.1, 150), (0.1, 1)]
)
def test_silence_and_white_noise_have_no_turns(noise_rms, sample_count):
    assert not diarize_classic(
        Audio(np.random.default_rng(0).normal(0, noise_rms, sample_count), 3 * SAMPLE_RATE)
    ).turns


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("seconds", "speakers"), [(0.5, None), (2, None), (2, 8)])
def test_short_clip_in_digital_silence_is_detected(load_speech, seconds, speakers):
    result = diarize_classic(
        Audio(np.pad(load_speech(MAN)[: int(seconds * SAMPLE_RATE)], SAMPLE_RATE), SAMPLE_RATE), speakers=speakers
    )
    assert sum(turn.end - turn.start for turn in result.turns) == pytest.approx(seconds, abs=0.3)


def test_breaths_in_a_real_consultation_are_not_a_speaker(data_directory):
    result = diarize_classic(data_directory / "osce/audio/GAS0007.mp3", speakers="1-4")
    assert len(result.speakers) == 2 and not result.doubts


def test_public_stages_are_consistent_with_diarize(example_directory):
    path = example_directory / "audio/visit1.opus"
    result = diarize_classic(path)
    speech = timeline.union([(turn.start, turn.end) for turn in result.turns])
    segments, embeddings = tellapart.classic.embed_segments(path)
    changes = tellapart.classic.detect_changes(path)
    assert tellapart.classic.detect_speech(path).tolist() == timeline.union(segments).tolist() == speech.tolist()
    assert len(changes) > 10 and set(changes) <= set(segments[:, 0])
    assert np.linalg.norm(embeddings, axis=1) == pytest.approx(np.ones(len(segments)), abs=1e-4)
    assert tellapart.classic.resegment_speakers(path).turns == result.turns
    clustered_turns = tellapart.classic.cluster_segments(path).turns
    assert max(np.abs(segments[:, 0] - turn.start).min() for turn in clustered_turns) < 1e-6


def test_public_stages_accept_silence_and_reject_an_invalid_speaker_count():
    silence = Audio(np.zeros(SAMPLE_RATE, np.float32), SAMPLE_RATE)
    assert len(tellapart.classic.detect_speech(silence)) == len(tellapart.classic.detect_changes(silence)) == 0
    assert [len(array) for array in tellapart.classic.embed_segments(silence)] == [0, 0]
    assert tellapart.classic.cluster_segments(silence).turns == ()
    with pytest.raises(UsageError, match="speakers"):
        tellapart.classic.cluster_segments(silence, speakers=0)
