"""Properties that every diarization method has."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import tellapart
from tellapart import Audio, UsageError
from tellapart.diarization.methods import create_diarizer
from tellapart.speech_models import ivector

pytestmark = pytest.mark.parametrize("method", ["neural", "classic"])


def test_audio_shorter_than_one_resampled_sample_has_no_turns(method):
    assert tellapart.diarize(Audio(np.full(1, 0.1, np.float32), 48_000), method=method).turns == ()


def test_fingerprint_depends_on_the_ivector_file_and_reports_a_missing_one(method, tmp_path):
    path, extractor = shutil.copyfile(ivector.BUILTIN_PATH, tmp_path / "clinic.npz"), ivector.load_extractor()
    diarizer = create_diarizer(method, ivector_path=path)
    original_fingerprint = diarizer.fingerprint
    projection = replace(extractor.projection, basis=extractor.projection.basis[:, 1:])
    path.write_bytes(replace(extractor, projection=projection).to_bytes())
    assert diarizer.fingerprint != original_fingerprint
    path.unlink()
    with pytest.raises(UsageError, match=r"Cannot read .*clinic\.npz"):
        _ = diarizer.fingerprint
