"""The purity, coverage and speed of `dataset` on osce, and the speed of `report` on a large study."""

import shutil
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

import tellapart
from benchmarks import sets
from benchmarks.command import create_scratch_path, run_tellapart
from benchmarks.page import publish
from benchmarks.prepare.files import read_rows
from tellapart import Diarization, timeline
from tellapart.formats.annotations import read_annotation
from tellapart.study.measure_stage import MeasurePlan, MeasureStage, load_measures
from tellapart.study.repository import open_for_reading, open_for_writing

REPORT_RECORDING_COUNT = 1000


def set_reference_roles(study: Path, references: dict[str, Diarization]) -> None:
    """Give each speaker the role of the reference speaker whom they overlap most. The turns stay as diarized."""
    with open_for_reading(study) as repository:
        recordings = {recording.key: recording for recording in repository.list_recordings()}
        speakers = repository.get_speakers()
    for key, speaker in speakers.items():
        recording = recordings[key.recording]
        reference, spans = references[recording.name], recording.diarization.spans(key.speaker)
        seconds = {
            role: timeline.sum_durations(timeline.intersect(spans, reference.spans(role)))
            for role in reference.speakers
        }
        tellapart.fix(study, recording=recording.name, role=(speaker.person_id, max(seconds, key=seconds.get)), jobs=1)


def measure_dataset(study: Path, references: dict[str, Diarization]) -> list[list[object]]:
    directory = create_scratch_path("dataset")
    usage = run_tellapart("dataset", study, "--out", directory, "--jobs", 2)
    names = {row["pseudonym"]: row["recording"] for row in read_rows(study / "pseudonyms.csv")}
    clips, splits = defaultdict(list), defaultdict(set)
    for path in directory.glob("*/metadata.csv"):
        for row in read_rows(path):
            clips[names[row["recording"]]].append((float(row["start"]), float(row["end"])))
            splits[row["person"]].add(path.parent.name)
    durations = np.diff([clip for spans in clips.values() for clip in spans])
    other_seconds = covered_seconds = solo_seconds = 0.0
    for name, reference in references.items():
        other_seconds += timeline.sum_durations(timeline.intersect(clips[name], reference.spans("doctor")))
        covered_seconds += timeline.sum_durations(timeline.intersect(clips[name], reference.alone("patient")))
        solo_seconds += timeline.sum_durations(reference.alone("patient"))
    audio_seconds = sum(float(row["seconds"]) for row in read_rows(study / "recordings.csv"))
    return [
        ["clips", len(durations)],
        [
            "seconds per clip: minimum, median, maximum",
            ", ".join(map("{:.1f}".format, np.percentile(durations, [0, 50, 100]))),
        ],
        ["per cent of the clips' time in which the doctor speaks", 100 * other_seconds / durations.sum()],
        ["per cent of the patients' solo speech that is in clips", 100 * covered_seconds / solo_seconds],
        ["persons in two splits", sum(len(names) > 1 for names in splits.values())],
        ["times real time, two cores", round(audio_seconds / usage.seconds)],
        ["CPU seconds", usage.cpu_seconds],
    ]


def replicate_recordings(study: Path) -> None:
    """Copy the recordings and their measures up to `REPORT_RECORDING_COUNT`. Permuted embeddings make new persons."""
    with open_for_writing(study) as repository, repository.transaction():
        originals, plan = repository.list_recordings(), MeasurePlan.load(repository)
        for index in range(len(originals), REPORT_RECORDING_COUNT):
            original, rng = originals[index % len(originals)], np.random.default_rng(index)
            repository.save_recording(copy := replace(original, key=str(index + 1), name=f"copy{index}"))
            for file in original.files:
                repository.save_fingerprint(
                    copy.key, file.digest, repository.get_fingerprint(original.key, file.digest)
                )
            embeddings = repository.get_embeddings(original.key).items()
            repository.save_embeddings(
                copy.key, {name: replace(item, vector=rng.permutation(item.vector)) for name, item in embeddings}
            )
            MeasureStage(plan).save_result(repository, copy, load_measures(repository, original, plan))


def measure_report(study: Path) -> list[list[object]]:
    run_tellapart("measure", study)
    run_tellapart("run", "--out", study, "--audio", "none")
    replicate_recordings(study)
    run_tellapart("fix", study, "--recording", "CAR0001", "--checked")  # links the copies and assigns their roles
    usage = run_tellapart("report", study)
    return [
        [REPORT_RECORDING_COUNT, usage.seconds, usage.cpu_seconds, round((study / "report.html").stat().st_size / 1000)]
    ]


def main() -> None:
    [osce] = sets.get_set_directories("osce")
    references = {path.stem: Diarization(read_annotation(path), 0) for path in (osce / "reference").glob("*.rttm")}
    study = shutil.copytree(sets.get_default_study(osce), create_scratch_path("exports"))
    set_reference_roles(study, references)
    publish("dataset", ["osce, patients", ""], measure_dataset(study, references))
    publish("report", ["recordings", "seconds", "CPU seconds", "kB"], measure_report(study))


if __name__ == "__main__":
    main()
