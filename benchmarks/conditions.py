"""Diarize each set of TELLAPART_DATA/conditions, and print its metrics as one line of JSON.

python -m benchmarks.conditions [CONDITION...]
"""

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import tellapart
from benchmarks.prepare.files import read_rows
from benchmarks.scorer import score_turns
from tellapart import timeline
from tellapart.records import Turn
from training.corpus import get_data_directory

_EVENT_COLLAR_SECONDS = 0.25
_METRICS = ("confusion", "count_right", "kept")


def _compute_event_speech(events_path: Path, hypotheses: Mapping[str, Sequence[Turn]]) -> float:
    """Return the percentage of the inserted non-speech events that lies within a turn."""
    speech_seconds = event_seconds = 0.0
    for row in read_rows(events_path):
        event = timeline.dilate((float(row["start"]), float(row["end"])), -_EVENT_COLLAR_SECONDS)
        speech = [(turn.start, turn.end) for turn in hypotheses.get(row["recording"], ())]
        speech_seconds += timeline.sum_durations(timeline.intersect(speech, event))
        event_seconds += timeline.sum_durations(event)
    return round(100 * speech_seconds / event_seconds, 2)


def score_condition(directory: Path, hypotheses: Mapping[str, Sequence[Turn]] | None = None) -> dict[str, float]:
    """Score the turns of each recording of one condition. By default they come from `tellapart.diarize`."""
    if hypotheses is None:
        hypotheses = {path.stem: tellapart.diarize(path).turns for path in sorted((directory / "audio").iterdir())}
    all_scores = score_turns(directory / "reference", hypotheses)
    scores = {name: all_scores[name] for name in _METRICS}
    if (events_path := directory / "events.csv").exists():
        scores["event_speech"] = _compute_event_speech(events_path, hypotheses)
    return scores


def main() -> None:
    root = get_data_directory() / "conditions"
    for directory in [root / name for name in sys.argv[1:]] or sorted(root.iterdir()):
        print(directory.name, json.dumps(score_condition(directory)), flush=True)


if __name__ == "__main__":
    main()
