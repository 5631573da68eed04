import hashlib
import shutil

from tellapart.parallel.threads import map_in_threads
from tellapart.speech_models import activity_refiner, runtime


def test_concurrent_threads_share_one_session(tmp_path):
    path = shutil.copyfile(activity_refiner.MODEL_PATH, tmp_path / "activity_refiner.onnx")
    assert len(set(map_in_threads(runtime.load_model, [path] * 8, 8))) == 1


def test_checksum_is_recomputed_after_the_file_is_replaced(tmp_path):
    for weights in b"old", b"trained again":
        (path := tmp_path / "own.onnx").write_bytes(weights)
        assert runtime.get_model_checksum(path) == hashlib.sha256(weights).hexdigest()
