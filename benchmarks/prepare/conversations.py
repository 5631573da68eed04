"""Convert the conversation corpora: turn timings, transcripts, and telephone calls with references."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import zip_longest
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from praatio import textgrid

from benchmarks.prepare.files import Row, load_audio, read_rows, write_opus, write_rows, write_rttm
from tellapart.formats.annotations import read_annotation, read_annotations
from tellapart.records import SAMPLE_RATE, Floats, Turn

_CALL_ROLES = {"agent": "doctor", "caller": "patient"}
_CALL_BIT_RATE = 24_000  # per channel
# AnnoMI has only start times, to the second. An utterance lasts for its word count, and ends before the next one.
_WORDS_PER_SECOND = 2.2
_BASE_UTTERANCE_SECONDS = 0.5
_MIN_UTTERANCE_SECONDS = 0.3
_MIN_GAP_SECONDS = 0.2


def prepare_primock(root: Path, data_directory: Path) -> None:
    for doctor_path in sorted(root.glob("transcripts/*_doctor.TextGrid")):
        name, utterances = doctor_path.stem.removesuffix("_doctor"), []
        for role in ("doctor", "patient"):
            grid = textgrid.openTextgrid(str(doctor_path.with_stem(f"{name}_{role}")), includeEmptyIntervals=False)
            for start, end, text in grid.tiers[0].entries:
                utterances.append((Turn(start, end, role), " ".join(re.sub(r"<[^>]*>", " ", text).split())))
        write_rttm(data_directory / "turn-taking" / f"{name}.rttm", [turn for turn, _ in utterances])
        rows = [
            {"start": f"{turn.start:.2f}", "end": f"{turn.end:.2f}", "role": turn.speaker, "text": text}
            for turn, text in sorted(utterances)
        ]
        write_rows(data_directory / "transcripts" / f"{name}.tsv", rows, "\t")


def prepare_simsamu(root: Path, data_directory: Path) -> None:
    for number, path in enumerate(sorted(root.rglob("*.rttm")), 1):
        turns = [
            replace(turn, speaker="patient" if turn.speaker.lower().startswith("patient") else "doctor")
            for turn in read_annotation(path)
        ]
        write_rttm(data_directory / "turn-taking-dispatch" / f"call{number:03}.rttm", turns)


def prepare_annomi(root: Path, data_directory: Path) -> None:
    sessions = defaultdict(list)
    for row in read_rows(root / "AnnoMI-simple.csv"):
        sessions[int(row["transcript_id"])].append(row)
    for number, rows in sessions.items():
        rows.sort(key=lambda row: int(row["utterance_id"]))
        starts = [float(np.dot([int(part) for part in row["timestamp"].split(":")], [3600, 60, 1])) for row in rows]
        turns, previous_end = [], 0.0
        for row, listed_start, next_start in zip_longest(rows, starts, starts[1:], fillvalue=np.inf):
            start = max(listed_start, previous_end)
            spoken_seconds = _BASE_UTTERANCE_SECONDS + len(row["utterance_text"].split()) / _WORDS_PER_SECOND
            seconds = max(_MIN_UTTERANCE_SECONDS, min(spoken_seconds, next_start - start - _MIN_GAP_SECONDS))
            previous_end = start + seconds
            turns.append(Turn(start, previous_end, "doctor" if row["interlocutor"] == "therapist" else "patient"))
        write_rttm(data_directory / "turn-taking-counselling" / f"session{number:03}.rttm", turns)


def prepare_ami_references(root: Path, data_directory: Path) -> None:
    """Write the reference of each excerpt that is already in `ami/audio`."""
    names = {path.stem for path in data_directory.glob("ami/audio/*")}
    for path in sorted(root.glob("tests/data/debug.*.rttm")):
        for name, turns in read_annotations(path).items():
            if name in names:
                write_rttm(data_directory / "ami/reference" / f"{name}.rttm", list(turns))


def _load_call_channel(path: Path, segments: Sequence[dict[str, Any]]) -> Floats:
    """Return one side of a call on the conversation's timeline; each side's file has its own time origin."""
    lead_ms = median(segment["offset_ms"] - segment["start_ms"] for segment in segments) if segments else 0
    lead_samples = round(lead_ms * SAMPLE_RATE / 1000)
    return np.pad(load_audio(path)[max(0, lead_samples) :], (max(0, -lead_samples), 0))


def _write_call(root: Path, call_id: str, segments: Sequence[dict[str, Any]], row: Row, directory: Path) -> None:
    channels, turns = [], []
    for side, role in _CALL_ROLES.items():
        side_segments = [segment for segment in segments if segment["speaker_role"] == side]
        channels.append(_load_call_channel(root / "data/audio" / side / f"{call_id}.wav", side_segments))
        for segment in side_segments:
            start = segment["start_ms"] / 1000
            turns.append(Turn(start, start + segment["duration_ms"] / 1000, f"{role}-{row[side]}"))
    sample_count = max(map(len, channels))
    stereo = np.stack([np.pad(channel, (0, sample_count - len(channel))) for channel in channels])
    samples = stereo if row["set"] == "stereo" else stereo.mean(0, keepdims=True)
    write_opus(directory / "audio" / f"{row['recording']}.opus", samples, _CALL_BIT_RATE * len(samples))
    write_rttm(directory / "reference" / f"{row['recording']}.rttm", turns)


def prepare_calls(root: Path, data_directory: Path, calls: Sequence[Row]) -> list[str]:
    """Write the listed Harper Valley `calls`, and return the names of those that `root` does not contain.

    Among the calls of the listed agent, caller and day, the one with the closest total speech duration is selected.
    """
    call_ids = defaultdict(list)
    for path in sorted(root.glob("data/metadata/*.json")):
        metadata = json.loads(path.read_text("utf-8"))
        day = datetime.fromtimestamp(metadata["start_time_ms"] / 1000, UTC).date().isoformat()
        call_ids[f"hv{metadata['agent']['speaker_id']}", f"hv{metadata['caller']['speaker_id']}", day].append(path.stem)
    missing = []
    for row in calls:
        candidates = []
        for call_id in call_ids[row["agent"], row["caller"], row["day"]]:
            segments = json.loads((root / "data/transcript" / f"{call_id}.json").read_text("utf-8"))
            speech_seconds = sum(segment["duration_ms"] for segment in segments) / 1000
            candidates.append((abs(speech_seconds - float(row["speech_seconds"])), call_id, segments))
        if candidates:
            _write_call(root, *min(candidates)[1:], row, data_directory / "calls" / row["set"])
        else:
            missing.append(f"calls/{row['set']}/{row['recording']}")
    return missing
