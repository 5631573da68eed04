"""Find the analyzed recordings that hold the same audio, so that an exclusion or an erasure reaches all of them.

Ingestion admits such copies if they arrive in one run, have a manifest row each, or are trimmed.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import product
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from tellapart import timeline
from tellapart.features.audio_fingerprint import FRAME_RATE, MAX_PADDING_SECONDS, AudioFingerprint, find_copy_offset
from tellapart.records import Track
from tellapart.study.corrections import Exclude
from tellapart.study.records import Recording
from tellapart.study.repository import StudyRepository
from tellapart.timeline import Spans

_STAGE = "shared_audio"
_MAX_EXHAUSTIVE_RECORDING_COUNT = 250  # up to here, a recording is compared with every other one
_MAX_DRIFT_SECONDS = 0.01  # within one `SharedInterval`, whose shift is constant
_MIN_LINKABLE_SECONDS = 10  # of one speaker's speech; with less, even a copy's speaker may remain unlinked


class SharedInterval(NamedTuple):
    """An interval of one recording that another recording holds `shift` seconds later."""

    start: float
    end: float
    shift: float


def map_to_copy(spans: ArrayLike, intervals: Collection[SharedInterval]) -> Spans:
    """Convert `spans` to the copy's times, widened by the fingerprint's resolution."""
    shifted = (timeline.intersect(spans, [(start, end)]) + shift for start, end, shift in intervals)
    return timeline.dilate(timeline.union(*shifted), 1 / FRAME_RATE)


class CopyFinder:
    """Compares fingerprints. To stay cheap in a large study, it selects candidates and stores each comparison."""

    def __init__(self, study: StudyRepository) -> None:
        self._study, self._stored = study, study.get_stage_results(_STAGE)
        self._recordings = {item.key: item for item in study.list_recordings() if item.analysis and not item.withheld}
        self._by_duration = sorted(self._recordings.values(), key=lambda recording: recording.seconds)
        self._person_ids: dict[str, set[int]] = defaultdict(set)
        self._keys_by_person_id: dict[int, set[str]] = defaultdict(set)
        self._unlinkable_keys = set(self._recordings)
        speakers = study.get_speakers()
        for item in study.list_review_items():
            if item.kind == "same":
                person_ids = {speakers[key].person_id for key in item.speaker_keys if key in speakers}
                for key in item.speaker_keys:
                    self._person_ids[key.recording] |= person_ids
        for key, speaker in speakers.items():
            if speaker.role != "doctor":
                self._person_ids[key.recording].add(speaker.person_id)
                self._keys_by_person_id[speaker.person_id].add(key.recording)
                if speaker.seconds >= _MIN_LINKABLE_SECONDS:
                    self._unlinkable_keys.discard(key.recording)

    def find_copies(self, recording: Recording, keys: Collection[str] | None = None) -> dict[str, list[SharedInterval]]:
        """Return the audio of `recording` that each other recording, of `keys` if given, holds too.

        Call it inside a transaction.
        """
        if recording.key not in self._recordings:
            return {}
        cache_key, body = self._stored.get(recording.key, ("", b""))
        stored = msgspec.json.decode(body, type=_Comparisons) if cache_key == _get_version(recording) else {}
        comparisons, copies = dict(stored), {}
        candidates = {*self._list_candidates(recording), *(key for key, (_, shared) in stored.items() if shared)}
        for key in sorted(candidates.intersection(self._recordings if keys is None else keys) - {recording.key}):
            other = self._recordings[key]
            if key not in comparisons or comparisons[key][0] != _get_version(other):
                if (intervals := self._compare(recording, other)) is None:
                    continue
                comparisons[key] = _get_version(other), intervals
            if intervals := comparisons[key][1]:
                copies[key] = intervals
        if comparisons != stored:
            self._stored[recording.key] = _get_version(recording), msgspec.json.encode(comparisons)
            self._study.save_stage_result(_STAGE, recording.key, *self._stored[recording.key])
        return copies

    def _list_candidates(self, recording: Recording) -> Iterator[str]:
        """In a large study, a candidate has the same duration, a similar speaker who is no doctor, or little speech."""
        if len(self._recordings) <= _MAX_EXHAUSTIVE_RECORDING_COUNT or recording.key in self._unlinkable_keys:
            yield from self._recordings
            return
        start, end = (
            bisect_left(self._by_duration, recording.seconds + margin, key=lambda other: other.seconds)
            for margin in (-MAX_PADDING_SECONDS, MAX_PADDING_SECONDS)
        )
        yield from (other.key for other in self._by_duration[start:end])
        yield from self._unlinkable_keys
        for person_id in self._person_ids[recording.key]:
            yield from self._keys_by_person_id[person_id]

    def _compare(self, recording: Recording, other: Recording) -> list[SharedInterval] | None:
        """Return None if a fingerprint has not been computed yet."""
        files, other_files = self._load_fingerprints(recording), self._load_fingerprints(other)
        if not (files and other_files):
            return None
        intervals: list[SharedInterval] = []
        for (track, fingerprint), (other_track, other_fingerprint) in product(files, other_files):
            if (offset := find_copy_offset(fingerprint, other_fingerprint)) is not None:
                start, end = max(offset, 0.0), min(fingerprint.seconds, offset + other_fingerprint.seconds)
                drift_seconds = abs(track.alignment.scale - other_track.alignment.scale) * (end - start)
                edges = np.linspace(start, end, 2 + int(drift_seconds / _MAX_DRIFT_SECONDS))
                shifts = other_track.to_recording_time(edges - offset) - (times := track.to_recording_time(edges))
                intervals += map(SharedInterval, times[:-1].tolist(), times[1:].tolist(), shifts.tolist())
        return intervals

    def _load_fingerprints(self, recording: Recording) -> list[tuple[Track, AudioFingerprint]]:
        """Return the track and the fingerprint of each file, or nothing unless all are known."""
        if not recording.analysis or recording.analysis.content_hash != recording.content_hash:
            return []
        fingerprints = [self._study.get_fingerprint(recording.key, file.digest) for file in recording.files]
        pairs = zip(recording.list_stored_tracks(), fingerprints, strict=True)
        return [(track, fingerprint) for track, fingerprint in pairs if fingerprint] * all(fingerprints)


_Comparisons = dict[str, tuple[str, list[SharedInterval]]]
"""By the other recording's key: its version, and the shared audio."""


def _get_version(recording: Recording) -> str:
    """A recording's times never change, so a comparison is outdated only by added audio."""
    return f"{recording.seconds:.0f}"


def update_inherited_exclusions(study: StudyRepository) -> set[str]:
    """Apply each recording's exclusions to its copies. Return the keys of the recordings that changed.

    The exclusion of a whole recording is how a copy is discarded, so it is not inherited. The manifest's `start` and
    `end` apply only to copies without a row.
    """
    recordings = [recording for recording in study.list_recordings() if recording.analysis and not recording.withheld]
    unlisted_keys = {recording.key for recording in recordings if not recording.entry}
    requests: list[tuple[Recording, ArrayLike, set[str] | None]] = []
    for recording in recordings:
        exclusions = (edit for edit in recording.edits if isinstance(edit, Exclude))
        max_seconds = recording.seconds - MAX_PADDING_SECONDS
        if spans := [(edit.start, edit.end) for edit in exclusions if edit.end - edit.start < max_seconds]:
            requests.append((recording, spans, None))
        if unlisted_keys and recording.entry and recording.entry.excluded_spans:
            requests.append((recording, recording.entry.excluded_spans, unlisted_keys))
    inherited, changed_keys = defaultdict(list), set()
    with study.transaction():
        if requests:
            finder = CopyFinder(study)
            for recording, own_spans, keys in requests:
                for key, intervals in finder.find_copies(recording, keys).items():
                    inherited[key].append(map_to_copy(own_spans, intervals))
        for recording in recordings:
            new_spans = (
                timeline.to_tuples(timeline.union(*inherited[recording.key])) if recording.key in inherited else ()
            )
            if new_spans != recording.inherited_exclusions:
                study.save_inherited_exclusions(recording.key, new_spans)
                changed_keys.add(recording.key)
    return changed_keys
