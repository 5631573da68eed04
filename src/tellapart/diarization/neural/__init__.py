"""The default diarizer: powerset segmentation, agglomerative clustering and target-speaker activity refinement."""

from tellapart.diarization.neural.pipeline import NeuralDiarizer

__all__ = ["NeuralDiarizer"]
