"""Augmentation of a simulated conversation in embedding space, which gives the merge classifier hard cases cheaply."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.random import Generator
from scipy.signal import lfilter

from tellapart.clustering import reindex_labels
from tellapart.diarization.neural.segments import Segments
from tellapart.records import Floats, Indices

_MIN_MONOLOGUE_SEGMENTS = 20


def _shift_vectors(segments: Segments, shifts: np.ndarray) -> Segments:
    return replace(segments, mean_vectors=(segments.mean_vectors + shifts).astype(np.float32))


def _add_style_variation(segments: Segments, labels: Indices, rng: Generator) -> Segments:
    """Add a two-dimensional AR(1) process to each speaker, as spontaneous speech varies more than read speech."""
    shifts = np.zeros_like(segments.mean_vectors)
    for label in np.unique(labels):
        members, correlation = np.flatnonzero(labels == label), rng.uniform(0, 0.4)
        directions = np.subtract(*segments.mean_vectors[rng.choice(members, (2, 2))]) * rng.uniform(0, 0.55, (2, 1))
        innovations = rng.normal(size=(len(members), 2))
        shifts[members] = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], innovations, axis=0) @ directions
    return _shift_vectors(segments, shifts)


def _reduce_separation(segments: Segments, labels: Indices, rng: Generator) -> Segments:
    """Move the speakers towards their mean, and merge the local speakers of some chunks."""
    weights = segments.compute_weights(labels)
    means = weights @ segments.mean_vectors / weights.sum(1, keepdims=True)
    chunks = segments.local_speakers // 3
    is_confused = rng.random(chunks.max() + 1) < rng.uniform(0, 0.9)
    segments = replace(segments, local_speakers=np.where(is_confused[chunks], 3 * chunks, segments.local_speakers))
    return _shift_vectors(segments, -rng.uniform(0.15, 0.55) * (means - means.mean(0))[labels])


def _add_step_change(segments: Segments, labels: Indices, rng: Generator) -> Segments:
    """Shift the first speaker from a random time on."""
    is_shifted = (labels == 0) & (np.arange(len(labels)) > rng.uniform(0.2, 0.85) * len(labels))
    shift = np.subtract(*segments.mean_vectors[rng.choice(np.flatnonzero(labels == 0), 2)]) * rng.uniform(0.2, 0.7)
    return _shift_vectors(segments, is_shifted[:, None] * shift)


def augment_segments(segments: Segments, shares: Floats, rng: Generator) -> Iterator[tuple[Segments, Floats]]:
    """Yield variants of `segments`, with their rows of `shares` (segments, sources), the reference activity."""
    labels = reindex_labels(shares.argmax(1))
    yield segments, shares
    yield _reduce_separation(segments, labels, rng), shares
    segments = _add_style_variation(segments, labels, rng)
    yield _add_step_change(segments, labels, rng) if rng.random() < 0.15 else segments, shares
    progress = np.linspace(0, 1, len(labels))
    masks = []
    if labels.max() > 1 and rng.random() < 0.3:  # one speaker leaves as another arrives
        masks.append(labels != np.where(progress < 0.5, 1, 2))
    is_monologue = (shares.argmax(1) == shares[:, :-1].sum(0).argmax()) & ((shares > 0).sum(1) == 1)
    if is_monologue.sum() > _MIN_MONOLOGUE_SEGMENTS:
        masks.append(is_monologue)
    yield from ((segments.select(mask), shares[mask]) for mask in masks if mask.sum() > 10)
