"""Timing and voice measures of a study, or of one recording."""

import os
from collections.abc import Iterable, Sequence
from functools import partial
from numbers import Real
from pathlib import Path
from typing import get_args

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
from tellapart.audio.container import AUDIO_SUFFIXES
from tellapart.errors import UsageError
from tellapart.formats.manifest.numbers import convert_numeric_columns
from tellapart.measures import dictionary, tables
from tellapart.measures.dictionary import ColumnSpec
from tellapart.measures.extras import create_config
from tellapart.measures.records import (
    DEFAULT_PAUSE_SECONDS,
    UNASSIGNED_SPEAKER,
    MeasureConfig,
    MeasuredSection,
    SectionMeasures,
)
from tellapart.measures.tables import MeasureRows, RecordingRows, Row
from tellapart.parallel import WorkerPool
from tellapart.records import Audio, Diarization, ProgressCallback, SpeechTask, Track, ignore_progress
from tellapart.study.measure_outputs import measure_study
from tellapart.study.measure_stage import MeasurePlan
from tellapart.study.pipeline import open_updated_study
from tellapart.study.sources import DATABASE_FILENAME, to_absolute_path
from tellapart.timeline import FRAME_RATE


def measure(
    study: StrPath | Audio,
    annotation: Annotation | None = None,
    *,
    shortest_pause: float | None = None,
    egemaps: bool | None = None,
    contours: bool | None = None,
    wordless: bool | None = None,
    numeric: bool | str | Sequence[str] = False,
    task: SpeechTask | None = None,
    speakers: Speakers | None = None,
    encoding: str | None = None,
    tier: Tiers = None,
    models: StrPath | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback = ignore_progress,
) -> MeasureRows:
    """Return the measures of a study, or of one recording: an audio file or `Audio(array, rate)`.

    `shortest_pause` is in seconds, initially 0.25. `egemaps` adds openSMILE's 88 features, and `contours` the F0 and
    intensity of each frame.

    For a study, the tables are also written, `wordless` writes each speaker's synthesised prosody, and an option that
    is None keeps its stored value. `numeric` returns the named manifest columns as numbers, or with True all that
    hold numbers and are not identifiers.

    For a recording, nothing is written, and the result also has `turns`, `pauses` and `contours`. The turns come
    from `annotation`, such as the result of `diarize`, or else the recording is diarized with `speakers`.
    """
    if not isinstance(study, str | os.PathLike | Audio):
        raise UsageError(f"measure takes a study, an audio path or Audio(array, rate), got {type(study).__name__}.")
    if isinstance(shortest_pause, bool) or not isinstance(shortest_pause, Real | None):
        raise UsageError(f"shortest_pause must be a number of seconds, got {shortest_pause!r}.")
    for name, flag in {"egemaps": egemaps, "contours": contours, "wordless": wordless}.items():
        if flag is not None and not isinstance(flag, bool):
            raise UsageError(f"{name} must be True or False, got {flag!r}.")
    if isinstance(study, Audio) or is_audio_path(study):
        _reject_options("a study", wordless=wordless or None, numeric=numeric or None, scheduler=scheduler)
        validate_choice("task", "conversation" if task is None else task, get_args(SpeechTask))
        pause_seconds = DEFAULT_PAUSE_SECONDS if shortest_pause is None else shortest_pause
        config = create_config(pause_seconds, bool(egemaps), contours)
        path, diarization = None if isinstance(study, Audio) else expand_path(study), None
        if annotation is not None:
            _reject_options("a recording without an annotation", speakers=speakers, models=models)
            diarization = load_diarization(
                annotation, path.stem if path else "", encoding=encoding, tiers=tier, media=path
            )
        with limit_threads(jobs) as thread_count:
            return _measure_audio(study, diarization, config, task, bool(contours), speakers, models, thread_count)
    if task is not None:
        raise UsageError(
            "task applies only when measuring one recording. For several, give it to `run`, and measure the study: "
            f"tellapart run RECORDINGS --task {task} --out STUDY"
        )
    _reject_options(
        "one recording", annotation=annotation, speakers=speakers, encoding=encoding, tier=tier, models=models
    )
    with (
        WorkerPool(jobs, scheduler, progress) as worker_pool,
        open_updated_study(to_absolute_path(study), worker_pool) as repository,
    ):
        plan = MeasurePlan.create(repository, shortest_pause, egemaps, contours)
        rows = measure_study(repository, plan, worker_pool, wordless, contours)
    convert_numeric_columns(rows, rows.manifest_columns, numeric)
    return rows


def is_audio_path(path: StrPath) -> bool:
    """Return whether `measure` takes `path` for one recording, and not for a study."""
    path = expand_path(path)
    return (
        path.name != DATABASE_FILENAME
        if path.is_file()
        else not path.exists() and path.suffix.lower() in AUDIO_SUFFIXES
    )


def _reject_options(applicable_input: str, **options: object) -> None:
    if names := [name for name, value in options.items() if value is not None]:
        raise UsageError(f"{names[0]} applies only when measuring {applicable_input}.")


def _name_cells(key: Row, columns: Sequence[ColumnSpec], rows: Iterable[Sequence[str | float]]) -> list[Row]:
    return [key | {column.name: cell for column, cell in zip(columns, row, strict=True)} for row in rows]


def _measure_audio(
    audio: StrPath | Audio,
    diarization: Diarization | None,
    config: MeasureConfig,
    task: SpeechTask | None,
    has_contours: bool,
    speakers: Speakers | None,
    models: StrPath | None,
    thread_count: int,
) -> RecordingRows:
    from tellapart.audio.mixdown import Mixdown
    from tellapart.diarization.methods import create_diarizer
    from tellapart.diarization.tasks import diarize_task
    from tellapart.measures.pipeline import measure_recording

    mixture, speaker_range = open_audio(audio), parse_speaker_range(speakers)
    if diarization is None:
        diarizer = create_diarizer("neural", expand_path(models) if models else None)
        diarization = diarize_task(partial(diarizer, speakers=speaker_range, threads=thread_count), mixture, task)
    seconds = len(mixture.get_frame_levels()) / FRAME_RATE
    log_damage(mixture)
    if diarization.turns and (last_start := max(turn.start for turn in diarization.turns)) > seconds + 1:
        raise UsageError(f"annotation has a turn at {last_start:g} s, but the audio lasts {seconds:g} s.")
    if any(index >= mixture.channels.channel_count for index in diarization.channels.values()):
        raise UsageError("annotation refers to more channels than the audio has.")
    source = audio if isinstance(audio, Audio) else [Track(expand_path(audio))]
    streams = dict.fromkeys([UNASSIGNED_SPEAKER, *diarization.speakers], mixture)
    streams |= {speaker: Mixdown(source, index) for speaker, index in diarization.channels.items()}
    damaged_spans = mixture.channels.get_damaged_spans()
    results = measure_recording(streams, diarization, config, [MeasuredSection(task=task)], damaged_spans)

    name = "" if isinstance(audio, Audio) else Path(audio).stem
    turn_rows, pause_rows, contour_rows = [], [], []
    for turn in (turn for result in results for turn in result.turns):
        key: Row = {"recording": name, "speaker": turn.speaker}
        turn_rows += _name_cells(key, dictionary.TURN_COLUMNS, [tables.get_turn_cells(turn)])
        pause_rows += _name_cells(key, dictionary.PAUSE_COLUMNS, tables.generate_pause_cells(turn))
    if has_contours:
        from tellapart.measures.contours import compute_contours

        for speaker in diarization.speakers:
            frames = compute_contours(streams[speaker], diarization.alone(speaker)).tolist()
            contour_rows += _name_cells({"recording": name, "speaker": speaker}, dictionary.CONTOUR_COLUMNS, frames)
    return RecordingRows(_build_measure_rows(name, results, diarization, config), turn_rows, pause_rows, contour_rows)


def _build_measure_rows(
    name: str, results: Sequence[SectionMeasures], diarization: Diarization, config: MeasureConfig
) -> list[Row]:
    items = [
        (result, speaker, tables.get_speaker_values(result, speaker))
        for result in results
        for speaker in (*diarization.speakers, UNASSIGNED_SPEAKER)
        if speaker in result.speakers or not (result.is_embedded or speaker == UNASSIGNED_SPEAKER)
    ] or [(results[0], UNASSIGNED_SPEAKER, tables.NO_VOICE_REASON)]
    columns = [
        *dictionary.LEADING_COLUMNS,
        *(dictionary.SHORTEST_PAUSE_COLUMN, dictionary.MISSING_COLUMN, dictionary.TASK_COLUMN),
        *dictionary.TRAILING_COLUMNS,
        *tables.list_optional_columns((result.task, values) for result, _, values in items),
    ]
    return [
        {"recording": name, "speaker": speaker}
        | tables.get_measure_cells(values, {"shortest_pause": config.shortest_pause, "task": result.task}, columns)
        for result, speaker, values in items
    ]
