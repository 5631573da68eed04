"""Make the synthetic example and its reference turns from the dialogues: `python -m example.make`.

It needs `pip install piper-tts`, and ffmpeg. In a dialogue, `+` for `:` marks a reply that overlaps the previous turn.
"""

import os
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import soxr

from tellapart.formats import annotations
from tellapart.records import SAMPLE_RATE, Diarization, Floats
from training.corpus import SPEECH_RMS, detect_speech

EXAMPLE_DIRECTORY = Path(__file__).parent


@dataclass(frozen=True)
class Voice:
    speaker: str
    model: str
    pitch: float = 1.0
    """Scales pitch and formants together, which makes another speaker of one model."""


DOCTOR = Voice("doctor-1", "en/en_US/ljspeech/medium/en_US-ljspeech-medium")
PATIENTS = {
    "visit1": Voice("patient-2", "en/en_US/john/medium/en_US-john-medium"),
    "visit2": Voice("patient-3", "en/en_GB/cori/high/en_GB-cori-high"),
    "visit3": Voice("patient-4", "en/en_GB/cori/high/en_GB-cori-high", pitch=0.75),
}


@cache
def load_synthesizer(model: str) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice

    onnxruntime.set_seed(0)
    return PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", model + end) for end in (".onnx", ".onnx.json")))


def synthesize_speech(voice: Voice, text: str) -> Floats:
    from piper import SynthesisConfig

    sentences = list(load_synthesizer(voice.model).synthesize(text, SynthesisConfig(length_scale=voice.pitch)))
    rate = sentences[0].sample_rate
    samples = np.concatenate([np.pad(sentence.audio_float_array, (0, rate // 4)) for sentence in sentences])
    samples = soxr.resample(samples, rate * voice.pitch, SAMPLE_RATE)
    return samples * np.float32(SPEECH_RMS / samples.std())


def synthesize_dialogue(lines: list[str], patient: Voice, rng: np.random.Generator) -> tuple[Floats, Diarization]:
    mix = rng.normal(0, SPEECH_RMS / 200, 180 * SAMPLE_RATE).astype(np.float32)
    spans: dict[str, list[list[float]]] = {DOCTOR.speaker: [], patient.speaker: []}
    end_time = 0.5
    for line in lines:
        prefix, text = line.split(" ", 1)
        voice = DOCTOR if prefix.startswith("doctor") else patient
        samples = synthesize_speech(voice, text)
        speech = detect_speech(samples)
        start = round(end_time + (-0.4 if prefix.endswith("+") else rng.uniform(0.3, 0.8)) - speech[0, 0], 2)
        mix[round(start * SAMPLE_RATE) :][: len(samples)] += samples
        spans[voice.speaker] += (speech + start).tolist()
        end_time = max(end_time, start + speech[-1, 1])
    return mix[: round((end_time + 1) * SAMPLE_RATE)], Diarization(Diarization.build_turns(spans), end_time + 1)


def main() -> None:
    rng = np.random.default_rng(0)
    (EXAMPLE_DIRECTORY / "audio").mkdir(exist_ok=True)
    for visit, patient in PATIENTS.items():
        mix, reference = synthesize_dialogue(
            (EXAMPLE_DIRECTORY / "dialogue" / f"{visit}.txt").read_text("utf-8").splitlines(), patient, rng
        )
        annotations.write_annotation(EXAMPLE_DIRECTORY / "reference" / f"{visit}.rttm", reference.turns)
        encode_command = f"ffmpeg -v error -y -f f32le -ar {SAMPLE_RATE} -i - -b:a 32k -bitexact audio/{visit}.opus"
        subprocess.run(encode_command.split(), input=mix.tobytes(), cwd=EXAMPLE_DIRECTORY, check=True)


if __name__ == "__main__":
    main()
