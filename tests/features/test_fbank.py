"""The filter extractor, against kaldi-native-fbank."""

import kaldi_native_fbank as kaldi
import numpy as np
import pytest

from tellapart.audio.mixdown import read_mono
from tellapart.features.fbank import MEL_BIN_COUNT, compute_fbank, stream_fbank
from tellapart.records import SAMPLE_RATE, Track


@pytest.fixture(scope="module")
def speech(example_directory):
    return read_mono([Track(example_directory / "audio/visit1.opus")])[: 5 * SAMPLE_RATE + 123]


def compute_kaldi_fbank(samples, window="povey", *, snip_edges=True):
    options = kaldi.FbankOptions()
    options.mel_opts.num_bins = MEL_BIN_COUNT
    options.frame_opts.dither, options.frame_opts.window_type, options.frame_opts.snip_edges = 0, window, snip_edges
    extractor = kaldi.OnlineFbank(options)
    extractor.accept_waveform(SAMPLE_RATE, samples.tolist())
    extractor.input_finished()
    return np.array([extractor.get_frame(frame) for frame in range(extractor.num_frames_ready)])


@pytest.mark.parametrize(("window", "scale"), [("povey", 1), ("hamming", 32768), ("povey", 0)])
def test_fbank_matches_kaldi_native_fbank(window, scale, speech):
    np.testing.assert_allclose(
        compute_fbank(speech * scale, window=window), compute_kaldi_fbank(speech * scale, window), atol=5e-3
    )


@pytest.mark.parametrize("block_size", [333, 5 * SAMPLE_RATE])
def test_streamed_fbank_matches_kaldi_for_any_block_size(block_size, speech):
    scaled = speech * 32768  # above both floors
    streamed = np.concatenate(list(stream_fbank(np.split(scaled, range(block_size, len(scaled), block_size)))))
    np.testing.assert_allclose(
        streamed[1:-1], compute_kaldi_fbank(scaled, snip_edges=False)[1 : len(streamed) - 1], atol=5e-3
    )
    assert len(streamed) == len(scaled) // 160
