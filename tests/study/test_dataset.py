"""`dataset`: its clips, its indices in the libraries that read them, and repeat exports."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

import tellapart
from tellapart import Diarization, UsageError, timeline
from tellapart.cli import main
from tellapart.formats.annotations import read_annotation
from tests.study.conftest import PATIENT_IDS
from tests.study.study_files import hash_outputs, list_files, read_table

MANIFEST = """recording,doctor,patient_id,age,group,code
ZQ4711,Okafor,ZQ4711,61,case,0017
ZQ4712,Okafor,ZQ4712,,=control,0018
ZQ4713,Okafor,ZQ4713,47.5,,0019
"""


def read_clips(directory):
    """Return each row of metadata.csv, with its `split` and `path`."""
    return [
        row | {"split": path.parent.name, "path": path.with_name(row["file_name"])}
        for path in sorted(directory.glob("*/metadata.csv"))
        for row in read_table(path)
    ]


def read_key(study):
    """Return the patient id or the recording name for each pseudonym."""
    return {row["pseudonym"]: row["patient"] or row["recording"] for row in read_table(study / "pseudonyms.csv")}


@pytest.fixture(scope="module")
def exported(corrected_study_template, tmp_path_factory):
    """A study, and its dataset after a move to another directory."""
    root = tmp_path_factory.mktemp("export")
    study = shutil.copytree(corrected_study_template, root / "study")
    (root / "manifest.csv").write_text(MANIFEST)
    tellapart.run([], study, manifest=root / "manifest.csv", jobs=1)
    tellapart.dataset(study, root / "original", columns=["age", "group", "code"], jobs=1)
    return study, (root / "original").rename(root / "moved here")


def test_clips_are_source_samples_of_the_patient_alone(exported, clip_directory):
    study, directory = exported
    clips, names = read_clips(directory), read_key(study)
    assert {(names[clip["person"]], clip["role"]) for clip in clips} == {(name, "patient") for name in PATIENT_IDS}
    assert len({(clip["person"], clip["split"]) for clip in clips}) == len({clip["split"] for clip in clips}) == 3
    for name in PATIENT_IDS:
        source = soundfile.read(clip_directory / f"{name}.wav", dtype="int16")[0]
        turns = Diarization(read_annotation(study / "rttm" / f"{name}.rttm"), 30)
        doctor, patient = sorted(turns.speakers)
        spans = {
            clip["path"]: (float(clip["start"]), float(clip["end"]))
            for clip in clips
            if names[clip["recording"]] == name
        }
        for path, (start, end) in spans.items():
            expected = source[round(start * 16000) : round(end * 16000)]
            np.testing.assert_array_equal(soundfile.read(path, dtype="int16")[0], expected)
        assert not len(timeline.intersect(list(spans.values()), turns.spans(doctor)))
        covered_spans = timeline.intersect(list(spans.values()), turns.alone(patient))
        assert timeline.sum_durations(covered_spans) > 0.9 * timeline.sum_durations(turns.alone(patient))


@pytest.mark.parametrize("uses_card", [True, False])
def test_datasets_library_loads_moved_export(uses_card, exported, tmp_path, monkeypatch):
    for name in ("HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"):
        monkeypatch.setenv(name, "1")
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    study, directory = exported
    arguments = {"path": str(directory)} if uses_card else {"path": "audiofolder", "data_dir": str(directory)}
    splits = datasets.load_dataset(**arguments, cache_dir=tmp_path)
    rows = [row for split in splits.values() for row in split]
    assert (set(splits), len(rows)) == ({"train", "validation", "test"}, len(read_clips(directory)))
    for row in rows:
        assert row["audio"].get_all_samples().data.shape == (1, round(row["duration"] * 16000))
    names = read_key(study)
    assert {names[row["person"]]: row["age"] for row in rows} == dict(zip(PATIENT_IDS, (61, None, 47.5), strict=True))
    assert not uses_card or {row["code"] for row in rows} == {"0017", "0018", "0019"}


def test_lhotse_validates_manifests_and_imports_kaldi_directory(exported, monkeypatch):
    lhotse = pytest.importorskip("lhotse")
    monkeypatch.chdir(directory := exported[1])
    for split in ("train", "validation", "test"):
        expected = {clip["path"].stem: clip for clip in read_clips(directory) if clip["split"] == split}
        manifests = [lhotse.load_manifest(f"lhotse/{kind}_{split}.jsonl.gz") for kind in ("recordings", "supervisions")]
        for recordings, supervisions in (manifests, lhotse.load_kaldi_data_dir(f"kaldi/{split}", 16000)[:2]):
            lhotse.validate_recordings_and_supervisions(recordings, supervisions, read_data=True)
            cuts = lhotse.CutSet.from_manifests(recordings, supervisions)
            lhotse.validate(cuts)
            assert {cut.recording_id for cut in cuts} == expected.keys()
            for cut in cuts:
                assert cut.supervisions[0].speaker == expected[cut.recording_id]["person"]
                np.testing.assert_array_equal(
                    cut.load_audio()[0], soundfile.read(expected[cut.recording_id]["path"])[0]
                )


def test_export_omits_injected_names_dates_and_tags(clip_directory, run_ffmpeg, tmp_path, capsys):
    (sources := tmp_path / "Hargreaves 1961-12-25").mkdir()
    tags = "-metadata", "artist=Tagore", "-metadata", "date=1939-08-14"
    run_ffmpeg("-i", clip_directory / "ZQ4711.wav", *tags, sources / "Okonkwo 19480911.flac")
    (manifest := tmp_path / "manifest.csv").write_text(
        "file,doctor,patient,date,first speaker,section,start,end,Lindqvist\n"
        "Okonkwo 19480911,Vasquez,Castellano77,2023-02-17,doctor,Abernathy reads,2,28,Fitzgerald\n"
    )
    tellapart.run(
        sources, study := tmp_path / "Montgomery", manifest=manifest, speakers=2, voiceprint="builtin", jobs=1
    )
    tellapart.fix(study, role=(1, "doctor"), jobs=1)
    with pytest.raises(SystemExit, match="0"):
        main(["dataset", str(study), "--out", str(tmp_path / "out"), "--roles", "all", "--jobs", "1"])
    assert {clip["role"] for clip in read_clips(tmp_path / "out")} == {"doctor", "patient"}
    assert "identifiable speech" in capsys.readouterr().out
    assert "identifiable speech" in (tmp_path / "out/README.md").read_text()
    injected_names = "Hargreaves Tagore Okonkwo Vasquez Castellano Abernathy Lindqvist Fitzgerald Montgomery"
    for name, path in list_files(tmp_path / "out").items():
        content = name.encode() + (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())
        for text in (*injected_names.split(), "1961-12", "1939-08", "19480911", "2023-02", tmp_path.name):
            assert text.lower().encode() not in content.lower(), (name, text)


def test_repeat_export_is_identical_and_removes_forgotten_person(corrected_study, tmp_path):
    tellapart.dataset(corrected_study, directory := tmp_path / "out", jobs=1)
    hashes, clips, names = hash_outputs(directory), read_clips(directory), read_key(corrected_study)
    tellapart.dataset(corrected_study, directory, jobs=2)
    assert hash_outputs(directory) == hashes
    plan = tellapart.forget(corrected_study, "ZQ4712", jobs=1)
    assert [export.path for export in plan.exports] == [directory]
    tellapart.dataset(corrected_study, directory, jobs=1)
    remaining_clips = [clip for clip in clips if names[clip["person"]] != "ZQ4712"]
    assert read_clips(directory) == remaining_clips
    assert set(directory.rglob("*.flac")) == {clip["path"] for clip in remaining_clips}


def test_merged_person_moves_to_the_training_split(corrected_study, tmp_path):
    tellapart.fix(corrected_study, recording="ZQ4711", detach=1, jobs=1)
    tellapart.dataset(corrected_study, tmp_path / "out", roles="doctor", jobs=1)
    tellapart.fix(corrected_study, undo="last", jobs=1)
    export = tellapart.dataset(corrected_study, tmp_path / "out", roles="doctor", jobs=1)
    assert {split: totals.recordings for split, totals in export.splits.items()} == {"train": 3}


def test_voice_with_unknown_role_is_left_out_and_counted(corrected_study, tmp_path):
    tellapart.fix(corrected_study, role=("ZQ4711", "unknown"), jobs=1)
    export = tellapart.dataset(corrected_study, tmp_path / "out", jobs=1)
    assert export.left_out == {"unsettled role": 1}
    assert {read_key(corrected_study)[clip["recording"]] for clip in read_clips(tmp_path / "out")} == {*PATIENT_IDS[1:]}


def test_missing_source_keeps_its_earlier_clips(corrected_study, source_directory, tmp_path):
    tellapart.run(source_directory, corrected_study, jobs=1)
    tellapart.dataset(corrected_study, tmp_path / "out", jobs=1)
    hashes = hash_outputs(tmp_path / "out")
    (source_directory / "ZQ4711.wav").unlink()
    assert not tellapart.dataset(corrected_study, tmp_path / "out", jobs=1).left_out
    assert hash_outputs(tmp_path / "out") == hashes
    assert tellapart.dataset(corrected_study, tmp_path / "new", jobs=1).left_out == {"source file is missing": 1}


def test_run_does_not_ingest_a_dataset_among_its_sources(corrected_study, source_directory):
    tellapart.dataset(corrected_study, source_directory / "dataset", jobs=1)
    assert tellapart.run(source_directory, corrected_study, jobs=1).statuses == {"done": 3}


@pytest.mark.parametrize("user_file", ["README.md", "train/notes.txt", "kaldi/train/feats.scp"])
def test_users_files_are_never_replaced(user_file, exported, tmp_path):
    directory = tmp_path if user_file == "README.md" else shutil.copytree(exported[1], tmp_path / "out")
    (directory / user_file).write_text("mine")
    hashes = hash_outputs(directory)
    with pytest.raises(UsageError, match=user_file.rpartition("/")[2]):
        tellapart.dataset(exported[0], directory, jobs=1)
    assert hash_outputs(directory) == hashes


def test_dataset_of_another_study_is_not_replaced(exported, corrected_study, tmp_path):
    directory = shutil.copytree(exported[1], tmp_path / "out")
    with pytest.raises(UsageError, match="another study"):
        tellapart.dataset(corrected_study, directory, jobs=1)
    assert hash_outputs(directory) == hash_outputs(exported[1])


def test_locked_file_leaves_earlier_dataset_complete(exported, tmp_path, monkeypatch):
    def rename_unless_locked(path, target, rename=Path.rename):
        if path == directory / "kaldi":
            raise PermissionError(13, "Access is denied", str(path))
        return rename(path, target)

    directory = shutil.copytree(exported[1], tmp_path / "out")
    monkeypatch.setattr(Path, "rename", rename_unless_locked)
    with pytest.raises(tellapart.TellapartError, match="kaldi"):
        tellapart.dataset(exported[0], directory, roles="doctor", jobs=1)
    assert hash_outputs(directory) == hash_outputs(exported[1])


def test_empty_dataset_is_a_failure(corrected_study, tmp_path, capsys):
    with pytest.raises(SystemExit, match="1"):
        main(["dataset", str(corrected_study), "--out", str(tmp_path / "out"), "--roles", "other", "--jobs", "1"])
    assert "no usable voice has the role other" in capsys.readouterr().err


def assign_classes(study, classes):
    """Give each of `PATIENT_IDS` its value of `classes`, in the manifest column `Group`."""
    manifest = pd.DataFrame({"recording": PATIENT_IDS, "patient id": PATIENT_IDS, "Group": classes})
    tellapart.run([], study, manifest=manifest, jobs=1)


@pytest.mark.parametrize(
    ("classes", "message"),
    [(["PD", "pd", "control"], "'PD' and 'pd', which may be one class"), (["PD", '"', "control"], "ditto mark")],
)
def test_stratify_rejects_ambiguous_classes(classes, message, corrected_study, tmp_path):
    assign_classes(corrected_study, classes)
    with pytest.raises(UsageError, match=message):
        tellapart.dataset(corrected_study, tmp_path / "corpus", stratify="Group", jobs=1)
    assert not (tmp_path / "corpus").exists()


def test_minus_sign_is_a_class_beside_plus_sign(corrected_study, tmp_path):
    assign_classes(corrected_study, ["+", "-", "-"])
    tellapart.dataset(corrected_study, tmp_path / "corpus", stratify="Group", jobs=1)
    actual = {(clip["split"], clip["Group"]) for clip in read_clips(tmp_path / "corpus")}
    assert actual == {("train", "+"), ("train", "-"), ("test", "-")}


@pytest.mark.parametrize("single_id", PATIENT_IDS)
def test_stratified_splits_train_on_every_class(single_id, corrected_study, tmp_path):
    classes = {name: "case" if name == single_id else "control" for name in PATIENT_IDS}
    rows = "".join(f"{name},{name},{value},\n" for name, value in classes.items())
    (tmp_path / "manifest.csv").write_text("recording,patient id,Group,empty\n" + rows)
    tellapart.run([], corrected_study, manifest=tmp_path / "manifest.csv", jobs=1)
    export = tellapart.dataset(corrected_study, tmp_path / "corpus", stratify="group", jobs=1)
    assert "The test split has nobody with Group case." in export.notices
    actual = {(clip["split"], clip["Group"]) for clip in read_clips(tmp_path / "corpus")}
    assert actual == {("train", "case"), ("train", "control"), ("test", "control")}
    with pytest.raises(UsageError, match="'empty' has 0"):
        tellapart.dataset(corrected_study, tmp_path / "corpus", stratify="empty", jobs=1)
