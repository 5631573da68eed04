"""The tunable values of the classic method."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ClassicConfig:
    """Similarities are cosines between i-vectors, and were set for the built-in model."""

    # Voice activity detection (section 4.2)
    vad_aggressiveness: int = 2  # 0 to 3; 3 misses soft speech in rooms
    vad_dynamic_range_db: float = 35  # below the loud frames; the detector takes quieter breaths for speech
    vad_padding_seconds: float = 0.05
    max_gap_seconds: float = 0.2
    min_speech_seconds: float = 0.15

    # Change detection (section 4.3)
    window_seconds: float = 2.0  # of speech on each side of a boundary
    minimum_search_seconds: float = 1.0
    change_threshold: float = 0.6  # permissive: clustering undoes a false change, but not a missed one

    # Clustering (section 4.5)
    default_speaker_count: int = 2  # the paper's K
    min_segment_seconds: float = 1.0  # shorter segments are often breaths, which would form a cluster
    same_speaker_similarity: float = 0.7  # above it, two clusters are almost always one speaker
    split_speaker_similarity: float = 0.6  # above it, they usually are
    distinct_speaker_similarity: float = 0.4  # below it, they seldom are
    min_extra_speaker_seconds: float = 8.0  # with less speech, an i-vector is dissimilar to all others by chance
    min_relative_spectral_flux: float = 0.8  # a cluster with less is breath or handling noise

    # Resegmentation (section 4.6)
    resegmentation_iterations: int = 2
    covariance_shrinkage: float = 0.5  # a short recording has few more windows than dimensions
    max_window_log_odds: float = 4.0  # so that a cough cannot create a turn
    change_penalty: float = 6.0  # log odds
    pause_change_penalty: float = 2.0
    boundary_margin_seconds: float = 0.1  # marked unsure, as undetected overlap is likeliest at speaker changes


DEFAULT_CONFIG = ClassicConfig()
