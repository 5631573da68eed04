"""`attribute` labels a user's transcript, and leaves no word of it in the study."""

import json
import shutil
from itertools import pairwise

import pytest

import tellapart
from tellapart import Diarization, UsageError
from tellapart.cli import main
from tellapart.formats.annotations import read_annotation
from tests.study.conftest import CLIP_SECONDS, PATIENT_IDS
from tests.study.study_files import read_table

RECORDING = PATIENT_IDS[0]
SENTENCES = {
    "doctor": "Have you taken your xylometazoline, and did it help you?",
    "patient": "I think my <quetiapine> & I disagree.",
}


@pytest.fixture(scope="module")
def segments(example_directory):
    """Whisper's segments for the first clip, each with its true role: one sentence per solo interval over 1 s."""
    reference, segments = Diarization(read_annotation(example_directory / "reference/visit1.rttm"), 0), []
    for turn in Diarization.build_turns({speaker: reference.alone(speaker) for speaker in reference.speakers}):
        if turn.start + 1 < turn.end < CLIP_SECONDS:
            texts = SENTENCES[role := turn.speaker.partition("-")[0]].split()
            step = (turn.end - turn.start) / len(texts)
            starts = [turn.start + index * step for index in range(len(texts))]
            words = [
                {"word": f" {text}", "start": at, "end": at + step} for text, at in zip(texts, starts, strict=True)
            ]
            segments.append({"start": turn.start, "end": turn.end, "text": "", "words": words, "role": role})
    return segments


@pytest.fixture
def transcript_path(segments, tmp_path):
    (tmp_path / "whisper").mkdir()
    (path := tmp_path / "whisper" / f"{RECORDING}.wav.json").write_text(json.dumps({"segments": segments}))
    return path


def read_words(path):
    return [word for segment in json.loads(path.read_text("utf-8"))["segments"] for word in segment["words"]]


def test_words_get_their_speaker_and_role_in_each_format(corrected_study, segments, transcript_path, tmp_path, capsys):
    transcript_path.with_suffix(".srt").write_text("not read, because the JSON has word times")
    with pytest.raises(SystemExit, match="0"):
        main(["attribute", str(corrected_study), str(transcript_path.parent), "--out", str(tmp_path / "out")])
    words = read_words(tmp_path / "out" / f"{RECORDING}.json")
    expected = [(word["word"].strip(), segment["role"]) for segment in segments for word in segment["words"]]
    assert [(word["word"], word["role"]) for word in words] == expected
    assert f"doctor {sum(role == 'doctor' for _, role in expected)}" in capsys.readouterr().out
    doctor, patient = dict.fromkeys(word["speaker"] for word in words)
    assert {doctor, patient} <= {row["label"] for row in read_table(corrected_study / "voices.csv")}
    dialogue = (tmp_path / "out" / f"{RECORDING}.txt").read_text("utf-8")
    assert dialogue.startswith(f"[00:00:00] {doctor}: Have you") and f"] {patient}: {SENTENCES['patient']}" in dialogue
    subtitles = (tmp_path / "out" / f"{RECORDING}.vtt").read_text("utf-8")
    assert subtitles.startswith(f"WEBVTT\n\n00:00:00.890 --> 00:00:03.100\n<v {doctor}>Have you")
    assert f"<v {patient}>I think my &lt;quetiapine&gt; &amp; I disagree.\n" in subtitles


def test_diarize_exclusive_has_no_overlap(clip_directory, tmp_path):
    with pytest.raises(SystemExit, match="0"):
        main(["diarize", str(clip_directory / f"{RECORDING}.wav"), "--exclusive", "--out", str(tmp_path / "x.json")])
    turns = read_annotation(tmp_path / "x.json")
    assert len({turn.speaker for turn in turns}) == 2
    assert all(first.end <= second.start for first, second in pairwise(turns))


def test_excluded_speech_is_left_out(corrected_study, segments, transcript_path, tmp_path):
    tellapart.fix(corrected_study, recording=RECORDING, exclude=(0, 5.2), jobs=1)
    result = tellapart.attribute(corrected_study, transcript_path, tmp_path / "out", jobs=1)
    assert result.excluded == sum(word["start"] < 5.2 for segment in segments for word in segment["words"]) > 0
    assert min(word["start"] for word in read_words(result.files[RECORDING][0])) >= 5.2


def test_role_evidence_names_the_speakers_and_stores_no_word(clip_directory, segments, tmp_path):
    study, path = tmp_path / "study", tmp_path / "transcript.json"
    tellapart.run(clip_directory / f"{RECORDING}.wav", study, speakers=2, voiceprint="builtin", audio="none", jobs=1)
    path.write_text(json.dumps(segments))

    def attribute_roles(**options):
        result = tellapart.attribute(study, path, tmp_path / "out", recording=RECORDING, jobs=1, **options)
        return [row["role"] for row in read_table(study / "voices.csv")], set(result.words) - {"unknown"}

    assert attribute_roles() == (["unknown", "unknown"], set())
    assert attribute_roles(role_evidence=True) == (["doctor", "patient"], {"doctor", "patient"})
    content = b"".join(file.read_bytes() for file in study.rglob("*") if file.is_file()).lower()
    assert not [word for word in ("xylometazoline", "quetiapine", "disagree") if word.encode() in content]
    assert attribute_roles() == (["doctor", "patient"], {"doctor", "patient"})
    assert attribute_roles(role_evidence=False) == (["unknown", "unknown"], set())


def test_output_never_enters_the_study_or_replaces_other_files(corrected_study, transcript_path):
    with pytest.raises(UsageError, match="inside the study"):
        tellapart.attribute(corrected_study, transcript_path, corrected_study / "text" / "new", jobs=1)
    (own_file := transcript_path.with_name(f"{RECORDING}.txt")).write_text("Whisper's own")
    with pytest.raises(UsageError, match="was not written by `attribute`"):
        tellapart.attribute(corrected_study, transcript_path, transcript_path.parent, jobs=1)
    assert own_file.read_text() == "Whisper's own"


def test_unusable_transcripts_fail_alone(corrected_study, transcript_path, tmp_path):
    shutil.copy(transcript_path, transcript_path.with_name("other.json"))
    transcript_path.with_name(f"{PATIENT_IDS[1]}.srt").write_text("1\n00:10:00,000 --> 00:10:02,000\nHello\n")
    transcript_path.with_name(f"{PATIENT_IDS[2]}.json").write_text("{")
    result = tellapart.attribute(corrected_study, transcript_path.parent, tmp_path / "out", jobs=1)
    assert list(result.files) == [RECORDING]
    for failure, cause in zip(result.failures, ["matches no recording", "lasts 30 s", "JSON is invalid"], strict=True):
        assert cause in failure


def test_forget_lists_the_output_and_a_repeat_deletes_it(corrected_study, transcript_path, tmp_path):
    other_path = shutil.copy(transcript_path, transcript_path.with_name(f"{PATIENT_IDS[1]}.json"))
    tellapart.attribute(corrected_study, [transcript_path, other_path], tmp_path / "out", jobs=1)
    assert [export.path for export in tellapart.forget(corrected_study, RECORDING, jobs=1).exports] == [
        tmp_path / "out"
    ]
    result = tellapart.attribute(corrected_study, [transcript_path, other_path], tmp_path / "out", jobs=1)
    assert len(result.failures) == 1
    assert {path.stem for path in (tmp_path / "out").iterdir()} == {PATIENT_IDS[1]}
