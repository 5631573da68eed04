"""The role model: combines the evidence into each speaker's role probabilities."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import exp

import numpy as np

from tellapart.identity.records import RoleBasis, SpeakerKey, UserConstraints
from tellapart.identity.roles import evidence, timing
from tellapart.identity.roles.graph import StudyGraph
from tellapart.identity.roles.inference import FactorGraph, infer_roles
from tellapart.identity.roles.numerics import Doubles, Groups, expit, logit, softmax
from tellapart.records import Role

_FIXED_LLR = 20.0
_ROLE_SIGNS: Mapping[Role | None, int] = {"patient": 1, "other": -1}

FixedRoles = Mapping[SpeakerKey, Role]
SourceLlrs = Mapping[RoleBasis, float]


@dataclass(frozen=True)
class RoleEstimate:
    role: Role
    """The most probable one."""
    probability: float
    llrs: SourceLlrs
    """Each source's evidence for `role`."""


class RoleModel:
    """Holds the evidence of one study, so that it can be evaluated under different fixed roles.

    Arrays have one row for each slot: a participant, or the placeholder (None) for a recording without a doctor.
    """

    def __init__(self, graph: StudyGraph, user_constraints: UserConstraints) -> None:
        self._graph, config = graph, graph.config
        slot_lists = [[*conversation.seconds, None] for conversation in graph.conversations]
        self._keys = keys = [key for slots in slot_lists for key in slots]
        self._recordings = np.repeat(np.arange(len(slot_lists)), list(map(len, slot_lists)))
        self._persons = np.array([graph.persons[key] if key else -1 - index for index, key in enumerate(keys)])
        doctor_llrs = self._broadcast_person_llrs(evidence.score_enrollments(graph, user_constraints.enrollments))
        self._patient_llrs = self._broadcast_person_llrs(
            evidence.score_enrollments(graph, user_constraints.patient_enrollments)
        )
        enrolled = np.maximum(doctor_llrs, self._patient_llrs) >= config.enrollment_match_llr
        manifest = evidence.score_manifest(graph)
        is_named = enrolled | np.array([key in manifest.named_keys for key in keys])
        self._change_factors = np.where(is_named, config.named_role_change_factor, 1)
        self._link_probabilities = np.array([graph.link_probabilities.get(key, 1.0) if key else 1.0 for key in keys])
        self._cooccurrence = self._broadcast_person_llrs(evidence.score_cooccurrence(graph))
        self._person_llrs: dict[RoleBasis, Doubles] = {
            "enrollment": doctor_llrs - self._patient_llrs,
            "manifest": self._broadcast_person_llrs(manifest.person_llrs),
        }
        self._speaker_llrs: dict[RoleBasis, Doubles] = {
            "manifest": np.array([manifest.speaker_llrs.get(key, 0.0) if key else 0.0 for key in keys]),
            "transcript": np.array(
                [graph.get_recording(key).text_llrs.get(key.speaker, 0) if key else 0 for key in keys]
            ),
        }
        parties = [
            frozenset(graph.persons[key] for key in conversation.seconds) for conversation in graph.conversations
        ]
        party_counts = Counter(parties)
        self._repeated_pair_count = sum(len(party) == 2 and count > 1 for party, count in party_counts.items())
        self._timing_priors, weights, excerpt_weights = evidence.list_timing_hypotheses(
            graph, user_constraints.trust_timing
        )
        features = self._collect_timing_features()
        self._timing_logits = features @ weights.T
        # The recordings of one party share its habits, so their evidence is not independent.
        features /= np.sqrt([party_counts[party] for party in parties])[self._recordings, None]
        self._timing_parts = (features @ excerpt_weights.T, features @ (weights - excerpt_weights).T)
        is_uncertain = [
            len(conversation.seconds) > 2 or graph.scorer.is_impure(conversation.recording)
            for conversation in graph.conversations
        ]
        rate = evidence.estimate_genre_probabilities(graph, user_constraints.trust_timing) @ config.timing_outlier_rates
        self._outlier_rates = np.where(is_uncertain, np.maximum(rate, config.impure_timing_outlier_rate), rate)

    def _broadcast_person_llrs(self, person_llrs: Mapping[int, float]) -> Doubles:
        return np.array([person_llrs.get(person, 0.0) for person in self._persons.tolist()])

    def _collect_timing_features(self) -> Doubles:
        """Return the slots' features, scaled so that the difference of a pair's logits is the pair's log odds."""
        conversations, zeros = self._graph.conversations, [0.0] * len(timing.ROLE_FEATURES)
        features = np.array(
            [row for conversation in conversations for row in (*conversation.summary.role_features, zeros)]
        )
        has_stated_opening = np.array(
            [bool(conversation.recording.first_speaker_role) for conversation in conversations]
        )
        features[np.ix_(has_stated_opening[self._recordings], timing.OPENING_FEATURES)] = 0
        partner_counts = np.array([max(1, len(conversation.seconds) - 1) for conversation in conversations])
        return np.asarray(features / (2 * partner_counts[self._recordings, None]))

    def _select_slots(self, fixed_roles: FixedRoles) -> list[int]:
        """Omit fixed companions and second doctors, and the placeholder where two candidates for doctor remain."""
        indices, start = [], 0
        for conversation in self._graph.conversations:
            roles = [fixed_roles.get(key) for key in conversation.seconds]
            candidate_indices = [
                index
                for index, role in enumerate(roles)
                if role in (None, "patient") or (role == "doctor" and index == roles.index(role))
            ]
            if len(candidate_indices) == 1 or (
                candidate_indices and all(roles[index] == "patient" for index in candidate_indices)
            ):
                candidate_indices.append(len(roles))
            indices += [start + index for index in candidate_indices]
            start += len(roles) + 1
        return indices

    def estimate_roles(self, fixed_roles: FixedRoles) -> dict[SpeakerKey, RoleEstimate]:
        """Return an estimate for each participant, given `fixed_roles` as hard constraints."""
        if not (slots := self._select_slots(fixed_roles)):
            return {}
        config, keys = self._graph.config, [self._keys[index] for index in slots]
        recordings = np.unique(self._recordings[slots], return_inverse=True)[1]
        _, first_slots, persons = np.unique(self._persons[slots], return_index=True, return_inverse=True)
        by_recording, slot_counts = Groups(recordings), np.bincount(recordings)[recordings, None]

        def normalize(weights: Doubles) -> Doubles:
            return np.asarray(weights / by_recording.sum_within(weights))

        def add_outliers(likelihoods: Doubles) -> Doubles:
            rates = self._outlier_rates[self._recordings[slots], None]
            return np.asarray((1 - rates) * likelihoods + rates * by_recording.sum_within(likelihoods) / slot_counts)

        # Agreement between the middle of a conversation and its ends is evidence that the ends were recorded.
        middle, ends = (slot_counts * normalize(np.exp(logits[slots])) for logits in self._timing_parts)
        signs = [0 if not key or key not in fixed_roles else 1 if fixed_roles[key] == "doctor" else -1 for key in keys]
        speaker_llrs = {basis: llrs[slots] for basis, llrs in self._speaker_llrs.items()}
        speaker_llrs["elimination"] = _FIXED_LLR * np.array(signs)
        likelihoods = add_outliers(middle * ends) * normalize(np.exp(sum(speaker_llrs.values(), np.zeros(1)))[:, None])
        person_llrs = {basis: llrs[slots] for basis, llrs in self._person_llrs.items()}
        factor_graph = FactorGraph(
            recordings,
            persons,
            self._link_probabilities[slots],
            self._change_factors[slots],
            likelihoods,
            self._timing_priors,
            self._cooccurrence[slots][first_slots],
            sum(person_llrs.values(), np.zeros(1))[first_slots],
            self._repeated_pair_count,
        )
        posterior = infer_roles(factor_graph, config.designs)

        # Each source by itself. The timing's hypotheses are weighted without the graph, so that it can oppose it.
        _, hub_sign, change_rate = posterior.design_probabilities @ np.array(config.designs)
        rates = 0.5 - (0.5 - change_rate * factor_graph.role_change_factors) * factor_graph.link_probabilities
        person_llrs["cooccurrence"] = hub_sign * self._cooccurrence[slots]
        timing_weights = softmax(np.log(self._timing_priors) + np.log(by_recording.sum_rows(likelihoods)).sum(0))
        source_llrs: dict[RoleBasis, Doubles] = {
            "timing": np.log(add_outliers(normalize(np.exp(self._timing_logits[slots]))) @ timing_weights),
            "other_recordings": logit(posterior.recurrence_probabilities),
            **{basis: logit(rates + (1 - 2 * rates) * expit(llrs)) for basis, llrs in person_llrs.items()},
        }
        source_llrs |= {basis: source_llrs.get(basis, 0) + llrs for basis, llrs in speaker_llrs.items()}
        probabilities, estimates = posterior.doctor_probabilities.tolist(), dict[SpeakerKey, RoleEstimate]()
        doctor_probabilities = {key: value for key, value in zip(keys, probabilities, strict=True) if key}
        patient_llrs = self._score_patients(defaultdict(float, doctor_probabilities), fixed_roles)
        doctor_llrs = [dict(zip(source_llrs, row, strict=True)) for row in np.array([*source_llrs.values()]).T.tolist()]
        for start, stop in pairwise([0, *np.cumsum(np.bincount(recordings)).tolist()]):
            part = slice(start, stop)
            estimates.update(self._estimate_recording(keys[part], probabilities[part], doctor_llrs[part], patient_llrs))
        return estimates

    def _score_patients(
        self, doctor_probabilities: Mapping[SpeakerKey, float], fixed_roles: FixedRoles
    ) -> dict[SpeakerKey, dict[RoleBasis, float]]:
        """Return each source's LLR for a participant who is not the doctor being the patient, not a companion."""
        graph, llrs = self._graph, defaultdict[SpeakerKey, dict[RoleBasis, float]](dict)
        person_llrs = evidence.score_companions(graph, doctor_probabilities)
        fixed_signs: dict[int, set[int]] = defaultdict(set)
        for key, role in fixed_roles.items():
            fixed_signs[graph.persons[key]].add(_ROLE_SIGNS.get(role, 0))
        person_llrs |= {
            person: sum(signs) * graph.config.companion_llr for person, signs in fixed_signs.items() if sum(signs)
        }
        recurrence_llrs = logit(
            0.5 + self._link_probabilities * (expit(self._broadcast_person_llrs(person_llrs)) - 0.5)
        ).tolist()
        for slot_key, recurrence, enrollment in zip(
            self._keys, recurrence_llrs, self._patient_llrs.tolist(), strict=True
        ):
            if slot_key:
                fixed = _FIXED_LLR * (fixed_roles.get(slot_key) == "patient")
                llrs[slot_key] = {"other_recordings": recurrence, "enrollment": enrollment, "elimination": fixed}
        for conversation in graph.conversations:
            for key, role, llr in evidence.list_stated_roles(conversation, graph):
                llrs[key]["manifest"] = 2 * llr * _ROLE_SIGNS.get(role, 0)
        return llrs

    def _estimate_recording(
        self,
        keys: Sequence[SpeakerKey | None],
        doctor_probabilities: Sequence[float],
        doctor_llrs: Sequence[SourceLlrs],
        patient_llrs: Mapping[SpeakerKey, SourceLlrs],
    ) -> Iterator[tuple[SpeakerKey, RoleEstimate]]:
        """Given which slot is the doctor, one of the other participants is the patient and the rest are companions."""
        config, participants = self._graph.config, [key for key in keys if key]
        seconds = self._graph.conversations_by_key[participants[0].recording].seconds
        exponent, max_seconds = config.speech_share_weight * (len(participants) > 2), max(seconds.values())
        weights = {
            key: exp(sum(patient_llrs[key].values())) * (seconds[key] / max_seconds) ** exponent for key in participants
        }
        totals = [sum(weights[key] for key in participants if key != doctor_key) for doctor_key in keys]
        factors = [
            p / (total + config.absent_patient_odds) for p, total in zip(doctor_probabilities, totals, strict=True)
        ]
        ranking = sorted(range(len(keys)), key=doctor_probabilities.__getitem__, reverse=True)
        for index, key in enumerate(participants):
            patient = weights[key] * sum(factors[:index] + factors[index + 1 :])
            probabilities: dict[Role, float] = {"doctor": doctor_probabilities[index], "patient": patient}
            probabilities["other"] = 1 - sum(probabilities.values())
            role = max(probabilities, key=probabilities.__getitem__)
            rival, sign = ranking[ranking[0] == index], 1 if role == "doctor" else -1
            llrs = {basis: sign * (llr - doctor_llrs[rival][basis]) for basis, llr in doctor_llrs[index].items()}
            if role != "doctor" and (
                companions := [other for other in participants if other not in (key, keys[rival])]
            ):
                companion_llrs = patient_llrs[max(companions, key=weights.__getitem__)]
                for basis, llr in patient_llrs[key].items():
                    if abs(difference := llr - companion_llrs.get(basis, 0)) >= config.reported_llr:
                        llrs[basis] = _ROLE_SIGNS[role] * difference
            yield key, RoleEstimate(role, probabilities[role], llrs)
