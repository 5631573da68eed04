"""Each speaker's audio from one recording: the stage that extracts it, and its repair when the source is unavailable.

Audio files are named by cache key, so a change of label only renames them.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

from tellapart import timeline
from tellapart.audio.mixdown import Mixdown
from tellapart.audio.splice import SpliceRequest, TimeMapEntry, splice_audio
from tellapart.errors import InputError
from tellapart.identity.records import SpeakerKey
from tellapart.measures.records import MeasuredSection
from tellapart.overlap import MODEL_PATHS, plan_cuts
from tellapart.records import SAMPLE_RATE, Diarization, OverlapMode, Track
from tellapart.speech_models.runtime import get_model_checksum
from tellapart.study.corrections import get_excluded_intervals
from tellapart.study.output_cache import OutputCache, commit_file, require_disk_space
from tellapart.study.records import (
    MappedAudio,
    Recording,
    SpeakerAudio,
    StoredTimeMapEntry,
    get_audio_cache_keys,
    hash_inputs,
)
from tellapart.study.repository import StudyRepository
from tellapart.timeline import Spans

_MAX_CACHED_SAMPLES = 75_000_000  # 300 MB, 78 minutes: measures and clips take several passes, and load no network
_MAX_OPEN_FILES = 100  # some systems allow 256 per process
_ROUNDING_SECONDS = 0.001  # an interval ends on a whole sample, so it may extend this far into its neighbour

Requests = Mapping[str, SpliceRequest]
"""By speaker."""


def get_sections(recording: Recording) -> list[MeasuredSection]:
    """Return the manifest's sections of `recording`, or one section that covers all of it."""
    sections = recording.entry.sections if recording.entry else ()
    return [
        MeasuredSection(section.name, section.start, section.end or math.inf, section.task or recording.default_task)
        for section in sections
    ] or [MeasuredSection(task=recording.task)]


def get_speaker_audio(recording: Recording) -> dict[str, Mixdown]:
    """Return each speaker's own channel of `recording`, or the mixdown for a speaker who has none."""
    if not (tracks := recording.get_tracks()):
        raise InputError("its source is missing or modified. Run `tellapart run` on the directory that now holds it.")
    channels = {speaker: recording.diarization.channels.get(speaker) for speaker in recording.diarization.speakers}
    capacity = _MAX_CACHED_SAMPLES // max(1, len(set(channels.values())))
    cache_capacity = capacity if recording.seconds * SAMPLE_RATE < capacity else 0
    streams = {channel: Mixdown(tracks, channel, cache_capacity=cache_capacity) for channel in set(channels.values())}
    return {speaker: streams[channel] for speaker, channel in channels.items()}


def write_speaker_audio(
    audio: Mixdown,
    diarization: Diarization,
    overlap: OverlapMode,
    excluded_spans: Spans,
    assign_paths: Callable[[Requests], Requests],
) -> dict[str, list[TimeMapEntry]]:
    """Write the audio of every speaker who has any, in one pass, and return their time maps.

    `assign_paths` receives the planned requests and returns them with output paths. It may raise to prevent writing.
    """
    requests = assign_paths(plan_cuts(audio, diarization, overlap, excluded_spans))
    return dict(zip(requests, splice_audio(audio, list(requests.values())), strict=True)) if requests else {}


@dataclass(frozen=True)
class AudioStage:
    """Writes each speaker's spliced audio, timeline audio or both to `staging_directory`."""

    staging_directory: Path
    overlap: OverlapMode
    spliced: bool
    timeline: bool
    speakers: frozenset[str] | None = None
    """The only speakers whose audio is written; None for all."""

    def compute_cache_key(self, recording: Recording) -> str:
        checksums = self._get_model_checksums()
        speakers = [] if self.speakers is None else [sorted(self.speakers)]
        return hash_inputs(recording.diarization_hash, self.overlap, self.spliced, self.timeline, *checksums, *speakers)

    def get_required_keys(self, speaker_audio: SpeakerAudio) -> list[str]:
        """Return the cache keys of the files of `speaker_audio` that this stage writes."""
        return [speaker_audio.cache_key] * self.spliced + [speaker_audio.timeline_cache_key] * self.timeline

    def run_stage(self, recording: Recording, audio: Mixdown) -> list[MappedAudio]:
        if not (self.spliced or self.timeline) or self.speakers == frozenset():
            return []
        diarization, cache_keys = recording.diarization, {}

        def assign_paths(requests: Requests) -> Requests:
            requests = {name: requests[name] for name in requests if self.speakers is None or name in self.speakers}
            seconds = 0.0
            for speaker, request in requests.items():
                cache_keys[speaker] = self._compute_speaker_key(recording, speaker, request)
                seconds += self.spliced * timeline.sum_durations(request.spans) + self.timeline * diarization.seconds
            sample_bytes = 4 if audio.channels.is_high_resolution else 2
            require_disk_space(self.staging_directory, seconds * audio.channels.rate * sample_bytes)
            return {speaker: self._set_paths(request, cache_keys[speaker]) for speaker, request in requests.items()}

        time_maps = write_speaker_audio(audio, diarization, self.overlap, recording.excluded_spans, assign_paths)
        rate, source_paths = audio.channels.rate, [file.path for file in recording.files]
        return [
            (
                SpeakerAudio(speaker, cache_keys[speaker], rate, _count_samples(time_map, rate)),
                [_to_stored_entry(entry, source_paths) for entry in time_map],
            )
            for speaker, time_map in time_maps.items()
        ]

    def save_result(self, study: StudyRepository, recording: Recording, result: list[MappedAudio]) -> None:
        for speaker_audio, _ in result:
            for cache_key in speaker_audio.cache_keys:
                commit_file(self.staging_directory / cache_key)
        study.save_speaker_audio(recording.key, result)

    def _get_model_checksums(self) -> list[str]:
        uses_separator = self.overlap in ("dominant", "separate")
        return [get_model_checksum(path) for path in MODEL_PATHS] if uses_separator else []

    def _compute_speaker_key(self, recording: Recording, speaker: str, request: SpliceRequest) -> str:
        separated_spans = [(start, start + len(audio.samples) / audio.rate) for start, audio in request.separated]
        inputs = recording.key, speaker, recording.content_hash, request.spans.tolist(), separated_spans
        return hash_inputs(*inputs, request.channel, *self._get_model_checksums())

    def _set_paths(self, request: SpliceRequest, cache_key: str) -> SpliceRequest:
        spliced_path, timeline_path = (self.staging_directory / key for key in get_audio_cache_keys(cache_key))
        return replace(
            request,
            spliced_path=spliced_path if self.spliced else None,
            timeline_path=timeline_path if self.timeline else None,
        )


def _to_stored_entry(entry: TimeMapEntry, source_paths: Sequence[Path | None]) -> StoredTimeMapEntry:
    file_index = source_paths.index(entry.source)
    return StoredTimeMapEntry(
        entry.start, file_index, entry.channel, entry.source_start, entry.source_end, entry.separated
    )


def _count_samples(time_map: Sequence[TimeMapEntry], sample_rate: int) -> int:
    end = max((entry.start + entry.source_end - entry.source_start for entry in time_map), default=0.0)
    return int(timeline.seconds_to_index(end, sample_rate))


class Visit(NamedTuple):
    """One label's audio from one recording."""

    recording: Recording
    audio: SpeakerAudio


def group_visits_by_label(study: StudyRepository, recordings: Sequence[Recording]) -> dict[str, list[Visit]]:
    """Return each label's visits in the order of `recordings`, whether or not their files exist."""
    speakers, visits_by_label = study.get_speakers(), defaultdict(list)
    for recording in recordings:
        for audio in study.list_speaker_audio(recording.key):
            if speaker := speakers.get(SpeakerKey(recording.key, audio.speaker)):
                visits_by_label[speaker.label].append(Visit(recording, audio))
    return visits_by_label


def compute_joined_key(visits: Sequence[Visit]) -> str:
    """Return the cache key of the concatenation of `visits`."""
    return hash_inputs([audio.cache_key for _, audio in visits])


def compute_visit_offsets(visits: Sequence[Visit]) -> list[float]:
    """Return the start in seconds of each of `visits` in their concatenation, followed by its end."""
    sample_rate = max(audio.sample_rate for _, audio in visits)
    sample_counts = (int(audio.sample_count * sample_rate / audio.sample_rate + 0.5) for _, audio in visits)
    return [offset / sample_rate for offset in accumulate(sample_counts, initial=0)]


def restore_visit_audio(study: StudyRepository, output_cache: OutputCache, recordings: Sequence[Recording]) -> None:
    """Extract from joined audio the visits that have neither a file nor a source, before the joined audio changes."""
    missing_keys = {recording.key for recording in recordings if recording.analysis and not recording.get_tracks()}
    for visits in group_visits_by_label(study, recordings).values() if missing_keys else ():
        spans_by_key = {
            audio.cache_key: timeline.union([span])
            for (recording, audio), span in zip(visits, pairwise(compute_visit_offsets(visits)), strict=True)
            if recording.key in missing_keys and not output_cache.find_file(audio.cache_key)
        }
        if joined_path := output_cache.find_file(compute_joined_key(visits)):
            requests = [
                SpliceRequest(spans, output_cache.staging_directory / key) for key, spans in spans_by_key.items()
            ]
            for index in range(0, len(requests), _MAX_OPEN_FILES):
                splice_audio([Track(joined_path)], requests[index : index + _MAX_OPEN_FILES])
            for cache_key in spans_by_key:
                output_cache.flush_file(cache_key)


def remove_withheld_audio(study: StudyRepository, output_cache: OutputCache, recordings: Sequence[Recording]) -> None:
    """Remove erased and excluded time from the audio of recordings that have no source to cut it from again.

    A recording that is excluded as a whole has no speakers. Its audio is kept, unpublished, for an undo.
    """
    for recording in recordings:
        if not (recording.analysis and (recording.withheld or recording.effective_edits)) or recording.get_tracks():
            continue
        if not recording.withheld and not recording.diarization.turns:
            continue
        erased_spans = recording.withheld.spans if recording.withheld else ()
        withheld_spans = timeline.union(erased_spans, get_excluded_intervals(recording.effective_edits))
        spans_by_file = [track.to_file_time(withheld_spans) for track in recording.list_stored_tracks()]
        previous_audio = [
            (audio, study.get_time_map(recording.key, audio.speaker))
            for audio in study.list_speaker_audio(recording.key)
        ]
        if any(len(_map_to_spliced_time(time_map, spans_by_file)) for _, time_map in previous_audio):
            timeline_spans = timeline.subtract([(0, recording.diarization.seconds)], withheld_spans)
            trimmed_audio = [
                _trim_audio(output_cache, mapped_audio, spans_by_file, timeline_spans)
                for mapped_audio in previous_audio
            ]
            with study.transaction():
                study.save_speaker_audio(recording.key, trimmed_audio)
                study.save_recording(replace(recording, audio_cache_key=""))


def _map_to_spliced_time(time_map: Sequence[StoredTimeMapEntry], spans_by_file: Sequence[Spans]) -> Spans:
    """Convert `spans_by_file`, in each source file's own time, to spans of the spliced audio."""
    spans = (
        timeline.intersect([(entry.source_start, entry.source_end)], spans_by_file[entry.file_index])
        + entry.start
        - entry.source_start
        for entry in time_map
    )
    return timeline.filter_by_duration(timeline.union(*spans), _ROUNDING_SECONDS)


def _trim_audio(
    output_cache: OutputCache, mapped_audio: MappedAudio, spans_by_file: Sequence[Spans], timeline_spans: Spans
) -> MappedAudio:
    """Remove `spans_by_file` from the spliced audio, and keep only `timeline_spans` of the timeline audio."""
    audio, time_map = mapped_audio
    rate, staging_directory = audio.sample_rate, output_cache.staging_directory
    removed_spans = timeline.seconds_to_index(_map_to_spliced_time(time_map, spans_by_file), rate) / rate
    if not len(removed_spans):
        return mapped_audio
    kept_spans = timeline.subtract([(0, audio.sample_count / rate)], removed_spans)
    cache_key = hash_inputs(audio.cache_key, removed_spans.tolist())
    trimmed = SpeakerAudio(audio.speaker, cache_key, rate, round(timeline.sum_durations(kept_spans) * rate))
    if spliced_path := output_cache.find_file(audio.cache_key):
        splice_audio([Track(spliced_path)], [SpliceRequest(kept_spans, spliced_path=staging_directory / cache_key)])
    if timeline_path := output_cache.find_file(audio.timeline_cache_key):
        request = SpliceRequest(timeline_spans, timeline_path=staging_directory / trimmed.timeline_cache_key)
        splice_audio([Track(timeline_path)], [request])
    for key in trimmed.cache_keys:
        output_cache.flush_file(key)
    return trimmed, list(_trim_time_map(time_map, removed_spans))


def _trim_time_map(time_map: Sequence[StoredTimeMapEntry], removed_spans: Spans) -> Iterator[StoredTimeMapEntry]:
    for entry in time_map:
        offset = entry.source_start - entry.start
        kept_spans = timeline.subtract([(entry.start, entry.source_end - offset)], removed_spans)
        for start, end in timeline.filter_by_duration(kept_spans, _ROUNDING_SECONDS).tolist():
            removed_seconds = timeline.sum_durations(timeline.intersect([(0, start)], removed_spans))
            yield entry._replace(start=start - removed_seconds, source_start=start + offset, source_end=end + offset)
