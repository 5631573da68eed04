"""Detection of a speaker whom the segmentation model misses, as it does from about 20 dB below the other speaker."""

import numpy as np

from tellapart import timeline
from tellapart.diarization.neural.config import NeuralConfig
from tellapart.diarization.neural.frontend import DB_PER_LEVEL_UNIT, FrameFeatures
from tellapart.records import Diarization
from tellapart.speech_models.segmentation import FRAME_RATE

_REVERBERATION_SECONDS = 0.3
_LEVEL_PERCENTILE = 90


def may_miss_faint_speaker(features: FrameFeatures, diarization: Diarization, config: NeuralConfig) -> bool:
    """Return whether the second speaker is absent or faint, while there is much sound outside the turns."""
    if not 1 <= len(diarization.speakers) <= 2:
        return False
    levels_db = DB_PER_LEVEL_UNIT * features.band_levels[:: timeline.FRAME_RATE // FRAME_RATE]
    spans = [diarization.spans(speaker) for speaker in diarization.speakers]
    speaker_levels_db = [
        np.percentile(levels_db[timeline.spans_to_mask(rows, len(levels_db), FRAME_RATE)].mean(1), _LEVEL_PERCENTILE)
        for rows in spans
    ]
    if len(spans) == 2 and np.ptp(speaker_levels_db) < config.faint_speaker_gap_db:
        return False
    speech = timeline.dilate(timeline.union(*spans), _REVERBERATION_SECONDS)
    is_audible = (levels_db - DB_PER_LEVEL_UNIT * features.local_noise_floor).mean(1) > config.audible_snr_db
    seconds = (is_audible & ~timeline.spans_to_mask(speech, len(levels_db), FRAME_RATE)).sum() / FRAME_RATE
    return bool(seconds > config.unexplained_sound_fraction * timeline.sum_durations(speech))
