"""Conversion of the refiner's probabilities to turns, unsure intervals and warnings."""

from itertools import compress

import numpy as np

from tellapart import timeline
from tellapart.diarization import WarningCode
from tellapart.diarization.neural.clustering import ClusteringResult
from tellapart.diarization.neural.config import NeuralConfig
from tellapart.diarization.neural.frontend import FrameFeatures
from tellapart.diarization.neural.refinement import RefinerInput
from tellapart.records import Diarization, Floats
from tellapart.speech_models.segmentation import FRAME_RATE
from tellapart.timeline import Mask, Spans


def _convert_to_spans(mask: Mask, seconds: float) -> Spans:
    return timeline.intersect(timeline.mask_to_spans(mask, FRAME_RATE), [(0, seconds)])


def _find_speech_candidates(features: FrameFeatures, config: NeuralConfig) -> Mask:
    """Return the frames near speech according to the segmentation model, which was trained on more noise types."""
    is_speech = features.count_posteriors[:, 0] < 1 - config.min_segmentation_speech_probability
    spans = timeline.dilate(_convert_to_spans(is_speech, features.seconds), config.segmentation_collar_seconds)
    return timeline.spans_to_mask(spans, len(is_speech), FRAME_RATE)


def _binarize_activity(target: Floats, interference: Floats, config: NeuralConfig) -> Mask:
    """Decide the number of active speakers in each frame, then activate that many in order of `target` probability."""
    ranks = np.argsort(np.argsort(-target, axis=0), axis=0)
    top_target, top_interference = target.max(0), (interference * (ranks == 0)).sum(0)
    is_speech = np.maximum(target.sum(0), top_target + (1 - top_target) * top_interference) > config.speech_threshold
    is_second = (ranks == 1) & (top_target * top_interference > config.overlap_threshold)
    return np.asarray(is_speech & ((ranks == 0) | is_second | (target > config.speaker_threshold)))


def _smooth_activity(is_active: Mask, seconds: float, config: NeuralConfig) -> Spans:
    spans = timeline.union(_convert_to_spans(is_active, seconds), max_gap=config.max_gap_seconds)
    return timeline.filter_by_duration(spans, config.min_turn_seconds)


def _estimate_impurity(leakage: Floats, separability: float, clusters: ClusteringResult, config: NeuralConfig) -> float:
    """Return the expected percentage of other speakers in the frames that are not marked unsure."""
    confusion = config.impurity_per_separability * max(0, config.min_speaker_separability - separability)
    return 100 * (float(leakage.sum()) / max(1, len(leakage)) + clusters.expected_merge_error + confusion)


def build_diarization(
    probabilities: Floats, refiner_input: RefinerInput, clusters: ClusteringResult, config: NeuralConfig
) -> Diarization:
    """`probabilities` is the output of `refine_activity`."""
    features, interference = refiner_input.features, probabilities[..., 1]
    is_active = _binarize_activity(probabilities[..., 0], interference, config)
    is_active &= _find_speech_candidates(features, config)
    spans = [_smooth_activity(mask, features.seconds, config) for mask in is_active]
    unreported = timeline.union(*compress(spans, ~clusters.is_speaker))
    spans = sorted(filter(len, compress(spans, clusters.is_speaker)), key=lambda speaker_spans: speaker_spans[0, 0])

    is_alone = is_active & (is_active.sum(0) == 1)
    excluded = timeline.union(
        timeline.dilate(clusters.uncertain, config.max_gap_seconds), unreported, clusters.background
    )
    is_uncertain = timeline.spans_to_mask(excluded, is_alone.shape[1], FRAME_RATE)
    is_uncertain |= (is_alone & (interference > config.interference_threshold)).any(0)
    unsure = timeline.union(_convert_to_spans(is_uncertain, features.seconds), max_gap=config.min_turn_seconds)

    leakage = interference[is_alone & ~is_uncertain]
    impurity = _estimate_impurity(leakage, refiner_input.min_separability, clusters, config)
    warnings = {
        WarningCode.HIGH_IMPURITY: impurity > config.impurity_warning_percent,
        WarningCode.SPLIT_SPEAKER: clusters.split_probability > config.split_warning_probability,
        WarningCode.EXTRA_SPEAKER: len(unreported) > 0
        or timeline.sum_durations(clusters.uncertain) > config.uncertain_warning_seconds,
        WarningCode.BACKGROUND_SPEECH: timeline.sum_durations(clusters.background) > config.background_warning_seconds,
        WarningCode.SINGLE_SPEAKER: len(spans) == 1 and clusters.max_speaker_count > 1,
    }
    return Diarization(
        Diarization.build_turns({str(number): speaker_spans for number, speaker_spans in enumerate(spans, 1)}),
        features.seconds,
        unsure=timeline.to_tuples(unsure),
        impurity=round(impurity, 1),
        doubts=tuple(code.message for code, applies in warnings.items() if applies),
    )
