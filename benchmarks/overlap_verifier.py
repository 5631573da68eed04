"""Fit the verifier of separated segments, on clinics simulated from the calibration readers in synthetic rooms."""

import json
import math
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile

import tellapart
from benchmarks import simulator
from benchmarks.clinic_overlap import ReferenceRecording, load_recordings
from tellapart import timeline
from tellapart.audio.mixdown import Mixdown
from tellapart.overlap import verification
from tellapart.overlap.guided import GuidedSeparationConfig, separate_overlaps
from tellapart.records import SAMPLE_RATE, Audio
from training import acoustics, corpus
from training.logistic import fit_logistic_regression

_CONDITIONS = ("room", "phone", "room", "room")
_CLINIC_OPTIONS = "--doctors 3 --visits 3 --returns 0 --carers 1"
_ROOM_AND_NOISE_COUNT = 30
_RIDGE = 1e-4


def _prepare_inputs(directory: Path) -> None:
    """Write the simulator's voices, rooms and noise under `directory`. None of them is evaluation data."""
    for name in ("voices", "rooms", "noise"):
        (directory / name).mkdir(parents=True)
    for reader_directory in (corpus.get_data_directory() / "voices/calibration").glob("ls*"):
        shutil.copytree(reader_directory, directory / "voices" / reader_directory.name)
    for index in range(_ROOM_AND_NOISE_COUNT):
        response = np.r_[1, acoustics.load_room_responses()[index][1:]]
        soundfile.write(directory / f"rooms/{index}.wav", response, SAMPLE_RATE, "FLOAT")
        soundfile.write(directory / f"noise/{index}.wav", acoustics.load_noise_bank()[index] / 20, SAMPLE_RATE, "FLOAT")


def _simulate_recordings() -> Iterator[ReferenceRecording]:
    directory = corpus.get_work_directory() / "overlap-verifier"
    if not directory.exists():
        _prepare_inputs(directory)
    for seed, condition in enumerate(_CONDITIONS):
        if not (set_directory := directory / f"seed{seed}").exists():
            options = ["--seed", seed, "--condition", condition]
            options += ["--rooms", directory / "rooms", "--noise", directory / "noise"]
            simulator.main([*map(str, (directory / "voices", set_directory, *options)), *_CLINIC_OPTIONS.split()])
        yield from load_recordings(set_directory)


def main() -> None:
    features, labels, seconds = [], [], []
    for recording in _simulate_recordings():
        audio, config = Audio(recording.mixture, SAMPLE_RATE), GuidedSeparationConfig(min_match_log_odds=-math.inf)
        diarization = tellapart.diarize(audio, jobs=1)
        speakers = {label: speaker for speaker, label in recording.map_speakers(diarization).items()}
        for segment in separate_overlaps(Mixdown(audio), diarization, timeline.union(), config):
            if segment.speaker in speakers:
                features.append(segment.verification_features)
                labels.append(not recording.is_misattributed(segment, speakers[segment.speaker]))
                seconds.append(segment.end - segment.start)
    matrix = np.array([list(row.values()) for row in features])
    coefficients = fit_logistic_regression(matrix, np.array(labels), np.sqrt(seconds), _RIDGE)
    weights = dict(zip(features[0], coefficients.round(4).tolist(), strict=True))
    verification.WEIGHTS_PATH.write_text(json.dumps(weights, indent=2) + "\n", "utf-8")
    print(f"{len(labels)} segments, {labels.count(False)} misattributed: {weights}")


if __name__ == "__main__":
    main()
