"""Remove crying, laughter and screams from speech segments, by their F0 far above the speaker's own."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tellapart import timeline
from tellapart.features.pitch import HOP_SAMPLES, estimate_periodicity
from tellapart.measures.records import Segment
from tellapart.records import SAMPLE_RATE, Floats
from tellapart.timeline import FRAME_RATE

MIN_SEGMENT_SECONDS = 0.25

_FRAME_STRIDE = 3
_MIN_PERIODICITY = 0.55
# In a low voice without its fundamental, as on a telephone, the ringing of F1 looks like a weakly periodic high F0.
_MIN_FORMANT_HZ = 250.0
_MIN_FORMANT_BAND_PERIODICITY = 0.8
_F0_FACTOR = 1.9  # times the speaker's median F0, which is beyond emphatic speech
_CRY_F0_HZ = 380.0  # replaces that limit for high voices, down to `_MIN_F0_FACTOR`
_MIN_F0_FACTOR = 1.6
_MAX_GAP_SECONDS = 0.3  # between the voiced bursts of a laugh
_MIN_HIGH_SECONDS = 0.25  # within one event; less is a pitch accent or a tracking error
_MARGIN_SECONDS = 0.2
# A whole segment is removed if this share of its voiced frames is near the limit: much of a cry is aperiodic.
_MAX_HIGH_SHARE = 0.4
_SEGMENT_LIMIT_FACTOR = 0.88
_MIN_HIGH_FRAME_COUNT = 4


def _track_f0(samples: Floats, frame_stride: int) -> Floats:
    f0_hz, periodicity = estimate_periodicity(samples, np.arange(0, len(samples) // HOP_SAMPLES, frame_stride))
    min_periodicity = np.where(f0_hz > _MIN_FORMANT_HZ, _MIN_FORMANT_BAND_PERIODICITY, _MIN_PERIODICITY)
    return np.asarray(f0_hz * (periodicity > min_periodicity))


def estimate_f0_limit(segments: Sequence[Segment]) -> float:
    """Return the F0 in Hz above which the voice in `segments` is not speaking."""
    f0_hz = np.concatenate([np.zeros(0), *(_track_f0(segment.samples, 3 * _FRAME_STRIDE) for segment in segments)])
    if not f0_hz.any():
        return np.inf
    median_hz = np.median(f0_hz[f0_hz > 0])
    return float(np.clip(_CRY_F0_HZ, _MIN_F0_FACTOR * median_hz, _F0_FACTOR * median_hz))


def remove_vocalizations(segments: Iterable[Segment], f0_limit_hz: float) -> Iterator[Segment]:
    """Yield the parts of `segments` outside the events that exceed `f0_limit_hz`."""
    for segment in segments:
        f0_hz = _track_f0(segment.samples, _FRAME_STRIDE)
        high_count = np.count_nonzero(f0_hz > _SEGMENT_LIMIT_FACTOR * f0_limit_hz)
        if high_count >= max(_MIN_HIGH_FRAME_COUNT, _MAX_HIGH_SHARE * np.count_nonzero(f0_hz)):
            continue
        high = timeline.mask_to_spans(f0_hz > f0_limit_hz, FRAME_RATE / _FRAME_STRIDE)
        if timeline.sum_durations(high) < _MIN_HIGH_SECONDS:
            yield segment
            continue
        candidates = timeline.union(high, max_gap=_MAX_GAP_SECONDS)
        events = [span for span in candidates if timeline.sum_durations(np.clip(high, *span)) >= _MIN_HIGH_SECONDS]
        speech_spans = timeline.subtract(
            (0, len(segment.samples) / SAMPLE_RATE), timeline.dilate(events, _MARGIN_SECONDS)
        )
        for start, end in timeline.seconds_to_index(
            timeline.filter_by_duration(speech_spans, MIN_SEGMENT_SECONDS), SAMPLE_RATE
        ):
            yield Segment(segment.start + int(start) / SAMPLE_RATE, segment.samples[start:end])
