"""The i-vector extractor (Dehak et al. 2011), as used in section 4.4 of Zhang, Liu and Jing.

`gmm` is the universal background model (UBM), `variability` the total variability matrix T, and `projection` length
normalisation and LDA. `IvectorExtractor` combines the three, and `training` fits one.
"""

from tellapart.speech_models.ivector.extractor import BUILTIN_PATH, IvectorExtractor, load_extractor

__all__ = ["BUILTIN_PATH", "IvectorExtractor", "load_extractor"]
