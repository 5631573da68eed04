"""Speaker embeddings: extraction and scoring."""

from tellapart.embeddings.factory import create_extractor, extract_enrollment_embedding
from tellapart.embeddings.records import EmbeddingExtractor, SpeakerEmbedding

__all__ = ["EmbeddingExtractor", "SpeakerEmbedding", "create_extractor", "extract_enrollment_embedding"]
