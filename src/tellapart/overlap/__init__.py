"""Overlapped speech: dominant speaker detection, source separation, and allocation of overlap to speakers."""

from tellapart.overlap.allocation import OverlapAllocation, allocate_overlap, plan_cuts
from tellapart.overlap.verification import WEIGHTS_PATH
from tellapart.speech_models import separator, speaker_encoder

MODEL_PATHS = (*separator.MODEL_PATHS, speaker_encoder.MODEL_PATH, WEIGHTS_PATH)
"""The files that determine the output of `dominant` and `separate`."""

__all__ = ["MODEL_PATHS", "OverlapAllocation", "allocate_overlap", "plan_cuts"]
