"""Each recognizer's output is read as the same timed text, or rejected with the cause."""

import json

import pytest

from tellapart import InputError
from tellapart.formats.transcripts import SENTENCE_END, Token, join_texts, read_transcript

WORDS = [(1.0, 1.5, "Any"), (1.5, 2.0, "X-ray?"), (4.0, 4.5, "In"), (4.5, 5.0, "2019"), (5.0, 5.5, "maybe.")]
CUES = [(1.0, 2.0, "Any X-ray?"), (4.0, 5.5, "In 2019 maybe.")]


def create_segments(format_word):
    words = [format_word(*word) for word in WORDS]
    return [
        {"start": start, "end": end, "text": f" {text}", "words": cue_words}
        for (start, end, text), cue_words in zip(CUES, [words[:2], words[2:]], strict=True)
    ]


WHISPER_SEGMENTS = create_segments(lambda start, end, text: {"word": f" {text}", "start": start, "end": end})
WHISPER_SEGMENTS[0]["words"][1:] = [{"word": " X", "start": 1.5, "end": 1.7}, {"word": "-ray?", "start": 1.7, "end": 2}]
WORD_LEVEL_DOCUMENTS = {
    "whisper": {"text": "", "segments": WHISPER_SEGMENTS, "language": "en"},
    "faster-whisper": WHISPER_SEGMENTS,
    "whisperx": {
        "segments": create_segments(
            lambda start, end, text: {"word": text} if text.isdigit() else {"word": text, "start": start, "end": end}
        )
    },
    "transformers": {"chunks": [{"text": f" {text}", "timestamp": [start, end]} for start, end, text in WORDS]},
    "openai-api": {
        "segments": None,
        "words": [{"word": text, "start": start, "end": end} for start, end, text in WORDS],
    },
}
CUE_LEVEL_TEXTS = {
    "srt": "1\n00:00:01,000 --> 00:00:02,000\nAny <i>X-ray</i>?\n\n"
    "2\n00:00:04,000 --> 00:00:05,500\nIn\n2019\nmaybe.\n",
    "srt-untidy": "\n1\n0:00:01.0-->0:00:02.0\n{\\an8}Any X-ray?\n2\n00:00:04,000 --> 00:00:05,500 \n\nIn 2019 maybe.",
    "vtt": "WEBVTT\nKind: captions\n\nSTYLE\n::cue {}\n\nfirst\n00:01.000 --> 00:02.000 align:start\n"
    "<v Dr Li>Any X&#45;ray?</v>\n\nNOTE checked\n\n"
    "second\n00:04.000 --> 00:05.500\nIn <00:04.500><c>2019</c> maybe.\n",
    "faster-whisper": json.dumps(
        [{"start": start, "end": end, "text": text, "words": None} for start, end, text in CUES]
    ),
    "transformers": json.dumps({"chunks": [{"timestamp": [start, end], "text": text} for start, end, text in CUES]}),
    "whisper.cpp": json.dumps(
        {
            "transcription": [
                {"offsets": {"from": 1000 * start, "to": 1000 * end}, "text": text} for start, end, text in CUES
            ]
        }
    ),
}


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text, file_encoding="utf-8"):
        (tmp_path / "visit.dat").write_bytes(text.encode(file_encoding))
        return read_transcript(tmp_path / "visit.dat")

    return write_and_read


@pytest.mark.parametrize("name", WORD_LEVEL_DOCUMENTS)
def test_word_level_formats(name, read_text):
    cues = read_text(json.dumps(WORD_LEVEL_DOCUMENTS[name]))
    tokens = tuple(Token(*word) for word in WORDS)
    assert [(cue.tokens, cue.has_word_times) for cue in cues] == [(tokens[:2], True), (tokens[2:], True)]


@pytest.mark.parametrize("name", CUE_LEVEL_TEXTS)
@pytest.mark.parametrize(("newline", "file_encoding"), [("\n", "utf-8"), ("\r\n", "utf-16")])
def test_cue_level_formats(name, newline, file_encoding, read_text):
    cues = read_text(CUE_LEVEL_TEXTS[name].replace("\n", newline), file_encoding)
    assert [(cue.tokens, cue.has_word_times) for cue in cues] == [((Token(*cue),), False) for cue in CUES]


@pytest.mark.parametrize("text", ["WEBVTT\n", '{"text": "", "segments": []}'])
def test_transcript_of_silence_is_empty(text, read_text):
    assert read_text(text) == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        ("Doctor: how are you?", "it has no times"),
        ('{"text": "how are you?"}', "Transcribe with timestamps"),
        ('{"segments": [{"text": "how are you?"}]}', "has no start time"),
        ('{"segments": [', "JSON is invalid"),
        ('[[0, 1, "how are you?"]]', "expected a list of objects"),
        ('[{"start": 90000, "end": 95000, "text": "how are you?"}]', "times are in seconds"),
        ("1\n00:00:05,000 --> 00:00:02,000\nHello", "cannot run from 5 s to 2 s"),
        ("1\n00:00:01,000 --> 00:00:02,000\nHello\n\n2\n00:00:03,000 -> 00:00:04,000\nHi", "line 6: expected times"),
    ],
)
def test_invalid_transcript_is_rejected_with_the_cause(text, message, read_text):
    with pytest.raises(InputError, match=rf"visit\.dat.*{message}"):
        read_text(text)


def test_unspaced_scripts_are_joined_without_spaces():
    assert join_texts(["哪里", "疼", "CT", "scan"]) == "哪里疼 CT scan"


def test_titles_and_decimals_do_not_end_sentences():
    assert SENTENCE_END.findall("Dr. Li gave 2.5 mg. Really?! 好。是") == [".", "?!", "。"]
