"""The stage interface, the stages that analyze one recording, and the job that runs them in a worker."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from tellapart import timeline
from tellapart.audio.mixdown import Mixdown
from tellapart.diarization.tasks import diarize_task
from tellapart.embeddings import EmbeddingExtractor, SpeakerEmbedding
from tellapart.errors import InputError, TellapartError
from tellapart.features.audio_fingerprint import MAX_PADDING_SECONDS, AudioFingerprint, compute_fingerprint
from tellapart.records import Diarization, SpeakerRange, Track
from tellapart.study.config import ModelConfig, StudyOptions
from tellapart.study.records import Analysis, MappedAudio, Recording, SpanList, hash_inputs
from tellapart.study.repository import StudyRepository
from tellapart.study.sources import hash_file
from tellapart.study.tracks import arrange_tracks, mark_misalignment

if TYPE_CHECKING:
    from tellapart.diarization import Diarizer

Result = TypeVar("Result")
Embeddings = Mapping[str, SpeakerEmbedding]
Fingerprints = Mapping[str, AudioFingerprint]

_MIN_SPEAKER_OVERLAP = 0.5  # fraction of the shorter speech that one speaker has in common between two analyses


class Stage(Protocol[Result]):
    """One cached step of the pipeline. An implementation is a frozen, picklable dataclass of its configuration."""

    def compute_cache_key(self, recording: Recording) -> str:
        """Return a hash of every input that the result depends on."""

    def run_stage(self, recording: Recording, audio: Mixdown) -> Result:
        """Compute the result. This runs in a worker, without database access."""

    def save_result(self, study: StudyRepository, recording: Recording, result: Result) -> None:
        """Store `result`. This runs in the main process, inside the caller's transaction."""


@dataclass(frozen=True)
class FingerprintStage:
    """Computes the fingerprint of each source file, by digest."""

    def compute_cache_key(self, recording: Recording) -> str:
        return recording.content_hash

    def run_stage(self, recording: Recording, audio: Mixdown) -> Fingerprints:
        first_file, *other_files = recording.files
        if not other_files and not first_file.offset:
            return {first_file.digest: compute_fingerprint(audio)}
        return {file.digest: compute_fingerprint(Mixdown([Track(file.path)])) for file in recording.files if file.path}

    def save_result(self, study: StudyRepository, recording: Recording, result: Fingerprints) -> None:
        for digest, fingerprint in result.items():
            study.save_fingerprint(recording.key, digest, fingerprint)


@dataclass(frozen=True)
class DiarizationStage:
    diarizer: "Diarizer"
    fingerprint: str
    """The diarizer's fingerprint in the main process, which each worker's must equal."""
    options: StudyOptions
    thread_count: int = 1

    def compute_cache_key(self, recording: Recording) -> str:
        parts = recording.entry.parts_with_zero_offset if recording.entry else []
        return hash_inputs(recording.content_hash, self.fingerprint, *self._get_request(recording), *parts)

    def compute_request_key(self, recording: Recording) -> str:
        """Return a hash of the inputs that the user chooses."""
        return hash_inputs(self.options.method, self.options.trained, *self._get_request(recording))

    def run_stage(self, recording: Recording, audio: Mixdown) -> Analysis:
        """Diarize `recording`. If it has decisions and only its source has changed, its turns are kept."""
        if self.diarizer.fingerprint != self.fingerprint:
            raise TellapartError("A worker has another version of tellapart or its models. Install one version on all.")
        tracks_by_path = {placement.track.path: placement.track for placement in audio.channels.placements}
        tracks = [tracks_by_path[file.path] for file in recording.files if file.path]
        file_starts = [track.offset for track in tracks]
        kept = recording.analysis if self._keeps_turns(recording, file_starts) else None
        former_spans: Mapping[str, SpanList] = {}
        if kept and audio.measure_duration() <= kept.seconds + MAX_PADDING_SECONDS:
            return _adapt_to_copy(kept, recording, audio)
        limits = self._get_speaker_limits(recording)
        diarize = partial(self.diarizer, speakers=limits and SpeakerRange(*limits), threads=self.thread_count)
        diarization = diarize_task(diarize, audio, recording.task, _get_ddk_sections(recording))
        diarization = mark_misalignment(diarization, tracks)
        if recording.analysis:
            diarization, former_spans = _carry_over_names(diarization, recording.analysis)
        if kept:
            diarization = _extend_diarization(kept.decode_diarization(), diarization)
        return Analysis(
            self.compute_cache_key(recording),
            recording.content_hash,
            file_starts,
            timeline.to_tuples(audio.channels.get_damaged_spans()),
            former_spans,
            Analysis.encode_diarization(diarization),
            diarization.seconds,
            diarization.impurity,
            self.compute_request_key(recording),
            recording.speaker_count,
            track_alignments=[track.alignment for track in tracks],
        )

    def save_result(self, study: StudyRepository, recording: Recording, result: Analysis) -> None:
        study.save_recording(replace(recording, analysis=result))

    def _get_request(self, recording: Recording) -> list[object]:
        """A conversation adds nothing, so that the keys of earlier analyses remain valid."""
        tasks = [] if recording.task in (None, "conversation") else [recording.task]
        return [self._get_speaker_limits(recording), *tasks, *_get_ddk_sections(recording)]

    def _get_speaker_limits(self, recording: Recording) -> tuple[int, int] | None:
        if recording.speaker_count:
            return recording.speaker_count, recording.speaker_count
        speakers = (recording.entry and recording.entry.speakers) or self.options.speakers
        return (speakers.minimum, speakers.maximum) if speakers else None

    def _keeps_turns(self, recording: Recording, file_starts: Sequence[float]) -> bool:
        analysis = recording.analysis
        return (
            analysis is not None
            and recording.has_decisions
            and analysis.request_key == self.compute_request_key(recording)
            and len(file_starts) == len(analysis.file_starts)
            and np.allclose(file_starts, analysis.file_starts, 0, MAX_PADDING_SECONDS)
        )


def _get_ddk_sections(recording: Recording) -> list[tuple[float, float]]:
    sections = recording.entry.sections if recording.entry else ()
    return [(section.start, section.end or np.inf) for section in sections if section.task == "ddk"]


def create_diarization_stage(model_config: ModelConfig) -> DiarizationStage:
    return DiarizationStage(model_config.diarizer, model_config.diarizer.fingerprint, model_config.options)


@dataclass(frozen=True)
class EmbeddingStage:
    extractor: EmbeddingExtractor

    def compute_cache_key(self, recording: Recording) -> str:
        return compute_embedding_cache_key(self.extractor.fingerprint, recording)

    def run_stage(self, recording: Recording, audio: Mixdown) -> Embeddings:
        """An embedding of a vowel or of repeated syllables would link different people, so they are omitted."""
        diarization = recording.diarization
        unsure = timeline.to_tuples(timeline.union(diarization.unsure, diarization.phonation))
        return self.extractor(audio, replace(diarization, unsure=unsure))

    def save_result(self, study: StudyRepository, recording: Recording, result: Embeddings) -> None:
        study.save_embeddings(recording.key, result)


def compute_embedding_cache_key(model_fingerprint: str, recording: Recording) -> str:
    """Return `EmbeddingStage.compute_cache_key` without loading the extractor."""
    return hash_inputs(model_fingerprint, recording.diarization_hash)


@dataclass(frozen=True)
class JobResult:
    recording: Recording
    """With the new analysis and cache keys."""
    fingerprints: Fingerprints
    embeddings: Embeddings
    mapped_audio: list[MappedAudio]


@dataclass(frozen=True)
class Job:
    """The stale stages of one recording; the others are None."""

    recording: Recording
    fingerprint_stage: FingerprintStage | None
    diarization_stage: DiarizationStage | None
    embedding_stage: EmbeddingStage | None
    audio_stage: Stage[list[MappedAudio]] | None

    @property
    def size(self) -> float:
        return 1 + sum(file.seconds for file in self.recording.files)

    def run_stages(self) -> JobResult:
        """Run the stages on one shared decoding of the source."""
        recording = self.recording
        _verify_files(recording)
        audio = Mixdown(arrange_tracks(recording) if self.diarization_stage else recording.get_tracks())
        if self.diarization_stage:
            recording = replace(recording, analysis=self.diarization_stage.run_stage(recording, audio))
        fingerprints = self.fingerprint_stage.run_stage(recording, audio) if self.fingerprint_stage else {}
        embeddings = self.embedding_stage.run_stage(recording, audio) if self.embedding_stage else {}
        mapped_audio = self.audio_stage.run_stage(recording, audio) if self.audio_stage else []
        _verify_files(recording)
        if self.embedding_stage:
            cache_key = self.embedding_stage.compute_cache_key(recording)
            recording = replace(recording, embedding_cache_key=cache_key, retained_roles={})
        if self.audio_stage:
            recording = replace(recording, audio_cache_key=self.audio_stage.compute_cache_key(recording))
        return JobResult(replace(recording, failure=None), fingerprints, embeddings, mapped_audio)

    def save_results(self, study: StudyRepository, result: JobResult) -> None:
        study.save_recording(result.recording)
        if self.fingerprint_stage:
            self.fingerprint_stage.save_result(study, result.recording, result.fingerprints)
        if self.embedding_stage:
            self.embedding_stage.save_result(study, result.recording, result.embeddings)
        if self.audio_stage:
            self.audio_stage.save_result(study, result.recording, result.mapped_audio)


def match_speakers_by_time(new_spans: Mapping[str, ArrayLike], old_spans: Mapping[str, ArrayLike]) -> dict[str, str]:
    """Map new speakers one to one onto old speakers, taking the pairs with the most speech in common first."""
    names: dict[str, str] = {}
    pairs = [(new, old) for new in new_spans for old in old_spans]
    overlaps = [timeline.sum_durations(timeline.intersect(new_spans[new], old_spans[old])) for new, old in pairs]
    for overlap, (new, old) in sorted(zip(overlaps, pairs, strict=True), key=lambda item: -item[0]):
        min_seconds = min(timeline.sum_durations(timeline.union(spans)) for spans in (new_spans[new], old_spans[old]))
        if overlap > _MIN_SPEAKER_OVERLAP * min_seconds and new not in names and old not in names.values():
            names[new] = old
    return names


def _carry_over_names(diarization: Diarization, previous: Analysis) -> tuple[Diarization, dict[str, SpanList]]:
    """Rename speakers after their matches in `previous`. Also return the spans of the unmatched old names."""
    old_spans = previous.get_speaker_spans()
    names = match_speakers_by_time({name: diarization.spans(name) for name in diarization.speakers}, old_spans)
    unused_names = (str(number) for number in count(1) if str(number) not in old_spans)
    names |= {name: next(unused_names) for name in diarization.speakers if name not in names}
    turns = tuple(sorted(replace(turn, speaker=names[turn.speaker]) for turn in diarization.turns))
    channels = {names[speaker]: channel for speaker, channel in diarization.channels.items() if speaker in names}
    former_spans = {name: spans for name, spans in old_spans.items() if name not in names.values()}
    return replace(diarization, turns=turns, channels=channels), former_spans


def _adapt_to_copy(analysis: Analysis, recording: Recording, audio: Mixdown) -> Analysis:
    """Return `analysis` for a re-encoded source, which may have fewer channels."""
    diarization = analysis.decode_diarization()
    if max(diarization.channels.values(), default=0) >= audio.channels.channel_count:
        diarization = replace(diarization, channels={})
    return replace(
        analysis,
        content_hash=recording.content_hash,
        variant_hash=recording.content_hash,
        damaged_spans=timeline.to_tuples(audio.channels.get_damaged_spans()),
        diarization_json=Analysis.encode_diarization(diarization),
    )


def _extend_diarization(old: Diarization, new: Diarization) -> Diarization:
    """Return the turns of `old`, followed by those of `new` after the end of `old`."""
    turns = (replace(turn, start=max(turn.start, old.seconds)) for turn in new.turns if turn.end > old.seconds)
    unsure = timeline.union(old.unsure, timeline.subtract(new.unsure, [(0, old.seconds)]))
    return replace(new, turns=(*old.turns, *sorted(turns)), unsure=timeline.to_tuples(unsure))


def _verify_files(recording: Recording) -> None:
    if recording.entry and len(recording.files) < len(recording.entry.files):
        names = ", ".join(file.name for file in recording.entry.files)
        raise InputError(f"The manifest groups {names} into one recording, but not all of these files were found.")
    for file in recording.files:
        if file.path and not file.is_unmodified() and hash_file(file.path).digest != file.digest:
            cause = "changed while it was being read" if file.digest else "could not be read to the end"
            raise InputError(f"{file.path} {cause}. Check that it is complete, and run again.")
