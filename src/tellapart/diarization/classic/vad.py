"""Voice activity detection (section 4.2).

WebRTC's detector is the one that the paper describes: adaptive Gaussian mixtures for speech and non-speech
(equation 1) in six bands from 80 Hz to 4 kHz, and a likelihood ratio test for each frame.
"""

import numpy as np
import webrtcvad

from tellapart import timeline
from tellapart.audio.streams import rechunk_blocks
from tellapart.diarization.classic.config import ClassicConfig
from tellapart.records import SAMPLE_RATE, AudioStream, Floats
from tellapart.timeline import Spans

_FRAME_SAMPLES = 480  # 30 ms, the detector's maximum
_TARGET_RMS = 0.1  # the level of loud frames that the detector's initial mixtures expect
_MIN_ACTIVE_FRAMES = 30
_MIN_RMS_OVER_NOISE = 2.0  # frames within 6 dB of the noise floor are stationary noise


def _estimate_speech_rms(frame_rms: Floats) -> float:
    """Return the RMS of the loud frames, or 0 if nothing rises above the noise floor."""
    if len(frame_rms) < _MIN_ACTIVE_FRAMES:
        return 0.0
    active_rms = frame_rms[frame_rms > _MIN_RMS_OVER_NOISE * np.percentile(frame_rms, 5)]
    return float(np.percentile(active_rms, 90)) if len(active_rms) >= _MIN_ACTIVE_FRAMES else 0.0


def detect_speech(audio: AudioStream, frame_rms: Floats, config: ClassicConfig) -> Spans:
    """Return the speech intervals. `frame_rms` normalises the gain, so the result does not depend on it."""
    speech_rms, detector = _estimate_speech_rms(frame_rms), webrtcvad.Vad(config.vad_aggressiveness)
    if not speech_rms:
        return timeline.union()
    decisions: list[bool] = []
    for block in rechunk_blocks(audio.iter_blocks(), 256 * _FRAME_SAMPLES):
        pcm = (np.clip(block * np.float32(_TARGET_RMS / speech_rms), -1, 1) * 32767).astype(np.int16)
        frames = pcm[: len(pcm) // _FRAME_SAMPLES * _FRAME_SAMPLES].reshape(-1, _FRAME_SAMPLES)
        decisions += [detector.is_speech(frame.tobytes(), SAMPLE_RATE) for frame in frames]
    audible = timeline.mask_to_spans(frame_rms > 10 ** (-config.vad_dynamic_range_db / 20) * speech_rms)
    detected = timeline.mask_to_spans(np.array(decisions, bool), SAMPLE_RATE / _FRAME_SAMPLES)
    speech = timeline.intersect(detected, timeline.dilate(audible, config.vad_padding_seconds))
    speech = timeline.union(speech, max_gap=config.max_gap_seconds)
    return timeline.filter_by_duration(speech, config.min_speech_seconds)
