"""The decision parameters of the neural diarizer.

Constants that define the input features of a trained model stay beside those features: changing one needs retraining.
"""

from dataclasses import dataclass

from tellapart.records import Floats


@dataclass(frozen=True)
class NeuralConfig:
    # Clustering
    seed_count: int = 10
    initial_cluster_count: int = 16
    min_cluster_seconds: float = 1.5
    """A shorter cluster is more often a cough or a laugh than a speaker."""
    nuisance_suppression: float = 0.3
    """The weight of a merged pair's between-cluster scatter in the update of the whitening."""
    small_cluster_seconds: float = 15.0
    small_cluster_fraction: float = 0.8
    """A cluster is small if it is below both `small_cluster_seconds` and this fraction of the largest cluster."""
    merge_thresholds: tuple[float, float] = (0.07, 0.35)
    """The same-speaker probability that merges a pair: if one cluster has half the small size; if neither is small."""
    many_cluster_thresholds: tuple[float, float] = (0.07, 0.55)
    """The same among more than four clusters, where one more speaker is less surprising."""
    last_pair_thresholds: tuple[float, float] = (0.78, 0.96)
    """The same for a pair with over `last_pair_fraction` of the speech. Most consultations have two speakers."""
    last_pair_fraction: float = 0.93
    last_pair_cosine_range: tuple[float, float] = (0.5, 0.65)
    """The last pair's threshold falls to its lower value as its normalized cosine rises through this range."""
    cooccurrence_range: tuple[float, float] = (0.45, 0.6)
    """Among two or three clusters, the threshold falls to its lower value as co-occurrence falls through this range."""
    whisper_voicing_difference: float = 0.15
    whisper_threshold: float = 0.005
    """Among three clusters, the threshold of a pair that rarely co-occurs and differs this much in voicing."""
    confident_probability: float = 0.7
    """Pairs above this probability are merged in order of distance."""
    uncertain_probability: float = 0.5
    """A small cluster merged below this probability is marked unsure."""
    verification_range: tuple[float, float] = (0.02, 0.96)
    """A speaker embedding rescores the pairs when the highest same-speaker probability is within this range."""
    min_verified_size: float = 0.75
    """For CAM++, as a fraction of the small size."""
    min_verified_seconds: float = 5.0
    max_verified_clusters: int = 7
    """Both for the built-in embedder, which embeds every cluster."""
    max_verified_pairs: int = 8
    background_threshold: float = 0.7
    min_third_speaker_seconds: float = 4.0
    """A shorter third cluster is not reported as a speaker, and its speech is in no turn."""

    # Post-processing
    speech_threshold: float = 0.25
    overlap_threshold: float = 0.3
    speaker_threshold: float = 0.7
    """A speaker above this probability is active regardless of rank."""
    min_segmentation_speech_probability: float = 0.1
    segmentation_collar_seconds: float = 0.5
    """Speech must be this close to a frame above `min_segmentation_speech_probability`."""
    max_gap_seconds: float = 0.2
    min_turn_seconds: float = 0.1
    interference_threshold: float = 0.2
    """A frame with a higher probability of another speaker is marked unsure."""

    # The second pass for a faint speaker
    faint_speaker_gap_db: float = 15.0
    audible_snr_db: float = 6.0
    unexplained_sound_fraction: float = 0.03
    """The audible sound outside the turns, relative to the speech, above which the second pass runs."""

    # Warnings
    min_speaker_separability: float = 0.68
    impurity_per_separability: float = 0.3
    """The impurity added per unit of separability below `min_speaker_separability`."""
    impurity_warning_percent: float = 6.5
    split_warning_probability: float = 0.2
    uncertain_warning_seconds: float = 2.0
    background_warning_seconds: float = 5.0

    def compute_relative_sizes(self, seconds: Floats) -> Floats:
        """Return each cluster's duration in units of the duration below which it counts as small."""
        return seconds / min(self.small_cluster_seconds, self.small_cluster_fraction * float(seconds.max()))
