"""Functions that download or train models."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from tellapart.api.arguments import Paths, StrPath, expand_path, list_paths, open_audio
from tellapart.diarization.classic.frontend import HalfFloats
from tellapart.diarization.classic.training_examples import EXAMPLE_SECONDS, extract_training_examples
from tellapart.errors import InputError, TellapartError, UsageError
from tellapart.filesystem import write_atomically
from tellapart.parallel import WorkerPool
from tellapart.records import ProgressCallback, ignore_progress
from tellapart.speech_models import download, ivector
from tellapart.speech_models.ivector.training import fit_extractor
from tellapart.speech_models.registry import CAMPPLUS, SEGMENTATION
from tellapart.study.sources import find_recordings, to_absolute_path

_DEFAULT_DIMENSIONS = 64  # as accurate as 32 on half an hour of speech, and more accurate than larger values
_MIN_DIMENSIONS = 8
_MAX_DIMENSIONS = 600
_MIN_EXAMPLE_COUNT = 30  # one minute of speech
_MAX_EXAMPLE_COUNT = 12_000  # nearly seven hours
_MAX_RECORDING_COUNT = _MAX_EXAMPLE_COUNT // _MIN_EXAMPLE_COUNT


def models(to: StrPath) -> tuple[Path, ...]:
    """Copy every available model to the directory `to`, for use with `--models`, and return their paths."""
    directory = expand_path(to)
    cached_paths = {
        SEGMENTATION: download.find_model(SEGMENTATION) or download.download_model(SEGMENTATION),
        CAMPPLUS: download.try_download_campplus(),
    }
    for model, path in cached_paths.items():
        if path:
            with write_atomically(directory / model.filename) as temporary_path:
                shutil.copyfile(path, temporary_path)
    return tuple(directory / model.filename for model, path in cached_paths.items() if path)


@dataclass(frozen=True)
class TrainingResult:
    """A model file, and the amount of its training data."""

    path: Path
    recordings: int
    speech_seconds: float
    failures: Sequence[str]
    """A message for each input that could not be used."""


def train(
    inputs: Paths,
    out: StrPath,
    *,
    dimensions: int | None = None,
    jobs: int | None = None,
    progress: ProgressCallback = ignore_progress,
) -> TrainingResult:
    """Train an i-vector extractor on unlabelled files or directories, and write it to `out` for use as `voiceprint`.

    Time and memory are bounded: many or long recordings are sampled evenly.
    """
    model_path, dimensions = to_absolute_path(out), _DEFAULT_DIMENSIONS if dimensions is None else dimensions
    _validate_training_arguments(model_path, dimensions)
    discovered = find_recordings(list_paths(inputs))
    if not discovered.paths:
        raise UsageError(" ".join(discovered.failures) or "No recordings were found. Give audio files or directories.")
    with write_atomically(model_path) as temporary_path:
        temporary_path.touch(0o600)  # fail before training if the directory is not writable
        recordings, failures = _load_examples(discovered.paths, jobs, progress)
        failures = discovered.failures + failures
        speakers = [speaker_examples for recording in recordings for speaker_examples in recording]
        examples = [example for speaker_examples in speakers for example in speaker_examples]
        if len(examples) < _MIN_EXAMPLE_COUNT:
            raise InputError("\n".join(["Under a minute of speech was found. Give more recordings.", *failures]))
        speaker_labels = np.arange(len(speakers)).repeat(list(map(len, speakers)))
        temporary_path.write_bytes(fit_extractor(examples, speaker_labels, dimensions, progress).to_bytes())
    return TrainingResult(model_path, len(recordings), len(examples) * EXAMPLE_SECONDS, failures)


def _validate_training_arguments(model_path: Path, dimensions: int) -> None:
    if not _MIN_DIMENSIONS <= dimensions <= _MAX_DIMENSIONS:
        raise UsageError(f"An i-vector must have {_MIN_DIMENSIONS} to {_MAX_DIMENSIONS} dimensions, got {dimensions}.")
    try:
        if model_path.exists():
            ivector.load_extractor(model_path)
    except UsageError as error:
        raise UsageError(f"{model_path} exists and is not a model, so it is not replaced. Name a new file.") from error


def _load_examples(
    paths: Sequence[Path], jobs: int | None, progress: ProgressCallback
) -> tuple[list[list[HalfFloats]], list[str]]:
    """Return each speaker's examples for each recording that has speech, in the order of `paths`, and the failures."""
    recording_count = min(len(paths), _MAX_RECORDING_COUNT)
    selected_paths = [paths[index * len(paths) // recording_count] for index in range(recording_count)]
    extract = partial(_extract_examples, max_example_count=_MAX_EXAMPLE_COUNT // recording_count)
    with WorkerPool(jobs, progress=progress) as worker_pool:
        results = dict(worker_pool.map("Extracting features", extract, selected_paths, _get_file_size))
    recordings, failures = [], []
    for path in selected_paths:
        if isinstance(result := results[path], TellapartError):
            failures.append(str(result) if path.name in str(result) else f"{path}: {result}")
        elif result:
            recordings.append(result)
    return recordings, failures


def _get_file_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _extract_examples(path: Path, max_example_count: int) -> list[HalfFloats]:
    return extract_training_examples(open_audio(path), max_example_count)
