"""Score a directory of RTTM files against references, and print the metrics as one line of JSON.

    python -m benchmarks.scorer SET/reference STUDY/rttm [STUDY/audio]

Reference speakers are named <role>-<id>, <role> or <id>, and hypothesis speakers <role>_<person id>.
docs/data.md defines the metrics. The diarization error comes from `tellapart.metrics`.
"""

import argparse
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

from benchmarks.prepare.files import read_rows
from tellapart import timeline
from tellapart.formats.annotations import read_annotation
from tellapart.metrics import compute_diarization_errors, sum_errors
from tellapart.records import Diarization, Turn
from tellapart.timeline import FRAME_RATE, Mask

Activity = dict[str, Mask]
"""Each speaker's activity in 10 ms frames."""

MIN_REQUIRED_SECONDS = 5
"""A reference speaker with less exclusive speech may be missed at no cost."""
REFERENCE_ROLES = {"doctor": "doctor", "patient": "patient", "carer": "other", "interpreter": "other"}

_COLLAR_SECONDS = 0.25
_MIN_WORD_CONFIDENCE = 0.5
_DENOMINATORS = {
    "count_right": "recordings",
    "word_error": "words",
    "leak": "output_frames",
    "kept": "exclusive_frames",
    "audio_leak": "audio_output_frames",
    "audio_kept": "audio_exclusive_frames",
    "role_undecided": "decidable_roles",
    "doctor_recall": "doctor_pairs",
    "patient_recall": "patient_pairs",
}
"""The count of which each metric is a percentage."""


def _get_reference_role(speaker: str) -> str | None:
    return REFERENCE_ROLES.get(speaker.partition("-")[0])


def _get_reference_identity(speaker: str) -> str | None:
    return None if speaker in REFERENCE_ROLES else speaker.rpartition("-")[2]


def _get_role(label: str) -> str:
    return label.partition("_")[0]


def _get_person_id(label: str) -> str:
    return label.partition("_")[2]


def read_turns(path: Path) -> Sequence[Turn]:
    """Return the turns of an RTTM file; a missing or empty file has none."""
    return read_annotation(path) if path.exists() and path.stat().st_size else ()


def _read_time_maps(audio_directory: Path, recording: str) -> list[Turn]:
    return [
        Turn(float(row["source_start"]), float(row["source_end"]), path.parent.name)
        for path in audio_directory.glob(f"*/{recording}.csv")
        for row in read_rows(path)
    ]


def _compute_activity(turns: Sequence[Turn], frame_count: int) -> Activity:
    diarization = Diarization(tuple(turns), frame_count / FRAME_RATE)
    return {
        speaker: timeline.spans_to_mask(diarization.spans(speaker), frame_count)
        for speaker in sorted(diarization.speakers)
    }


def _remove_overlap(activity: Activity) -> Activity:
    is_exclusive = sum(activity.values()) == 1
    return {speaker: mask & is_exclusive for speaker, mask in activity.items()}


@dataclass(frozen=True)
class Alignment:
    """The frame activity of one recording's reference and hypothesis, and the mappings between their speakers."""

    reference: Activity
    hypothesis: Activity
    labels: dict[str, str]
    """The one-to-one mapping from reference speakers to hypothesis labels that maximises the shared time."""
    dominant_speakers: dict[str, str]
    """The reference speaker whom each hypothesis label represents. Several labels may map to one speaker."""
    frame_count: int

    @property
    def required_speakers(self) -> list[str]:
        exclusive = _remove_overlap(self.reference)
        return [speaker for speaker, mask in exclusive.items() if mask.sum() >= MIN_REQUIRED_SECONDS * FRAME_RATE]


def _find_dominant_speaker(mask: Mask, reference: Activity) -> str:
    """Among the speakers who share at least half the maximum time with `mask`, return the best Jaccard index."""
    shared = {speaker: (mask & active).sum() for speaker, active in reference.items()}
    candidates = [speaker for speaker, frame_count in shared.items() if 2 * frame_count >= max(shared.values())]
    return max(candidates, key=lambda speaker: shared[speaker] / max(1, (mask | reference[speaker]).sum()))


def align_speakers(reference_turns: Sequence[Turn], hypothesis_turns: Sequence[Turn]) -> Alignment:
    frame_count = int((max((turn.end for turn in (*reference_turns, *hypothesis_turns)), default=0) + 1) * FRAME_RATE)
    reference, hypothesis = (_compute_activity(turns, frame_count) for turns in (reference_turns, hypothesis_turns))
    speakers, labels = list(reference), list(hypothesis)
    shared = np.array([[(reference[speaker] & hypothesis[label]).sum() for label in labels] for speaker in speakers])
    shared = shared.reshape(len(speakers), len(labels))
    pairs = zip(*linear_sum_assignment(shared, maximize=True), strict=True)
    mapping = {speakers[row]: labels[column] for row, column in pairs if shared[row, column]}
    dominant = {label: _find_dominant_speaker(mask, reference) for label, mask in hypothesis.items() if reference}
    return Alignment(reference, hypothesis, mapping, dominant, frame_count)


def _count_purity_frames(output: Activity, alignment: Alignment, prefix: str = "") -> dict[str, int]:
    speaker_counts, exclusive = sum(alignment.reference.values()), _remove_overlap(alignment.reference)
    leaked_count = 0
    for label, mask in output.items():
        own_activity = alignment.reference.get(alignment.dominant_speakers.get(label, ""), 0)
        leaked_count += (mask & (speaker_counts > own_activity)).sum()
    matches = [(speaker, label) for speaker, label in alignment.labels.items() if label in output]
    return {
        f"{prefix}output_frames": sum(mask.sum() for mask in output.values()),
        f"{prefix}leak": leaked_count,
        f"{prefix}exclusive_frames": sum(mask.sum() for mask in exclusive.values()),
        f"{prefix}kept": sum((output[label] & exclusive[speaker]).sum() for speaker, label in matches),
    }


def _count_word_errors(words_path: Path, alignment: Alignment) -> Counter[str]:
    counts: Counter[str] = Counter()
    for word in read_rows(words_path, "\t"):
        if float(word["confidence"]) >= _MIN_WORD_CONFIDENCE:
            frame_index = int((float(word["start"]) + float(word["end"])) * (FRAME_RATE / 2))
            label = alignment.labels.get(word["role"])
            is_correct = label is not None and alignment.hypothesis[label][frame_index : frame_index + 1].any()
            counts.update(words=1, word_error=int(not is_correct))
    return counts


def _count_role_errors(alignment: Alignment) -> Counter[str]:
    counts: Counter[str] = Counter()
    for label, speaker in alignment.dominant_speakers.items():
        if role := _get_reference_role(speaker):
            counts["role_wrong"] += _get_role(label) not in ("unknown", role)
    for speaker in alignment.required_speakers:
        role = _get_reference_role(speaker)
        if role == "doctor" or (role and len(alignment.reference) == 2):
            is_undecided = _get_role(alignment.labels.get(speaker, "unknown")) == "unknown"
            counts.update(decidable_roles=1, role_undecided=int(is_undecided))
    return counts


def _count_links(alignments: Sequence[Alignment]) -> Counter[str]:
    counts: Counter[str] = Counter()
    outputs = [
        (identity, _get_person_id(label))
        for alignment in alignments
        for label, speaker in alignment.dominant_speakers.items()
        if (identity := _get_reference_identity(speaker))
    ]
    for (identity_a, person_a), (identity_b, person_b) in combinations(outputs, 2):
        counts["false_links"] += person_a == person_b and identity_a != identity_b
    appearances = [
        (identity, _get_reference_role(speaker), alignment.labels.get(speaker))
        for alignment in alignments
        for speaker in alignment.required_speakers
        if (identity := _get_reference_identity(speaker))
    ]
    for (identity_a, role_a, label_a), (identity_b, role_b, label_b) in combinations(appearances, 2):
        if identity_a == identity_b:
            role = "doctor" if role_a == role_b == "doctor" else "patient"
            is_linked = label_a and label_b and _get_person_id(label_a) == _get_person_id(label_b)
            counts.update({f"{role}_pairs": 1, f"{role}_recall": int(bool(is_linked))})
    return counts


def score_turns(
    reference_directory: Path, hypotheses: Mapping[str, Sequence[Turn]], audio_directory: Path | None = None
) -> dict[str, float]:
    """Score the turns of each recording, by name. A metric with nothing to count is omitted."""
    counts: Counter[str] = Counter()
    alignments, collar_errors, strict_errors = [], [], []
    for path in sorted(reference_directory.glob("*.rttm")):
        reference, hypothesis = read_turns(path), hypotheses.get(path.stem, ())
        collar_errors.append(compute_diarization_errors(reference, hypothesis, _COLLAR_SECONDS))
        strict_errors.append(compute_diarization_errors(reference, hypothesis, 0))
        alignments.append(alignment := align_speakers(reference, hypothesis))
        is_count_right = len(alignment.required_speakers) <= len(alignment.hypothesis) <= len(alignment.reference)
        counts.update(recordings=1, count_right=int(is_count_right))
        counts.update(_count_purity_frames(_remove_overlap(alignment.hypothesis), alignment))
        counts.update(_count_role_errors(alignment))
        if audio_directory:
            written = _compute_activity(_read_time_maps(audio_directory, path.stem), alignment.frame_count)
            counts.update(_count_purity_frames(written, alignment, "audio_"))
        if (words_path := path.with_suffix(".words.tsv")).exists():
            counts.update(_count_word_errors(words_path, alignment))
    counts.update(_count_links(alignments))
    if not (errors := sum_errors(collar_errors)).speech:
        raise ValueError(f"{reference_directory} contains no reference speech.")
    # A reference derived from a transcript omits fillers, which would count as false alarms.
    scores = {} if counts["words"] else {"der": errors.der, "der_strict": sum_errors(strict_errors).der}
    scores["confusion"] = errors.to_percent(errors.confusion)
    scores |= {name: 100 * counts[name] / counts[total] for name, total in _DENOMINATORS.items() if counts[total]}
    scores |= {name: counts[name] for name in ("role_wrong", "false_links") if name in counts}
    return {name: round(float(value), 2) for name, value in scores.items()}


def score_set(reference_directory: Path, rttm_directory: Path, audio_directory: Path | None = None) -> dict[str, float]:
    """Score the RTTM files of `rttm_directory`, and the time maps of a study's `audio_directory` if it is given."""
    hypotheses = {path.stem: read_turns(rttm_directory / path.name) for path in reference_directory.glob("*.rttm")}
    return score_turns(reference_directory, hypotheses, audio_directory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("reference_directory", type=Path)
    parser.add_argument("rttm_directory", type=Path)
    parser.add_argument("audio_directory", type=Path, nargs="?")
    print(json.dumps(score_set(**vars(parser.parse_args()))))


if __name__ == "__main__":
    main()
