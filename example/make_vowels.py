"""Make the example's sustained vowels with Praat's Klatt synthesizer: `python -m example.make_vowels`."""

from pathlib import Path

import numpy as np
import soundfile
from parselmouth.praat import call, run

from tellapart.records import SAMPLE_RATE, Floats

OUTPUT_DIRECTORY = Path(__file__).parent / "vowels"
VOWEL_SECONDS = 2.5
F0_HZ_BY_NAME = {"low": 118.0, "high": 212.0}
BREATHINESS_DB = 55.0
FORMANT_PARAMETERS = (750, 80, 1250, 90, 2600, 120, 3500, 0.05, 1000)
"""/a/: frequency and bandwidth of F1 to F3, F4, then the relative bandwidth and the spacing of higher formants."""


def synthesize_vowel(f0_hz: float) -> Floats:
    grid = call("Create KlattGrid from vowel", "a", VOWEL_SECONDS, f0_hz, *FORMANT_PARAMETERS)
    call(grid, "Add flutter point", 0, 0.3)
    call(grid, "Add breathiness amplitude point", 0, BREATHINESS_DB)
    samples = call(grid, "To Sound").resample(SAMPLE_RATE).values[0]
    return np.pad(0.1 * samples / samples.std(), SAMPLE_RATE // 2).astype(np.float32)


def main() -> None:
    run("random_initializeWithSeedUnsafelyButPredictably (1)")
    rng = np.random.default_rng(0)
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    for name, f0_hz in F0_HZ_BY_NAME.items():
        samples = synthesize_vowel(f0_hz)
        soundfile.write(OUTPUT_DIRECTORY / f"{name}.flac", samples + rng.normal(0, 2e-4, len(samples)), SAMPLE_RATE)


if __name__ == "__main__":
    main()
