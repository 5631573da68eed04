"""`attribute` on osce: the error rate of word roles, and role evidence from text alone.

`python -m benchmarks.transcripts [STUDY]` uses an existing study of osce, or else the default one.
"""

import json
import shutil
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import tellapart
from benchmarks import sets
from benchmarks.command import create_scratch_path
from benchmarks.page import publish
from benchmarks.prepare.files import read_rows
from tellapart.attribution.counts import count_text
from tellapart.identity.text_evidence import load_text_model, sum_counts
from training.corpus import get_data_directory

ROLES = ("doctor", "patient")
CUE_PAUSE_SECONDS = 0.3
MAX_CUE_WORDS = 14

Word = dict[str, Any]


def load_reference_words() -> dict[str, list[Word]]:
    words_by_recording = {}
    for path in sorted((get_data_directory() / "osce/reference").glob("*.words.tsv")):
        words = [row | {"start": float(row["start"]), "end": float(row["end"])} for row in read_rows(path, "\t")]
        words_by_recording[path.name.partition(".")[0]] = words
    return words_by_recording


def build_cues(words: Sequence[Word]) -> list[Word]:
    """Group `words` into subtitles by pauses and length, without regard to the speaker."""
    groups: list[list[Word]] = []
    for word in words:
        if not groups or len(groups[-1]) == MAX_CUE_WORDS or word["start"] - groups[-1][-1]["end"] > CUE_PAUSE_SECONDS:
            groups.append([])
        groups[-1].append(word)
    return [
        {"start": group[0]["start"], "end": group[-1]["end"], "text": " ".join(word["word"] for word in group)}
        for group in groups
    ]


def score_attribution(study: Path, has_word_times: bool) -> tuple[object, ...]:
    """Return the percentages of words with the right, the wrong and no role, and the CPU seconds."""
    references, directory = load_reference_words(), create_scratch_path("transcripts")
    study_copy = shutil.copytree(study, directory / "study")
    (directory / "input").mkdir()
    for name, words in references.items():
        items = [{key: word[key] for key in ("start", "end", "word")} for word in words]
        (directory / "input" / f"{name}.json").write_text(json.dumps(items if has_word_times else build_cues(words)))
    start_time = time.process_time()
    result = tellapart.attribute(study_copy, directory / "input", directory / "output", role_evidence=True, jobs=1)
    cpu_seconds, outcomes = time.process_time() - start_time, Counter[str]()
    for name, words in references.items():
        segments = json.loads(result.files[name][0].read_text("utf-8"))["segments"]
        roles = [segment["role"] for segment in segments for _ in segment["text"].split()]
        for role, word in zip(roles, sorted(words, key=lambda word: word["start"]), strict=True):
            outcomes["unknown" if role == "unknown" else "right" if role == word["role"] else "wrong"] += 1
    percentages = [100 * outcomes[outcome] / outcomes.total() for outcome in ("right", "wrong", "unknown")]
    return "words" if has_word_times else "cues", outcomes.total(), *percentages, cpu_seconds


def score_text_evidence() -> Iterator[tuple[object, ...]]:
    """Yield the log odds of the true roles from the first minute and from all of each recording's reference words."""
    for name, words in load_reference_words().items():
        runs = [(role, list(run)) for role, run in groupby(words, lambda word: word["role"])]
        rows = count_text([(run[0]["start"], run[-1]["end"], " ".join(w["word"] for w in run)) for _, run in runs])
        log_odds = []
        for seconds in (60, float("inf")):
            own_rows = [[row for row, run in zip(rows, runs, strict=True) if run[0] == role] for role in ROLES]
            counts = [sum_counts([row for row in role_rows if row.start < seconds]) for role_rows in own_rows]
            doctor_llr, patient_llr = map(load_text_model().compute_llr, counts)
            log_odds.append(float(doctor_llr - patient_llr))
        yield name, *log_odds


def main(study: Path | None = None) -> None:
    study = study or sets.get_default_study(get_data_directory() / "osce")
    header = ["transcript timed by", "words", "right role, %", "wrong role, %", "unknown, %", "CPU seconds"]
    publish("attribution", header, [score_attribution(study, has_word_times) for has_word_times in (True, False)])
    publish("text-evidence", ["recording", "log odds, first minute", "log odds, whole"], score_text_evidence())


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
