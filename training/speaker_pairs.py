"""Gu and Stern's experiment: mixtures of two simultaneous sentences, their reference labels, and the metrics."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from tellapart import timeline
from tellapart.audio.mixdown import read_mono
from tellapart.overlap.frames import NO_SPEAKER, FrameLabels, compute_windowed_power
from tellapart.records import SAMPLE_RATE, Floats, Track
from training import corpus

SEX_PAIRINGS = ("MM", "FF", "MF", "FM")
SNRS_DB = (5, 10, 15)

_MIN_POWER_RATIO = 10 ** (2 / 10)  # between the sources, for a frame to be scored
_SILENCE_POWER_RATIO = 10 ** (-30 / 10)  # relative to the mixture's mean power
_TOLERANCE_FRAMES = 5


@dataclass(frozen=True, eq=False)
class SpeakerPair:
    """Two sources (2, samples), the louder first."""

    sources: Floats
    sexes: str = ""

    @property
    def mixture(self) -> Floats:
        return self.sources.sum(0)

    @property
    def is_same_sex(self) -> bool:
        return len(set(self.sexes)) == 1

    def scale_to_snr(self, snr_db: float) -> "SpeakerPair":
        gains = corpus.SPEECH_RMS * np.array([1, 10 ** (-snr_db / 20)]) / self.sources.std(1)
        return SpeakerPair(self.sources * gains[:, None].astype(np.float32), self.sexes)

    @cached_property
    def reference_labels(self) -> FrameLabels:
        """The dominant source of each frame, or `NO_SPEAKER` in unscored frames."""
        first, second, mixture = map(compute_windowed_power, (*self.sources, self.mixture))
        is_unambiguous = np.maximum(first, second) > _MIN_POWER_RATIO * np.minimum(first, second)
        return np.where(is_unambiguous & (mixture > _SILENCE_POWER_RATIO * mixture.mean()), second > first, NO_SPEAKER)


@cache
def _list_readers(split: str) -> dict[str, list[str]]:
    """Return the LibriSpeech speaker IDs of `split`, by sex."""
    with (corpus.get_data_directory() / "voices/index.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == split and row["speaker"].startswith("ls")]
    return {sex: sorted({row["speaker"] for row in rows if row["sex"] == sex}) for sex in "MF"}


@cache
def _load_reader(split: str, speaker_id: str) -> tuple[Floats, np.ndarray]:
    """Return all of a reader's samples, and the indices at which phrases start."""
    paths = sorted((corpus.get_data_directory() / "voices" / split / speaker_id).iterdir())
    samples = np.concatenate([read_mono([Track(path)]) for path in paths])
    phrases = timeline.filter_by_duration(corpus.detect_speech(samples), 0.5)
    return samples, timeline.seconds_to_index(phrases[:, 0], SAMPLE_RATE)


def _sample_sentence(split: str, speaker_id: str, sample_count: int, rng: np.random.Generator) -> Floats:
    samples, starts = _load_reader(split, speaker_id)
    return samples.take(rng.choice(starts) + np.arange(sample_count), mode="wrap")


def sample_pairs(split: str, pair_count: int, seconds_range: tuple[float, float] = (2, 3)) -> Iterator[SpeakerPair]:
    """Yield pairs of readers who start a phrase simultaneously, cycling through `SEX_PAIRINGS`."""
    rng, readers = np.random.default_rng(0), _list_readers(split)
    for index in range(pair_count):
        sexes, sample_count = SEX_PAIRINGS[index % len(SEX_PAIRINGS)], int(rng.uniform(*seconds_range) * SAMPLE_RATE)
        first = rng.choice(readers[sexes[0]])
        second = rng.choice([speaker_id for speaker_id in readers[sexes[1]] if speaker_id != first])
        sources = [_sample_sentence(split, speaker_id, sample_count, rng) for speaker_id in (first, second)]
        yield SpeakerPair(np.array(sources), sexes)


def find_change_intervals(labels: FrameLabels) -> np.ndarray:
    """Return the first and last frame boundary (n, 2) at which each speaker change may lie."""
    labeled_frames = np.flatnonzero(labels != NO_SPEAKER)
    indices = np.flatnonzero(np.diff(labels[labeled_frames]))
    return np.column_stack([labeled_frames[indices] + 1, labeled_frames[indices + 1]])


def count_change_matches(reference: FrameLabels, changes: np.ndarray) -> np.ndarray:
    """Return the counts of matched, hypothesis and reference changes (1, 3). Matching is one-to-one."""
    intervals, pending, match_count = find_change_intervals(reference), sorted(changes, reverse=True), 0
    for first, last in intervals:
        while pending and pending[-1] < first - _TOLERANCE_FRAMES:
            pending.pop()
        if pending and pending[-1] <= last + _TOLERANCE_FRAMES:
            pending.pop()
            match_count += 1
    return np.array([[match_count, len(changes), len(intervals)]])


def count_label_matches(reference: FrameLabels, hypothesis: FrameLabels) -> np.ndarray:
    """Return each speaker's counts of matched, hypothesis and reference frames (2, 3), in the better permutation."""
    is_scored = reference != NO_SPEAKER
    confusion = np.bincount(3 * reference[is_scored] + hypothesis[is_scored] + 1, minlength=6).reshape(2, 3)
    permuted = max(confusion[:, 1:], confusion[:, :0:-1], key=np.trace)
    return np.column_stack([permuted.diagonal(), permuted.sum(0), confusion.sum(1)])


def compute_f_scores(counts: np.ndarray) -> np.ndarray:
    """Return precision, recall and F (equations 11 to 13) of `counts` (pairs, classes, 3), averaged over classes."""
    matched, hypothesis, reference = counts.sum(0).T
    return np.mean(
        [matched / np.maximum(hypothesis, 1), matched / reference, 2 * matched / (hypothesis + reference)], 1
    )


def compute_si_sdr(estimate: Floats, source: Floats) -> float:
    """Return the scale-invariant signal-to-distortion ratio in dB (Le Roux et al. 2019)."""
    estimate, source = estimate.astype(np.float64), source.astype(np.float64)
    target = source * (estimate @ source) / (source @ source + 1e-12)
    return float(10 * np.log10((target @ target + 1e-12) / (np.square(estimate - target).sum() + 1e-12)))


def compute_si_sdr_gain(sources: Floats, mixture: Floats, estimates: list[Floats]) -> float:
    """Return the mean SI-SDR of two `estimates` over that of `mixture`, in the better permutation."""
    table = np.array([[compute_si_sdr(signal, source) for source in sources] for signal in (*estimates, mixture)])
    return float(max(table[:2].trace(), table[1::-1].trace()) - table[2].sum()) / 2
