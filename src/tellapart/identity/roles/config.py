"""Priors and thresholds of the role model. The fitted timing weights are in weights/timing.json.

LLRs are natural log-likelihood ratios.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from tellapart.identity.roles.timing import TimingModel, load_timing_model


class StudyDesign(NamedTuple):
    prior: float
    hub_sign: int
    """1 if the persons who meet the most others are doctors, -1 if they are patients, 0 if neither."""
    role_change_rate: float
    """Probability that a person has the other role than usual in one recording."""


@dataclass(frozen=True)
class RoleConfig:
    timing_model: TimingModel = field(default_factory=load_timing_model)

    # Decision
    min_confidence: float = 0.97
    trusted_timing_confidence: float = 0.9
    trusted_timing_llr: float = 1.5
    """With `trust_timing`, timing this clear lowers `min_confidence` to `trusted_timing_confidence`."""
    opposing_llr: float = 2.5
    """Evidence from one source against a role, from which the role is not assigned."""
    reported_llr: float = 0.5
    """Weaker evidence is omitted from the evidence text."""

    # Study-level priors
    designs: tuple[StudyDesign, ...] = (
        StudyDesign(0.53, 1, 0.005),  # a clinic
        StudyDesign(0.04, 1, 0.08),  # a clinic whose staff are also patients
        StudyDesign(0.05, -1, 0.005),  # few patients, each seen by many raters
        StudyDesign(0.03, 0, 0.005),  # fixed roles, with equally many partners on both sides
        StudyDesign(0.10, 0, 0.25),  # a teaching clinic
        StudyDesign(0.25, 0, 0.5),  # role play
    )
    reversed_timing_prior: float = 0.005
    """Probability that the study's timing is the opposite of its genre's."""
    single_pair_reversed_prior: float = 0.06
    """Added for a study of one pair, whose habits may be unusual. Divided by the cubed number of distinct pairs."""
    uninformative_timing_prior: float = 0.005
    min_genre_probability: float = 0.02
    coverage_seconds: tuple[float, float] = (60, 480)
    whole_recording_prior: tuple[float, float] = (0.4, 0.85)
    """At the two `coverage_seconds`. The remainder is divided equally between openings and excerpts."""

    # Reliability of the sources
    timing_outlier_rates: tuple[float, float, float] = (0.004, 0.004, 0.14)
    """Probability that a recording's timing is independent of its roles, for each of `timing.GENRES`.

    Fitted, with a scale, to the cross-validated log odds of whole conversations by maximum likelihood; at least 0.004.
    """
    impure_timing_outlier_rate: float = 0.1
    """For a recording whose turns are uncertain, or that has more than two participants."""
    manifest_error_rate: float = 0.1
    """Probability of each mistyped name or ID."""
    manifest_misuse_rate: float = 0.02
    """Lower bound on the probability of any number of errors, as when IDs denote cases and not persons."""
    stated_role_llr: float = 7.0
    """For the manifest's `role`."""
    first_speaker_llr: float = 4.6
    unclear_opening_llr: float = 2.2
    min_opening_seconds: float = 0.8
    """A shorter or overlapped first turn may be noise, so the manifest's `first speaker` counts for less."""
    enrollment_presence_prior: float = 0.3
    """Probability that a given person of the enrolled role is the enrolled person."""
    enrollment_error_rate: float = 0.003
    enrollment_match_llr: float = 3.5
    """From which an enrollment identifies a person."""
    named_role_change_factor: float = 0.1
    """On the role change rate of a person whom an enrollment or the manifest identifies."""
    max_cooccurrence_llr: float = 3.0
    max_group_cooccurrence_llr: float = 1.0
    """For a person who is never alone with a partner, and may be an interpreter."""
    companion_llr: float = 4.6
    """For keeping the role of patient or of companion that a person has in other recordings."""
    absent_patient_odds: float = 0.004
    """Of none of the doctor's partners being the patient."""
    speech_share_weight: float = 0.5
    """Of the log speech duration, in choosing the patient among the doctor's partners. A parent may talk more."""

    # Tentative links
    min_tentative_probability: float = 0.5
    min_tentative_cluster_probability: float = 0.99
    """For merging two persons who both recur."""
    max_partner_count: int = 64

    # Diarization errors
    min_participant_seconds: float = 4.0
    """A shorter speaker without an embedding is not counted as a participant."""
    dominant_speech_ratio: float = 0.75
    """Of a recording's speech, for the speaker to whom the manifest's `role` applies."""
    split_pair_llr: float = 8.0
    """Same-speaker LLR from which the only two speakers of a recording are taken for one."""
    split_speaker_llr: float = 3.0
    """The same, among three or more speakers, after a split warning, or against a recurring partner's recordings."""
    max_assigned_impurity_percent: float = 20.0
    distinct_speaker_llr: float = -1.0
    distinct_speaker_seconds: float = 15.0
    """An unlinked third speaker is assigned `other` only below that LLR, and with this much speech."""
    min_monologue_ratio: float = 0.2
    """Of a study's recordings. Below it, a recording with one speaker is more likely a diarization error."""
    uncertain_speaker_reliability: float = 0.7
    """Factor on the probability of a speaker that may be a diarization error."""
