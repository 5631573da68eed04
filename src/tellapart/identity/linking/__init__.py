"""Speaker linking: clusters speakers into persons by the log-likelihood ratios (LLRs) of their embeddings."""

from tellapart.identity.linking.clustering import compute_link_threshold, link_speakers
from tellapart.identity.linking.config import LinkingConfig
from tellapart.identity.linking.scoring import StudyScorer, find_nearest_neighbors

__all__ = ["LinkingConfig", "StudyScorer", "compute_link_threshold", "find_nearest_neighbors", "link_speakers"]
