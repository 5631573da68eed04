"""Clip planning and split assignment, which are pure functions."""

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from tellapart import Diarization, UsageError, timeline
from tellapart.export.clips import ClipConfig, find_free_spans, plan_clips, write_flac
from tellapart.export.splits import assign_splits, group_persons, parse_ratios
from tellapart.identity.records import SpeakerKey

SECONDS = 120
CONFIG = ClipConfig()
RATIOS = parse_ratios("80,10,10")

intervals = st.lists(
    st.tuples(st.integers(0, 9000), st.integers(1, 3000)).map(lambda pair: (pair[0] / 100, sum(pair) / 100)), max_size=6
)


def plan(target_spans, other=(), excluded=(), boundaries=(), levels=None):
    diarization = Diarization(Diarization.build_turns({"target": target_spans, "other": other}), SECONDS)
    free_spans = find_free_spans(diarization, "target", timeline.union(excluded), boundaries, CONFIG)
    levels = np.zeros(100 * SECONDS, np.float32) if levels is None else levels
    return plan_clips(diarization.spans("target"), free_spans, levels, CONFIG)


def test_clip_keeps_short_pause_and_ends_at_long_pause():
    assert plan([(1, 3), (4.5, 6), (9, 11)]).tolist() == [[0.8, 6.2], [8.8, 11.2]]


def test_clip_ends_before_another_voice_in_a_pause():
    assert plan([(1, 3), (4, 6)], other=[(3.2, 3.6)]).tolist() == [[0.8, 3.1], [3.8, 6.2]]


def test_short_reply_is_padded_to_one_second_only_if_there_is_silence():
    assert plan([(5, 5.4)]).tolist() == [[4.7, 5.7]]
    assert plan([(5, 5.4)], other=[(0, 4.9), (5.5, 9)]).tolist() == []


def test_long_utterance_is_cut_at_longest_pause():
    assert plan([(1, 8), (8.3, 14), (15, 19), (19.2, 28)]).tolist() == [[0.8, 14.2], [14.8, 28.2]]


def test_speech_without_pause_is_cut_at_quietest_time():
    levels = np.zeros(100 * SECONDS, np.float32)
    levels[1296:1305] = -30
    assert plan([(1, 30)], levels=levels).tolist() == [[0.8, 13], [13, 30.2]]


@settings(max_examples=150)
@given(intervals, intervals, intervals, st.lists(st.integers(1, 100), max_size=2))
def test_clips_are_bounded_disjoint_and_cover_all_long_solo_speech(target_spans, other, excluded, boundaries):
    clips = plan(target_spans, other, excluded, boundaries)
    durations = np.round(clips[:, 1] - clips[:, 0], 3)
    assert ((durations >= 1) & (durations <= 20)).all()
    assert (clips[1:, 0] >= clips[:-1, 1]).all()
    assert not len(timeline.intersect(clips, [*other, *excluded]))
    assert not any(start < time < end for start, end in clips for time in boundaries)
    blocked = timeline.dilate([*other, *excluded, *((time, time + 0.01) for time in boundaries)], 0.1)
    assert not len(timeline.subtract(timeline.filter_by_duration(timeline.subtract(target_spans, blocked), 3), clips))


def test_flac_is_lossless_and_attenuates_instead_of_clipping(tmp_path):
    pcm = np.random.default_rng(0).integers(-32768, 32767, 20_001, np.int16)
    write_flac(tmp_path / "exact.flac", pcm / np.float32(32768))
    np.testing.assert_array_equal(soundfile.read(tmp_path / "exact.flac", dtype="int16")[0], pcm)
    write_flac(tmp_path / "loud.flac", np.tile(np.float32([-2, 1]), 100))
    assert soundfile.read(tmp_path / "loud.flac")[0][:2].tolist() == [-1, 0.5]


def test_splits_approach_ratios_and_never_change_as_persons_are_added():
    splits = {}
    for person_count in (1, 3, 4, 17, 100):
        previous_splits = {person_id: [split] for person_id, split in splits.items()}
        updated = assign_splits([{person_id} for person_id in range(person_count)], previous_splits, RATIOS)
        assert splits.items() <= updated.items()
        assert len(set(updated.values())) == min(person_count, 3)
        splits = updated
    assert [list(splits.values()).count(split) for split in RATIOS] == [80, 10, 10]


def test_split_with_zero_ratio_stays_empty():
    assert set(assign_splits([{1}, {2}, {3}], {}, parse_ratios((0.5, 0, 0.5))).values()) == {"train", "test"}


def test_voices_that_may_be_one_person_leave_the_evaluation_split():
    keys = [SpeakerKey(str(number), "1") for number in range(4)]
    groups = group_persons({key: number for number, key in enumerate(keys)}, [keys[:2], keys[1:3]])
    splits = assign_splits(groups, {0: ["test"], 2: ["train"], 3: ["test"]}, RATIOS)
    assert splits == {0: "train", 1: "train", 2: "train", 3: "test"}


@pytest.mark.parametrize("text", ["80,20", "80,10,20", "110,-5,-5", "a,b,c", "nan,50,50", ""])
def test_invalid_ratios_are_rejected(text):
    with pytest.raises(UsageError, match="sum to 100"):
        parse_ratios(text)
