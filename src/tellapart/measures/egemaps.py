"""The 88 eGeMAPS functionals, computed by openSMILE. Requires the `egemaps` extra."""

import os
import re
from collections.abc import Sequence
from functools import cache

import numpy as np
import opensmile

from tellapart.measures.dictionary import EGEMAPS_PREFIX
from tellapart.measures.records import MeasureValues
from tellapart.records import SAMPLE_RATE, Floats

_MAX_AMPLITUDE = 32767 / 32768  # openSMILE casts to int16, where 1.0 would overflow
# openSMILE returns 0 for a functional over frames that a segment lacks. Each pattern of feature names maps to
# the feature that is non-zero exactly if the segment has such frames.
_PRESENCE_INDICATORS = {
    r"(?<!UV)_sma3nz_|VoicedSegmentLength": "F0semitoneFrom27.5Hz_sma3nz_amean",
    r"UV|Unvoiced": "spectralFluxUV_sma3nz_amean",
}
# The features that are invalid whenever a Praat measure is. H1-A3 uses the amplitude of the third formant.
_DEPENDENT_FEATURES = {
    "jitter": "^jitter",
    "shimmer": "^shimmer",
    "hnr": "^HNR",
    "f1": "^F1",
    "f2": "^F2",
    "f3": "^F3|-A3",
}


@cache
def _create_extractor() -> opensmile.Smile:
    if not opensmile.__file__.isascii():
        # openSMILE converts the paths of its configuration files with bytes(path, "ascii"). Its C library opens them
        # with fopen, which takes the file system encoding, or the ANSI code page on Windows.
        opensmile.core.lib.bytes = lambda text, _: text.encode("mbcs") if os.name == "nt" else os.fsencode(text)
    return opensmile.Smile(opensmile.FeatureSet.eGeMAPSv02, opensmile.FeatureLevel.Functionals)


def list_egemaps_columns() -> list[str]:
    return [EGEMAPS_PREFIX + name for name in _create_extractor().feature_names]


def measure_egemaps(segments: Sequence[Floats], withheld: MeasureValues) -> MeasureValues:
    """Return each functional's duration-weighted mean over `segments`, so that none spans a segment boundary.

    A reason in `withheld` for a Praat measure, such as `jitter` or `f1`, applies to the features that depend on it.
    """
    extractor = _create_extractor()
    rows = [extractor(np.clip(segment, -1, _MAX_AMPLITUDE), SAMPLE_RATE).ravel() for segment in segments]
    features = dict(zip(extractor.feature_names, np.transpose(rows), strict=True))
    weights = np.array([len(segment) for segment in segments])
    measures: MeasureValues = {}
    for name, values in features.items():
        indicator = next((other for pattern, other in _PRESENCE_INDICATORS.items() if re.search(pattern, name)), None)
        valid = np.isfinite(values) & (features[indicator] != 0 if indicator else True)
        measures[EGEMAPS_PREFIX + name] = (
            float(np.average(values[valid], weights=weights[valid])) if valid.any() else "no frames of this kind"
        )
    for column, reason in withheld.items():
        if pattern := _DEPENDENT_FEATURES.get(column):
            measures |= {EGEMAPS_PREFIX + name: reason for name in features if re.search(pattern, name)}
    return measures
