"""Simulated conversations with exact references, for training the diarizer.

The channel, the background and each speaker's phonation may change within a conversation, while the labels do not.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import count

import numpy as np
from numpy.random import Generator

from tellapart import timeline
from tellapart.features.pitch import estimate_pitch
from tellapart.records import SAMPLE_RATE, Diarization, Floats
from tellapart.timeline import Spans
from training import corpus, sound_events, voice_effects
from training.acoustics import AcousticCondition
from training.sound_events import normalize_level
from training.turn_taking import sample_turns

_MAX_GAP_SECONDS = 0.25
_FADE_SAMPLES = SAMPLE_RATE // 50
_MIN_SPEAKER_SECONDS = 4


@dataclass(frozen=True, eq=False)
class Conversation:
    samples: Floats
    reference: Diarization

    def iter_blocks(self) -> Iterator[Floats]:
        yield self.samples


@dataclass(frozen=True)
class _Voice:
    speaker: str
    seconds: float
    log_f0: float
    is_held_out: bool


@cache
def load_voices() -> list[_Voice]:
    """Return the held-out speakers, and the training speakers of the corpora with long or spontaneous speech."""
    voices = []
    for speaker in corpus.list_speakers():
        if corpus.is_held_out(speaker) or speaker.startswith(("ls", "so", "hv")):
            speech = np.concatenate([np.zeros(0, np.float32), *corpus.load_phrases(speaker)])
            f0_hz = estimate_pitch(speech[: 4 * SAMPLE_RATE])
            if len(speech) > _MIN_SPEAKER_SECONDS * SAMPLE_RATE and f0_hz.any():
                log_f0 = float(np.log(np.median(f0_hz[f0_hz > 0])))
                voices.append(_Voice(speaker, len(speech) / SAMPLE_RATE, log_f0, corpus.is_held_out(speaker)))
    return voices


def _select_speakers(durations: list[float], rng: Generator) -> list[str]:
    """Choose a speaker with enough speech for each of `durations`: mostly held out, and often of similar pitch."""
    is_held_out, pitch_tolerance = rng.random() < 0.8, rng.choice([0.1, 0.2, 10])
    prefix = rng.choice(["ls", "so", "cv", ""] if is_held_out else ["ls", "so", "hv", ""], p=[0.35, 0.15, 0.3, 0.2])
    candidates = [v for v in load_voices() if v.is_held_out == is_held_out and v.speaker.startswith(prefix)]
    selected: list[_Voice] = []
    for duration in durations:
        weights = np.minimum(1, np.array([voice.seconds for voice in candidates]) / duration) ** 2
        if selected:
            weights /= (
                1 + (np.array([voice.log_f0 - selected[0].log_f0 for voice in candidates]) / pitch_tolerance) ** 4
            )
        selected.append(candidates.pop(rng.choice(len(candidates), p=weights / weights.sum())))
    return [voice.speaker for voice in selected]


def _sample_interval(seconds: float, rng: Generator) -> Spans:
    """Return one or two intervals that cover part of a recording."""
    interval_count = rng.choice([1, 1, 1, 2])
    starts = rng.uniform(-0.15, 0.85, interval_count) * seconds
    ends = starts + rng.uniform(0.2, 0.6, interval_count) * seconds / interval_count
    return timeline.intersect(np.column_stack([starts, ends]), [(0, seconds)])


def _build_gate(spans: Spans, sample_count: int) -> Floats:
    return timeline.spans_to_mask(spans, sample_count, SAMPLE_RATE).astype(np.float32)


def _iterate_phrases(speaker: str, rng: Generator) -> Iterator[Floats]:
    phrases, speed = corpus.load_phrases(speaker), rng.uniform(0.9, 1.12)
    for index in count(rng.integers(len(phrases))):
        yield corpus.change_speed(phrases[index % len(phrases)], speed * rng.lognormal(0, 0.01))


def _render_speech(speaker: str, spans: Spans, sample_count: int, rng: Generator) -> tuple[Floats, Spans]:
    """Fill `spans` with the phrases of `speaker`, at varying vocal effort. Return the track and its speech spans."""
    track, speech_spans, remainder = np.zeros(sample_count, np.float32), [], np.zeros(0, np.float32)
    phrases, mean_pause, gain_std_db = (
        _iterate_phrases(speaker, rng),
        rng.choice([0, 0, 0.2, 0.4, 0.7]),
        rng.uniform(0, 4),
    )
    effort_std = rng.choice([0, 0, 0.25, 0.5])
    is_raised = _build_gate(_sample_interval(sample_count / SAMPLE_RATE, rng), sample_count) * (rng.random() < 0.08)
    for start, end in timeline.seconds_to_index(spans, SAMPLE_RATE):
        gain = 10 ** (rng.normal(0, gain_std_db) / 20)
        while end - start > SAMPLE_RATE // 8:
            remainder = remainder if len(remainder) > SAMPLE_RATE // 3 else next(phrases)
            phrase, remainder = remainder[: end - start], remainder[end - start :]
            if abs(effort := rng.normal(is_raised[start], effort_std)) > 0.1:
                phrase = voice_effects.change_vocal_effort(phrase, effort, rng)[: end - start]
            fade = np.minimum(1, np.minimum(np.arange(len(phrase)), np.arange(len(phrase))[::-1]) / _FADE_SAMPLES)
            track[start : start + len(phrase)] = phrase * gain * fade
            speech_spans.append((start / SAMPLE_RATE, (start + len(phrase)) / SAMPLE_RATE))
            start += len(phrase) + int(rng.exponential(mean_pause) * SAMPLE_RATE)
    return track, timeline.union(speech_spans, max_gap=_MAX_GAP_SECONDS)


def _apply_whisper(track: Floats, speech_spans: Spans, rng: Generator) -> None:
    """Replace all turns, or those in one interval, by whispered or breathy speech, in place."""
    interval = speech_spans if rng.random() < 0.25 else _sample_interval(len(track) / SAMPLE_RATE, rng)
    voicing, gain, highpass_hz = rng.choice([0, 0, 0, 0.5]), rng.uniform(0.25, 1), rng.uniform(50, 800)
    for start, end in timeline.seconds_to_index(timeline.select_overlapping(speech_spans, interval), SAMPLE_RATE):
        whisper = voice_effects.convert_to_whisper(track[start:end], rng, highpass_hz)
        track[start:end] = voicing * track[start:end] + (1 - voicing) * gain * whisper


def _render_pause_noise(speaker: str, speech_spans: Spans, sample_count: int, rng: Generator) -> Floats:
    """Return the sound around a speaker's turns: the pauses of their own recording, and breaths."""
    sessions = corpus.load_sessions(speaker)
    pauses = np.concatenate([s[_build_gate(corpus.detect_speech(s), len(s)) == 0] for s in sessions])
    track = np.resize(pauses, sample_count)
    track *= min(10 ** rng.uniform(-0.3, 0.7), corpus.SPEECH_RMS / 8 / (track.std() + 1e-9))
    level_db = rng.uniform(-34, -16)
    for onset in timeline.seconds_to_index(speech_spans[rng.random(len(speech_spans)) < 0.5, 0], SAMPLE_RATE):
        breath, end = voice_effects.synthesize_breath(rng), onset - rng.integers(SAMPLE_RATE // 10)
        if end > len(breath):
            track[end - len(breath) : end] += normalize_level(breath, rng.normal(level_db, 3))
    margins = np.column_stack([-rng.uniform(0.1, 0.9, len(speech_spans)), rng.uniform(0, 0.7, len(speech_spans))])
    return track * _build_gate(timeline.subtract(speech_spans + margins, speech_spans), sample_count)


def _apply_position(track: Floats, speech_spans: Spans, condition: AcousticCondition, rng: Generator) -> Floats:
    """Apply one speaker's channel. A quarter of the speakers move once, or turn away for some short turns."""
    if rng.random() > 0.25:
        return condition.apply_channel(track, rng)
    is_short = rng.random(len(speech_spans)) * np.diff(speech_spans)[:, 0] < 0.4
    moved = track * _build_gate(
        speech_spans[rng.integers(len(speech_spans)) :] if rng.random() < 0.5 else speech_spans[is_short], len(track)
    )
    return condition.apply_channel(track - moved, rng) + condition.apply_channel(moved, rng) * rng.uniform(0.4, 1.2)


def _apply_noise_gate(track: Floats, speech_spans: Spans, rng: Generator) -> Floats:
    """Imitate one side of a video call, which has its own noise and transmits only around its speech."""
    noise = AcousticCondition(None, rng.uniform(18, 55), None, 0).generate_noise(len(track), rng)
    margins = np.column_stack([-rng.uniform(0.02, 1, len(speech_spans)), rng.uniform(0.05, 1.5, len(speech_spans))])
    return (track + noise) * _build_gate(speech_spans + margins, len(track))


def _render_speaker(
    speaker: str, spans: Spans, sample_count: int, condition: AcousticCondition, is_call: bool, rng: Generator
) -> tuple[Floats, Spans]:
    track, speech_spans = _render_speech(speaker, spans, sample_count, rng)
    if not len(speech_spans):
        return track, speech_spans
    if rng.random() < 0.08:
        _apply_whisper(track, speech_spans, rng)
    if rng.random() < 0.5:
        track += _render_pause_noise(speaker, speech_spans, sample_count, rng)
    track = _apply_position(track, speech_spans, condition, rng)
    track = _apply_noise_gate(track, speech_spans, rng) if is_call else track
    gain_db = rng.uniform(-22, -8) if condition.snr_db > 28 and rng.random() < 0.12 else rng.uniform(-7, 3)
    return track * np.float32(10 ** (gain_db / 20)), speech_spans


def _fill_break(sample_count: int, speaker: str, rng: Generator) -> Floats:
    """Return the sound during a break in the conversation."""
    kind = rng.choice(["hold", "vocal", "other", "vowel"], p=[0.5, 0.22, 0.14, 0.14])
    if kind == "hold":
        return sound_events.generate_hold_audio(sample_count, rng)
    if kind == "vowel":
        speech = max(corpus.load_phrases(speaker), key=len)
        return voice_effects.synthesize_sustained_vowel(speech, sample_count / SAMPLE_RATE, rng)
    clips = [sound_events.sample_recorded_event(kind == "vocal", rng) for _ in range(2)]
    return np.resize(np.concatenate([normalize_level(clip, 0) for clip in clips]), sample_count)


def _render_events(speakers: list[str], speech: Spans, breaks: Spans, sample_count: int, rng: Generator) -> Floats:
    """Return a track of foreground non-speech sounds."""
    track = np.zeros(sample_count, np.float32)

    def add_event(samples: Floats, start: int, level_db: float) -> None:
        samples = normalize_level(samples, level_db)[: sample_count - start]
        track[start : start + len(samples)] += samples

    for start, end in timeline.seconds_to_index(breaks, SAMPLE_RATE):
        samples = _fill_break(end - start, speakers[0], rng)
        add_event(samples, start, rng.uniform(-12, 4))
    if rng.random() < 0.12:
        for start in rng.integers(sample_count, size=rng.integers(1, 4)):
            add_event(sound_events.sample_recorded_event(True, rng), start, rng.uniform(-8, 4))
    if rng.random() < 0.25:
        gaps = timeline.filter_by_duration(timeline.subtract([(0, sample_count / SAMPLE_RATE)], speech), 1)
        for start in timeline.seconds_to_index(rng.permutation(gaps[:, 0])[:3], SAMPLE_RATE):
            laughter = voice_effects.synthesize_laughter(max(corpus.load_phrases(rng.choice(speakers)), key=len), rng)
            add_event(laughter, start, rng.uniform(-8, 4))
    if rng.random() < 0.3:
        track += sound_events.generate_rustles(sample_count, rng)
    return track


def _apply_channel_changes(mixture: Floats, speakers: list[str], rng: Generator) -> Floats:
    """Add intermittent noise or a television, or change the microphone, for part of the recording."""
    seconds, sample_count = len(mixture) / SAMPLE_RATE, len(mixture)
    if rng.random() < 0.2:
        noise = AcousticCondition(None, rng.uniform(2, 20), None, 0).generate_noise(sample_count, rng)
        mixture = mixture + noise * _build_gate(_sample_interval(seconds, rng), sample_count)
    if rng.random() < 0.13:
        presenter = rng.choice([v.speaker for v in load_voices() if v.is_held_out and v.speaker not in speakers])
        television = normalize_level(
            sound_events.generate_television(sample_count, presenter, rng), rng.uniform(-24, -11)
        )
        interval = _sample_interval(seconds, rng) if rng.random() < 0.75 else np.array([[0, seconds]])
        mixture = mixture + television * _build_gate(interval, sample_count)
    if rng.random() < 0.15:
        passband_hz = rng.uniform(30, 450), np.exp(rng.uniform(np.log(2500), np.log(12_000)))
        microphone = replace(AcousticCondition.sample(rng), passband_hz=passband_hz, equalizer_db=rng.uniform(2, 7))
        start = int(rng.uniform(0.2, 0.8) * sample_count)
        mixture[start:] = microphone.apply_channel(mixture[start:], rng) * 10 ** (rng.uniform(-9, 4) / 20)
    return mixture


def simulate_conversation(seconds: float, rng: Generator) -> Conversation:
    """Return a random conversation of `seconds`."""
    script, condition = Diarization(tuple(sample_turns(seconds, rng)), seconds), AcousticCondition.sample(rng)
    is_call = condition.room_index is None and rng.random() < 0.35
    condition = replace(condition, snr_db=rng.uniform(50, 80) if is_call else condition.snr_db)
    break_start = rng.uniform(0, 0.7) * seconds
    breaks = timeline.union([(break_start, break_start + rng.uniform(0.08, 0.3) * seconds)] * (rng.random() < 0.25))
    scripted = [timeline.subtract(script.spans(label), timeline.dilate(breaks, 0.2)) for label in script.speakers]
    speakers = _select_speakers([timeline.sum_durations(spans) + 1 for spans in scripted] or [1], rng)
    mixture, speech_spans = np.zeros(round(seconds * SAMPLE_RATE), np.float32), {}
    for speaker, spans in zip(speakers, scripted, strict=False):
        track, speech_spans[speaker] = _render_speaker(speaker, spans, len(mixture), condition, is_call, rng)
        mixture += track
    events = _render_events(speakers, timeline.union(*speech_spans.values()), breaks, len(mixture), rng)
    mixture += condition.apply_channel(events, rng) if events.any() else 0
    samples = condition.add_noise_and_codec(_apply_channel_changes(mixture, speakers, rng), rng)
    return Conversation(samples.astype(np.float32), Diarization(Diarization.build_turns(speech_spans), seconds))
