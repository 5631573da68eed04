"""The rewritten segmentation graph, against the downloaded one."""

import numpy as np
import pytest

from tellapart.audio.mixdown import read_mono
from tellapart.records import SAMPLE_RATE, Track
from tellapart.speech_models import download, registry, runtime, segmentation_weights


@pytest.mark.parametrize("sample_count", [SAMPLE_RATE, 54_321, 10 * SAMPLE_RATE])
def test_graph_reproduces_the_downloaded_model(example_directory, sample_count):
    path = download.require_model(registry.SEGMENTATION)
    rewritten = runtime.OnnxModel(segmentation_weights.GRAPH_PATH, segmentation_weights.load_weights(path))
    samples = read_mono([Track(example_directory / "audio/visit1.opus")])[: 3 * sample_count].reshape(3, 1, -1)
    actual, expected = (np.exp(model(samples / samples.std())[0]) for model in (rewritten, runtime.OnnxModel(path)))
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).sum(-1).mean() / 2 < 0.05
