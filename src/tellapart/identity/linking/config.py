"""Parameters of speaker linking. Scores, thresholds and margins are natural log-likelihood ratios (LLRs)."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LinkingConfig:
    # Scoring
    full_weight_seconds: float = 15.0
    """Speech duration from which an embedding has full weight in its person's mean."""
    min_weight: float = 0.01
    max_impurity_percent: float = 10.0
    """Diarization impurity from which a recording may contain an undetected speaker."""
    max_linked_impurity_percent: float = 20.0
    """From which no speaker of a recording is linked, because each embedding may mix two persons."""
    nontarget_percentile: float = 60.0
    """Of the within-recording scores, above 0 only where scores run high. The lower half may be cross-sex pairs."""

    # Link threshold
    min_person_count: int = 50
    """Allows for the growth of a study, because links are never revoked."""
    cluster_margin_llr: float = 0.25
    singleton_margin_llr: float = 3.0
    """For two single speakers, who may be similar by chance. It decays to `cluster_margin_llr` as a cluster grows."""
    min_candidate_count: int = 7
    """Lower bound on the number of persons that a cluster of any size could be."""
    min_threshold_llr: float = 5.0
    max_initial_threshold_llr: float = 4.5
    """Cap on the threshold during the first clustering pass."""

    # Clustering
    min_speech_seconds: float = 3.0
    """Shorter speech is mostly backchannels, whose embeddings carry little speaker information."""
    sufficient_speech_seconds: float = 12.0
    short_speech_margin_llr: float = 2.0
    """Added to the threshold at `min_speech_seconds`, falling linearly to 0 at `sufficient_speech_seconds`."""
    ambiguity_margin_llr: float = 3.0
    """By which the best match must exceed a match with a different person."""
    low_cohesion_margin_llr: float = 2.0
    """Added to the threshold where the between-cluster score is far below the within-cluster scores."""
    outlier_margin_ratio: float = 0.2
    """Of the amount by which a speaker's score is below its cluster's median, added to the threshold."""
    established_margin_llr: float = 3.0
    """Replaces `low_cohesion_margin_llr` between two established persons, whose false merge costs many links."""
    established_recording_count: int = 2
    recurring_recording_count: int = 3
    """Recordings from which a person counts as recurring."""
    min_new_person_weight: int = 30
    """The prior weight, in recordings, that an unlinked person is new rather than another person of the study."""
    neighbor_count: int = 6

    # Review items
    weak_link_llr: float = -2.0
    """Score against the rest of its person below which a speaker's link is listed for review."""
    manifest_conflict_margin_llr: float = 4.0
    """How far below the scorer's rejection threshold a link made by the manifest is listed for review."""
