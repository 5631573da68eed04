"""Read a study's output files, as a user's program would."""

import csv
import hashlib

from tellapart import timeline
from tellapart.formats.annotations import read_annotation


def read_table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_column(path, column_name):
    return [row[column_name] for row in read_table(path)]


def list_files(directory):
    return {path.relative_to(directory).as_posix(): path for path in sorted(directory.rglob("*")) if path.is_file()}


def _list_outputs(study):
    return {name: path for name, path in list_files(study).items() if name not in ("study.db", ".lock")}


def hash_outputs(study):
    return {name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in _list_outputs(study).items()}


def get_modification_times(study):
    """Return each output's mtime, which a rename preserves."""
    return {name: path.stat().st_mtime_ns for name, path in _list_outputs(study).items()}


def read_labels(study, recording):
    """Return the labels in `recording`, in order of first turn."""
    return [row["label"] for row in read_table(study / "voices.csv") if row["recording"] == recording]


def read_speech_spans(study, recording, label):
    turns = read_annotation(study / "rttm" / f"{recording}.rttm")
    return timeline.union([(turn.start, turn.end) for turn in turns if turn.speaker == label])


def read_source_spans(time_map_path):
    """Return the source intervals that a spliced audio file contains."""
    return timeline.union([(float(row["source_start"]), float(row["source_end"])) for row in read_table(time_map_path)])


def find_files_containing(study, *byte_strings):
    """Return the files whose relative path or content contains any of `byte_strings`."""
    contents = {name: name.encode() + path.read_bytes() for name, path in list_files(study).items()}
    return [name for name, content in contents.items() if any(value in content for value in byte_strings)]
