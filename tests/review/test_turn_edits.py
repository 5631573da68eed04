"""Turn edits, against a model that holds a set of speakers for each second."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tellapart import timeline
from tellapart.editing.requests import AssignInterval, MoveTurnEdges, ReassignSpeech
from tellapart.editing.turn_edits import TurnEditPlanner
from tellapart.errors import UsageError
from tellapart.records import Diarization, Turn
from tellapart.study.corrections import Exclude, SetTurns, Split, apply_edits, decode_action, describe_actions
from tellapart.study.records import Analysis, Recording

SECONDS = 12
DIARIZATION = Diarization((Turn(0, 4, "1"), Turn(3, 6, "2"), Turn(6, 8, "1"), Turn(9, 11, "2")), float(SECONDS))
ANOTHER_ANALYSIS = Diarization((Turn(0, 5, "3"), Turn(5, 12, "2")), float(SECONDS))
INTERVALS = st.lists(st.integers(0, SECONDS), min_size=2, max_size=2, unique=True).map(sorted)


def get_frames(diarization):
    return [{turn.speaker for turn in diarization.turns if turn.start <= time < turn.end} for time in range(SECONDS)]


def draw_request(data, diarization):
    """Return a request, and what it makes of the speakers of a second that is not excluded."""
    (start, end), turn = data.draw(INTERVALS), data.draw(st.sampled_from(diarization.turns))
    to, allow_overlap = data.draw(st.sampled_from(diarization.speakers)), data.draw(st.booleans())
    inside, in_turn = range(start, end), range(int(turn.start), int(turn.end))

    def assign_interval(time, speakers):
        return {to} | (speakers if allow_overlap else set()) if time in inside else speakers

    def assign_turn(time, speakers):
        return speakers - {turn.speaker} | {to} if time in in_turn else speakers

    def reassign_speech(time, speakers):
        return {to} if speakers and time in inside else speakers

    def exclude_interval(time, speakers):
        return set() if time in inside else speakers

    def move_edges(time, speakers):
        if time in inside:
            return speakers | {turn.speaker} if allow_overlap or time in in_turn else {turn.speaker}
        if time not in in_turn:
            return speakers
        neighbors = {
            other.speaker
            for other in diarization.turns
            if (other.start == turn.end and turn.start < end <= time)
            or (other.end == turn.start and time < start < turn.end)
            if other.speaker == turn.speaker or not allow_overlap
        }
        return speakers - {turn.speaker} | neighbors

    choices = [
        (AssignInterval("1", start, end, to, allow_overlap=allow_overlap), assign_interval),
        (AssignInterval("1", turn.start, turn.end, to, turn.speaker), assign_turn),
        (ReassignSpeech("1", start, end, to), reassign_speech),
        (MoveTurnEdges("1", turn.start, turn.end, turn.speaker, start, end, allow_overlap), move_edges),
        (Split("1", turn.speaker, start), lambda time, speakers: speakers),
        (
            Exclude("1", start, min(end, start + 1)),
            lambda time, speakers: exclude_interval(time, speakers) if time == start else speakers,
        ),
    ]
    return data.draw(st.sampled_from(choices))


@settings(max_examples=150)
@given(st.data())
def test_each_edit_has_its_stated_effect_or_is_refused_and_persists_after_reanalysis(data):
    analysis = Analysis("", "", [0.0], (), {}, Analysis.encode_diarization(DIARIZATION), DIARIZATION.seconds, None)
    recording = Recording("1", "visit", (), analysis=analysis)
    for _ in range(5):
        before = recording.diarization
        if not before.turns:
            break
        request, transform_frame = draw_request(data, before)
        is_excluded = timeline.spans_to_mask(recording.excluded_spans, SECONDS, 1)
        expected = [
            set() if is_excluded[time] else transform_frame(time, frame)
            for time, frame in enumerate(get_frames(before))
        ]
        try:
            edits = TurnEditPlanner(recording, {}, "added").plan_request(request).actions
        except UsageError as error:
            assert expected == get_frames(before) or "cannot extend into" in str(error)
            continue
        recording = replace(recording, edits=(*recording.edits, *edits))

        assert get_frames(recording.diarization) == expected
        assert recording.diarization != before
        if isinstance(request, MoveTurnEdges):
            assert Turn(request.new_start, request.new_end, request.speaker) in recording.diarization.turns
        if isinstance(edits[0], SetTurns):
            reanalyzed = get_frames(apply_edits(ANOTHER_ANALYSIS, recording.edits))
            is_stated = timeline.spans_to_mask(edits[0].spans, SECONDS, 1)
            assert all(reanalyzed[time] == expected[time] for time in is_stated.nonzero()[0])


@pytest.mark.parametrize(
    ("fields", "expected_turns", "description"),
    [
        (
            {"kind": "Reassign", "start": 0, "end": 4, "to": "2", "speaker": "1"},
            [(0, 6, "2"), (6, 8, "1"), (9, 11, "2")],
            "one voice's speech from 0.00 to 4.00 s given to patient_002",
        ),
        (
            {"kind": "MoveEdges", "speaker": "2", "start": 11.5, "end": 12, "new_start": 11.5, "new_end": 12},
            [(0, 4, "1"), (3, 6, "2"), (6, 8, "1"), (9, 11, "2"), (11.5, 12, "2")],
            "a turn of patient_002 added from 11.50 to 12.00 s",
        ),
        (
            {"kind": "MoveEdges", "speaker": "2", "start": 9, "end": 11, "new_start": 7, "new_end": 14},
            [(0, 4, "1"), (3, 6, "2"), (6, 8, "1"), (7, 12, "2")],
            "a turn of patient_002 moved to run from 7.00 to 14.00 s",
        ),
    ],
)
def test_edit_from_format_1_keeps_its_meaning(fields, expected_turns, description):
    edit = decode_action(fields | {"recording": "1"})
    assert apply_edits(DIARIZATION, [edit]).turns == tuple(Turn(*turn) for turn in expected_turns)
    assert describe_actions([edit], {("1", "2"): "patient_002"}) == description
