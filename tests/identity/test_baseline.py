"""The baseline of Zhang, Liu and Jing: k-means on 3 s i-vectors; the recurring speaker is the doctor."""

import numpy as np
import pytest

from tellapart import timeline
from tellapart.audio.mixdown import Mixdown
from tellapart.embeddings import SpeakerEmbedding
from tellapart.features.vectors import l2_normalize
from tellapart.formats.annotations import read_annotation
from tellapart.identity import baseline
from tellapart.identity.records import Merge, RecordingInput, SetRole, SpeakerKey, UserConstraints
from tellapart.records import Diarization, Track, Turn


def create_study(*speaker_lists):
    """Return recordings whose embeddings vary like 3 s i-vectors. An uppercase name has no embedding."""
    rng = np.random.default_rng(0)
    means = {name: rng.normal(size=96) for name in sorted({name for names in speaker_lists for name in names})}
    recordings = []
    for index, names in enumerate(speaker_lists):
        turns = tuple(Turn(start, start + 1, name) for start, name in enumerate(names))
        vectors = {name: l2_normalize(np.float32(means[name] + rng.normal(0, 0.9, 96))) for name in names}
        embeddings = {name: SpeakerEmbedding("paper", vector) for name, vector in vectors.items() if not name.isupper()}
        recordings.append(RecordingInput(str(index), Diarization(turns, len(names)), embeddings))
    return recordings


def list_labels(result):
    return [assignment.label for assignment in result.assignments.values()]


@pytest.mark.parametrize("recording_count", [2, 6, 40])
def test_recurring_speaker_is_doctor(recording_count):
    result = baseline.identify_speakers(create_study(*(["doctor", f"p{index}"] for index in range(recording_count))))
    assert list_labels(result)[::2] == ["doctor_001"] * recording_count
    assert list_labels(result)[1::2] == [f"patient_{index + 2:03}" for index in range(recording_count)]
    assert not result.review_items


def test_single_recording_has_no_roles():
    result = baseline.identify_speakers(create_study(["a", "b"]))
    assert list_labels(result) == ["unknown_001", "unknown_002"]
    assert len(result.review_items) == 2


def test_returning_patient_is_not_doctor():
    result = baseline.identify_speakers(create_study(["d", "a"], ["d", "a"], ["d", "b", "carer"], ["d", "c"]))
    assert [key.speaker for key, assignment in result.assignments.items() if assignment.role == "doctor"] == ["d"] * 4


def test_speaker_under_three_seconds_is_unknown_and_listed():
    result = baseline.identify_speakers(create_study(["d", "a"], ["d", "b"], ["d", "c", "BRIEF"]))
    assignment = result.assignments[SpeakerKey("2", "BRIEF")]
    assert (assignment.role, assignment.evidence) == ("unknown", "under 3 s of speech")
    assert [item.speaker_keys[0] for item in result.review_items] == [SpeakerKey("2", "BRIEF")]


@pytest.mark.parametrize("speaker_lists", [[], [[]], [["A", "B"]], [["a"], ["B"]]])
def test_degenerate_study_has_no_roles(speaker_lists):
    result = baseline.identify_speakers(create_study(*speaker_lists))
    assert [assignment.role for assignment in result.assignments.values()] == ["unknown"] * sum(map(len, speaker_lists))


def test_constraint_overrides_rule_and_person_ids_are_stable():
    recordings = create_study(["a", "d"], ["b", "d"], ["c", "d"])
    before = baseline.identify_speakers(recordings[1:])
    constraints = UserConstraints(constraints=[SetRole(SpeakerKey("0", "a"), "other")])
    after = baseline.identify_speakers(recordings, before.link_state, constraints)
    assert after.assignments[SpeakerKey("0", "a")].label == "other_004"
    assert all(after.assignments[key].label == assignment.label for key, assignment in before.assignments.items())


@pytest.mark.parametrize("removed_key", "0123")
def test_merge_survives_removal_of_its_speaker(removed_key):
    recordings = create_study(*([f"p{index}", "d"] for index in range(4)), ["q", "HOARSE"])
    constraints = UserConstraints(constraints=[Merge(SpeakerKey(removed_key, "d"), SpeakerKey("4", "HOARSE"))])
    link_state = baseline.identify_speakers(recordings, None, constraints).link_state
    remaining = [recording for recording in recordings if recording.key != removed_key]
    assert list_labels(baseline.identify_speakers(remaining, link_state, constraints))[1::2] == ["doctor_002"] * 4


def test_segments_are_three_contiguous_seconds_of_concatenated_speech():
    spans = np.array([[0, 1], [2, 3.5], [5, 9], [20, 21]])
    expected = [[[0, 1], [2, 3.5], [5, 5.5]], [[7, 9], [20, 21]]]
    assert [segment.tolist() for segment in baseline.select_segments(spans)] == expected
    assert baseline.select_segments(spans[:2]) == baseline.select_segments(timeline.union()) == []


def test_baseline_finds_doctor_of_example(example_directory):
    recordings = []
    for path in sorted((example_directory / "audio").iterdir()):
        turns = read_annotation(example_directory / "reference" / f"{path.stem}.rttm")
        diarization = Diarization(turns, turns[-1].end)
        recordings.append(
            RecordingInput(path.stem, diarization, baseline.EXTRACTOR(Mixdown([Track(path)]), diarization))
        )
    assignments = baseline.identify_speakers(recordings).assignments
    assert len(assignments) == 6
    assert all(key.speaker.startswith(assignment.role) for key, assignment in assignments.items())
