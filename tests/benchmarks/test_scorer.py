"""The scorer on cases with hand-computable metrics, and the simulator on synthetic voices."""

import numpy as np
import pytest
import soundfile
from pytest import approx

from benchmarks import simulator
from benchmarks.conditions import score_condition
from benchmarks.prepare.files import write_rttm
from benchmarks.scorer import read_turns, score_set, score_turns
from tellapart import timeline
from tellapart.records import SAMPLE_RATE, Turn


@pytest.fixture
def reference_directory(tmp_path):
    for name, patient in (("first", "patient-b"), ("second", "patient-c")):
        write_rttm(tmp_path / "reference" / f"{name}.rttm", [Turn(0, 10, "doctor-a"), Turn(10, 20, patient)])
    return tmp_path / "reference"


def test_errors_in_turns_roles_and_links_are_counted(reference_directory):
    hypotheses = {
        "first": [Turn(0, 12, "doctor_1"), Turn(12, 20, "patient_2")],
        "second": [Turn(0, 10, "unknown_3"), Turn(10, 18, "doctor_2")],
    }
    scores = score_turns(reference_directory, hypotheses)
    assert (scores["der_strict"], scores["kept"], scores["leak"]) == approx((10, 90, 100 * 2 / 38), abs=0.01)
    assert scores["confusion"] == approx(100 * 1.75 / 38, abs=0.01)
    assert (scores["role_wrong"], scores["role_undecided"]) == (1, 25)
    assert (scores["false_links"], scores["doctor_recall"], scores["count_right"]) == (1, 0, 100)
    assert "patient_recall" not in scores


def test_missing_hypothesis_counts_as_missed_speech(reference_directory, tmp_path):
    write_rttm(tmp_path / "rttm/first.rttm", [Turn(0, 10, "doctor_1"), Turn(10, 20, "patient_2")])
    scores = score_set(reference_directory, tmp_path / "rttm")
    assert (scores["der"], scores["count_right"]) == (50, 50)


def test_event_speech_is_share_of_events_within_turns(reference_directory, tmp_path):
    (tmp_path / "events.csv").write_text("recording,start,end\nfirst,20.75,31.25\n")
    assert score_condition(tmp_path, {"first": [Turn(0, 25, "unknown_1")]})["event_speech"] == 40


def test_simulated_sources_sound_exactly_within_reference_turns(tmp_path):
    rng = np.random.default_rng(0)
    bursts = np.tile(np.repeat([0.001, 0.1], SAMPLE_RATE), 6)
    for name in ("voices/a/1", "voices/b/1", "voices/c/1", "rooms/room", "noise/noise"):
        (tmp_path / name).parent.mkdir(parents=True)
        soundfile.write(tmp_path / f"{name}.wav", rng.normal(0, bursts), SAMPLE_RATE)
    write_rttm(tmp_path / "turn-taking/timing.rttm", [Turn(5, 7, "doctor"), Turn(6.5, 9, "patient")])
    directories = [f"--{name}={tmp_path / name}" for name in ("rooms", "noise", "turn-taking")]
    options = ["--doctors=1", "--visits=2", "--returns=0", "--carers=0", "--seconds=10"]
    simulator.main([str(tmp_path / "voices"), str(tmp_path / "clinic"), *directories, *options])
    visits = [read_turns(path) for path in sorted(tmp_path.glob("clinic/reference/*"))]
    assert [[(turn.start, turn.end) for turn in turns] for turns in visits] == [[(1, 3), (2.5, 5)]] * 2
    assert len({turns[0].speaker for turns in visits}) == 1
    assert len({turns[1].speaker for turns in visits}) == 2
    for turn in visits[0]:
        samples, _ = soundfile.read(tmp_path / "clinic/sources/visit001" / f"{turn.speaker}.flac")
        is_in_turn = timeline.spans_to_mask((turn.start, turn.end), len(samples), SAMPLE_RATE)
        assert samples[is_in_turn].std() > 0.01
        assert not samples[~is_in_turn].any()
