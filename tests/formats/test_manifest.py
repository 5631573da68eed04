"""A manifest is read as its author sees it, or rejected with the line and the cause."""

import logging
import math
from pathlib import Path

import pandas as pd
import pytest

import tellapart
from tellapart.errors import UsageError
from tellapart.export.visits import sort_visits
from tellapart.formats.manifest import Manifest, ManifestFile, merge_row_order, read_manifest, read_participants
from tellapart.formats.manifest.numbers import convert_numeric_columns
from tellapart.records import SpeakerRange
from tellapart.study.records import Recording

CLEAN = """recording,doctor,patient id,visit,date,speakers
a.wav,Dr Müller,007,1,2024-01-31,2
b.wav,Dr Li,P2,2,2024-02-13,2-3
"""
EXPECTED = [
    ("a.wav", "Dr Müller", "007", "1", "2024-01-31", SpeakerRange(2, 2)),
    ("b.wav", "Dr Li", "P2", "2", "2024-02-13", SpeakerRange(2, 3)),
]


@pytest.fixture
def read_csv(tmp_path):
    def write_and_read(text, file_encoding="utf-8", reader=read_manifest, **options):
        (tmp_path / "manifest.csv").write_bytes(text.encode(file_encoding))
        return reader(tmp_path / "manifest.csv", **options)

    return write_and_read


def list_fields(manifest):
    return [
        (entry.files[0].name, entry.doctor, entry.patient, entry.visit, entry.date, entry.speakers)
        for entry in manifest.entries
    ]


@pytest.mark.parametrize(
    ("text", "file_encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace(",", ";"), "utf-8"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        (CLEAN + "Total,,,3,,4\n", "utf-8"),
        (CLEAN.replace("\nb", "\nSubtotal: 1,,,,,\nb") + "GRAND TOTAL (n=2),,,,,\n", "utf-8"),
        (f"```csv\n{CLEAN}```\n", "utf-8"),
        ("sep=;\n" + CLEAN.replace(",", ";"), "utf-8"),
        ("Voice study,,,,,\n,,,,,\n" + CLEAN.replace("\nb", "\n,,,,,\nb") + ",,,,,\n", "utf-8"),
        (CLEAN.replace(",", " , ").replace("patient id", "Patient_ID").replace("doctor", "Clinician"), "utf-8"),
        (CLEAN.replace("2024-01-31", "31/01/2024").replace("2024-02-13", "13.2.2024"), "utf-8"),
        (CLEAN.replace("2024-01-31", "1/31/24").replace("2024-02-13", "45335"), "utf-8"),
        (CLEAN.replace("007", "'007").replace(",2,", ",2.0,").replace("P2", "P2\u200b"), "utf-8"),
        (CLEAN.replace("ü", "u\u0308"), "utf-8"),
    ],
)
def test_spreadsheet_export_variants_give_the_same_entries(read_csv, text, file_encoding):
    assert list_fields(read_csv(text, file_encoding)) == EXPECTED


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("gbk", ["张伟", "王芳"]),
        ("cp1251", ["Иванов", "Петрова"]),
        ("cp1250", ["Dvořák", "Wałęsa"]),
        ("shift_jis", ["佐藤", "鈴木"]),
        ("cp1252", ["Müller", "Zoë"]),
    ],
)
def test_legacy_encoding_is_rejected_unless_specified(read_csv, encoding, names):
    text = f"file,patient\na,{names[0]}\nb,{names[1]}\n"
    with pytest.raises(UsageError, match=r"encoding is not UTF-8 \(see line 2\).*CSV UTF-8.*--encoding"):
        read_csv(text, encoding)
    assert [entry.patient for entry in read_csv(text, encoding, encoding=encoding).entries] == names
    assert [entry.patient for entry in read_csv(text, "utf-16", encoding=encoding).entries] == names


@pytest.mark.parametrize("encoding", ["klingon", "base64"])
def test_unknown_encoding_is_rejected(read_csv, encoding):
    with pytest.raises(UsageError, match="name of a text encoding"):
        read_csv(CLEAN, encoding=encoding)


def test_rare_characters_are_read_as_utf_8(read_csv):
    assert read_csv("file,doctor\na.wav,逗旱臂挎\n").entries[0].doctor == "逗旱臂挎"


@pytest.mark.parametrize(
    "text", ["1250.5", "1250,5", "1,250.5", "1.250,5", "1 250,5", "1.2505E+03", "20:50.5", "0:20:50,5"]
)
def test_time_formats(read_csv, text):
    assert read_csv(f"file;end\na;{text}\n").entries[0].sections[0].end == 1250.5


def test_identifiers_are_unchanged_and_placeholders_are_missing(read_csv):
    manifest = read_csv("file,patient\na,1.0\nb,1.10\nc,1.1\nd,007\ne,7\nf,N/A\ng,?\n")
    assert [entry.patient for entry in manifest.entries] == ["1.0", "1.10", "1.1", "007", "7", None, None]


def test_spellings_of_a_doctor_name_are_unified_with_a_warning(read_csv, caplog):
    assert [entry.doctor for entry in read_csv("file,doctor\na,Dr Li\nb,dr li\n").entries] == ["Dr Li", "Dr Li"]
    assert "line 3: the doctor 'dr li' is read as 'Dr Li'" in caplog.text


def test_periods_in_a_doctor_name_are_ignored(read_csv):
    manifest = read_csv("file,doctor\na,Dr. J. Li\nb,Dr J Li\nc,Dr.J.Li\nd,Dr. K. Li\n")
    assert [entry.doctor for entry in manifest.entries] == [*["Dr. J. Li"] * 3, "Dr. K. Li"]


def test_separators_between_digits_distinguish_ids(read_csv):
    manifest = read_csv("file,patient\ncall 1,P1-12\ncall1,P11-2\nc,P112\n")
    assert [entry.patient for entry in manifest.entries] == ["P1-12", "P11-2", "P112"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,doctor\na,b\n", "no column named recording"),
        ("recording,doctor\n", "no rows"),
        ("recording,date\na,01/02/2024\n", "line 2: the date '01/02/2024' may be day or month first"),
        ("recording,patient\na,1.23E+11\n", "line 2: .* damaged by the spreadsheet"),
        ("recording,patient\na,#REF!\n", "line 2: the patient is the spreadsheet error #REF!"),
        ("recording,patient\na,#N/A\n", "line 2: the patient is the spreadsheet error #N/A"),
        ("recording,speakers\na,02-Mar\n", "line 2: .* not a number of speakers"),
        ("recording,doctor\na,Li, Wei\n", "line 2: more cells than columns"),
        ("recording,patient\na,1\na,2\n", "line 3: the patient is '2', but '1'"),
        ("recording,patient\na,aB3x\nb,Ab3X\n", "line 3: the patient 'Ab3X' may or may not be the same as 'aB3x'"),
        ("recording,patient\na,1.0\nb,1\n", "line 3: the patient '1' may or may not be the same as '1.0'"),
        ("recording,patient\na,\uff17\nb,7\n", "line 3: the patient '7' may or may not"),
        ("recording,patient\na,P-017\nb,P017\n", "line 3: the patient 'P017' may or may not be the same as 'P-017'"),
        ("recording,patient\na,P017\nb,P 017\n", "line 3: the patient 'P 017' may or may not"),
        ('recording,patient\na,P017\nb,""""\n', "line 3: the patient '\"' is a ditto mark"),
        ("recording,patient\na,P017\nb,\u201d\n", "line 3: .* is a ditto mark"),
        ("recording,doctor\na,Li\nb,As above\n", "line 3: the doctor 'As above' is a ditto mark"),
        ("recording,doctor\na,aB3x\nb,Ab3X\n", "line 3: the doctor 'Ab3X' may or may not"),
        ("recording,Subject,patient\na,cough,1\n", "'Subject' and 'patient' may both be the patient"),
        ("recording,clinician,rater id\na,Li,1\n", "'rater id' and 'clinician' may both be the doctor"),
        ("recording,Subject\na,chest pain\nb,Cough\n", "line 2: the column 'Subject' contains words"),
        ("recording,task\na,vowel\nb,vowl\n", "line 3: the task 'vowl' is not one of conversation"),
        ("recording,start,end\na,1:30,60\n", "line 2: the end '60' is not after the start"),
        ("recording,start,end\na,09:30,09:45\n", "line 2: the start '09:30' may be a time of day"),
        ("recording,file\nx,a\nx,b\n", "several files"),
        ('recording,doctor\na,"Li\nb,Wu\n', "line 2: a quotation mark"),
    ],
)
def test_ambiguous_input_is_rejected_with_its_line(read_csv, text, message):
    with pytest.raises(UsageError, match=message):
        read_csv(text)


@pytest.mark.parametrize("column_name", ["Source", "audio"])
def test_explicit_file_column_takes_precedence(read_csv, column_name):
    (entry,) = read_csv(f"{column_name},file name\nyes,a.wav\n").entries
    assert (entry.files[0].name, entry.values) == ("a.wav", {column_name: "yes"})


def test_interpretation_of_each_column_is_logged(read_csv, caplog):
    with caplog.at_level(logging.INFO, "tellapart"):
        (entry,) = read_csv("Audio,Subject,doctor name,Doctor ID,task\na,S 01,Li,D1,cookie theft\n").entries
    assert (entry.patient, entry.doctor, entry.task, entry.values["task"]) == ("S 01", "D1", None, "cookie theft")
    assert "'Audio' as the file, 'Subject' as the patient id, 'Doctor ID' as the doctor." in caplog.text
    assert "Copied to the tables: 'doctor name', 'task'." in caplog.text


def test_tracks_parts_and_sections(read_csv):
    (entry,) = read_csv(
        "recording,file,part,offset,section,start,end,site\n"
        "x,b.wav,2,,reading,0:10,70.5,north\nx,a.wav,1,1.5,free,1:30,,\n"
    ).entries
    assert (entry.name, entry.files) == ("x", (ManifestFile("a.wav", 1, 1.5), ManifestFile("b.wav", 2)))
    assert [(section.name, section.start, section.end, section.values) for section in entry.sections] == [
        ("reading", 10, 70.5, {"site": "north"}),
        ("free", 90, None, {"site": "north"}),
    ]
    assert entry.excluded_spans == ((0, 10), (70.5, 90))


def test_spellings_of_a_section_name_are_unified(read_csv):
    entries = read_csv("file,section\na,reading\nb,Reading.\n").entries
    assert [entry.sections[0].name for entry in entries] == ["reading", "reading"]


def test_excluded_spans_are_the_complement_of_the_sections(read_csv):
    entries = read_csv("file,section,start,end\na,,,30\nb,,,\nc,reading,5,9\nc,all,,\n").entries
    assert [entry.excluded_spans for entry in entries] == [((30, math.inf),), (), ()]


def test_task_role_and_first_speaker(read_csv):
    single, sectioned, tracks = read_csv(
        "recording,file,track,Task,Role,First speaker,start,end\n"
        "a,a.wav,,Sustained vowel,Participant,,,\n"
        "b,b.wav,,reading,,Clinician,,\nb,b.wav,,,,,0,10\nb,b.wav,,DDK,,,10,20\n"
        "c,c1.wav,1,,doctor,,,\nc,c2.wav,2,,patient,,,\n"
    ).entries
    assert (single.task, single.role, single.first_speaker) == ("vowel", "patient", None)
    assert (sectioned.task, sectioned.role, sectioned.first_speaker) == (None, None, "doctor")
    assert [section.task for section in sectioned.sections] == ["reading", "ddk"]
    assert tracks.role is None


def test_all_fields_round_trip(read_csv):
    manifest = read_csv(
        "recording,file,part,offset,doctor,patient,visit,date,speakers,task,role,first speaker,section,start,end,site\n"
        "x,a.wav,2,1.5,Li,P1,3,2024-01-31,1-2,reading,patient,doctor,passage,5,9,north\ny,b.wav\n"
    )
    assert all(vars(manifest.entries[0])[name] for name in vars(manifest.entries[0]).keys() - {"index"})
    assert Manifest.from_json(manifest.to_json()) == manifest


def test_data_frame_gives_the_same_entries_as_csv():
    frame = pd.DataFrame(
        {
            "recording": [Path("a.wav"), "b.wav", "c.wav"],
            "doctor": ["Dr Müller", "Dr Li", None],
            "patient id": ["007", "P2", pd.NA],
            "visit": [1, 2, math.nan],
            "date": pd.to_datetime(["2024-01-31", "2024-02-13", None]),
            "speakers": [2, "2-3", None],
        }
    )
    expected = [*EXPECTED, ("c.wav", None, None, None, None, None)]
    assert list_fields(read_manifest(frame)) == list_fields(read_manifest(frame.set_index("recording"))) == expected
    with pytest.raises(UsageError, match="The DataFrame, row 2: the speakers 'many'"):
        read_manifest(frame.assign(speakers=[2, "many", None]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"manifest": pd.DataFrame({"name": ["a"]})}, "The DataFrame has no column named recording"),
        ({"manifest": [["file"], ["a"]]}, "a path or a pandas DataFrame, got list"),
    ],
)
def test_run_rejects_invalid_manifest_object(options, message, example_directory, tmp_path):
    with pytest.raises(UsageError, match=message):
        tellapart.run(example_directory / "audio", tmp_path / "study", jobs=1, **options)


def test_participant_table(read_csv):
    text = "Cohort A;;\nage;Participant;date\n\uff16\uff11;007;week 1\n;P2;\n122;Total;\n"
    assert read_csv(text, reader=read_participants) == {
        "007": {"age": "61", "date": "week 1"},
        "P2": {"age": "", "date": ""},
    }
    with pytest.raises(UsageError, match="line 3: the patient '1' has an earlier row"):
        read_csv("patient,age\n1,61\n1,62\n", reader=read_participants)
    with pytest.raises(UsageError, match="line 2: the patient is the spreadsheet error #REF!"):
        read_csv("patient,age\n#REF!,61\n", reader=read_participants)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["1,250.75", "3"], [1250.75, 3]),
        (["1.250,75", "3"], [1250.75, 3]),
        (["1 250,75", "1'250.5"], [1250.75, 1250.5]),
        (["1.250", "12,5"], [1250, 12.5]),
        (["1,250", "12,5"], [1.25, 12.5]),
        (["1,250", "12.5"], [1250, 12.5]),
        (["1.250", "3"], [1.25, 3]),
        (["1,250", "3"], ["1,250", "3"]),
        (["1,2,3", "3"], ["1,2,3", "3"]),
    ],
)
def test_decimal_mark_is_inferred_from_the_column(texts, expected):
    rows = [{"score": text} for text in texts]
    convert_numeric_columns(rows, ["score"], True)
    assert [row["score"] for row in rows] == expected


def match_patients(manifest, paths):
    return {path.as_posix(): entry.patient for path, (entry, _) in manifest.match_paths(map(Path, paths)).items()}


def test_rows_match_paths_by_name_stem_or_directory(read_csv):
    manifest = read_csv("file,patient\nVisit 1,a\nC:\\data\\north\\v.WAV,b\nsouth/v.wav,c\nv.2,d\naB3x,e\n")
    expected = {"x/visit 1.mp3": "a", "north/v.wav": "b", "south/v.wav": "c", "v.2.wav": "d", "aB3x.wav": "e"}
    assert match_patients(manifest, [*expected, "other.wav", "Ab3X.wav"]) == expected


def test_name_that_matches_two_directories_is_rejected(read_csv):
    with pytest.raises(UsageError, match="Put the directory before the name"):
        match_patients(read_csv("file\nv.wav\n"), ["north/v.wav", "south/v.wav"])


@pytest.mark.parametrize("template", ["P{}/audio.wav", "/data/P{}/visit/audio.wav"])
def test_thousands_of_files_with_one_name_match_their_rows(read_csv, template):
    expected = {template.format(number): f"P{number}" for number in range(4000)}
    manifest = read_csv("file,patient\n" + "".join(f"{path},{patient}\n" for path, patient in expected.items()))
    assert match_patients(manifest, expected) == expected


@pytest.mark.parametrize(
    ("previous", "current", "expected"),
    [("ab", "cd", "abcd"), ("abc", "a", "abc"), ("abc", "cba", "cba"), ("ac", "abcd", "abcd"), ("abc", "xb", "axbc")],
)
def test_further_manifest_continues_the_row_order(previous, current, expected):
    assert "".join(merge_row_order(previous, current)) == expected


@pytest.mark.parametrize(
    ("rows", "expected_order", "expected_criteria"),
    [
        ("a,1.5,\nb,1.25,\nc,10,\nd,2,", "badc", "visit"),
        ("a,,2024-03-01\nb,,\nc,,2024-01-01", "cba", "date and manifest row"),
        ("a,3,2024-03-01\nb,2,\nc,1,2024-01-01\nd,4,", "cbad", "date and visit"),
    ],
)
def test_sort_visits_uses_decimals_and_partial_dates(read_csv, rows, expected_order, expected_criteria):
    entries = read_csv(f"file,visit,date\n{rows}\n").entries
    recordings = [Recording(str(entry.index), entry.files[0].name, (), entry) for entry in entries]
    ordered, criteria = sort_visits(recordings)
    assert ("".join(recording.name for recording in ordered), criteria) == (expected_order, expected_criteria)
