"""Each speaker's prosody, on the source's timeline: as audio in `wordless`, and as tables in `contours`."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

from tellapart import timeline
from tellapart.audio.write import open_wav_writer
from tellapart.errors import TellapartError
from tellapart.formats.tables import write_table
from tellapart.identity.records import SpeakerKey
from tellapart.measures.dictionary import CONTOUR_COLUMNS
from tellapart.parallel import WorkerPool
from tellapart.records import SAMPLE_RATE
from tellapart.study.output_cache import OutputCache, require_disk_space
from tellapart.study.records import Recording, hash_inputs
from tellapart.study.repository import StudyRepository
from tellapart.study.speaker_audio import get_sections, get_speaker_audio
from tellapart.timeline import Spans

ProsodyKind = Literal["wordless", "contours"]
"""Names the directory and the setting, and salts the cache key."""

_SUFFIXES: Mapping[ProsodyKind, str] = {"wordless": "wav", "contours": "csv"}
_BYTES_PER_SECOND = {"wordless": 2 * SAMPLE_RATE, "contours": 2000}


def set_prosody_enabled(study: StudyRepository, kind: ProsodyKind, is_enabled: bool) -> None:
    with study.transaction():
        study.save_setting(kind, is_enabled)


def list_enabled_kinds(study: StudyRepository) -> list[ProsodyKind]:
    return [kind for kind in _SUFFIXES if study.get_setting(kind, bool)]


def _get_speaker_spans(recording: Recording, speaker: str) -> Spans:
    sections = [(section.start, section.end) for section in get_sections(recording)]
    return timeline.intersect(recording.diarization.alone(speaker), sections)


def _find_muted_speakers(study: StudyRepository) -> set[SpeakerKey]:
    """Return the speakers whose audio the option `roles` omits."""
    roles = study.get_options().roles
    return {key for key, speaker in study.get_speakers().items() if roles and speaker.role not in roles}


def _compute_cache_keys(recording: Recording, kind: ProsodyKind, muted_keys: set[SpeakerKey]) -> dict[str, str]:
    """Return the cache key of each speaker's file. Those in `muted_keys` get no audio."""
    source = kind, recording.key, recording.analysis and recording.analysis.content_hash
    channels = recording.diarization.channels
    return {
        speaker: hash_inputs(source, speaker, channels.get(speaker), _get_speaker_spans(recording, speaker).tolist())
        for speaker in recording.diarization.speakers
        if kind != "wordless" or SpeakerKey(recording.key, speaker) not in muted_keys
    }


def get_prosody_paths(study: StudyRepository, recordings: Iterable[Recording]) -> dict[str, str]:
    """Return the path of each file of the enabled kinds, relative to the study, by its cache key."""
    kinds, speakers, muted_keys = list_enabled_kinds(study), study.get_speakers(), _find_muted_speakers(study)
    return {
        cache_key: f"{kind}/{record.label}/{recording.name}.{_SUFFIXES[kind]}"
        for recording in recordings
        for kind in kinds
        for speaker, cache_key in _compute_cache_keys(recording, kind, muted_keys).items()
        if (record := speakers.get(SpeakerKey(recording.key, speaker)))
    }


def _write_recording(job: tuple[Recording, ProsodyKind, Mapping[str, Path]]) -> None:
    recording, kind, paths = job
    speaker_audio = get_speaker_audio(recording)
    for speaker, path in paths.items():
        audio, spans = speaker_audio[speaker], _get_speaker_spans(recording, speaker)
        if kind == "contours":
            from tellapart.measures.contours import compute_contours

            write_table(path, [column.name for column in CONTOUR_COLUMNS], compute_contours(audio, spans).tolist())
        else:
            from tellapart.measures.prosody import stream_prosody

            with open_wav_writer(path, SAMPLE_RATE) as append_block:
                for block in stream_prosody(audio, spans, recording.seconds):
                    append_block(block)


def write_prosody_files(
    study: StudyRepository, recordings: Iterable[Recording], kind: ProsodyKind, worker_pool: WorkerPool
) -> list[str]:
    """Write the missing files of `kind` into the output cache. Return one message for each recording that failed."""
    cache, muted_keys = OutputCache(study), _find_muted_speakers(study)
    jobs = []
    for recording in (recording for recording in recordings if not recording.withheld):
        cache_keys = _compute_cache_keys(recording, kind, muted_keys).items()
        if paths := {speaker: cache.staging_directory / key for speaker, key in cache_keys if not cache.find_file(key)}:
            jobs.append((recording, kind, paths))
    total_seconds = sum(len(paths) * recording.seconds for recording, _, paths in jobs)
    require_disk_space(cache.work_directory, _BYTES_PER_SECOND[kind] * total_seconds)
    failures = []
    results = worker_pool.map(f"Writing {kind}", _write_recording, jobs, lambda job: job[0].seconds)
    for (recording, _, paths), result in results:
        if isinstance(result, TellapartError):
            failures.append(f"The {kind} files of {recording.name} were not written: {result}")
        for path in paths.values():
            cache.flush_file(path.name)
    return sorted(failures)
