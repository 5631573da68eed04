"""Agreement between measures from the mixture with estimated turns and from each source with reference turns."""

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks import sets
from benchmarks.command import create_scratch_path, run_tellapart
from benchmarks.page import publish
from benchmarks.scorer import align_speakers
from tellapart import diarize, filesystem, timeline
from tellapart.audio.mixdown import Mixdown, read_mono
from tellapart.formats.annotations import read_annotation
from tellapart.measures import dictionary
from tellapart.measures.pipeline import measure_recording
from tellapart.measures.records import MEASURES_VERSION, MeasureConfig, MeasureValues
from tellapart.parallel import WorkerPool
from tellapart.records import SAMPLE_RATE, Audio, Diarization, Track, Turn
from tellapart.study.repository import open_for_reading

SetMeasures = dict[tuple[str, ...], MeasureValues]
"""Keyed by seed, recording and reference speaker. All conditions of one seed have the same keys."""

CONDITIONS = ("clean", "room", "phone")
SLOW_SILENCE_FACTOR = 3
_ACOUSTIC_COLUMNS = [
    column
    for column in (*dictionary.RATE_COLUMNS, *dictionary.VOICE_COLUMNS)
    if not column.name.endswith(("floor", "ceiling"))
]
_SILENCE_COLUMNS = [column for column in dictionary.TIMING_COLUMNS if column.name.startswith(("pause", "latency"))]


@dataclass(frozen=True)
class SimulatedVisit:
    """A simulated recording in which each silence between turns is repeated `silence_factor` times."""

    set_directory: Path
    name: str
    silence_factor: int

    @property
    def config(self) -> MeasureConfig:
        return MeasureConfig(praat=self.silence_factor == 1)

    def _read_turns(self) -> tuple[list[Turn], timeline.Spans]:
        turns = list(read_annotation(self.set_directory / "reference" / f"{self.name}.rttm"))
        return turns, timeline.union([(turn.start, turn.end) for turn in turns])

    def load_reference(self) -> Diarization:
        turns, speech = self._read_turns()
        delays = (self.silence_factor - 1) * np.cumsum(np.r_[0, speech[1:, 0] - speech[:-1, 1]])
        shifts = delays[np.searchsorted(speech[:, 0], [turn.start + 1e-6 for turn in turns]) - 1].tolist()
        pairs = zip(turns, shifts, strict=True)
        shifted = tuple(replace(turn, start=turn.start + shift, end=turn.end + shift) for turn, shift in pairs)
        return Diarization(shifted, max(turn.end for turn in shifted) + 1)

    def load_audio(self, speaker: str | None = None) -> Audio:
        """Return the source of `speaker`, or by default the mixture."""
        path = self.set_directory / (f"sources/{self.name}/{speaker}.flac" if speaker else f"audio/{self.name}.wav")
        boundaries = timeline.seconds_to_index(self._read_turns()[1].ravel()[1:-1], SAMPLE_RATE)
        parts = np.split(read_mono([Track(path)]), boundaries)
        repeated = [np.tile(part, self.silence_factor if index % 2 else 1) for index, part in enumerate(parts)]
        return Audio(np.concatenate(repeated), SAMPLE_RATE)

    def load_hypothesis(self, mixture: Audio) -> Diarization:
        if self.silence_factor > 1:
            return diarize(mixture, jobs=1)
        with open_for_reading(sets.get_default_study(self.set_directory)) as study:
            return next(recording.diarization for recording in study.list_recordings() if recording.name == self.name)


def _measure_sources(visit: SimulatedVisit) -> dict[str, MeasureValues]:
    """The result depends on no model, so it is cached between runs."""
    directory = sets.get_work_path(visit.set_directory, "measures", str(MEASURES_VERSION))
    if not (path := directory / f"{visit.name}-{visit.silence_factor}.json").exists():
        reference = visit.load_reference()
        sources = {speaker: Mixdown(visit.load_audio(speaker)) for speaker in reference.speakers}
        filesystem.write_text(path, json.dumps(measure_recording(sources, reference, visit.config)[0].speakers))
    return json.loads(path.read_text())


def _measure_mixture(visit: SimulatedVisit) -> dict[str, MeasureValues]:
    """Return the measures of each hypothesis speaker under the name of the matching reference speaker."""
    mixture = visit.load_audio()
    hypothesis = visit.load_hypothesis(mixture)
    [section] = measure_recording(dict.fromkeys(hypothesis.speakers, Mixdown(mixture)), hypothesis, visit.config)
    labels = align_speakers(visit.load_reference().turns, hypothesis.turns).labels
    return {speaker: section.speakers.get(label, {}) for speaker, label in labels.items()}


def measure_condition(condition: str, worker_pool: WorkerPool, silence_factor: int = 1) -> list[SetMeasures]:
    """Return the measures from the mixtures, and those from the sources."""
    paths = [path for directory in sets.get_set_directories(condition) for path in sorted(directory.glob("audio/*"))]
    visits = [SimulatedVisit(path.parent.parent, path.stem, silence_factor) for path in paths]
    return [
        {
            (visit.set_directory.parent.name, visit.name, speaker): values
            for visit, speakers in worker_pool.map(condition, function, visits, lambda _: 1)
            for speaker, values in speakers.items()
        }
        for function in (_measure_mixture, _measure_sources)
    ]


def format_agreement(hypothesis: SetMeasures, reference: SetMeasures, column_name: str) -> list[str]:
    """Return the number of speakers with both values, Pearson's r, and the mean of hypothesis minus reference."""
    values = [(hypothesis.get(key, {}).get(column_name, ""), reference[key][column_name]) for key in sorted(reference)]
    pairs = np.array([pair for pair in values if not any(isinstance(value, str) for value in pair)])
    if len(pairs) < 3:
        return [str(len(pairs)), "", ""]
    bias = np.mean(pairs[:, 0] - pairs[:, 1])
    return [str(len(pairs)), f"{np.corrcoef(pairs.T)[0, 1]:.3f}", f"{bias:+.{3 if abs(bias) < 1 else 1}f}"]


def _publish_agreement(
    table_name: str, results: Mapping[str, Sequence[SetMeasures]], columns: Sequence[dictionary.ColumnSpec]
) -> None:
    header = [cell for name, pair in results.items() for cell in (f"{name}: n of {len(pair[1])}", "r", "bias")]
    rows = []
    for column in columns:
        cells = [cell for pair in results.values() for cell in format_agreement(*pair, column.name)]
        rows.append([f"`{column.name}`", column.unit, *cells])
    publish(table_name, ["measure", "unit", *header], rows)


def benchmark_agreement(worker_pool: WorkerPool) -> None:
    results = {condition: measure_condition(condition, worker_pool) for condition in CONDITIONS}
    _publish_agreement("measures-agreement", results, [*dictionary.TIMING_COLUMNS, *_ACOUSTIC_COLUMNS])
    channel_results = {name: [results[name][0], results["clean"][1]] for name in CONDITIONS[1:]}
    _publish_agreement("measures-channel", channel_results, _ACOUSTIC_COLUMNS)
    slow_results = {"clean": measure_condition("clean", worker_pool, SLOW_SILENCE_FACTOR)}
    _publish_agreement("measures-slow", slow_results, _SILENCE_COLUMNS)


def benchmark_speed() -> None:
    default_study = sets.get_default_study(sets.get_set_directories("osce")[0])
    study_directory = shutil.copytree(default_study, create_scratch_path("measures"))
    with open_for_reading(study_directory) as study:
        audio_seconds = sum(recording.seconds for recording in study.list_recordings())
    calls = {"first": [], "again": [], "adding `--wordless`": ["--wordless"], "adding `--egemaps`": ["--egemaps"]}
    rows = []
    for name, options in calls.items():
        usage = run_tellapart("measure", study_directory, "--jobs", 2, *options)
        rows.append([name, usage.seconds, round(audio_seconds / usage.seconds), round(usage.megabytes)])
    publish("measures-speed", ["call", "seconds", "times real time", "peak MB"], rows)


def main() -> None:
    with WorkerPool() as worker_pool:
        benchmark_agreement(worker_pool)
    benchmark_speed()


if __name__ == "__main__":
    from benchmarks import measures  # workers unpickle functions by module name, which must not be __main__

    measures.main()
