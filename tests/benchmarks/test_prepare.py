"""The preparation command on a miniature of each corpus's download."""

import json

import numpy as np
import pytest
import soundfile
from praatio import textgrid
from pytest import approx

from benchmarks.prepare.__main__ import main
from benchmarks.prepare.files import load_audio, read_rows
from tellapart.formats.annotations import read_annotation
from tellapart.records import SAMPLE_RATE, Turn

LISTS = {
    "speakers": """split,speaker,session,sex,seconds
dev,ls121,7,F,3.0
crowd,so0005,1,M,9.0
calibration,cv0123456789,1,,2.0
train-large,anfash,1,,9.0
train-large,am01,1,,1.0
train-large,hv9,1,,1.0
""",
    "calls": """set,recording,agent,caller,day,speech_seconds
calls,call001,hv9,hv48,2020-03-15,2.0
stereo,call001,hv9,hv48,2020-03-15,1.0
""",
    "files": """corpus,pattern,destination
mit-ir,h001_Bedroom*.wav,rooms/h001_Bedroom.wav
pyannote-audio,dev00.wav,ami/audio/dev00.wav
""",
}
AUDIO_FILES = (
    "librispeech/LibriSpeech/test-clean/121/7/121-7-0000.flac",
    "librispeech/LibriSpeech/test-clean/121/7/121-7-0001.flac",
    "librispeech/LibriSpeech/test-clean/999/1/999-1-0000.flac",
    "speechocean762/WAVE/SPEAKER0005/000050003.WAV",
    "common-voice/en/clips/common_voice_en_1.mp3",
    "an4/wav/an4_clstk/fash/an251-fash-b.sph",
    "audiomnist/data/01/0_01_0.wav",
    "mit-ir/Audio/h001_Bedroom_65txts.wav",
    "pyannote-audio/tests/data/dev00.wav",
    "esc-50/audio/1-100032-A-0.wav",
    *(f"harper-valley/data/audio/{side}/{call_id}.wav" for side in ("agent", "caller") for call_id in "ab"),
)
TEXT_FILES = {
    "common-voice/en/validated.tsv": 'client_id\tpath\tsentence\n0123456789abcdef\tcommon_voice_en_1.mp3\t"Hi\n',
    "simsamu/fever/fever.rttm": "SPEAKER fever 1 1 2 <NA> <NA> medecin <NA> <NA>\n"
    "SPEAKER fever 1 4 1 <NA> <NA> patient <NA> <NA>\n",
    "annomi/AnnoMI-simple.csv": "transcript_id,utterance_id,interlocutor,timestamp,utterance_text\n"
    '3,1,client,00:01:02,"one, two three four five six seven eight nine ten eleven"\n'
    "3,0,therapist,00:01:00,one two three four five six\n",
    "pyannote-audio/tests/data/debug.development.rttm": "SPEAKER dev00 1 1 2 <NA> <NA> MEE009 <NA> <NA>\n"
    "SPEAKER trn00 1 1 2 <NA> <NA> MEE067 <NA> <NA>\n",
    "esc-50/meta/esc50.csv": "filename,category,esc10,src_file\n1-100032-A-0.wav,dog,True,100032\nx.wav,cow,False,1\n",
    "esc-50/LICENSE": "credits",
}


def create_parent(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_call(root, call_id, duration_ms):
    metadata = {"agent": {"speaker_id": 9}, "caller": {"speaker_id": 48}, "start_time_ms": 1584273600000}
    segments = [
        {"speaker_role": "agent", "start_ms": 0, "offset_ms": 1000, "duration_ms": duration_ms},
        {"speaker_role": "caller", "start_ms": 2000, "offset_ms": 1000, "duration_ms": duration_ms},
    ]
    create_parent(root / f"data/metadata/{call_id}.json").write_text(json.dumps(metadata))
    create_parent(root / f"data/transcript/{call_id}.json").write_text(json.dumps(segments))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Contains `downloads` and `lists`. Every audio file is 1 s of silence followed by 1 s of tone."""
    directory = tmp_path_factory.mktemp("prepare")
    downloads = directory / "downloads"
    samples = np.r_[np.zeros(SAMPLE_RATE), 0.2 * np.sin(np.arange(SAMPLE_RATE) * 0.1)]
    for name in AUDIO_FILES:
        audio_format = "NIST" if name.endswith(".sph") else None
        soundfile.write(create_parent(downloads / name), samples, SAMPLE_RATE, format=audio_format)
    for name, text in TEXT_FILES.items():
        create_parent(downloads / name).write_text(text)
    for name, text in LISTS.items():
        create_parent(directory / "lists" / f"{name}.csv").write_text(text)
    write_call(downloads / "harper-valley", "a", 500)
    write_call(downloads / "harper-valley", "b", 1000)
    for role, entry in {"doctor": (1, 2, "Hello <UNIN/> there"), "patient": (3, 4, "<UNSURE>Hi</UNSURE>")}.items():
        grid = textgrid.Textgrid()
        grid.addTier(textgrid.IntervalTier(role, [entry], 0, 5))
        path = create_parent(downloads / f"primock57/transcripts/day1_{role}.TextGrid")
        grid.save(str(path), "long_textgrid", includeBlankSpaces=True)
    return directory


@pytest.fixture(scope="module")
def prepared_directory(root):
    assert main([str(root / "downloads"), str(root / "data"), "--lists", str(root / "lists")]) == 0
    return root / "data"


def test_only_listed_sessions_are_written_up_to_listed_duration(prepared_directory):
    paths = prepared_directory.glob("voices/*/*/*.opus")
    seconds = {path.parent.name: len(load_audio(path)) / SAMPLE_RATE for path in paths}
    expected = {"ls121": 3, "so0005": 2, "cv0123456789": 2, "anfash": 1.12, "am01": 1, "hv9": 1}
    assert seconds == approx(expected, abs=0.03)
    assert [row["sex"] for row in read_rows(prepared_directory / "voices/index.csv")] == ["F", "M"]


def test_call_audio_is_aligned_with_reference(prepared_directory):
    turns = read_annotation(prepared_directory / "calls/calls/reference/call001.rttm")
    assert list(turns) == [Turn(0, 1, "doctor-hv9"), Turn(2, 3, "patient-hv48")]
    samples = load_audio(prepared_directory / "calls/calls/audio/call001.opus")
    assert list(samples[: 3 * SAMPLE_RATE].reshape(3, -1).std(1) > 0.02) == [True, False, True]
    assert soundfile.info(prepared_directory / "calls/stereo/audio/call001.opus").channels == 2


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("turn-taking/day1", [Turn(1, 2, "doctor"), Turn(3, 4, "patient")]),
        ("turn-taking-dispatch/call001", [Turn(1, 3, "doctor"), Turn(4, 5, "patient")]),
        ("turn-taking-counselling/session003", [Turn(60, 61.8, "doctor"), Turn(62, 67.5, "patient")]),
        ("ami/reference/dev00", [Turn(1, 3, "MEE009")]),
    ],
)
def test_turn_times_are_converted(prepared_directory, name, expected):
    assert list(read_annotation(prepared_directory / f"{name}.rttm")) == expected


def test_transcripts_noise_and_rooms_are_written(prepared_directory):
    rows = read_rows(prepared_directory / "transcripts/day1.tsv", "\t")
    assert [row["text"] for row in rows] == ["Hello there", "Hi"]
    assert {path.name for path in prepared_directory.glob("noise-train/*")} == {"dog-100032.opus", "CREDITS.txt"}
    assert (prepared_directory / "rooms/h001_Bedroom.wav").exists()


def test_missing_corpora_and_speakers_are_reported(tmp_path, capsys):
    (tmp_path / "downloads/an4").mkdir(parents=True)
    assert main([str(tmp_path / "downloads"), str(tmp_path / "data")]) == 1
    messages = capsys.readouterr().err
    assert "librispeech does not exist" in messages
    assert "no source for voices/train-large/anfash/1.opus" in messages
