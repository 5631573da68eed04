"""The measures do not depend on a float file's scale or on the installation path."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import opensmile
import pytest

from tellapart.audio.mixdown import read_mono
from tellapart.measures.quality import MAX_CLIPPING_RATIO, measure_quality
from tellapart.records import SAMPLE_RATE, Audio, Track


@pytest.fixture(scope="module")
def speech(example_directory):
    samples = read_mono([Track(example_directory / "audio/visit1.opus")])[: 10 * SAMPLE_RATE]
    return samples / np.abs(samples).max()


@pytest.mark.parametrize("peak", [1.5, 4, 30, 32768])
def test_float_audio_beyond_full_scale_is_not_clipped(speech, peak):
    assert measure_quality([speech * peak], None)["clipping"] < MAX_CLIPPING_RATIO / 10


@pytest.mark.parametrize("gain", [4, 30])
def test_clipping_is_detected_despite_resampling_overshoot(speech, gain):
    resampled = read_mono(Audio(np.clip(gain * speech, -1, 1), 22_050))
    assert np.abs(resampled).max() > 1.05
    assert measure_quality([resampled], None)["clipping"] > MAX_CLIPPING_RATIO


def test_egemaps_works_when_installed_under_a_non_ascii_path(tmp_path):
    shutil.copytree(Path(opensmile.__file__).parent, tmp_path / "José" / "opensmile")
    script = (
        "from tellapart.measures import egemaps\n"
        "print(egemaps.opensmile.__file__.isascii(), len(egemaps.list_egemaps_columns()))"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path / "José"), *sys.path])}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert result.stdout == "False 88\n", result.stderr
