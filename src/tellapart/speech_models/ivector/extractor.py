"""The complete i-vector model and its file format, a NumPy archive of plain arrays."""

import hashlib
import io
import zipfile
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from tellapart.errors import UsageError
from tellapart.features.mfcc import MFCC_COUNT, append_deltas, compute_mfcc
from tellapart.records import Floats
from tellapart.speech_models.ivector.gmm import GaussianMixture
from tellapart.speech_models.ivector.projection import LdaProjection
from tellapart.speech_models.ivector.variability import TotalVariability
from tellapart.speech_models.runtime import WEIGHTS_DIRECTORY

BUILTIN_PATH = WEIGHTS_DIRECTORY / "ivector.npz"

# The stored names. Their order determines the file's bytes, and therefore `checksum`.
_ARCHIVE_KEYS = ("centre", "directions", "matrix", "weights", "means", "variances")


@dataclass(frozen=True, eq=False)
class IvectorExtractor:
    """Maps speech to unit vectors that are compared by cosine similarity."""

    variability: TotalVariability
    projection: LdaProjection

    def embed_fbanks(self, fbanks: Iterable[Floats], mfcc_mean: Floats) -> Floats:
        """Return a unit vector for each utterance's filter bank (frames, 80), after subtracting `mfcc_mean` (20,).

        To compare across recordings, pass the speaker's own mean, which removes the channel. Within a recording,
        pass the mean of all its speech, which preserves the differences between speakers.
        """
        ubm = self.variability.ubm
        statistics = (ubm.compute_statistics([append_deltas(compute_mfcc(fbank) - mfcc_mean)]) for fbank in fbanks)
        reduced_statistics = np.array([self.variability.reduce_statistics(item)[0] for item in statistics], np.float32)
        return self.projection(self.variability.estimate_ivectors(reduced_statistics))

    def to_bytes(self) -> bytes:
        """Serialise the model. T is stored in half precision."""
        ubm, matrix = self.variability.ubm, self.variability.matrix.astype(np.float16)
        projection = self.projection
        arrays: list[ArrayLike] = [projection.mean, projection.basis, matrix, ubm.weights, ubm.means, ubm.variances]
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **dict(zip(_ARCHIVE_KEYS, arrays, strict=True)))
        return buffer.getvalue()

    @cached_property
    def checksum(self) -> str:
        """The SHA-256 of the serialised model."""
        return hashlib.sha256(self.to_bytes()).hexdigest()


def load_extractor(path: Path | None = None) -> IvectorExtractor:
    """Load the model that `tellapart train` wrote to `path`, or the built-in model if `path` is None."""
    path = path or BUILTIN_PATH
    try:
        status = path.stat()
        return _read_archive(path, status.st_mtime_ns, status.st_size)
    except OSError as error:
        raise UsageError(f"Cannot read the voiceprint model {path}: {error.strerror}.") from error
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"{path} is damaged, or is not a model that `tellapart train` wrote.") from error


@lru_cache(maxsize=2)
def _read_archive(path: Path, *_cache_key: int) -> IvectorExtractor:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        arrays = [np.asarray(archive[key], np.float32) for key in _ARCHIVE_KEYS]
    mean, basis, matrix, weights, means, variances = arrays
    (component_count,), (rank, _) = weights.shape, basis.shape
    ubm_shape = component_count, 2 * MFCC_COUNT
    if not all(array.size and np.isfinite(array).all() for array in arrays) or min(weights.min(), variances.min()) <= 0:
        raise ValueError("All arrays must be finite and not empty, and weights and variances must be positive.")
    if (mean.shape, matrix.shape, means.shape, variances.shape) != ((rank,), (*ubm_shape, rank), ubm_shape, ubm_shape):
        raise ValueError("The array shapes are inconsistent.")
    ubm = GaussianMixture(weights, means, variances)
    return IvectorExtractor(TotalVariability(ubm, matrix), LdaProjection(mean, basis))
