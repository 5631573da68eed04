"""A study with a clinical voice protocol: vowels, syllable repetition and reading."""

import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
from pytest import approx

import tellapart
from tellapart.audio.mixdown import read_mono
from tellapart.formats.annotations import read_annotation
from tellapart.records import SAMPLE_RATE, Track
from tests.measures.signals import mix_utterances, synthesize_syllables, synthesize_vowel
from tests.study.study_files import list_files, read_table

pytest.importorskip("parselmouth")

MANIFEST = pd.DataFrame(
    [
        ("vowel", "07", "vowel", 9, None, None, None),
        ("ddk", "07", "ddk", 9, None, None, None),
        ("protocol", "08", "reading", 10, "passage", 0, 9),
        ("protocol", "08", "vowel", 10, "a", 9, 14),
        ("protocol", "08", "ddk", 10, "pa", 14, None),
    ],
    columns=["file", "patient", "task", "score", "section", "start", "end"],
)


@pytest.fixture(scope="module")
def protocol(tmp_path_factory, example_directory):
    """The study directory, its summary, and its measures indexed by recording and task."""
    root = tmp_path_factory.mktemp("protocol")
    samples = read_mono([Track(example_directory / "audio/visit1.opus")])
    turns = read_annotation(example_directory / "reference/visit1.rttm")
    speech = [samples[int(t.start * SAMPLE_RATE) : int(t.end * SAMPLE_RATE)] for t in turns if "patient" in t.speaker]
    vowel, syllables = synthesize_vowel(3, hnr=25), synthesize_syllables(np.arange(15) / 5)
    recordings = {
        # With less leading silence, these two would be exact excerpts of "protocol", and `forget` erases copies.
        "vowel": [(6, "", vowel)],
        "ddk": [(6, "", syllables)],
        "protocol": [(0.5, "", np.concatenate(speech)[: 8 * SAMPLE_RATE]), (10, "", vowel), (15, "", syllables)],
        "untold1": [(1, "", vowel)],
        "untold2": [(1.2, "", vowel)],
        "consultation": [(0, "", samples[: 25 * SAMPLE_RATE]), (25.5, "", vowel)],
        "noise": [(0, "", np.random.default_rng(0).normal(0, 0.05, 3 * SAMPLE_RATE))],
    }
    (root / "in").mkdir()
    for name, utterances in recordings.items():
        soundfile.write(root / "in" / f"{name}.wav", mix_utterances(*utterances)[0], SAMPLE_RATE)
    summary = tellapart.run(root / "in", root / "study", manifest=MANIFEST, voiceprint="builtin", audio="none", jobs=1)
    rows = tellapart.measure(root / "study", contours=True, numeric=True, jobs=1)
    return root / "study", summary, pd.DataFrame(rows).set_index(["recording", "task"]).sort_index()


def get_row(protocol, recording, task):
    [row] = protocol[2].loc[[(recording, task)]].to_dict("records")
    return row


def test_single_speaker_tasks_belong_to_manifest_patient(protocol):
    rows = protocol[2].loc[["vowel", "ddk", "protocol"]]
    assert list(rows.role) == ["patient"] * 5
    assert rows.groupby("patient").person.nunique().to_dict() == {"07": 1, "08": 1}
    assert rows.score.max() == 10


@pytest.mark.parametrize("recording", ["vowel", "protocol", "untold1"])
def test_vowel_is_measured(protocol, recording):
    row = get_row(protocol, recording, "vowel")
    assert (row["phonation_time"], row["pitch_mean"]) == approx((3, 120), rel=0.015)


@pytest.mark.parametrize("recording", ["ddk", "protocol"])
def test_ddk_is_measured(protocol, recording):
    assert get_row(protocol, recording, "ddk")["ddk_rate"] == approx(5, rel=0.01)


def test_identical_vowels_are_not_linked_by_voice(protocol):
    assert len({get_row(protocol, name, "vowel")["person"] for name in ("vowel", "untold1", "untold2")}) == 3


def test_vowel_within_consultation_is_unattributed(protocol):
    row = get_row(protocol, "consultation", "vowel")
    assert (row["section"], row["label"], row["role"]) == ("vowel", "", "unknown")
    assert row["phonation_time"] == approx(3, abs=0.05)


def test_recording_without_voice_is_reported(protocol):
    assert any("noise" in notice and "no voice" in notice for notice in protocol[1].notices)
    assert get_row(protocol, "noise", "conversation")["missing"] == "no voice was found in the recording"


def test_contours_are_written_per_speaker_and_erased_with_them(protocol, tmp_path):
    study, label = shutil.copytree(protocol[0], tmp_path / "study"), get_row(protocol, "vowel", "vowel")["label"]
    assert pd.read_csv(study / "contours" / label / "vowel.csv").f0.median() == approx(120, rel=0.01)
    tellapart.forget(study, "id:07", jobs=1)
    assert not (study / "contours" / label).exists()
    assert [row["recording"] for row in read_table(study / "measures.csv") if row["ddk_rate"]] == ["protocol"]
    tellapart.measure(study, contours=False, jobs=1)
    assert not any(name.startswith("contours") for name in list_files(study))


def test_directory_of_vowels_needs_no_manifest(tmp_path):
    frequencies = range(100, 220, 20)
    for frequency in frequencies:
        samples = mix_utterances((0.5, "", synthesize_vowel(1.5, f0_hz=frequency, hnr=25)))[0]
        soundfile.write(tmp_path / f"vowel{frequency}.wav", samples, SAMPLE_RATE)
    with pytest.raises(tellapart.UsageError, match="tellapart run RECORDINGS --task vowel"):
        tellapart.measure(tmp_path, task="vowel")
    study = tmp_path / "study"
    assert "--task vowel" in tellapart.run(tmp_path, study, voiceprint="builtin", audio="none", jobs=1).next_step
    summary = tellapart.run([], study, task="vowel", jobs=1)
    assert (summary.review, summary.next_step) == ([], None)
    rows = pd.DataFrame(tellapart.measure(study, jobs=1))
    assert set(rows.role) == {"patient"} and rows.person.is_unique
    assert list(rows.pitch_median) == approx(list(frequencies), rel=0.01)


@pytest.fixture(scope="module")
def vowel_study(tmp_path_factory, example_directory):
    directory = tmp_path_factory.mktemp("vowels") / "study"
    tellapart.run(example_directory / "vowels", directory, task="vowel", voiceprint="builtin", jobs=1)
    return directory


def test_example_vowels_have_voice_measures_and_summary_gives_reasons(vowel_study, run_cli):
    process = run_cli("measure", vowel_study, "--jobs", 1, check=True)
    assert process.stdout.endswith("The reasons are:\n  not defined for a vowel (2 rows)\n")
    table = pd.read_csv(vowel_study / "measures.csv", index_col="recording")
    assert table.pitch_median.to_dict() == approx({"low": 118, "high": 212}, rel=0.01)
    assert table[["jitter", "shimmer", "hnr", "cpps"]].notna().all(axis=None)


def test_methods_of_vowel_study_claim_no_linking_or_role_inference(vowel_study):
    text = tellapart.report(vowel_study).read_text("utf-8")
    assert "sustained vowel or syllable repetition (2), the speaker was taken to be the patient" in text
    assert "Roles were inferred" not in text and "and linked across recordings" not in text
