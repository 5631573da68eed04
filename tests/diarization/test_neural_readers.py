"""The default diarizer, on conversations between LibriSpeech readers who are in none of its training data."""

import numpy as np
import pytest

from tellapart import Audio, timeline
from tellapart.audio.mixdown import Mixdown
from tellapart.diarization.neural.frontend import extract_frame_features
from tellapart.diarization.neural.segments import extract_segments
from tellapart.diarization.neural.verification import create_verifier
from tellapart.records import SAMPLE_RATE
from tellapart.speech_models import download, registry
from tests.diarization.conversations import (
    apply_telephone_band,
    compute_coverage,
    compute_recalls,
    diarize_samples,
    simulate_conversation,
)
from training.corpus import change_speed
from training.voice_effects import convert_to_whisper

FEMALE_1, FEMALE_2, MALE_1, MALE_2 = "ls1580", "ls4970", "ls7176", "ls1320"


@pytest.fixture
def simulate(load_speech):
    return lambda speakers, *arguments: simulate_conversation(list(map(load_speech, speakers)), *arguments)


@pytest.mark.parametrize("patient", [FEMALE_1, MALE_2])
def test_speaker_with_turns_of_a_third_of_a_second_is_detected(simulate, patient):
    samples, references = simulate([MALE_1, patient], [(2, 5), (0.33, 0.33)], (0.3, 0.8), 90)
    doctor_recall, patient_recall = compute_recalls(diarize_samples(samples), references)
    assert doctor_recall > 0.95
    assert patient_recall > 0.7


def test_twenty_minute_dialogue_has_two_speakers(simulate):
    samples, references = simulate([FEMALE_1, FEMALE_2], [(0.5, 9)] * 2, (0.1, 1), 1200)
    assert min(compute_recalls(diarize_samples(samples), references)) > 0.95


@pytest.mark.parametrize("speaker", [FEMALE_1, MALE_1])
def test_monologue_has_one_speaker(simulate, speaker):
    samples, references = simulate([speaker], [(1, 8)], (0.3, 1.5), 80)
    assert compute_recalls(diarize_samples(samples), references)[0] > 0.95


@pytest.mark.parametrize("turn_range", [(2, 7), (1, 3)])
def test_third_speaker_is_detected(simulate, turn_range):
    samples, references = simulate([MALE_1, FEMALE_1, FEMALE_2], [(2, 7), (2, 7), turn_range], (0.1, 0.8), 90)
    assert min(compute_recalls(diarize_samples(samples), references)) > 0.85


@pytest.mark.parametrize(("third_speaker", "similar_label"), [(FEMALE_2, "2"), (MALE_2, "1")])
def test_brief_third_speaker_is_excluded_from_a_similar_speakers_audio(simulate, third_speaker, similar_label):
    samples, references = simulate([MALE_1, FEMALE_1, third_speaker], [(2, 7), (2, 7), (1, 3)], (0.1, 0.8), 90)
    assert compute_coverage(diarize_samples(samples).alone(similar_label), references[2]) < 0.2


@pytest.mark.parametrize(("partner", "speaker_count"), [(FEMALE_1, None), (MALE_2, 2), (MALE_2, None)])
def test_turn_endings_keep_their_speaker_in_a_fast_exchange(simulate, partner, speaker_count):
    samples, references = simulate([MALE_1, partner], [(1.5, 5)] * 2, (0.02, 0.2), 90)
    endings = [np.column_stack([spans[:, 1] - 0.35, spans[:, 1] - 0.05]) for spans in references]
    assert min(compute_recalls(diarize_samples(samples, speakers=speaker_count), endings)) > 0.9


@pytest.mark.parametrize("speakers", [(FEMALE_1, FEMALE_2), (MALE_1, MALE_2)])
def test_same_sex_speakers_are_separated_in_the_telephone_band(simulate, speakers):
    samples, references = simulate(speakers, [(1, 6)] * 2, (0.1, 0.8), 90, 2e-3)
    assert min(compute_recalls(diarize_samples(apply_telephone_band(samples), 8000), references)) > 0.9


VOICE_TRANSFORMS = {
    "20 dB quieter": lambda voice: voice / 10,
    "30 dB quieter": lambda voice: voice / 30,
    "slow": lambda voice: change_speed(voice, 0.75),
    "breathy": lambda voice: 0.5 * voice + 0.4 * convert_to_whisper(voice, np.random.default_rng(0)),
    "whispered": lambda voice: 0.4 * convert_to_whisper(voice, np.random.default_rng(0)),
}


@pytest.mark.parametrize("transform", VOICE_TRANSFORMS)
def test_weak_voice_is_detected(load_speech, transform):
    patient = VOICE_TRANSFORMS[transform](load_speech(FEMALE_2)[: 40 * SAMPLE_RATE])
    samples, references = simulate_conversation([load_speech(MALE_1), patient], [(2, 5), (1, 5)], (0.2, 1), 70)
    assert min(compute_recalls(diarize_samples(samples), references)) > 0.85


def test_long_pauses_are_not_speech(simulate):
    samples, references = simulate([MALE_1, FEMALE_1], [(2, 4), (1, 4)], (4, 14), 150)
    diarization = diarize_samples(samples)
    assert min(compute_recalls(diarization, references)) > 0.9
    speech = timeline.union(*map(diarization.spans, diarization.speakers))
    assert timeline.sum_durations(timeline.subtract(speech, timeline.dilate(timeline.union(*references), 0.2))) < 0.5


def test_overlap_is_detected(simulate):
    samples, references = simulate([MALE_1, FEMALE_1], [(4, 7)] * 2, (-1.2, -0.8), 70)
    assert compute_coverage(diarize_samples(samples).overlap(), timeline.intersect(*references)) > 0.7


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("seconds", "padding"), [(0.6, 0), (2, 0), (2, 25), (9, 0), (10, 0), (18.2, 3)])
def test_short_clips_and_digital_silence_give_finite_results(load_speech, seconds, padding):
    diarization = diarize_samples(np.pad(load_speech(FEMALE_1)[: int(seconds * SAMPLE_RATE)], padding * SAMPLE_RATE))
    assert compute_recalls(diarization, [np.array([[padding, padding + seconds]])])[0] > 0.8
    assert np.isfinite(diarization.impurity)
    start, end = diarization.turns[0].start, diarization.turns[-1].end
    assert padding - 0.2 <= start < end <= min(diarization.seconds, padding + seconds + 0.2)


def test_six_speakers_are_detected(simulate):
    samples, references = simulate(
        [MALE_1, FEMALE_1, MALE_2, FEMALE_2, "ls121", "ls1221"], [(3, 6)] * 6, (0.2, 0.8), 110
    )
    assert min(compute_recalls(diarize_samples(samples), references)) > 0.85


@pytest.mark.parametrize("model", ["builtin", "campplus"])
def test_embedding_decides_pairs_that_the_classifier_leaves_undecided(simulate, model, request):
    campplus_path = request.getfixturevalue("campplus_path") if model == "campplus" else None
    samples, references = simulate([MALE_1, FEMALE_1], [(2, 5)] * 2, (0.2, 0.8), 20)
    audio, model_path = Mixdown(Audio(samples, SAMPLE_RATE)), download.require_model(registry.SEGMENTATION)
    features = extract_frame_features(audio, model_path)
    segments = extract_segments(features)
    is_first = np.array([compute_coverage(references[0], span[None]) > 0.5 for span in segments.spans])
    labels = np.where(is_first, segments.starts > np.median(segments.starts), 2)
    verifier = create_verifier(features.fbank, campplus_path)
    same_logit, different_logit = verifier.rescore_pairs(segments, labels, np.array([[0, 1], [0, 2]]), np.zeros(2))
    assert same_logit > 1 and different_logit < -1
