"""Posterior role probabilities, by loopy belief propagation under each study-level hypothesis.

Each person has a hidden usual role. Each recording is a factor over its slots, exactly one of which is the doctor.
A hypothesis pairs a timing model with a study design, and is weighted by the Bethe approximation of its evidence.
Each connected component is solved twice, with its best-connected person clamped to either role (Weller and Jebara
2014), because belief propagation alone would settle on one of two mirror-image solutions.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tellapart.identity.roles.config import StudyDesign
from tellapart.identity.roles.numerics import Doubles, Groups, expit, log_expit, softmax
from tellapart.records import Indices

_CLAMP_LOGIT = 1e6
_SEED_ITERATION_COUNT = 6
_MAX_ITERATION_COUNT = 40
_PRUNING_INTERVAL = 4
_PRUNING_LOG_RATIO = 25.0
_TOLERANCE = 0.01
_STEP_SIZE = 0.7


@dataclass(frozen=True)
class FactorGraph:
    """S slots, P persons and T timing hypotheses. Every recording has at least two slots, which are adjacent."""

    slot_recordings: Indices
    slot_persons: Indices
    link_probabilities: Doubles
    """(S,): that the slot belongs to its person."""
    role_change_factors: Doubles
    """(S,): multiplies the design's role change rate."""
    likelihoods: Doubles
    """(S, T): of the recording's own evidence, if this slot is its doctor."""
    timing_priors: Doubles
    cooccurrence_llrs: Doubles
    """(P,): multiplied by the design's `hub_sign`."""
    person_llrs: Doubles
    repeated_pair_count: int


@dataclass(frozen=True)
class Posterior:
    doctor_probabilities: Doubles
    """(S,)"""
    recurrence_probabilities: Doubles
    """(S,): that the slot is the doctor, from its person's other recordings alone."""
    design_probabilities: Doubles


def _label_components(graph: FactorGraph) -> Indices:
    """Return each person's connected component, by propagating the lowest person index through the recordings."""
    labels, starts = np.arange(len(graph.person_llrs)), np.flatnonzero(np.diff(graph.slot_recordings, prepend=-1))
    while True:
        lowest = np.minimum.reduceat(labels[graph.slot_persons], starts)[graph.slot_recordings]
        if np.array_equal(lowest, labels[graph.slot_persons]):
            return np.unique(labels, return_inverse=True)[1]
        np.minimum.at(labels, graph.slot_persons, lowest)
        labels = labels[labels]


def infer_roles(graph: FactorGraph, designs: Sequence[StudyDesign]) -> Posterior:
    """Return the marginals, averaged over all hypotheses. Arrays have the shape (slots or persons, hypotheses * 2)."""
    slot_count, persons = len(graph.slot_persons), graph.slot_persons
    person_components, recording_sizes = _label_components(graph), np.bincount(graph.slot_recordings)
    by_person, by_recording, by_component = map(Groups, (persons, graph.slot_recordings, person_components))
    by_degree = np.argsort(-np.bincount(persons), kind="stable")
    anchors = by_degree[np.unique(person_components[by_degree], return_index=True)[1]]

    def compute_role_probabilities(logits: Doubles, rates: Doubles) -> Doubles:
        return np.asarray(rates + (1 - 2 * rates) * expit(logits))

    def update_messages(cavities: Doubles, rates: Doubles, likelihoods: Doubles) -> tuple[Doubles, Doubles, Doubles]:
        probabilities = compute_role_probabilities(cavities, rates)
        weights = likelihoods * probabilities / (1 - probabilities)
        sibling_weights = by_recording.sum_within(weights) - weights
        shift = rates * (sibling_weights - likelihoods)
        return np.log((likelihoods + shift) / (sibling_weights - shift)), weights, probabilities

    # Spread each anchor's role through its component, as the starting point.
    logits, messages = np.zeros((len(person_components), 1)), np.zeros((slot_count, 1))
    logits[anchors] = _CLAMP_LOGIT
    for _ in range(_SEED_ITERATION_COUNT):
        cavities = (logits + by_person.sum_rows(messages))[persons] - messages
        messages = update_messages(cavities, np.full_like(messages, 0.01), np.ones_like(messages))[0]

    design_priors, hub_signs, change_rates = np.array(designs).T
    grid = np.meshgrid(range(len(graph.timing_priors)), range(len(designs)), (1, -1), indexing="ij")
    timing_indices, design_indices, clamp_signs = (axis.ravel() for axis in grid)
    cooccurrence, person_llrs = graph.cooccurrence_llrs[:, None] * hub_signs, graph.person_llrs[:, None]
    # A pair's second recording would otherwise count as evidence that roles are fixed.
    same_role_rates = 2 * change_rates * (1 - change_rates)
    design_log_weights = (
        np.log(design_priors)
        + np.logaddexp(*(log_expit(sign * cooccurrence) + log_expit(sign * person_llrs) for sign in (1, -1))).sum(0)
        - graph.repeated_pair_count * np.log(same_role_rates**2 + (1 - same_role_rates) ** 2)
    )
    log_priors = np.log(graph.timing_priors)[timing_indices] + design_log_weights[design_indices]
    rates = 0.5 - (0.5 - graph.role_change_factors[:, None] * change_rates) * graph.link_probabilities[:, None]
    rates, likelihoods = rates[:, design_indices], graph.likelihoods[:, timing_indices]
    logits = (cooccurrence + person_llrs)[:, design_indices]
    clamp_log_priors = log_expit(clamp_signs * logits[anchors])
    logits[anchors] = clamp_signs * _CLAMP_LOGIT
    messages = messages * clamp_signs
    for iteration in range(1, _MAX_ITERATION_COUNT + 1):
        cavities = (logits + by_person.sum_rows(messages))[persons] - messages
        updated, weights, probabilities = update_messages(cavities, rates, likelihoods)
        changes = updated - messages
        if iteration % _PRUNING_INTERVAL:
            messages += _STEP_SIZE * changes
            continue
        totals, recording_sums = logits + by_person.sum_rows(messages), by_recording.sum_within(weights)
        slot_terms = np.log1p(-probabilities) + np.log(recording_sums) / recording_sizes[graph.slot_recordings, None]
        slot_terms -= log_expit(-cavities) - log_expit(-totals)[persons]
        log_evidence = by_component.sum_rows(by_person.sum_rows(slot_terms) + log_expit(-logits) - log_expit(-totals))
        log_evidence = (log_evidence + clamp_log_priors).reshape(len(anchors), -1, 2)
        log_posteriors = log_priors[::2] + np.logaddexp.reduce(log_evidence, 2).sum(0)
        column_weights = softmax(log_evidence) * softmax(log_posteriors)[:, None]
        slot_weights = column_weights.reshape(len(anchors), -1)[person_components[persons]]
        if iteration == _MAX_ITERATION_COUNT or (np.abs(changes) * slot_weights).sum(1).max() < _TOLERANCE:
            break
        keep_mask = np.repeat(log_posteriors > log_posteriors.max() - _PRUNING_LOG_RATIO, 2)
        messages, logits, rates, likelihoods, clamp_log_priors, log_priors, design_indices = (
            array[..., keep_mask]
            for array in (updated, logits, rates, likelihoods, clamp_log_priors, log_priors, design_indices)
        )
    recurrence_probabilities = compute_role_probabilities(by_person.sum_within(messages) - messages, rates)
    return Posterior(
        (slot_weights * weights / recording_sums).sum(1),
        (slot_weights * recurrence_probabilities).sum(1),
        np.bincount(design_indices[::2], softmax(log_posteriors), len(designs)).astype(np.float64),
    )
