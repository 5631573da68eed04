"""Separate microphones are detected and used, and other stereo recordings are unaffected."""

import csv

import numpy as np
import pytest
import soundfile

import tellapart
from tellapart import Audio, Diarization, timeline
from tellapart.audio.mixdown import Mixdown, read_mono
from tellapart.diarization.multichannel import refine_with_channels
from tellapart.diarization.neural import NeuralDiarizer
from tellapart.formats.annotations import read_annotation
from tellapart.records import SAMPLE_RATE, SpeakerRange, Track

SECONDS = 40
BLEED_GAIN = 10 ** (-12 / 20)


def load_speaker(example_directory, recording, role, delay=0.0):
    """Return the solo speech of one speaker of the example, and its intervals."""
    reference = Diarization(read_annotation(example_directory / f"reference/{recording}.rttm"), 0)
    (name,) = (speaker for speaker in reference.speakers if speaker.startswith(role))
    spans = timeline.intersect(reference.alone(name), [(0, SECONDS - delay)])
    samples = read_mono([Track(example_directory / f"audio/{recording}.opus")])[: SECONDS * SAMPLE_RATE]
    return np.roll(
        samples * timeline.spans_to_mask(spans, len(samples), SAMPLE_RATE), round(delay * SAMPLE_RATE)
    ), spans + delay


@pytest.fixture(scope="module")
def conversation(example_directory):
    """A doctor and a patient who often speak at once: their signals (2, samples), and the reference."""
    (doctor, first), (patient, second) = (
        load_speaker(example_directory, "visit1", "doctor"),
        load_speaker(example_directory, "visit1", "patient", 1.5),
    )
    return np.stack([doctor, patient]), Diarization(Diarization.build_turns({"1": first, "2": second}), SECONDS)


def mix_channels(gains, sources, noise_rms=2e-4):
    channels = np.array(gains) @ sources
    return Audio(
        (channels + np.random.default_rng(0).normal(0, noise_rms, channels.shape)).astype(np.float32), SAMPLE_RATE
    )


def merge_speakers(reference):
    """Return the mono diarization in which all speakers are confused."""
    return Diarization(Diarization.build_turns({"1": [(turn.start, turn.end) for turn in reference.turns]}), SECONDS)


def test_each_speaker_is_diarized_and_cut_from_their_microphone(conversation, tmp_path):
    sources, reference = conversation
    soundfile.write(
        path := tmp_path / "lapels.wav",
        mix_channels([[BLEED_GAIN, 1], [1, BLEED_GAIN]], sources).samples.T,
        SAMPLE_RATE,
    )
    result = tellapart.diarize(path)
    assert result.channels == {"1": 1, "2": 0}
    assert tellapart.score(reference, result).der < 1
    wav_path = tellapart.cut(path, reference.turns, tmp_path / "out", timeline=True)["1"]
    assert {row["channel"] for row in csv.DictReader(wav_path.with_suffix(".csv").read_text().splitlines())} == {"2"}
    output = soundfile.read(tmp_path / "out/timeline/1.wav")[0]
    assert output @ sources[0] / (output @ output) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("gains", "noise_rms", "channels"),
    [
        ([[1, BLEED_GAIN], [BLEED_GAIN, 1]], 2e-4, [0, 1]),
        ([[1, 0], [0, 1]], 0, [0, 1]),
        ([[1, BLEED_GAIN], [BLEED_GAIN / 10, 0.1]], 2e-5, [0, 1]),
        ([[0, 0], [1, BLEED_GAIN], [0.5, 0.5], [-BLEED_GAIN, -1]], 2e-4, [1, 3]),
    ],
    ids=["lapels", "call", "unequal-gains", "with-a-dead-and-a-room-microphone"],
)
def test_microphones_split_speakers_that_the_mono_mix_merged(gains, noise_rms, channels, conversation):
    sources, reference = conversation
    result = refine_with_channels(merge_speakers(reference), Mixdown(mix_channels(gains, sources, noise_rms)))
    assert list(result.channels.values()) == channels
    assert tellapart.score(reference, result).der < 1


def test_reverberant_bleed_is_rejected(conversation):
    sources, reference = conversation
    impulse_response = np.random.default_rng(0).normal(size=SAMPLE_RATE // 4) * np.exp(
        -np.arange(SAMPLE_RATE // 4) / 900
    )
    reverberant = np.fft.irfft(
        np.fft.rfft(sources) * np.fft.rfft(impulse_response / np.linalg.norm(impulse_response), sources.shape[1])
    )
    result = refine_with_channels(
        merge_speakers(reference),
        Mixdown(mix_channels([[1, 0, 0, BLEED_GAIN], [0, 1, BLEED_GAIN, 0]], np.r_[sources, reverberant])),
    )
    assert tellapart.score(reference, result).der < 3


@pytest.mark.parametrize(("seconds", "missed_seconds"), [(0.5, 0), (1.2, 1.2)], ids=["weak-sounds", "a-pause"])
def test_turn_is_kept_where_bleed_briefly_masks_it(seconds, missed_seconds, conversation):
    sources, reference = conversation
    start, end = max(reference.alone("1").tolist(), key=lambda span: span[1] - span[0])
    masked = timeline.union([((start + end - seconds) / 2, (start + end + seconds) / 2)])
    is_masked = timeline.spans_to_mask(masked, sources.shape[1], SAMPLE_RATE)
    other_speech = sources[1, timeline.spans_to_mask(reference.spans("2"), sources.shape[1], SAMPLE_RATE)]
    sources = sources.copy()
    sources[0, is_masked] /= 100
    sources[1, is_masked] = other_speech[: is_masked.sum()]
    mono = Diarization((*reference.turns, *Diarization.build_turns({"2": masked})), SECONDS)
    result = refine_with_channels(mono, Mixdown(mix_channels([[1, BLEED_GAIN], [BLEED_GAIN, 1]], sources)))
    assert timeline.sum_durations(timeline.subtract(masked, result.spans("1"))) == pytest.approx(
        missed_seconds, abs=0.1
    )


@pytest.mark.parametrize(
    "gains",
    [[[1, 1], [1, 1]], [[1, 1], [0.1, 0.1]], [[1, 1], [0, 0]], [[1, 1], [-1, -1]], [[1, 0.8], [0.8, 1]]],
    ids=["same", "backup-level", "dead", "opposed", "one-stereo-recorder"],
)
def test_stereo_without_separate_microphones_is_unchanged(gains, conversation):
    sources, reference = conversation
    assert refine_with_channels(reference, Mixdown(mix_channels(gains, sources))) is reference


def test_handling_noise_on_an_unused_channel_is_not_a_speaker(conversation):
    sources, reference = conversation
    handling_noise = np.random.default_rng(0).normal(0, 0.05, SECONDS * SAMPLE_RATE) * (
        np.arange(SECONDS * SAMPLE_RATE) / SAMPLE_RATE % 4 < 0.6
    )
    assert (
        refine_with_channels(
            reference, Mixdown(mix_channels([[1, 1, 0], [BLEED_GAIN, BLEED_GAIN, 1]], np.r_[sources, [handling_noise]]))
        ).turns
        == reference.turns
    )


def test_requested_speaker_count_is_respected(conversation):
    sources, reference = conversation
    audio = Mixdown(mix_channels([[1, BLEED_GAIN], [BLEED_GAIN, 1]], sources))
    assert refine_with_channels(merge_speakers(reference), audio, SpeakerRange(1, 1)) == merge_speakers(reference)


@pytest.mark.parametrize(("gains", "channel"), [([BLEED_GAIN, 1], 1), ([0.5, 0.5], None)], ids=["beside", "between"])
def test_third_speaker_without_a_microphone_is_kept(gains, channel, conversation, example_directory):
    (sources, reference), (carer, spans) = conversation, load_speaker(example_directory, "visit2", "patient")
    sequence = np.zeros((3, 2 * SECONDS * SAMPLE_RATE), np.float32)
    sequence[:2, : SECONDS * SAMPLE_RATE], sequence[2, SECONDS * SAMPLE_RATE :] = sources, carer
    three_speakers = Diarization((*reference.turns, *Diarization.build_turns({"3": spans + SECONDS})), 2 * SECONDS)
    result = refine_with_channels(
        three_speakers, Mixdown(mix_channels(np.c_[[[1, BLEED_GAIN], [BLEED_GAIN, 1]], gains], sequence))
    )
    assert tellapart.score(three_speakers, result).der < 1
    assert result.channels.get("3") == channel


def test_fragment_within_another_speakers_turns_is_merged_and_marked_unsure(conversation):
    sources, reference = conversation
    ends = timeline.filter_by_duration(reference.spans("2"), 1.5)[:, 1:] + np.array([-0.7, 0])
    split = {"1": reference.spans("1"), "2": timeline.subtract(reference.spans("2"), ends), "3": ends}
    mono, audio = (
        Diarization(Diarization.build_turns(split), SECONDS),
        Mixdown(mix_channels([[1, BLEED_GAIN], [BLEED_GAIN, 1]], sources)),
    )
    result = refine_with_channels(mono, audio)
    assert tellapart.score(reference, result).der < 1
    assert timeline.sum_durations(timeline.intersect(result.alone("2"), ends)) < 0.2
    assert "taken for one person" in result.doubts[0]
    assert len(refine_with_channels(mono, audio, SpeakerRange(3, 3)).speakers) == 3


def test_speaker_who_moves_to_another_microphone_is_excluded_from_its_audio(conversation):
    sources, reference = conversation
    start, end = max(reference.alone("1").tolist(), key=lambda span: span[1] - span[0])
    moved = sources[0] * timeline.spans_to_mask([(start, end)], sources.shape[1], SAMPLE_RATE)
    result = refine_with_channels(
        reference, Mixdown(mix_channels([[1, BLEED_GAIN], [BLEED_GAIN, 1]], sources + np.stack([-moved, moved])))
    )
    assert timeline.sum_durations(timeline.intersect(result.alone("2"), [(start, end)])) < 0.2


@pytest.mark.parametrize(("speakers", "expected_channels"), [(None, [0, 1, 1]), (SpeakerRange(1, 2), [0, 1])])
def test_speaker_merged_in_the_mono_mix_is_found_on_the_shared_microphone(
    speakers, expected_channels, conversation, example_directory
):
    (sources, reference), (carer, carer_spans) = conversation, load_speaker(example_directory, "visit2", "patient")
    sequence = np.zeros((2, 2 * SECONDS * SAMPLE_RATE), np.float32)
    sequence[:, : SECONDS * SAMPLE_RATE], sequence[1, SECONDS * SAMPLE_RATE :] = sources, carer
    mono, expected = (
        Diarization((*reference.turns, *Diarization.build_turns({label: carer_spans + SECONDS})), 2 * SECONDS)
        for label in ("2", "3")
    )
    audio = Mixdown(mix_channels([[1, BLEED_GAIN], [BLEED_GAIN, 1]], sequence))
    result = refine_with_channels(mono, audio, speakers, channel_diarizer=NeuralDiarizer())
    assert list(result.channels.values()) == expected_channels
    assert any("second speaker" in warning for warning in result.doubts) == (speakers is None)
    assert tellapart.score(mono if speakers else expected, result).der < 2
