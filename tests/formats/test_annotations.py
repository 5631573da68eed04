"""Annotations round-trip through other programs, and users' files are read correctly or rejected with the cause."""

import parselmouth
import pympi
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from parselmouth.praat import call
from praatio import textgrid
from pyannote.database.util import load_rttm

import tellapart
from tellapart import Diarization, InputError, Turn, UsageError
from tellapart.formats import annotations

SUFFIXES = [".rttm", ".TextGrid", ".eaf", ".txt", ".json"]
TURNS = (Turn(0.5, 2.25, "doctor"), Turn(2.0, 4.125, "Zoë"), Turn(5.0, 6.5, "doctor"), Turn(7.0, 1209.75, "Zoë"))
TRIPLES = [(turn.start, turn.end, turn.speaker) for turn in TURNS]

speaker_names = st.sampled_from(
    ["1", "2", "doctor_001", "patient", "Zoë", "医生", 'a"b', "<&>", "=1+1", "!", "#", "[x]", "sil"]
)
milliseconds = st.integers(0, 24 * 3_600_000) | st.integers(0, 20)
spans = st.lists(
    st.tuples(milliseconds, milliseconds).map(lambda pair: (min(pair) / 1000, max(pair) / 1000)), max_size=5
)


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("round-trips")


def write_and_read(content, path):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return annotations.read_annotation(path)


def format_turns(suffix, turns=TURNS):
    return annotations.format_annotation(
        Diarization(turns, 1300.0), annotations.FORMATS_BY_SUFFIX[suffix.lower()], "visit"
    )


@pytest.mark.parametrize("suffix", SUFFIXES)
@settings(max_examples=60)
@given(spans_by_speaker=st.dictionaries(speaker_names, spans, max_size=4))
def test_turns_round_trip(suffix, spans_by_speaker, output_directory):
    turns = Diarization.build_turns(spans_by_speaker)
    annotations.write_annotation(output_directory / f"x{suffix}", turns)
    assert annotations.read_annotation(output_directory / f"x{suffix}") == turns


ENCODERS = {
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old-mac": lambda text: text.replace("\n", "\r").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "praat": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "decomposed": lambda text: text.replace("ë", "e\u0308").encode(),
    "untidy": lambda text: ("\n" + text.replace("\n", " \n\n").rstrip()).encode(),
}


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("encoder", ENCODERS)
def test_parsing_is_independent_of_encoding_newlines_and_extension(suffix, encoder, tmp_path):
    assert write_and_read(ENCODERS[encoder](format_turns(suffix)), tmp_path / "labels.dat") == TURNS


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_legacy_encoding_is_rejected_unless_specified(suffix, tmp_path):
    (path := tmp_path / f"x{suffix}").write_bytes(format_turns(suffix).encode("cp1252"))
    with pytest.raises(InputError, match=r"encoding is not UTF-8.*Save it as UTF-8.*--encoding"):
        annotations.read_annotation(path)
    assert annotations.read_annotation(path, encoding="cp1252") == TURNS
    assert tellapart.score(path, TURNS, encoding="cp1252").der == 0


def test_other_libraries_read_written_files(tmp_path):
    for suffix in SUFFIXES:
        annotations.write_annotation(tmp_path / f"x{suffix}", TURNS, tmp_path / "my visit.wav")
    grid = textgrid.openTextgrid(tmp_path / "x.TextGrid", includeEmptyIntervals=False)
    assert sorted(tuple(entry) for tier in grid.tiers for entry in tier.entries) == TRIPLES
    elan = pympi.Eaf(str(tmp_path / "x.eaf"))
    annotated = (row for tier in elan.get_tier_names() for row in elan.get_annotation_data_for_tier(tier))
    assert sorted((start / 1000, end / 1000, text) for start, end, text in annotated) == TRIPLES
    assert elan.media_descriptors[0]["MEDIA_URL"] == f"file://{tmp_path}/my visit.wav"
    tracks = load_rttm(tmp_path / "x.rttm")["my_visit"].itertracks(yield_label=True)
    assert [(segment.start, segment.end, label) for segment, _, label in tracks] == TRIPLES


@pytest.mark.parametrize("save_command", ["Save as text file", "Save as short text file"])
def test_textgrid_edited_in_praat(save_command, tmp_path):
    annotations.write_annotation(tmp_path / "x.TextGrid", TURNS)
    grid = parselmouth.read(str(tmp_path / "x.TextGrid"))
    call(grid, "Set interval text", 1, 2, 'She said "yes".\nxmin = 3')
    call(grid, "Set interval text", 1, 4, "zoë")
    call(grid, "Insert point tier", 3, "bell")
    call(grid, "Insert point", 3, 5e-5, "ring")
    call(grid, "Insert interval tier", 4, "notes")
    call(grid, "Set interval text", 4, 1, "a noisy room")
    call(grid, save_command, str(tmp_path / "x.TextGrid"))
    assert annotations.read_annotation(tmp_path / "x.TextGrid") == (*TURNS[:2], Turn(5.0, 6.5, "Zoë"), TURNS[3])


@pytest.mark.parametrize("tier", ["speaker", "Mary"])
def test_tier_labelled_with_speaker_names(tier, tmp_path):
    grid = textgrid.Textgrid()
    grid.addTier(textgrid.IntervalTier(tier, [(0, 1, "Dr Li"), (1, 2, "silent"), (2, 3, "son"), (3, 4, "Dr Li")], 0, 5))
    grid.addTier(textgrid.IntervalTier("words", [(0, 1, "hello")], 0, 5))
    grid.save(str(tmp_path / "x.TextGrid"), "short_textgrid", includeBlankSpaces=True)
    assert annotations.read_annotation(tmp_path / "x.TextGrid") == (
        Turn(0, 1, "Dr Li"),
        Turn(2, 3, "son"),
        Turn(3, 4, "Dr Li"),
    )


def test_eaf_with_participants_translation_and_time_origin(tmp_path):
    elan = pympi.Eaf()
    elan.add_linked_file("visit.wav", time_origin=1000)
    elan.add_linguistic_type("gloss", "Symbolic_Association", timealignable=False)
    for tier, participant, start in [("tx@A", "nurse", 0), ("tx@B", "father", 3000)]:
        elan.add_tier(tier, part=participant)
        elan.add_annotation(tier, start, start + 2000, "buenos días" * (start == 0))
    elan.add_tier("english", "gloss", parent="tx@A")
    elan.add_ref_annotation("english", "tx@A", 500, "good morning")
    elan.to_file(str(tmp_path / "x.eaf"))
    assert annotations.read_annotation(tmp_path / "x.eaf") == (Turn(1, 3, "nurse"), Turn(4, 6, "father"))


def write_textgrid(path, tiers):
    grid = textgrid.Textgrid()
    for name, intervals in tiers.items():
        grid.addTier(textgrid.IntervalTier(name, intervals, 0, 10))
    grid.save(str(path), "long_textgrid", includeBlankSpaces=True)
    return path


FIRST_WORDS, SECOND_WORDS = [(0, 2, "how are you")], [(3, 5, "not too bad")]
PHONES = [(index / 10, (index + 1) / 10, "aeiou"[index % 5]) for index in range(20)]
TWO_SPEAKERS = (Turn(0, 2, "doctor"), Turn(3, 5, "Mary"))


@pytest.mark.parametrize(
    "tiers",
    [
        {"doctor - word": FIRST_WORDS, "doctor - phone": PHONES, "Mary - word": SECOND_WORDS, "Mary - phone": []},
        {"doctor_words": FIRST_WORDS, "words@Mary": SECOND_WORDS, "doctor (gaze)": [(6, 7, "away")]},
        {"doctor": FIRST_WORDS, "Mary": SECOND_WORDS, "phonemes": PHONES, "Gestures": [(6, 7, "nod")]},
    ],
)
def test_annotation_layers_are_not_speakers(tiers, tmp_path):
    assert annotations.read_annotation(write_textgrid(tmp_path / "x.TextGrid", tiers)) == TWO_SPEAKERS


@pytest.mark.parametrize(
    "extra_tier", [{"MAU": PHONES}, {"hands": [(0.5, 1.5, "point")]}, {"Mary - posture": [(6, 9, "leans back")]}]
)
def test_unclear_tier_is_rejected_until_tiers_are_selected(extra_tier, example_directory, tmp_path):
    path = write_textgrid(tmp_path / "x.TextGrid", {"doctor": FIRST_WORDS, "Mary": SECOND_WORDS, **extra_tier})
    with pytest.raises(InputError, match=r"may be a speaker.*Its tiers are 'doctor', 'Mary', .*--tier"):
        annotations.read_annotation(path)
    assert annotations.read_annotation(path, tiers=["Doctor", "Mary"]) == TWO_SPEAKERS
    assert list(tellapart.cut(example_directory / "audio/visit1.opus", path, tmp_path, tier="Mary")) == ["Mary"]
    with pytest.raises(InputError, match="no tier 'nurse'"):
        annotations.read_annotation(path, tiers=["nurse"])


@pytest.mark.parametrize("tiers", [{"segments": PHONES}, {"words": FIRST_WORDS, "phones": PHONES}])
def test_textgrid_without_speaker_tier_is_rejected(tiers, tmp_path):
    with pytest.raises(InputError, match="--tier"):
        annotations.read_annotation(write_textgrid(tmp_path / "x.TextGrid", tiers))


@pytest.mark.parametrize(("tier_name", "selection"), [("speaker", ()), ("Sprecher", ["Sprecher"])])
def test_eaf_reference_tier_names_the_speakers(tier_name, selection, tmp_path):
    elan = pympi.Eaf()
    elan.add_linguistic_type("label", "Symbolic_Association", timealignable=False)
    elan.add_tier("ref")
    elan.add_tier(tier_name, "label", parent="ref")
    for turn in TWO_SPEAKERS:
        elan.add_annotation("ref", turn.start * 1000, turn.end * 1000, "some words")
        elan.add_ref_annotation(tier_name, "ref", turn.start * 1000 + 500, turn.speaker)
    elan.to_file(str(tmp_path / "x.eaf"))
    assert annotations.read_annotation(tmp_path / "x.eaf", tiers=selection) == TWO_SPEAKERS


def test_eaf_links_media_by_literal_and_relative_path(tmp_path):
    media = tmp_path / "audio" / "Zoë 100%.wav"
    annotations.write_annotation(path := tmp_path / "labels" / "x.eaf", TURNS, media)
    (descriptor,) = pympi.Eaf(str(path)).media_descriptors
    assert descriptor["MEDIA_URL"] == f"file://{media}"
    assert descriptor["RELATIVE_MEDIA_URL"] == "../audio/Zoë 100%.wav"


def test_eaf_accounts_for_late_audio_in_video(example_directory, run_ffmpeg, tmp_path):
    audio_input = ["-itsoffset", 4.9, "-t", 3, "-i", example_directory / "audio/visit1.opus"]
    video = run_ffmpeg("-f", "lavfi", "-i", "color=s=16x16:r=2:d=8", *audio_input, "-c:a", "flac", tmp_path / "v.mkv")
    annotations.write_annotation(tmp_path / "x.eaf", TURNS, video)
    assert pympi.Eaf(str(tmp_path / "x.eaf")).media_descriptors[0]["TIME_ORIGIN"] == "4900"
    assert annotations.read_annotation(tmp_path / "x.eaf") == TURNS
    assert annotations.read_annotation(tmp_path / "x.eaf", media=video) == TURNS
    elan = pympi.Eaf()  # annotated in ELAN against the video's clock
    elan.add_linked_file(str(video), mimetype="video/*")
    elan.add_tier("doctor")
    elan.add_annotation("doctor", 5900, 6900)
    elan.to_file(str(tmp_path / "new.eaf"))
    assert annotations.read_annotation(tmp_path / "new.eaf", media=video) == (Turn(1, 2, "doctor"),)


def test_audacity_labels_exported_or_typed(tmp_path):
    labels = '0,5\t2,25\tDoctor.\n\\\t80,0\t4000,0\n3\t3\ta point is a note\n"2"\t"4.125"\t"Zoë"\n5 6.5 doctor\n'
    assert write_and_read(labels, tmp_path / "x.txt") == TURNS[:3]


def test_rttm_variants_of_other_programs(tmp_path):
    lines = [
        ";; a comment",
        "SPKR-INFO my visit 1 <NA> <NA> <NA> unknown doctor <NA>",
        "SPEAKER my visit 1 5 1.5 <NA> <NA> doctor 0.9",
        "SPEAKER\tmy visit\t1\t0.50\t1.75\t<NA>\t<NA>\tdoctor",
        "SPEAKER other 1 9 1 <NA> <NA> Dr Li <NA> <NA>",
    ]
    (path := tmp_path / "all.rttm").write_text("\n".join(lines))
    assert annotations.read_annotation(path, "My_visit") == (TURNS[0], TURNS[2])
    assert annotations.read_annotation(path, "other") == (Turn(9, 10, "Dr Li"),)
    with pytest.raises(InputError, match="none is named 'third'"):
        annotations.read_annotation(path, "third")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("SPEAKER x 1 0 1 <NA> <NA> a\nSPEAKER x 1 nan 1 <NA> <NA> a", "line 2: 'nan' is not a time"),
        ("SPEAKER x 1 5 -1 <NA> <NA> a", "cannot run from 5 s to 4 s"),
        ("SPEAKER x 1 5 1 <NA> <NA> <NA> <NA>", "no speaker label"),
        ("SPEAKER x 1 0 1 <NA> <NA> a\nSPEAKER x 1 2 1 <NA> <NA> A", "one speaker or two"),
        ("0\t1\ta\n#N/A\t2\tb", "line 2: '#N/A' is not a time"),
        ("90000\t95000\ta", "times are in seconds"),
        ("0\t1\tand how have you been sleeping this week", "found a sentence"),
        ("".join(f"{n}\t{n + 1}\tw{n}\n" for n in range(101)), "limit is 100"),
        (format_turns(".TextGrid")[:-90], "truncated"),
        (format_turns(".eaf")[:-90], "XML is invalid"),
        (format_turns(".json")[:-90], "JSON is invalid"),
        (b"ooBinaryFile\x08TextGrid\0\0\0\0", "not text"),
        ("", "it is empty"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_file_is_rejected_with_the_cause(content, cause, tmp_path):
    with pytest.raises(InputError, match=rf"x\.TextGrid.*{cause}"):
        write_and_read(content, tmp_path / "x.TextGrid")


def test_xml_external_entity_is_not_resolved(tmp_path):
    (tmp_path / "other").write_text("private")
    doctype = f'<!DOCTYPE x [<!ENTITY e SYSTEM "{(tmp_path / "other").as_uri()}">]>\n<ANNOTATION_DOCUMENT'
    with pytest.raises(InputError, match="XML is invalid"):
        write_and_read(
            format_turns(".eaf").replace("<ANNOTATION_DOCUMENT", doctype).replace(">doctor<", ">&e;<"), tmp_path / "x"
        )


def test_unknown_output_extension_is_rejected(tmp_path):
    with pytest.raises(UsageError, match=r"\.rttm"):
        annotations.write_annotation(tmp_path / "x.docx", TURNS)
