"""Linking and roles on every set with each extractor; incremental growth; and 10,000 speakers."""

import random
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path

import numpy as np

import tellapart
from benchmarks import sets
from benchmarks.command import run_program
from benchmarks.page import publish
from benchmarks.scorer import align_speakers, read_turns
from tellapart.identity import identify_speakers
from tellapart.identity.linking import LinkingConfig, StudyScorer, compute_link_threshold
from tellapart.identity.records import LinkState, RecordingInput, SpeakerKey
from tellapart.study.repository import open_for_reading

VOICEPRINTS = ("built-in", "CAM++")
SET_NAMES = (*sets.SIMULATED, "osce", "calls/calls", "calls/clinic", "ami")
METRICS = ("false_links", "role_wrong", "doctor_recall", "patient_recall", "role_undecided")
PERSON_COUNTS = (20, 2000)
SPEAKER_COUNT = 10_000

_MIN_TRIAL_SECONDS = 5
_SUBSET_COUNT = 30  # of each set

References = Mapping[SpeakerKey, str]
"""The reference speaker, as `role-identity`, who talks most in each hypothesis speaker."""


def _copy_study(study: Path, set_directory: Path, variant: str) -> Path:
    shutil.rmtree(copy := sets.get_work_path(set_directory, "studies", variant), ignore_errors=True)
    return shutil.copytree(study, copy)


def get_study(set_directory: Path, voiceprint: str) -> Path:
    study = sets.get_default_study(set_directory)
    if voiceprint != "built-in":
        sets.relink_with_campplus(study := _copy_study(study, set_directory, "campplus"))
    return study


def run_with_manifest(set_directory: Path, study: Path) -> Path:
    """Return a copy of `study` that was given each recording's doctor and patient ID."""
    rows = ["recording,doctor,patient id"]
    for path in sorted((set_directory / "audio").iterdir()):
        turns = read_turns(set_directory / "reference" / f"{path.stem}.rttm")
        identities = dict(turn.speaker.split("-") for turn in turns)
        rows.append(f"{path.name},{identities.get('doctor', '')},{identities.get('patient', '')}")
    copy = _copy_study(study, set_directory, "informed")
    copy.with_suffix(".csv").write_text("\n".join(rows), "utf-8")
    tellapart.run(set_directory / "audio", copy, manifest=copy.with_suffix(".csv"))
    return copy


def run_with_trusted_timing(set_directory: Path, study: Path) -> Path:
    tellapart.run(set_directory / "audio", copy := _copy_study(study, set_directory, "informed"), trust_timing=True)
    return copy


def load_inputs(set_directory: Path, study_directory: Path) -> tuple[list[RecordingInput], References]:
    with open_for_reading(study_directory) as study:
        recordings = [
            RecordingInput(recording.name, recording.diarization, study.get_embeddings(recording.key))
            for recording in study.list_recordings()
        ]
    references = {}
    for recording in recordings:
        turns = read_turns(set_directory / "reference" / f"{recording.key}.rttm")
        dominant_speakers = align_speakers(turns, recording.diarization.turns).dominant_speakers
        references |= {SpeakerKey(recording.key, label): speaker for label, speaker in dominant_speakers.items()}
    return recordings, references


def _is_same_person(references: References, first: SpeakerKey, second: SpeakerKey) -> bool:
    return references[first].split("-")[-1] == references[second].split("-")[-1]


def _count_false_links(person_ids: Mapping[SpeakerKey, object], references: References) -> int:
    linked_pairs = (pair for pair in combinations(person_ids, 2) if person_ids[pair[0]] == person_ids[pair[1]])
    return sum(not _is_same_person(references, *pair) for pair in linked_pairs)


def score_trials(recordings: Sequence[RecordingInput], references: References) -> Iterator[tuple[float, bool]]:
    """Yield the LLR of each two speakers of different recordings, and whether they are one person."""
    scorer = StudyScorer(recordings, LinkingConfig())
    keys = [key for key in references if scorer.get_seconds(key) >= _MIN_TRIAL_SECONDS]
    keys = [key for key in keys if not scorer.is_multi_speaker(key)]
    factors = scorer.compute_group_factors([[key] for key in keys])
    for (first_index, first), (second_index, second) in combinations(enumerate(keys), 2):
        if first.recording != second.recording:
            yield factors.score(first_index, second_index), _is_same_person(references, first, second)


def compute_error_rates(trials: Sequence[tuple[float, bool]]) -> list[object]:
    scores, is_target = np.array(trials).T
    targets, nontargets = np.sort(scores[is_target == 1]), np.sort(scores[is_target == 0])
    false_accept_rates = 1 - np.searchsorted(nontargets, targets) / len(nontargets)
    equal_error_rate = np.maximum(np.arange(len(targets)) / len(targets), false_accept_rates).min()
    thresholds = [compute_link_threshold(count, (1, 1), LinkingConfig()) for count in PERSON_COUNTS]
    recalls = [100 * float(np.mean(targets >= threshold)) for threshold in thresholds]
    tail_counts = [int((nontargets >= llr).sum()) for llr in (3, 6)]
    return [len(targets), len(nontargets), 100 * float(equal_error_rate), *tail_counts, float(nontargets[-1]), *recalls]


def add_incrementally(recordings: Sequence[RecordingInput], references: References) -> tuple[int, int]:
    """Return the counts of changed person IDs and of false links, when `recordings` are added one at a time."""
    link_state, person_ids, changed_count = LinkState(), {}, 0
    for recording_count in range(1, len(recordings) + 1):
        result = identify_speakers(recordings[:recording_count], link_state)
        changed_count += sum(result.assignments[key].person_id != person_id for key, person_id in person_ids.items())
        link_state = result.link_state
        person_ids = {key: assignment.person_id for key, assignment in result.assignments.items()}
    return changed_count, _count_false_links(person_ids, references)


def count_subset_false_links(recordings: Sequence[RecordingInput], references: References, seed: int) -> int:
    """Return the false links among a random subset of `recordings`, linked at once."""
    rng = random.Random(seed)
    result = identify_speakers(rng.sample(recordings, rng.randrange(2, len(recordings))))
    return _count_false_links({key: item.person_id for key, item in result.assignments.items()}, references)


def _score_studies(name: str, voiceprint: str, studies: Sequence[tuple[Path, Path]]) -> list[object]:
    scores = sets.pool_scores(sets.score_study(*pair) for pair in studies)
    return [name, voiceprint, *map(scores.get, METRICS)]


def evaluate_voiceprint(voiceprint: str) -> tuple[list[list[object]], list[object]]:
    """Return one extractor's rows of the tables of scores and growth."""
    studies = {
        name: [(directory, get_study(directory, voiceprint)) for directory in sets.get_set_directories(name)]
        for name in SET_NAMES
    }
    score_rows = [_score_studies(name, voiceprint, pairs) for name, pairs in studies.items()]
    variants = (("tangle", "manifest", run_with_manifest), ("osce", "`--trust-timing`", run_with_trusted_timing))
    for name, variant, run_variant in variants:
        pairs = [(directory, run_variant(directory, study)) for directory, study in studies[name]]
        score_rows.append(_score_studies(f"{name}, {variant}", voiceprint, pairs))
    inputs = [load_inputs(*pair) for name in (*sets.SIMULATED, "calls/calls", "calls/clinic") for pair in studies[name]]
    growth_counts = [
        add_incrementally(random.Random(seed).sample(recordings, len(recordings)), references)
        for recordings, references in inputs
        for seed in (0, 1)
    ]
    subset_counts = [count_subset_false_links(*item, seed) for item in inputs for seed in range(_SUBSET_COUNT)]
    growth_row = [voiceprint, len(growth_counts), *map(sum, zip(*growth_counts, strict=True))]
    return score_rows, [*growth_row, len(subset_counts), sum(subset_counts)]


def measure_size() -> None:
    usage = run_program(sys.executable, "-m", "benchmarks.many_voices", SPEAKER_COUNT)
    row = [SPEAKER_COUNT, usage.cpu_seconds, round(usage.megabytes)]
    publish("identity-size", ["voices", "CPU seconds", "peak MB"], [row])


def main() -> None:
    measure_size()
    score_rows, growth_rows = zip(*map(evaluate_voiceprint, VOICEPRINTS), strict=True)
    interleaved_rows = [row for pair in zip(*score_rows, strict=True) for row in pair]
    publish("identity", ["set", "voiceprint", *METRICS], interleaved_rows)
    header = ["voiceprint", "orders", "serials changed", "false links", "subsets", "false links in subsets"]
    publish("identity-growth", header, growth_rows)


if __name__ == "__main__":
    main()
