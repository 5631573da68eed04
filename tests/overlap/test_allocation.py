from dataclasses import replace

import numpy as np
import pytest

from tellapart import overlap, timeline
from tellapart.audio.mixdown import Mixdown
from tellapart.diarization import WarningCode
from tellapart.overlap.verification import estimate_sir_db
from tellapart.records import SAMPLE_RATE, Audio, Diarization, Turn
from training.speaker_pairs import compute_si_sdr

SPANS = {"a": [(0, 4), (8, 12)], "b": [(3, 9), (10.5, 11)]}
OVERLAP = [[3, 4], [8, 9], [10.5, 11]]
VERIFIER_MISS = pytest.mark.xfail(strict=True, reason="The verifier drops a correct segment with a low speaker margin.")


def build_recording(speech, spans=SPANS):
    sources = speech * [timeline.spans_to_mask(spans[name], speech.shape[1], SAMPLE_RATE) for name in "ab"]
    return sources, Mixdown(Audio(sources.sum(0), SAMPLE_RATE)), Diarization(Diarization.build_turns(spans), 12)


def allocate(audio, diarization, mode, excluded=()):
    return overlap.allocate_overlap(audio, diarization, mode, timeline.union(excluded))


def test_drop_allocates_nothing_and_keep_allocates_overlap_to_both(speech):
    _, audio, reference = build_recording(speech)
    assert [allocation.spans.tolist() for allocation in allocate(audio, reference, "drop").values()] == [[], []]
    assert [allocation.source_spans.tolist() for allocation in allocate(audio, reference, "keep").values()] == [
        OVERLAP,
        OVERLAP,
    ]


@pytest.mark.parametrize("order", [1, -1])
def test_separate_returns_each_speakers_source_at_its_level(speech, order):
    sources, audio, reference = build_recording(speech[::order])
    for source, allocation in zip(sources, allocate(audio, reference, "separate").values(), strict=True):
        estimate = np.concatenate([segment.samples for segment in allocation.segments])
        is_delivered = timeline.spans_to_mask(allocation.spans, len(source), SAMPLE_RATE)
        target, mixture = source[is_delivered], sources.sum(0)[is_delivered]
        assert compute_si_sdr(estimate, target) > compute_si_sdr(mixture, target) + 5
        assert estimate.std() == pytest.approx(target.std(), rel=0.25)


@pytest.mark.parametrize("order", [1, pytest.param(-1, marks=VERIFIER_MISS)])
def test_separate_delivers_all_overlap_of_distinct_speakers(speech, order):
    _, audio, reference = build_recording(speech[::order])
    allocations = allocate(audio, reference, "separate")
    assert [allocation.spans.tolist() for allocation in allocations.values()] == [OVERLAP, OVERLAP]


def test_dominant_allocates_each_frame_to_the_louder_speaker(speech):
    gains = np.where(np.arange(speech.shape[1]) < 6 * SAMPLE_RATE, [[1], [0.25]], [[0.25], [1]]).astype(np.float32)
    _, audio, reference = build_recording(speech * gains)
    a, b = (allocation.source_spans for allocation in allocate(audio, reference, "dominant").values())
    assert not len(timeline.intersect(a, b))
    assert not len(timeline.subtract(timeline.union(a, b), OVERLAP))
    assert timeline.sum_durations(timeline.intersect(a, [(3, 4)])) > 0.6
    assert timeline.sum_durations(timeline.intersect(b, [(8, 9)])) > 0.6


def test_long_overlap_is_covered_without_gaps(speech):
    _, audio, reference = build_recording(speech, {"a": [(0, 10.5)], "b": [(1.503, 12)]})
    segments = allocate(audio, reference, "separate")["a"].segments
    assert sum(len(segment.samples) for segment in segments) == round((10.5 - 1.503) * SAMPLE_RATE)


@pytest.mark.parametrize("mode", ["dominant", "separate"])
def test_three_speaker_overlap_and_unenrolled_speakers_are_dropped(speech, mode):
    _, audio, reference = build_recording(speech)
    allocations = allocate(audio, replace(reference, turns=(*reference.turns, Turn(1, 2, "c"), Turn(8, 9, "c"))), mode)
    assert not len(allocations["c"].spans)
    assert timeline.union(*(allocation.spans for allocation in allocations.values())).tolist() == [[3, 4], [10.5, 11]]


@pytest.mark.parametrize("mode", ["keep", "dominant", "separate"])
def test_excluded_intervals_are_never_allocated(speech, mode):
    _, audio, reference = build_recording(speech)
    excluded = (3.5, 4), (8, 8.5)
    allocations = allocate(audio, replace(reference, unsure=excluded), mode, excluded)
    allocated = timeline.union(*(allocation.spans for allocation in allocations.values()))
    assert allocated[0].tolist() == [3, 3.5]
    assert not len(timeline.intersect(allocated, excluded))


@pytest.mark.parametrize("mode", ["keep", pytest.param("dominant", marks=VERIFIER_MISS), "separate"])
def test_overlap_beside_excluded_intervals_is_allocated(speech, mode):
    _, audio, reference = build_recording(speech)
    excluded = (3.5, 4), (8, 8.5)
    allocations = allocate(audio, replace(reference, unsure=excluded), mode, excluded)
    assert timeline.union(*(allocation.spans for allocation in allocations.values())).tolist() == [
        [3, 3.5],
        [8.5, 9],
        [10.5, 11],
    ]


def allocate_impure_recording(speech):
    _, audio, _ = build_recording(speech)
    diarization = Diarization(Diarization.build_turns(SPANS | {"b": [(3, 9)]}), 12, unsure=((1.5, 2), (10.5, 11)))
    impure = replace(diarization, doubts=(WarningCode.HIGH_IMPURITY.message,))
    return allocate(audio, impure, "separate")["a"].spans.tolist()


def test_impure_recording_delivers_no_suspected_overlap(speech):
    spans = allocate_impure_recording(speech)
    assert spans
    assert all(span in OVERLAP[:2] for span in spans)


@VERIFIER_MISS
def test_impure_recording_delivers_only_the_most_certain_segments(speech):
    assert allocate_impure_recording(speech) == OVERLAP[:2]


def test_suspected_second_speaker_is_removed_from_the_turn(speech):
    sources, audio, _ = build_recording(speech)
    diarization = Diarization(Diarization.build_turns(SPANS | {"b": [(3, 9)]}), 12, unsure=((1.5, 2), (10.5, 11)))
    a, b = allocate(audio, diarization, "separate").values()
    assert (a.spans.tolist(), b.spans.tolist()) == ([[1.5, 2], *OVERLAP], OVERLAP[:2])
    excerpts = sources[:, int(10.5 * SAMPLE_RATE) : 11 * SAMPLE_RATE]
    assert compute_si_sdr(a.segments[-1].samples, excerpts[0]) > compute_si_sdr(excerpts.sum(0), excerpts[0]) + 2
    assert allocate(audio, diarization, "keep")["a"].spans.tolist() == OVERLAP[:2]


def test_suspected_speaker_is_dropped_if_ambiguous(speech):
    _, audio, _ = build_recording(speech)
    spans = {"a": [(0, 4), (9, 12)], "b": [(4, 6.5)], "c": [(6.5, 9)]}
    diarization = Diarization(Diarization.build_turns(spans), 12, unsure=((5, 5.5),))
    assert not any(allocation.segments for allocation in allocate(audio, diarization, "separate").values())


@pytest.mark.parametrize(
    ("weights", "expected"),
    [([1, 0], True), ([0.8, 0.2], True), ([0.5, 0.5], False), ([0.1, 0.1], False), ([0, 0], False)],
)
def test_evenly_split_output_is_not_separated(speech, weights, expected):
    first = np.float32(weights) @ speech
    assert (estimate_sir_db(first, speech.sum(0) - first) > 4) is expected


def test_speakers_with_exclusive_microphones_are_cut_from_their_channels(speech):
    _, audio, reference = build_recording(speech)
    allocations = allocate(audio, replace(reference, channels={"a": 0, "b": 1}), "separate")
    assert [(allocation.source_spans.tolist(), allocation.segments) for allocation in allocations.values()] == [
        (OVERLAP, ())
    ] * 2
    allocations = allocate(audio, replace(reference, channels={"a": 0, "b": 0}), "separate")
    assert all(allocation.segments and not len(allocation.source_spans) for allocation in allocations.values())


@pytest.mark.parametrize("mode", ["dominant", "separate"])
def test_falsely_detected_overlap_is_not_given_to_the_silent_speaker(speech, mode):
    _, audio, _ = build_recording(speech, {"a": [(0, 6)], "b": [(6, 12)]})
    diarization = Diarization(Diarization.build_turns({"a": [(0, 6), (9, 10)], "b": [(2, 3), (6, 12)]}), 12)
    a, b = (allocation.spans for allocation in allocate(audio, diarization, mode).values())
    assert not len(timeline.intersect(a, [(9, 10)])) and not len(timeline.intersect(b, [(2, 3)]))
    assert timeline.sum_durations(a) > 0.8 and timeline.sum_durations(b) > 0.8


def test_uncertain_interval_of_another_speaker_is_not_delivered(speech):
    _, audio, _ = build_recording(speech, {"a": [(0, 4.5)], "b": [(4.5, 12)]})
    diarization = Diarization(Diarization.build_turns({"a": [(0, 6)], "b": [(6, 12)]}), 12, unsure=((4.5, 6),))
    assert not len(allocate(audio, diarization, "separate")["a"].spans)
