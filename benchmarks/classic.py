"""The classic method compared with the default: resegmentation, the paper's role rule, and the gain from `train`."""

import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import tellapart
from benchmarks import sets
from benchmarks.command import create_scratch_path
from benchmarks.page import publish
from tellapart import Diarization, classic
from tellapart.formats.annotations import read_annotation, write_annotation
from tellapart.records import DiarizationMethod, IdentityMethod

_SET_NAMES = ("one-doctor", "clean", "room", "phone", "osce")
_TURN_METRICS = ("der", "der_strict", "confusion", "word_error", "kept")
_ROLE_METRICS = ("role_wrong", "role_undecided", "false_links", "doctor_recall")
_DIMENSIONS = (32, 64, 128, 400, 600)
_MIN_SPEAKER_SECONDS = 5


def _write_hypotheses(set_directory: Path, diarize: Callable[[Path], Diarization]) -> Path:
    """Return a directory with the `rttm` of each recording of a set."""
    output_directory = create_scratch_path("classic", "turns")
    for path in sorted((set_directory / "audio").iterdir()):
        write_annotation(output_directory / "rttm" / f"{path.stem}.rttm", diarize(path))
    return output_directory


def _count_reference_speakers(audio_path: Path) -> int:
    seconds: Counter[str] = Counter()
    for turn in read_annotation(audio_path.parent.parent / "reference" / f"{audio_path.stem}.rttm"):
        seconds[turn.speaker] += turn.end - turn.start
    return sum(total >= _MIN_SPEAKER_SECONDS for total in seconds.values())


@cache
def _diarize_classic(path: Path) -> Diarization:
    return tellapart.diarize(path, method="classic")


def benchmark_turns() -> Iterator[list[object]]:
    systems = {
        "neural": sets.get_default_study,
        "classic": lambda directory: _write_hypotheses(directory, _diarize_classic),
        "classic, no re-segmentation": lambda directory: _write_hypotheses(directory, classic.cluster_segments),
    }
    for set_name in _SET_NAMES:
        for system, run_system in systems.items():
            directories = sets.get_set_directories(set_name)
            scores = sets.pool_scores(sets.score_study(directory, run_system(directory)) for directory in directories)
            yield [set_name, system, *map(scores.get, _TURN_METRICS)]


def benchmark_warnings() -> Iterator[list[object]]:
    directories = [directory for set_name in _SET_NAMES for directory in sets.get_set_directories(set_name)]
    paths = [path for directory in directories for path in (directory / "audio").iterdir()]
    counts = Counter((_count_reference_speakers(path), bool(_diarize_classic(path).doubts)) for path in paths)
    for speaker_count in sorted({speaker_count for speaker_count, _ in counts}):
        yield [speaker_count, counts[speaker_count, False] + counts[speaker_count, True], counts[speaker_count, True]]


def _score_identity_methods(
    set_directory: Path, method: DiarizationMethod
) -> Iterator[tuple[IdentityMethod, dict[str, float]]]:
    """Score one study under each identity method. The second run reuses the diarization."""
    study = create_scratch_path("classic", "roles")
    if method == "neural":
        shutil.copytree(sets.get_default_study(set_directory), study, ignore=shutil.ignore_patterns("*.wav"))
    for identity in ("evidence", "paper"):
        tellapart.run(set_directory / "audio", study, method=method, identity=identity, audio="none", jobs=1)
        yield identity, sets.score_study(set_directory, study)


def benchmark_roles() -> Iterator[list[object]]:
    for set_name in ("one-doctor", "tangle"):
        for method in ("classic", "neural"):
            seeds = [dict(_score_identity_methods(path, method)) for path in sets.get_set_directories(set_name)]
            for identity in seeds[0]:
                scores = sets.pool_scores(seed[identity] for seed in seeds)
                yield [set_name, method, identity, *map(scores.get, _ROLE_METRICS)]


@cache
def _train_model(set_directory: Path, dimensions: int | None = None) -> Path:
    path = sets.get_work_path(set_directory, "trained", str(dimensions)).with_suffix(".npz")
    return tellapart.train(set_directory / "audio", path, dimensions=dimensions, jobs=1).path


def _score_with_oracle_count(
    set_directory: Path, method: DiarizationMethod, model_path: Path | None
) -> dict[str, float]:
    """Score with the reference speaker count, so that the model is the only cause of confusion."""

    def diarize(path: Path) -> Diarization:
        return tellapart.diarize(
            path, method=method, speakers=_count_reference_speakers(path), voiceprint=model_path, jobs=1
        )

    return sets.score_study(set_directory, _write_hypotheses(set_directory, diarize))


def benchmark_training() -> Iterator[list[object]]:
    directories = sets.get_set_directories("phone")
    for method in ("classic", "neural"):
        for name, get_model in (("built-in", lambda _: None), ("from `train`", _train_model)):
            scores = sets.pool_scores(_score_with_oracle_count(path, method, get_model(path)) for path in directories)
            yield [method, name, scores["der"], scores["confusion"]]


def benchmark_dimensions() -> Iterator[list[object]]:
    directories = sets.get_set_directories("phone")[:2]
    for dimensions in _DIMENSIONS:
        model_path, start_time = _train_model(directories[0], dimensions), time.process_time()
        confusions = [_score_with_oracle_count(path, "classic", model_path)["confusion"] for path in directories]
        yield [dimensions, *confusions, round(time.process_time() - start_time), model_path.stat().st_size / 1e6]


def main() -> None:
    publish("classic-turns", ["set", "method", *_TURN_METRICS], benchmark_turns())
    publish("classic-doubts", ["real speakers", "recordings", "on the review list"], benchmark_warnings())
    publish("classic-roles", ["set", "method", "identity", *_ROLE_METRICS], benchmark_roles())
    publish("classic-training", ["method", "voiceprint", "der", "confusion"], benchmark_training())
    header = ["dimensions", "confusion, seed 1", "confusion, seed 2", "core-seconds to diarize and score", "MB"]
    publish("classic-dimensions", header, benchmark_dimensions())


if __name__ == "__main__":
    main()
