"""Decisions from the role model: assigned roles, suggestions, their evidence, and the review items about roles."""

from collections import Counter
from collections.abc import Iterator, Mapping
from math import floor

import numpy as np

from tellapart.diarization import WarningCode
from tellapart.identity.partition import collect_fixed_roles
from tellapart.identity.records import (
    BASIS_DESCRIPTIONS,
    AcceptRole,
    ReviewItem,
    RoleBasis,
    SpeakerAssignment,
    SpeakerKey,
    UserConstraints,
)
from tellapart.identity.review_items import ROLE_QUESTION, create_review_item
from tellapart.identity.roles.graph import StudyGraph
from tellapart.identity.roles.model import FixedRoles, RoleEstimate, RoleModel
from tellapart.records import Role

_MAX_SIMULATED_ANSWER_COUNT = 8
_SIMULATION_BUDGET = 500  # recordings times simulated answers
_SEVERITY_RANGE = (0.55, 0.89)
_MINOR_SEVERITY = 0.1


class RoleAssigner:
    """Assigns the roles of one study. The `person_id` of its assignments is 0, for the caller to fill in."""

    def __init__(self, graph: StudyGraph, user_constraints: UserConstraints) -> None:
        self._graph, self._trust_timing = graph, user_constraints.trust_timing
        self._keys = [key for conversation in graph.conversations for key in conversation.recording.speaker_keys]
        fixed = {
            SpeakerKey(conversation.recording.key, speaker): SpeakerAssignment(0, *retained, basis="retained")
            for conversation in graph.conversations
            for speaker, retained in conversation.recording.retained_roles.items()
        }
        for key, (role, basis) in collect_fixed_roles(user_constraints.constraints).items():
            fixed[key] = SpeakerAssignment(0, role, float(role != "unknown"), BASIS_DESCRIPTIONS[basis], basis=basis)
        self._fixed = {key: fixed[key] for key in self._keys if key in fixed}
        self._accepted = {
            constraint.speaker_key: constraint.role
            for constraint in user_constraints.constraints
            if isinstance(constraint, AcceptRole)
        }
        self._model = RoleModel(graph, user_constraints) if self._keys else None

    def assign_roles(self, answers: FixedRoles | None = None) -> dict[SpeakerKey, SpeakerAssignment]:
        """Return each speaker's role. `answers` are further fixed roles, to see what they would determine."""
        fixed = {key: SpeakerAssignment(0, role, 1.0, "") for key, role in (answers or {}).items()} | self._fixed
        roles = {key: assignment.role for key, assignment in fixed.items()}
        estimates = self._model.estimate_roles(roles) if self._model else {}
        return {key: fixed.get(key) or self._decide(key, estimates, roles) for key in self._keys}

    def _decide(
        self, key: SpeakerKey, estimates: Mapping[SpeakerKey, RoleEstimate], fixed_roles: FixedRoles
    ) -> SpeakerAssignment:
        config = self._graph.config
        participant = self._graph.conversations_by_key[key.recording].fragments.get(key, key)
        estimate = estimates.get(participant) or RoleEstimate("other", 0.5, {})
        ranked = sorted(estimate.llrs.items(), key=lambda item: -abs(item[1]))
        supporting = [basis for basis, llr in ranked if llr >= config.reported_llr]
        opposing = [basis for basis, llr in ranked if llr <= -config.reported_llr]
        warning = self._find_diarization_risk(key, estimate, fixed_roles)
        probability = estimate.probability * (config.uncertain_speaker_reliability if warning else 1)
        clauses = [
            f"{preposition} {estimate.role}: {', '.join(BASIS_DESCRIPTIONS[basis] for basis in bases)}"
            for preposition, bases in (("for", supporting), ("against", opposing))
            if bases
        ]
        evidence = "; ".join([warning, *clauses] if warning else clauses) or "no clear evidence"
        is_trusted = self._trust_timing and estimate.llrs.get("timing", 0) >= config.trusted_timing_llr
        threshold = config.trusted_timing_confidence if is_trusted else config.min_confidence
        reported = (
            min(floor(100 * probability + 1e-6), 99) / 100
        )  # rounding up would show a withheld role at the threshold
        if probability >= threshold and all(llr > -config.opposing_llr for _, llr in ranked):
            basis: RoleBasis = supporting[0] if supporting else "other_recordings"
            return SpeakerAssignment(0, estimate.role, reported, evidence, basis=basis)
        if self._accepted.get(key) == estimate.role and participant == key:
            evidence = f"{BASIS_DESCRIPTIONS['accepted']}; {evidence}"
            return SpeakerAssignment(0, estimate.role, reported, evidence, basis="accepted")
        return SpeakerAssignment(0, "unknown", 0.0, evidence, estimate.role, reported)

    def _find_diarization_risk(self, key: SpeakerKey, estimate: RoleEstimate, fixed_roles: FixedRoles) -> str | None:
        """Return why the speaker may not be exactly one person of its recording, or None."""
        graph, config, scorer = self._graph, self._graph.config, self._graph.scorer
        conversation = graph.conversations_by_key[key.recording]
        if scorer.is_multi_speaker(key):
            return "may be two people"
        if key in conversation.fragments:
            return "sounds like another voice of this recording" if key in scorer.embeddings else "too little speech"
        recording, partners = conversation.recording, graph.get_partners(key)
        if recording.role:
            return None
        if fixed_roles.keys().isdisjoint(partners):
            if (recording.diarization.impurity or 0) >= config.max_assigned_impurity_percent:
                return "may be two people"
            if key in graph.confusable_keys:
                return "may be confused with another voice of this recording"
        is_unexpected = graph.monologue_ratio < config.min_monologue_ratio
        if is_unexpected and recording.has_warning(WarningCode.SINGLE_SPEAKER):
            return "the only voice, which may be two people"
        if len(graph.persons.get_members(key)) > 1:
            return None
        owners = {
            other: owner
            for other, owner in conversation.fragments.items()
            if other in scorer.embeddings and scorer.score_within_recording(owner, other) < config.split_pair_llr
        }
        if key in owners.values():
            return "resembles another voice of this recording, which may have this role"
        has_rival = any(scorer.get_seconds(other) > config.distinct_speaker_seconds for other in owners)
        if estimate.role == "patient" and has_rival and fixed_roles.keys().isdisjoint(owners):
            return "a voice that resembles the doctor's may be the patient"
        if estimate.role == "patient" and len(recording.speaker_keys) == 2 and scorer.is_impure(recording):
            return "may include a companion's speech"
        is_distinct = conversation.seconds[key] > config.distinct_speaker_seconds and all(
            scorer.score_within_recording(key, partner) < config.distinct_speaker_llr for partner in partners
        )
        if estimate.role == "other" and not is_distinct and fixed_roles.keys().isdisjoint(partners):
            return "may be part of another voice of this recording"
        return None

    def create_review_items(self, assignments: Mapping[SpeakerKey, SpeakerAssignment]) -> Iterator[ReviewItem]:
        """Yield one item for each recording with an unknown role, unless confirming earlier items would name it."""
        graph = self._graph
        open_keys = [key for key in self._keys if assignments[key].role == "unknown" and key not in self._fixed]
        open_counts, remaining = Counter(graph.persons[key] for key in open_keys), dict.fromkeys(open_keys)
        keys_by_recording: dict[str, list[SpeakerKey]] = {}
        for key in open_keys:
            keys_by_recording.setdefault(key.recording, []).append(key)

        def get_priority(keys: list[SpeakerKey]) -> tuple[int, float]:
            probability = max(assignments[key].suggested_probability or 0 for key in keys)
            return sum(open_counts[graph.persons[key]] for key in keys), -probability

        answers: dict[SpeakerKey, Role] = {}
        simulation_count = min(_MAX_SIMULATED_ANSWER_COUNT, _SIMULATION_BUDGET // max(1, len(graph.conversations)))
        for keys in sorted(keys_by_recording.values(), key=get_priority, reverse=True):
            if not (keys := [key for key in keys if key in remaining]):
                continue
            conversation = graph.conversations_by_key[keys[0].recording]
            key = max(
                keys, key=lambda key: (assignments[key].suggested_role == "doctor", conversation.seconds.get(key, 0))
            )
            assignment, resolved_keys = assignments[key], keys
            if assignment.suggested_role and len(answers) < simulation_count and len(remaining) > len(keys):
                answers[key] = assignment.suggested_role
                simulated = self.assign_roles(answers)
                resolved_keys = [other for other in remaining if other in keys or simulated[other].role != "unknown"]
            for resolved_key in resolved_keys:
                del remaining[resolved_key]
            other_keys = [other for other in conversation.recording.speaker_keys if other != key]
            reason = f"{assignment.label} has no role ({assignment.evidence})"
            severity = float(np.interp(len(resolved_keys), (0, len(open_keys)), _SEVERITY_RANGE))
            if key in conversation.fragments and key not in graph.scorer.embeddings:
                severity = _MINOR_SEVERITY
            yield create_review_item(
                "role",
                (key, *other_keys),
                ROLE_QUESTION,
                reason,
                severity,
                assignment.suggested_role,
                len(resolved_keys),
            )
