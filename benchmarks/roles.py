"""Role assignment: cross-validation on the timing corpora, its reliability diagram, and all small subsets of osce."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, product
from pathlib import Path

import numpy as np
import soundfile

from benchmarks import identity, sets
from benchmarks.page import DOCS_DIRECTORY, publish
from tellapart import timeline
from tellapart.audio.mixdown import read_mono
from tellapart.embeddings import SpeakerEmbedding
from tellapart.identity import identify_speakers
from tellapart.identity.records import RecordingInput, SetRole, SpeakerAssignment, UserConstraints
from tellapart.identity.roles.config import RoleConfig
from tellapart.identity.roles.timing import GENRES
from tellapart.records import SAMPLE_RATE, Diarization, Track
from training import timing

ROLES = ("doctor", "patient")
DESIGNS = {
    "three doctors, 15 patients": [(f"d{index % 3}", f"p{index}") for index in range(15)],
    "one doctor, six patients": [("d", f"p{index}") for index in range(6)],
    "six raters, one patient": [(f"d{index}", "p") for index in range(6)],
    "six unrelated pairs": [(f"d{index}", f"p{index}") for index in range(6)],
    "six people who change roles": [(f"a{index % 6}", f"a{(index + 1 + index // 6) % 6}") for index in range(12)],
    "one pair, four times": [("d", "p")] * 4,
}
"""The doctor and the patient of each recording."""
STUDIES_PER_FOLD = 4
EXCERPT_SECONDS = 150
OSCE_CLIP_SECONDS = 180
OSCE_PATIENTS = {"CAR0001": "A", "CAR0003": "A", "GAS0001": "B", "GAS0003": "C", "GAS0007": "D", "MSK0001": "E"}
"""Which patients are one actor, by CAM++."""
PROBABILITY_BINS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.97, 1.0)

Outcome = tuple[SpeakerAssignment, str]
"""A speaker's assignment, and its reference role."""


def _create_folds() -> list[tuple[RoleConfig, dict[str, list[Diarization]]]]:
    """Return each fold's timing model, and the conversations of each genre that it was not fitted to."""
    conversations = {genre: timing.load_conversations(genre) for genre in GENRES}
    examples = {genre: timing.extract_examples(conversations[genre]) for genre in GENRES}
    return [
        (
            RoleConfig(timing.fit_timing_model(timing.split_fold(examples, fold)[0])),
            {genre: conversations[genre][fold :: timing.FOLD_COUNT] for genre in GENRES},
        )
        for fold in range(timing.FOLD_COUNT)
    ]


def _simulate_study(
    casts: Sequence[tuple[str, str]],
    conversations: Sequence[Diarization],
    config: RoleConfig,
    rng: np.random.Generator,
    *,
    is_excerpt: bool = False,
    is_reversed: bool = False,
    trust_timing: bool = False,
) -> list[Outcome]:
    """Assign roles to real turn times, with synthetic embeddings that link without error."""
    vectors, recordings = {name: rng.normal(size=128).astype(np.float32) for cast in casts for name in cast}, []
    for index, (cast, conversation) in enumerate(zip(casts, conversations, strict=True)):
        seconds = min(conversation.seconds, EXCERPT_SECONDS) if is_excerpt else conversation.seconds
        start = rng.uniform(0, conversation.seconds - seconds)
        spans = {
            role: timeline.intersect(conversation.spans(source), (start, start + seconds)) - start
            for role, source in zip(ROLES, ROLES[::-1] if is_reversed else ROLES, strict=True)
        }
        diarization = Diarization(Diarization.build_turns(spans), seconds + index)
        embeddings = {
            role: SpeakerEmbedding("synthetic", vectors[name], seconds=40)
            for role, name in zip(ROLES, cast, strict=True)
            if len(spans[role])
        }
        recordings.append(RecordingInput(str(index), diarization, embeddings))
    result = identify_speakers(recordings, None, UserConstraints(trust_timing=trust_timing), role_config=config)
    return [(assignment, key.speaker) for key, assignment in result.assignments.items()]


def _summarize(outcomes: Sequence[Outcome]) -> list[object]:
    """Return the voice count, the percentage assigned, the count assigned wrongly, and the percentage best guessed."""
    assigned = [assignment.role == role for assignment, role in outcomes if assignment.role != "unknown"]
    guesses = [(assignment.suggested_role or assignment.role) == role for assignment, role in outcomes]
    return [len(outcomes), 100 * len(assigned) / len(outcomes), assigned.count(False), 100 * float(np.mean(guesses))]


def _plot_reliability(outcomes_by_label: dict[str, list[Outcome]]) -> None:
    from matplotlib import pyplot, rc_context

    figure, axes = pyplot.subplots(figsize=(4.5, 4), layout="constrained")
    axes.plot((0.5, 1), (0.5, 1), color="gray", linewidth=0.8)
    axes.axvline(RoleConfig().min_confidence, color="gray", linestyle=":", label="assignment threshold")
    for label, outcomes in outcomes_by_label.items():
        probabilities = np.array(
            [assignment.suggested_probability or assignment.confidence for assignment, _ in outcomes]
        )
        is_right = np.array([(assignment.suggested_role or assignment.role) == role for assignment, role in outcomes])
        bin_indices = np.digitize(probabilities, PROBABILITY_BINS[1:-1])
        masks = [bin_indices == index for index in np.unique(bin_indices)]
        points = [(probabilities[mask].mean(), is_right[mask].mean()) for mask in masks]
        axes.plot(*zip(*points, strict=True), marker="o", label=f"{label} ({len(outcomes):,} voices)")
    axes.set(xlabel="stated probability", ylabel="share that is right")
    axes.legend(loc="lower right", fontsize="small")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "reliability"}):
        figure.savefig(DOCS_DIRECTORY / "benchmarks" / "reliability.svg", metadata={"Date": None, "Creator": None})


def cross_validate() -> None:
    folds, rng = _create_folds(), np.random.default_rng(0)
    rows, reliability = [], {"single recordings": [], "studies": []}
    for genre, trust_timing in [*((genre, False) for genre in GENRES), ("consultation", True)]:
        outcomes = [
            outcome
            for config, held_out in folds
            for conversation in held_out[genre]
            for outcome in _simulate_study([ROLES], [conversation], config, rng, trust_timing=trust_timing)
        ]
        reliability["single recordings"] += [] if trust_timing else outcomes
        rows.append([genre + ", `--trust-timing`" * trust_timing, *_summarize(outcomes)])
    rows.append(["all three", *_summarize(reliability["single recordings"])])
    columns = ["voices", "% assigned", "wrong", "% right, with suggestions"]
    publish("roles-single", ["corpus", *columns], rows)
    rows = []
    conditions = {
        "whole consultations": ("consultation", {}),
        "dispatch": ("dispatch", {}),
        "counselling": ("counselling", {}),
        "excerpts": ("consultation", {"is_excerpt": True}),
        "reversed excerpts": ("consultation", {"is_excerpt": True, "is_reversed": True}),
    }
    for design, casts in DESIGNS.items():
        cells = []
        for genre, options in conditions.values():
            outcomes = []
            for (config, held_out), _ in product(folds, range(STUDIES_PER_FOLD)):
                indices = np.resize(rng.permutation(len(held_out[genre])), len(casts))
                outcomes += _simulate_study(
                    casts, [held_out[genre][index] for index in indices], config, rng, **options
                )
            reliability["studies"] += [] if "is_reversed" in options else outcomes
            _, assigned_percent, wrong_count, _ = _summarize(outcomes)
            cells.append(f"{assigned_percent:.0f} % / {wrong_count}")
        rows.append([design, len(outcomes), *cells])
    publish("roles-designs", ["design", "voices", *conditions], rows)
    _plot_reliability(reliability)


def _get_osce_clips() -> Path:
    """Return a set of the first `OSCE_CLIP_SECONDS` of each osce recording."""
    [osce] = sets.get_set_directories("osce")
    directory = sets.get_work_path(osce, "clips")
    if not directory.exists():
        (directory / "audio").mkdir(parents=True)
        (directory / "reference").symlink_to(osce / "reference")
        for path in (osce / "audio").iterdir():
            samples = read_mono([Track(path)])[: OSCE_CLIP_SECONDS * SAMPLE_RATE]
            soundfile.write(directory / "audio" / f"{path.stem}.flac", samples, SAMPLE_RATE)
    return directory


def _list_patient_ids(recordings: Sequence[RecordingInput]) -> list[tuple[str | None, ...]]:
    """Return no IDs, the true IDs, and each way to mistype one: as a new ID, or as another recording's."""
    ids = tuple(OSCE_PATIENTS[recording.key] for recording in recordings)
    mistyped = [(*ids[:index], typo, *ids[index + 1 :]) for index in range(len(ids)) for typo in (*ids, "new")]
    by_pattern = {tuple(map(candidate.index, candidate)): candidate for candidate in (*mistyped, ids)}
    return [(None,) * len(ids), *by_pattern.values()]


def evaluate_osce_subsets() -> Iterator[list[object]]:
    """Evaluate every pair and triple under each set of IDs and each set of true answers, whose order has no effect."""
    directories = {"whole": sets.get_set_directories("osce")[0], f"{OSCE_CLIP_SECONDS} s": _get_osce_clips()}
    for (length, directory), voiceprint in product(directories.items(), identity.VOICEPRINTS):
        all_recordings, roles = identity.load_inputs(directory, identity.get_study(directory, voiceprint))
        counts, max_wrong_probability = Counter(), 0.0
        for subset in (*combinations(all_recordings, 2), *combinations(all_recordings, 3)):
            answers = [SetRole(key := recording.speaker_keys[0], roles[key]) for recording in subset]
            answer_sets = [chosen for count in range(len(subset)) for chosen in combinations(answers, count)]
            for ids, constraints in product(_list_patient_ids(subset), answer_sets):
                recordings = [
                    replace(recording, patient=patient_id) for recording, patient_id in zip(subset, ids, strict=True)
                ]
                result = identify_speakers(recordings, None, UserConstraints(constraints=constraints))
                counts["studies"] += 1
                for key, assignment in result.assignments.items():
                    counts["wrong"] += assignment.role not in ("unknown", roles[key])
                    if assignment.suggested_role not in (None, roles[key]):
                        max_wrong_probability = max(max_wrong_probability, assignment.suggested_probability)
        yield [length, voiceprint, counts["studies"], counts["wrong"], max_wrong_probability]


def main() -> None:
    cross_validate()
    header = ["recordings", "voiceprint", "studies", "wrong roles", "highest probability of a wrong suggestion"]
    publish("roles-osce", header, evaluate_osce_subsets())


if __name__ == "__main__":
    main()
