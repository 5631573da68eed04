"""Simulate a clinic with exact references, from real voices and real turn-taking.

Each consultation follows the turn times of one PriMock57 consultation, overlaps included, and fills the turns with
read speech. No speech is used twice, and a recurring speaker changes recording session between visits.

    python -m benchmarks.simulator DATA/voices/dev OUT --condition room

OUT/audio/*.wav are the mixtures, OUT/reference/*.rttm the references, with speakers named <role>-<speaker id>, and
OUT/sources/<recording>/<speaker>.flac each speaker's signal as it is in the mixture.
"""

import argparse
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import islice
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray
from scipy.ndimage import binary_closing, binary_dilation
from scipy.signal import butter, fftconvolve, resample_poly, sosfilt

from tellapart.records import SAMPLE_RATE
from training.corpus import get_data_directory

Signal = NDArray[np.floating]

_HOP_SAMPLES = 160
_MIN_PAUSE_FRAMES = 25
_MIN_PHRASE_FRAMES = 25
_SPEECH_RMS = 0.05
_FADE_SAMPLES = 320
_DIRECT_PATH_SAMPLES = 40
_COMPANION_PROBABILITY = 0.35  # that a carer or an interpreter takes one of the patient's turns
_USUAL_ROOM_PROBABILITY = 0.8  # a doctor's usual room is a channel effect that all their patients share
_NOISE_REFERENCE_RMS = 0.04  # the mean speech level after the random gains


@dataclass(frozen=True)
class ClinicConfig:
    """Each field is a command-line option; `_OPTION_HELP` describes them."""

    condition: str = "clean"
    roaming: bool = False
    reverse: bool = False
    doctors: int = 3
    visits: int = 5
    returns: int = 2
    carers: int = 2
    swaps: int = 0
    locums: int = 0
    interpreted: int = 0
    seconds: int = 150
    seed: int = 0


_OPTION_HELP = {
    "condition": "the acoustic condition",
    "roaming": "each returning patient returns twice, to other doctors",
    "reverse": "swap the doctor's and the patient's turn times",
    "doctors": "number of regular doctors",
    "visits": "number of consultations per regular doctor",
    "returns": "number of return visits",
    "carers": "number of consultations with a carer",
    "swaps": "number of consultations in which a doctor is the patient",
    "locums": "number of consultations with a doctor who appears once",
    "interpreted": "number of consultations with the same interpreter",
    "seconds": "maximum duration; a consultation ends earlier if its turns or a speaker's speech run out",
    "seed": "random seed",
}


def load_signal(path: Path) -> Signal:
    samples, sample_rate = soundfile.read(path, dtype="float32", always_2d=True)
    return resample_poly(samples.mean(1), SAMPLE_RATE, sample_rate)


def _split_phrases(samples: Signal) -> list[Signal]:
    """Return the level-normalised speech between the pauses of a clean single-speaker recording."""
    frames = samples[: len(samples) // _HOP_SAMPLES * _HOP_SAMPLES].reshape(-1, _HOP_SAMPLES)
    level_db = 10 * np.log10(np.square(frames).mean(1) + 1e-10)
    noise_db, vowel_db = np.percentile(level_db, [8, 95])
    threshold_db = max(vowel_db - 30, noise_db + 0.3 * (vowel_db - noise_db))
    is_speech = binary_closing(level_db > threshold_db, np.ones(_MIN_PAUSE_FRAMES))
    gain = _SPEECH_RMS / np.sqrt(np.square(frames[is_speech]).mean())
    boundaries = np.flatnonzero(np.diff(binary_dilation(is_speech, np.ones(5)), prepend=False, append=False))
    spans = boundaries.reshape(-1, 2)
    return [gain * frames[start:end].ravel() for start, end in spans if end - start >= _MIN_PHRASE_FRAMES]


class SpeechSource:
    """A queue of one speaker's unused phrases per recording session."""

    def __init__(self, directory: Path) -> None:
        self.speaker_id = directory.name
        self._sessions = deque(deque(_split_phrases(load_signal(path))) for path in sorted(directory.iterdir()))
        self._quota_samples = 0

    def start_visit(self, remaining_visit_count: int) -> None:
        """Move to the next session, and reserve equal amounts of speech for the remaining visits."""
        self._sessions.rotate(-1)
        remaining_samples = sum(len(phrase) for phrases in self._sessions for phrase in phrases)
        self._quota_samples = remaining_samples // remaining_visit_count

    def read_speech(self, sample_count: int) -> Signal:
        """Return `sample_count` samples with faded edges, or fewer if this visit's quota is exhausted."""
        sample_count = min(sample_count, self._quota_samples)
        self._quota_samples -= sample_count
        speech = np.zeros(0)
        for phrases in self._sessions:
            while phrases and len(speech) < sample_count:
                speech = np.concatenate([speech, phrases.popleft()])
            if len(speech) - sample_count > SAMPLE_RATE // 2:
                phrases.appendleft(speech[sample_count:])
                speech = speech[:sample_count]
        speech = speech[:sample_count]
        indices = np.arange(len(speech))
        return speech * np.minimum(1, np.minimum(indices, indices[::-1]) / _FADE_SAMPLES)


Participants = dict[str, SpeechSource]
"""The speakers of one consultation, by role."""


def _validate_config(config: ClinicConfig, speaker_count: int) -> None:
    first_visit_count = config.doctors * config.visits - config.returns
    required_count = config.doctors + first_visit_count + config.carers + config.locums + bool(config.interpreted)
    if required_count > speaker_count:
        raise SystemExit(f"These options require {required_count} speakers, but the pools contain {speaker_count}.")
    if config.carers + config.interpreted + config.swaps + config.locums > max(0, first_visit_count - config.returns):
        raise SystemExit("--visits is too small for --returns, --carers, --interpreted, --swaps and --locums together.")
    if config.doctors < 2 and (config.swaps or config.roaming):
        raise SystemExit("--swaps and --roaming require --doctors of at least 2.")


def schedule_visits(speaker_directories: Sequence[Path], config: ClinicConfig) -> list[Participants]:
    """Return the participants of each consultation. Doctors are drawn from the speakers with the most audio."""
    _validate_config(config, len(speaker_directories))
    rng = np.random.default_rng(config.seed)
    session_sizes = {path: [file.stat().st_size for file in path.iterdir()] for path in speaker_directories}
    ranked = sorted(speaker_directories, key=lambda path: (len(session_sizes[path]) > 1, sum(session_sizes[path])))
    doctor_directories = list(rng.permutation(ranked[-2 * config.doctors :])[: config.doctors])
    doctors = [SpeechSource(path) for path in doctor_directories]
    unused = map(
        SpeechSource, rng.permutation([path for path in speaker_directories if path not in doctor_directories])
    )

    def get_other_doctor(visit: Participants, offset: int) -> SpeechSource:
        return doctors[(doctors.index(visit["doctor"]) + offset) % len(doctors)]

    first_visit_count = config.doctors * config.visits - config.returns
    visits = [{"doctor": doctors[index % len(doctors)], "patient": next(unused)} for index in range(first_visit_count)]
    single_visits = iter(visits[config.returns :])
    for index in range(config.returns):
        first_visit = visits[index // 2 if config.roaming else index]
        visits.append(first_visit | {"doctor": get_other_doctor(first_visit, config.roaming * (1 + index % 2))})
    for visit in islice(single_visits, config.carers):
        visit["carer"] = next(unused)
    for visit in islice(single_visits, config.swaps):
        visit["patient"] = get_other_doctor(visit, 1)
    for visit in islice(single_visits, config.locums):
        visit["doctor"] = next(unused)
    interpreter = {"interpreter": next(unused)} if config.interpreted else {}
    for visit in islice(single_visits, config.interpreted):
        visit.update(interpreter)
    return [visits[index] for index in rng.permutation(len(visits))]


def _sample_turn_times(path: Path, seconds: float, rng: np.random.Generator) -> list[tuple[float, float, str]]:
    """Return (start, duration, role) for a random excerpt of an RTTM file, with its first turn at 1 s."""
    turns = sorted((float(row[3]), float(row[4]), row[7]) for row in map(str.split, path.read_text().splitlines()))
    starts = [start for start, _, _ in turns]
    origin = rng.choice([start for start in starts if start < starts[-1] - seconds] or starts[:1]) - 1
    return [
        (start - origin, min(duration, origin + seconds - start), role)
        for start, duration, role in turns
        if origin + 1 <= start < origin + seconds - 0.5
    ]


def _render_turns(
    participants: Participants, timing_path: Path, config: ClinicConfig, rng: np.random.Generator
) -> tuple[dict[str, Signal], list[tuple[float, float, str]]]:
    """Return each role's dry signal, and the (start, duration, role) of each turn."""
    signals = {role: np.zeros(config.seconds * SAMPLE_RATE) for role in participants}
    companion = next((role for role in ("carer", "interpreter") if role in participants), None)
    turns, end_index = [], 0
    for start, duration, timing_role in _sample_turn_times(timing_path, config.seconds, rng):
        role = "doctor" if (timing_role == "doctor") != config.reverse else "patient"
        if role == "patient" and companion and rng.random() < _COMPANION_PROBABILITY:
            role = companion
        if not len(speech := participants[role].read_speech(int(duration * SAMPLE_RATE))):
            break
        start_index = int(start * SAMPLE_RATE)
        signals[role][start_index : start_index + len(speech)] += speech
        end_index = max(end_index, start_index + len(speech))
        turns.append((start, len(speech) / SAMPLE_RATE, role))
    return {role: signal[: end_index + SAMPLE_RATE] for role, signal in signals.items()}, turns


def _apply_channel(signal: Signal, condition: str, room_response: Signal, rng: np.random.Generator) -> Signal:
    """Apply the condition's filter and a random gain. In a room, the direct-to-reverberant ratio is random too."""
    if condition == "room":
        response = room_response[np.abs(room_response).argmax() :].copy()
        response[_DIRECT_PATH_SAMPLES:] *= rng.uniform(0.7, 2.0)
        signal = fftconvolve(signal, response / np.linalg.norm(response))[: len(signal)]
    elif condition == "phone":
        signal = sosfilt(butter(4, [300, 3400], "bandpass", fs=SAMPLE_RATE, output="sos"), signal)
    return signal * 10 ** (rng.uniform(-6, 2) / 20)


def _sample_noise(noises: Sequence[Signal], sample_count: int, condition: str, rng: np.random.Generator) -> Signal:
    noise = np.resize(np.roll(noises[rng.integers(len(noises))], rng.integers(10 * SAMPLE_RATE)), sample_count)
    # The room's SNR is drawn in every condition, so that clean and phone sets of one seed have the same turns.
    snr_db = {"clean": 40, "room": rng.uniform(10, 22), "phone": 28}[condition]
    return noise * _NOISE_REFERENCE_RMS / noise.std() * 10 ** (-snr_db / 20)


def _write_audio(directory: Path, name: str, sources: dict[str, Signal], noise: Signal, condition: str) -> None:
    mixture = sum(sources.values()) + noise
    gain = min(1, 0.95 / np.abs(mixture).max())
    mixture_path = directory / "audio" / f"{name}.wav"
    if condition == "phone":
        soundfile.write(mixture_path, resample_poly(mixture * gain, 1, 2), SAMPLE_RATE // 2, "ULAW")
    else:
        soundfile.write(mixture_path, mixture * gain, SAMPLE_RATE)
    (directory / "sources" / name).mkdir(parents=True, exist_ok=True)
    for speaker, signal in sources.items():
        soundfile.write(directory / "sources" / name / f"{speaker}.flac", signal * gain, SAMPLE_RATE)


def simulate_clinic(
    speaker_directories: Sequence[Path],
    output_directory: Path,
    config: ClinicConfig,
    *,
    timing_directory: Path,
    room_directory: Path,
    noise_directory: Path,
) -> None:
    """Write the audio, references and sources of one clinic to `output_directory`."""
    rng = np.random.default_rng(config.seed)
    timing_paths = sorted(timing_directory.glob("*.rttm"))
    room_responses = [load_signal(path) for path in sorted(room_directory.iterdir())]
    noises = [load_signal(path) for path in sorted(noise_directory.iterdir())]
    visits = schedule_visits(speaker_directories, config)
    for subdirectory in ("audio", "reference"):
        (output_directory / subdirectory).mkdir(parents=True, exist_ok=True)
    usual_rooms: dict[str, int] = {}
    for index, participants in enumerate(visits):
        name = f"visit{index + 1:03}"
        labels = {role: f"{role}-{source.speaker_id}" for role, source in participants.items()}
        for source in participants.values():
            source.start_visit(sum(source in visit.values() for visit in visits[index:]))
        signals, turns = _render_turns(participants, timing_paths[rng.integers(len(timing_paths))], config, rng)
        (output_directory / "reference" / f"{name}.rttm").write_text(
            "".join(
                f"SPEAKER {name} 1 {start:.3f} {duration:.3f} <NA> <NA> {labels[role]} <NA> <NA>\n"
                for start, duration, role in turns
            )
        )
        room_index = usual_rooms.setdefault(labels["doctor"], int(rng.integers(len(room_responses))))
        if rng.random() >= _USUAL_ROOM_PROBABILITY:
            room_index = int(rng.integers(len(room_responses)))
        sources = {
            labels[role]: _apply_channel(signal, config.condition, room_responses[room_index], rng)
            for role, signal in signals.items()
        }
        noise = _sample_noise(noises, len(signals["doctor"]), config.condition, rng)
        _write_audio(output_directory, name, sources, noise, config.condition)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pools", type=Path, nargs="+", help="directories of <speaker id>/<session> audio files")
    parser.add_argument("out", type=Path)
    for field in fields(ClinicConfig):
        kinds = {bool: {"action": "store_true"}, int: {"type": int}, str: {"choices": ["clean", "room", "phone"]}}
        help_text = f"{_OPTION_HELP[field.name]} (default: {field.default})"
        parser.add_argument(f"--{field.name}", default=field.default, help=help_text, **kinds[field.type])
    for name in ("turn-taking", "rooms", "noise"):
        parser.add_argument(f"--{name}", type=Path, help=f"default: TELLAPART_DATA/{name}")
    arguments = parser.parse_args(argv)
    simulate_clinic(
        sorted(path for pool in arguments.pools for path in pool.iterdir() if path.is_dir()),
        arguments.out,
        ClinicConfig(**{field.name: getattr(arguments, field.name) for field in fields(ClinicConfig)}),
        timing_directory=arguments.turn_taking or get_data_directory() / "turn-taking",
        room_directory=arguments.rooms or get_data_directory() / "rooms",
        noise_directory=arguments.noise or get_data_directory() / "noise",
    )


if __name__ == "__main__":
    main()
