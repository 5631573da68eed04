import numpy as np
import pytest
from scipy.fft import dct

from tellapart.features.mfcc import compute_mfcc


def test_mfcc_is_the_dct_of_the_filter_bank():
    fbank = np.random.default_rng(0).normal(size=(5, 80)).astype(np.float32)
    assert compute_mfcc(fbank) == pytest.approx(dct(fbank, norm="ortho")[:, :20], abs=1e-4)
