"""The sources of role evidence. Each is a pure function that returns natural log-likelihood ratios (LLRs).

A speaker-level LLR is for being the doctor of that recording. A person-level LLR is for usually being a doctor.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from math import log
from typing import NamedTuple

import numpy as np

from tellapart import timeline
from tellapart.embeddings import SpeakerEmbedding
from tellapart.identity.records import RecordingInput, SpeakerKey
from tellapart.identity.roles import timing
from tellapart.identity.roles.config import RoleConfig
from tellapart.identity.roles.graph import MAX_LLR, Conversation, StudyGraph
from tellapart.identity.roles.numerics import Doubles, log_expit, softmax
from tellapart.records import Role

_ONE_PARTNER = 1.5  # expected counts up to this round to 1
_MANIFEST_COLUMNS: Mapping[int, Callable[[RecordingInput], str | None]] = {
    1: lambda recording: recording.doctor,
    -1: lambda recording: recording.patient,
}
"""By the sign of the LLR for the role that the column names."""


def _count_distinct_pairs(graph: StudyGraph) -> float:
    """Return the expected number of different pairs of persons among the study's first conversations."""
    dialogues = [list(conversation.seconds)[:2] for conversation in graph.conversations]
    pairs = [pair for pair in dialogues if len(pair) == 2][: graph.config.max_partner_count]
    same = graph.compare_persons([key for pair in pairs for key in pair])
    same_pair = np.maximum(same[::2, ::2] * same[1::2, 1::2], same[::2, 1::2] * same[1::2, ::2])
    return max(1.0, float((1 / same_pair.sum(1)).sum()))


def estimate_genre_probabilities(graph: StudyGraph, trust_timing: bool) -> Doubles:
    """Return the probability of each of `timing.GENRES`, from features that ignore the roles."""
    if trust_timing:
        return np.asarray(np.eye(len(timing.GENRES))[0])
    features = np.array([conversation.summary.genre_features for conversation in graph.conversations])
    weights = np.array([graph.config.timing_model.genre_weights[genre] for genre in timing.GENRES])
    logits = features[features.any(1)] @ weights.T
    # The recordings of a study resemble each other, so n of them count as sqrt(n) observations.
    return softmax(log_expit(logits).sum(0) / np.sqrt(max(1, len(logits))))


def list_timing_hypotheses(graph: StudyGraph, trust_timing: bool) -> tuple[Doubles, Doubles, Doubles]:
    """Return each hypothesis on the study's timing: prior (H,), weights (H, F) and its genre's excerpt weights (H, F).

    A hypothesis is a genre, a coverage and a sign.
    """
    config, model = graph.config, graph.config.timing_model
    genre_priors, sign_priors = estimate_genre_probabilities(graph, trust_timing), {1: 1.0}
    if not trust_timing:
        genre_priors = np.maximum(genre_priors, config.min_genre_probability)
        reversed_prior = config.single_pair_reversed_prior / _count_distinct_pairs(graph) ** 3
        sign_priors |= {-1: config.reversed_timing_prior + reversed_prior, 0: config.uninformative_timing_prior}
    seconds = np.median([conversation.recording.diarization.seconds for conversation in graph.conversations])
    whole_prior = np.interp(np.log1p(seconds), np.log1p(config.coverage_seconds), config.whole_recording_prior)
    hypotheses = [
        (
            genre_prior * sign_prior * (whole_prior if coverage == "whole" else (1 - whole_prior) / 2),
            sign * np.array(model.role_weights[f"{genre}/{coverage}"]),
            sign * np.array(model.role_weights[f"{genre}/excerpt"]),
        )
        for genre, genre_prior in zip(timing.GENRES, genre_priors, strict=True)
        for coverage in timing.COVERAGES
        for sign, sign_prior in sign_priors.items()
        if genre_prior and sign
    ]
    if 0 in sign_priors:
        hypotheses.append((sign_priors[0], zeros := np.zeros(len(timing.ROLE_FEATURES)), zeros))
    priors, weights, excerpt_weights = map(np.array, zip(*hypotheses, strict=True))
    return priors, weights, excerpt_weights


def score_cooccurrence(graph: StudyGraph) -> dict[int, float]:
    """Return each person's mean log ratio of its number of partners to its partners' numbers of partners."""
    config, log_degrees, llrs = graph.config, dict[SpeakerKey, float](), {}
    for keys in graph.members.values():
        log_degree = log(max(1, graph.count_distinct_partners(keys)))
        # An uncertain link must not count twice: for the speaker's usual role, and against its partner's.
        is_linked = [graph.link_probabilities.get(key, 1) >= config.min_confidence for key in keys]
        log_degrees |= {key: log_degree * flag for key, flag in zip(keys, is_linked, strict=True)}
    for person, keys in graph.members.items():
        partner_lists = {key: partners for key in keys if (partners := graph.get_partners(key))}
        ratios = [
            log_degrees[key] - max(log_degrees[other] for other in others) for key, others in partner_lists.items()
        ]
        is_ever_alone = any(len(partners) == 1 for partners in partner_lists.values())
        limit = config.max_cooccurrence_llr if is_ever_alone else config.max_group_cooccurrence_llr
        llrs[person] = max(-config.max_cooccurrence_llr, min(limit, sum(ratios) / max(1, len(ratios))))
    return llrs


class ManifestEvidence(NamedTuple):
    person_llrs: dict[int, float]
    speaker_llrs: dict[SpeakerKey, float]
    named_keys: set[SpeakerKey]
    """Speakers whose person keeps one name or ID while the partners change, and so keeps that column's role."""


def score_manifest(graph: StudyGraph) -> ManifestEvidence:
    """Score the stated roles and the names: a person has one value in its role's column, and one per partner else."""
    config, evidence = graph.config, ManifestEvidence(defaultdict(float), defaultdict(float), set())
    constant_keys: list[tuple[int, SpeakerKey]] = []
    for conversation in graph.conversations:
        for key, role, llr in list_stated_roles(conversation, graph):
            evidence.speaker_llrs[key] += llr if role == "doctor" else -llr
    for (person, keys), (sign, get_value) in product(graph.members.items(), _MANIFEST_COLUMNS.items()):
        if len(values := {key: value for key in keys if (value := get_value(graph.get_recording(key)))}) < 2:
            continue
        usual_value = Counter(values.values()).most_common(1)[0][0]
        usual_keys = [key for key, value in values.items() if value == usual_value]
        if (
            2 * len(usual_keys) > len(values)
            and (partner_count := graph.count_distinct_partners(usual_keys)) > _ONE_PARTNER
        ):
            value_count = 1
            constant_keys += [(sign, key) for key in usual_keys]
            for key in values.keys() - usual_keys:
                evidence.speaker_llrs[key] += sign * log(config.manifest_error_rate)
        else:
            value_count, partner_count = len(set(values.values())), graph.count_distinct_partners(list(values))
        error_counts = np.maximum([value_count - 1, partner_count - value_count], 0)
        with_role, without_role = np.maximum(config.manifest_error_rate**error_counts, config.manifest_misuse_rate)
        evidence.person_llrs[person] += sign * log(with_role / without_role)
    min_llr = -log(config.manifest_error_rate * config.manifest_misuse_rate) / 2  # more than one typo could cause
    evidence.named_keys.update(
        key for sign, key in constant_keys if sign * evidence.person_llrs[graph.persons[key]] > min_llr
    )
    return evidence


def list_stated_roles(conversation: Conversation, graph: StudyGraph) -> Iterator[tuple[SpeakerKey, Role, float]]:
    """Yield the participants whose role the manifest states, with the LLR of that statement."""
    recording, seconds, config = conversation.recording, conversation.seconds, graph.config
    merged_keys = {owner for key, owner in conversation.fragments.items() if key in graph.scorer.embeddings}
    for index, key in enumerate(seconds):
        if recording.role and seconds[key] >= config.dominant_speech_ratio * sum(seconds.values()):
            yield key, recording.role, config.stated_role_llr
        elif recording.first_speaker_role and index == 0 and key not in merged_keys:
            llr = config.first_speaker_llr if _has_clear_opening(conversation, config) else config.unclear_opening_llr
            yield key, recording.first_speaker_role, llr


def _has_clear_opening(conversation: Conversation, config: RoleConfig) -> bool:
    """Return whether the first participant speaks for a while, and stops, before any other starts."""
    first, *others = (conversation.summary.spans(key.speaker) for key in conversation.seconds)
    next_start = min((spans[0, 0] for spans in others), default=np.inf)
    opening = first[first[:, 0] < next_start]
    return bool(timeline.sum_durations(opening) >= config.min_opening_seconds and opening[-1, 1] <= next_start)


def score_enrollments(graph: StudyGraph, enrollments: Sequence[tuple[str, SpeakerEmbedding]]) -> dict[int, float]:
    """Return each person's LLR for usually having the role of `enrollments`."""
    embeddings_by_name = defaultdict(list)
    for name, embedding in enrollments:
        embeddings_by_name[name].append(embedding)
    if not embeddings_by_name or not graph.scorer.embeddings:
        return {}
    factors = graph.scorer.compute_group_factors(list(graph.members.values()))
    rows = np.array(
        [graph.scorer.compute_enrollment_factors(embeddings).left[0] for embeddings in embeddings_by_name.values()]
    )
    mean_ratios = np.exp(np.minimum(factors.right @ rows.T, MAX_LLR)).mean(1)
    prior, error_rate = graph.config.enrollment_presence_prior, graph.config.enrollment_error_rate
    llrs = np.log1p(prior * mean_ratios) - np.log1p(prior * error_rate * mean_ratios)
    return dict(zip(graph.members, llrs.tolist(), strict=True))


def score_companions(graph: StudyGraph, doctor_probabilities: Mapping[SpeakerKey, float]) -> dict[int, float]:
    """Return each person's LLR for being the patient, and not a companion, when present beside a doctor.

    A patient is alone with a doctor in some recording. An interpreter never is, and accompanies different persons.
    """
    llrs = {}
    for person, keys in graph.members.items():
        partner_lists = [graph.get_partners(key) for key in keys]
        private = [
            doctor_probabilities[partners[0]] * graph.link_probabilities.get(key, 1)
            for key, partners in zip(keys, partner_lists, strict=True)
            if len(partners) == 1
        ]
        if private:
            llrs[person] = min(graph.config.companion_llr, -log(max(1 - max(private), 1e-9)))
        else:
            llrs[person] = -min(2, max(0, graph.count_distinct_partners(keys) - 1)) * graph.config.companion_llr / 2
    return llrs
