"""Functions on one recording, without a study.

Each imports its own models on first use, so that `diarize` does not load the separator or the study package.
"""

import csv
import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import get_args, overload

import numpy as np

from tellapart.api.arguments import (
    Annotation,
    Speakers,
    StrPath,
    Tiers,
    expand_path,
    limit_threads,
    load_diarization,
    log_damage,
    open_audio,
    parse_speaker_range,
    validate_choice,
)
from tellapart.attribution.alignment import make_exclusive
from tellapart.audio.limits import MAX_SPEAKER_COUNT
from tellapart.audio.mixdown import Mixdown
from tellapart.audio.splice import SpliceRequest
from tellapart.audio.write import open_wav_writer
from tellapart.diarization.methods import create_diarizer
from tellapart.diarization.multichannel import assign_speaker_channels
from tellapart.diarization.tasks import diarize_task
from tellapart.errors import InputError, UsageError
from tellapart.formats.tables import write_time_map
from tellapart.records import (
    Audio,
    Diarization,
    DiarizationMethod,
    DominanceMethod,
    Floats,
    OverlapMode,
    SpeechTask,
    Turn,
)
from tellapart.timeline import union

_MAX_OVERRUN_SECONDS = 1.0  # by which an annotation may extend past the end of its audio


def diarize(
    audio: StrPath | Audio,
    *,
    method: DiarizationMethod = "neural",
    speakers: Speakers | None = None,
    exclusive: bool = False,
    voiceprint: StrPath | None = None,
    models: StrPath | None = None,
    task: SpeechTask | None = None,
    jobs: int | None = None,
) -> Diarization:
    """Diarize a file or `Audio(array, rate)`. Speakers are named "1", "2", ... in order of first appearance.

    `voiceprint` is a model file from `train`, and `models` a directory from `models`. Models load once per process.
    With `exclusive`, the turns do not overlap.
    """
    validate_choice("task", task or "conversation", get_args(SpeechTask))
    speaker_range, stream = parse_speaker_range(speakers), open_audio(audio)
    model_directory, ivector_path = (expand_path(path) if path else None for path in (models, voiceprint))
    with limit_threads(jobs) as thread_count:
        diarizer = create_diarizer(method, model_directory, ivector_path)
        diarization = diarize_task(partial(diarizer, speakers=speaker_range, threads=thread_count), stream, task)
    return make_exclusive(diarization) if exclusive else diarization


def cut(
    audio: StrPath | Audio,
    annotation: Annotation,
    out: StrPath,
    *,
    overlap: OverlapMode = "drop",
    timeline: bool = False,
    tier: Tiers = None,
    encoding: str | None = None,
) -> dict[str, Path]:
    """Write `<speaker>.wav` at the source's sample rate and its time map `<speaker>.csv`. Return each WAV's path.

    With `timeline`, also write `timeline/<speaker>.wav`: the source's length, and silent outside the speaker's turns.
    """
    from tellapart.study.sources import assign_recording_names
    from tellapart.study.speaker_audio import write_speaker_audio

    validate_choice("overlap", overlap, get_args(OverlapMode))
    source_path = expand_path(audio).absolute() if isinstance(audio, str | PathLike) else None
    stream, directory = open_audio(source_path or audio), expand_path(out)
    recording_name = source_path.stem if source_path else ""
    diarization = load_diarization(annotation, recording_name, encoding=encoding, tiers=tier, media=source_path)
    _validate_annotation(diarization, stream)
    diarization = replace(diarization, channels=assign_speaker_channels(diarization, stream.get_channel_powers()))
    names = assign_recording_names([(Path(), speaker) for speaker in diarization.speakers], ())
    paths = {speaker: directory / f"{name}.wav" for speaker, name in zip(diarization.speakers, names, strict=True)}
    timeline_paths = {speaker: directory / "timeline" / path.name for speaker, path in paths.items() if timeline}

    def list_output_paths(speaker: str) -> list[Path]:
        return list(filter(None, [paths[speaker], timeline_paths.get(speaker), paths[speaker].with_suffix(".csv")]))

    def assign_paths(requests: Mapping[str, SpliceRequest]) -> dict[str, SpliceRequest]:
        return {
            speaker: replace(request, spliced_path=paths[speaker], timeline_path=timeline_paths.get(speaker))
            for speaker, request in requests.items()
        }

    for speaker, path in paths.items():
        _validate_overwrite(list_output_paths(speaker), path.with_suffix(".csv"), source_path)
    time_maps = write_speaker_audio(stream, diarization, overlap, union(diarization.unsure), assign_paths)
    log_damage(stream)
    for speaker, path in paths.items():
        if speaker in time_maps:
            write_time_map(path.with_suffix(".csv"), time_maps[speaker])
            continue
        logging.getLogger(__name__).warning("%r never speaks alone, so has no audio.", speaker)
        for stale_path in list_output_paths(speaker):
            stale_path.unlink(missing_ok=True)
    return {speaker: paths[speaker] for speaker in time_maps}


def _validate_annotation(diarization: Diarization, audio: Mixdown) -> None:
    speaker_count = len(diarization.speakers)
    if not 0 < speaker_count <= MAX_SPEAKER_COUNT:
        raise InputError(f"The annotation must have 1 to {MAX_SPEAKER_COUNT} speakers, got {speaker_count}.")
    end = max(turn.end for turn in diarization.turns)
    min_seconds = end - _MAX_OVERRUN_SECONDS
    if audio.channels.declared_seconds < min_seconds and (seconds := audio.measure_duration()) < min_seconds:
        raise InputError(
            f"{audio.channels.name} lasts {seconds:.1f} s, but the annotation ends at {end:.1f} s. "
            "Check that it annotates this recording, and that its times are seconds."
        )


def _validate_overwrite(output_paths: Iterable[Path], time_map_path: Path, source_path: Path | None) -> None:
    """Allow `output_paths` to exist only if their time map shows that they were cut from `source_path`."""
    if existing_path := next((path for path in output_paths if path.exists()), None):
        lines = time_map_path.read_text("utf-8-sig", "replace").splitlines() if time_map_path.is_file() else []
        if not source_path or next(csv.DictReader(lines), {}).get("source") != str(source_path):
            raise UsageError(
                f"{existing_path} already exists and was not cut from this recording. Choose another directory."
            )


def dominant(
    audio: StrPath | Audio, *, method: DominanceMethod = "separator", jobs: int | None = None
) -> tuple[Turn, ...]:
    """Return the turns of the louder of two simultaneous speakers. They never overlap; "1" dominates for longer."""
    from tellapart.overlap.dominance import detect_dominant_turns

    validate_choice("method", method, get_args(DominanceMethod))
    stream = open_audio(audio)
    with limit_threads(jobs) as thread_count:
        turns = detect_dominant_turns(stream, method, thread_count)
    log_damage(stream)
    return turns


@overload
def separate(audio: StrPath | Audio, *, jobs: int | None = None) -> tuple[Audio, Audio]: ...
@overload
def separate(audio: StrPath | Audio, out: StrPath, *, jobs: int | None = None) -> tuple[Path, Path]: ...
def separate(
    audio: StrPath | Audio, out: StrPath | None = None, *, jobs: int | None = None
) -> tuple[Audio, Audio] | tuple[Path, Path]:
    """Return two mono sources at the input's sample rate, which sum to its mixdown.

    With `out`, stream them to `<name>_1.wav` and `<name>_2.wav` in that directory, and return the paths.
    """
    from tellapart.overlap.separation import separate_at_source_rate

    stream, stem = open_audio(audio), "speaker" if isinstance(audio, Audio) else Path(audio).stem
    with limit_threads(jobs) as thread_count:
        blocks = separate_at_source_rate(stream, thread_count)
        result = _collect_sources(blocks, stream) if out is None else _write_sources(blocks, stream, out, stem)
    log_damage(stream)
    return result


def _collect_sources(blocks: Iterable[Floats], audio: Mixdown) -> tuple[Audio, Audio]:
    first_source, second_source = np.hstack(list(blocks))
    return Audio(first_source, audio.channels.rate), Audio(second_source, audio.channels.rate)


def _write_sources(blocks: Iterable[Floats], audio: Mixdown, directory: StrPath, stem: str) -> tuple[Path, Path]:
    paths = expand_path(directory) / f"{stem}_1.wav", expand_path(directory) / f"{stem}_2.wav"
    if existing_path := next((path for path in paths if path.exists()), None):
        raise UsageError(f"{existing_path} already exists. Remove it, or choose another directory.")
    rate, is_high_resolution = audio.channels.rate, audio.channels.is_high_resolution
    with (
        open_wav_writer(paths[0], rate, is_high_resolution=is_high_resolution) as write_first,
        open_wav_writer(paths[1], rate, is_high_resolution=is_high_resolution) as write_second,
    ):
        for block in blocks:
            write_first(block[0])
            write_second(block[1])
    return paths
