"""Loading and saving i-vector model files."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from tellapart import UsageError
from tellapart.speech_models.ivector import BUILTIN_PATH, load_extractor


class UnpicklingDetector:
    """Creates `path` if it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.fixture(scope="module")
def arrays():
    with np.load(BUILTIN_PATH, allow_pickle=False) as archive:
        return dict(archive)


def test_saved_model_round_trips(tmp_path):
    (path := tmp_path / "model").write_bytes(load_extractor().to_bytes())
    fbank, mean = np.random.default_rng(0).normal(size=(200, 80)).astype(np.float32), np.zeros(20, np.float32)
    # The cached built-in model may hold an eigensystem that was computed with another BLAS thread count.
    original, restored = load_extractor(Path(shutil.copy(BUILTIN_PATH, tmp_path))), load_extractor(path)
    assert restored.checksum == original.checksum
    assert (restored.embed_fbanks([fbank], mean) == original.embed_fbanks([fbank], mean)).all()


def test_archive_keys_match_the_released_format(tmp_path):
    (path := tmp_path / "model").write_bytes(load_extractor().to_bytes())
    with np.load(path) as archive:
        assert list(archive) == ["centre", "directions", "matrix", "weights", "means", "variances"]


def test_overwritten_file_is_reloaded(arrays, tmp_path):
    np.savez(path := tmp_path / "model.npz", **arrays)
    previous_checksum = load_extractor(path).checksum
    np.savez(path, **arrays | {"directions": arrays["directions"][:, :10]})
    assert load_extractor(path).checksum != previous_checksum


@pytest.mark.parametrize(
    ("key", "corrupt"),
    [
        ("matrix", lambda array: array[:-1]),
        ("variances", np.negative),
        ("means", lambda array: array * np.nan),
        ("directions", np.ravel),
        ("weights", lambda _: np.array(["text"])),
    ],
)
def test_invalid_arrays_are_rejected(arrays, tmp_path, key, corrupt):
    np.savez(path := tmp_path / "model.npz", **arrays | {key: corrupt(arrays[key])})
    with pytest.raises(UsageError, match=r"model\.npz is damaged"):
        load_extractor(path)


def test_other_files_are_rejected_without_unpickling(arrays, tmp_path):
    detector = UnpicklingDetector(tmp_path / "unpickled")
    np.savez(tmp_path / "objects.npz", **arrays | {"weights": np.array([detector])})
    (tmp_path / "pickle").write_bytes(pickle.dumps(detector))
    (tmp_path / "truncated").write_bytes(BUILTIN_PATH.read_bytes()[:100_000])
    (tmp_path / "empty").touch()
    for filename in ("objects.npz", "pickle", "truncated", "empty", "missing"):
        with pytest.raises(UsageError, match=filename):
            load_extractor(tmp_path / filename)
    assert not detector.path.exists()
