"""Audio that depends on the separator is recomputed when the separator's weights change."""

import pytest

from tellapart.audio.mixdown import Mixdown
from tellapart.study import speaker_audio as speaker_audio_module
from tellapart.study.repository import open_for_reading
from tellapart.study.speaker_audio import AudioStage

ONNX_DOC_STRING = b"\x32\x05other"  # an appended `doc_string` field, with which the file still loads


@pytest.mark.parametrize(
    ("overlap", "model_index", "unchanged_count"),
    [("separate", 0, 0), ("separate", 3, 0), ("dominant", 0, 0), ("keep", 0, 3)],
)
def test_cache_keys_depend_on_separator_weights(
    overlap, model_index, unchanged_count, corrected_study, tmp_path, monkeypatch
):
    with open_for_reading(corrected_study) as study:
        recording = study.list_recordings()[0]
    stage, audio = AudioStage(tmp_path, overlap, spliced=True, timeline=False), Mixdown(recording.get_tracks())

    def compute_keys():
        speaker_keys = (speaker_audio.cache_key for speaker_audio, _ in stage.run_stage(recording, audio))
        return {stage.compute_cache_key(recording), *speaker_keys}

    original_keys, model_paths = compute_keys(), list(speaker_audio_module.MODEL_PATHS)
    (tmp_path / "other.onnx").write_bytes(model_paths[model_index].read_bytes() + ONNX_DOC_STRING)
    model_paths[model_index] = tmp_path / "other.onnx"
    monkeypatch.setattr(speaker_audio_module, "MODEL_PATHS", tuple(model_paths))
    assert (len(original_keys), len(original_keys & compute_keys())) == (3, unchanged_count)
