"""Words and cues get the speaker who said them, or none."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tellapart import Diarization, Turn, timeline
from tellapart.attribution.alignment import assign_speakers, make_exclusive
from tellapart.attribution.counts import count_text
from tellapart.formats.transcripts import Cue, Token
from tellapart.identity.text_evidence import TextCounts, compute_text_llrs

DIARIZATION = Diarization(
    (Turn(0, 5, "a"), Turn(2, 3, "b"), Turn(4.5, 9, "b"), Turn(12, 20, "a")), 30, unsure=((15.0, 17.0),)
)


def list_speakers(*intervals, has_word_times=True):
    cue = Cue(tuple(Token(start, end, "word") for start, end in intervals), has_word_times)
    return [utterance.speaker for utterance in assign_speakers([cue], DIARIZATION) for _ in utterance.tokens]


@pytest.mark.parametrize(
    ("interval", "expected"),
    [
        ((1, 1.5), "a"),
        ((6, 6), "b"),
        ((9.2, 9.4), "b"),  # just after the turn
        ((10.2, 10.6), None),  # in silence
        ((4.6, 4.9), None),  # in overlap
        ((15.5, 16), None),  # in an unsure interval
    ],
)
def test_ambiguous_word_is_unassigned(interval, expected):
    assert list_speakers(interval) == [expected]


def test_overlapped_word_follows_its_neighbors_only_if_they_agree():
    assert list_speakers((1.5, 2), (2.2, 2.8), (3, 3.5), (4.6, 4.9), (5.2, 5.6)) == ["a", "a", "a", None, "b"]


@pytest.mark.parametrize(
    ("last_word", "expected"), [(Token(4.2, 8, "pain?"), "a"), (Token(4.2, 8, "no"), "b"), (Token(6, 7, "No."), "b")]
)
def test_final_word_inherits_sentence_speaker_within_tolerance(last_word, expected):
    cue = Cue((Token(3.2, 3.6, "Any"), Token(3.6, 4, "chest"), last_word), has_word_times=True)
    assert assign_speakers([cue], DIARIZATION)[-1].speaker == expected


@pytest.mark.parametrize(("interval", "expected"), [((4.8, 9), "b"), ((3, 7), None)])
def test_cue_that_spans_a_change_of_speaker_gets_none(interval, expected):
    assert list_speakers(interval, has_word_times=False) == [expected]


def test_exclusive_turns_drop_backchannels_and_split_overlap():
    assert make_exclusive(DIARIZATION).turns == (Turn(0, 4.75, "a"), Turn(4.75, 9, "b"), Turn(12, 20, "a"))


@given(st.dictionaries(st.sampled_from("abc"), st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), max_size=5)))
def test_exclusive_turns_partition_the_speech(spans_by_speaker):
    diarization = Diarization(Diarization.build_turns(spans_by_speaker), 30)
    exclusive = make_exclusive(diarization)
    assert not len(exclusive.overlap())
    np.testing.assert_array_equal(*(timeline.union(*map(d.spans, "abc")) for d in (diarization, exclusive)))
    assert not any(len(timeline.subtract(exclusive.spans(name), diarization.spans(name))) for name in "abc")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("What have you taken? I'm sure it's your knee.", (11, 1, 2, 2, 1)),
        ("what have you taken", (4, 0, 1, 0, 0)),
        ("Hvor gør det ondt? I knæet.", (0, 0, 0, 2, 1)),  # Danish `i` is not a pronoun
    ],
)
def test_count_text_counts_only_what_the_transcript_supports(text, expected):
    assert count_text([(0, 1, text)]) == [TextCounts(0, 1, *expected)]


def test_text_evidence_grows_with_the_text_and_follows_the_turns():
    rows = count_text([(0, 2, "What brings you in? Have you had any fever?"), (5, 9, "I have a pain in my knee.")])
    llrs, repeated_llrs = compute_text_llrs(rows, DIARIZATION), compute_text_llrs(rows * 20, DIARIZATION)
    assert repeated_llrs["a"] > llrs["a"] > 0 > llrs["b"] > repeated_llrs["b"]
    swapped = Diarization((Turn(0, 2, "b"), Turn(5, 9, "a")), 30)
    assert compute_text_llrs(rows, swapped) == {"b": llrs["a"], "a": llrs["b"]}
