"""Run a peer diarizer on a directory of audio, write one RTTM file per recording, and print its speed as JSON.

    PEERS/venv/bin/python -P benchmarks/peers.py senko AUDIO OUT
    PEERS/venv/bin/python -P benchmarks/peers.py sherpa AUDIO OUT --embedding-model PEERS/campplus.onnx

It runs in the environment that setup_peers.sh creates, so it imports nothing from this project. The peers use their
default settings, except that sherpa-onnx, whose default clustering threshold is unusable, is given two speakers.
`seconds` excludes imports, model loading, warm-up and decoding, which favours the peers.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import av
import numpy as np

Diarizer = Callable[[np.ndarray], list[tuple[float, float, str]]]

_SAMPLE_RATE = 16_000
# sherpa-onnx reads these from the ONNX metadata, which the hub's export lacks.
_SEGMENTATION_METADATA = {
    "num_speakers": "3",
    "powerset_max_classes": "2",
    "num_classes": "7",
    "sample_rate": "16000",
    "window_size": "160000",
    "receptive_field_size": "991",
    "receptive_field_shift": "270",
}


def decode_mono(path: Path) -> np.ndarray:
    resampler = av.AudioResampler("s16", "mono", _SAMPLE_RATE)
    with av.open(str(path)) as container:
        blocks = [block.to_ndarray()[0] for frame in container.decode(audio=0) for block in resampler.resample(frame)]
    return np.concatenate(blocks).astype(np.float32) / 32768


def create_senko_diarizer() -> Diarizer:
    import senko

    diarizer = senko.Diarizer(device="cpu", warmup=True, quiet=True)

    def diarize(samples: np.ndarray) -> list[tuple[float, float, str]]:
        # senko's raw segments score better than its merged segments, which omit short turns and include pauses.
        segments = (diarizer.diarize_samples(samples) or {}).get("raw_segments", [])
        return [(segment["start"], segment["end"], segment["speaker"]) for segment in segments]

    return diarize


def create_sherpa_diarizer(embedding_model_path: Path) -> Diarizer:
    import onnx
    import sherpa_onnx
    from huggingface_hub import hf_hub_download

    model = onnx.load(hf_hub_download("onnx-community/pyannote-segmentation-3.0", "onnx/model.onnx"))
    onnx.helper.set_model_props(model, _SEGMENTATION_METADATA)
    thread_count = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as directory:
        onnx.save(model, model_path := str(Path(directory, "segmentation.onnx")))
        config = sherpa_onnx.OfflineSpeakerDiarizationConfig(
            segmentation=sherpa_onnx.OfflineSpeakerSegmentationModelConfig(
                pyannote=sherpa_onnx.OfflineSpeakerSegmentationPyannoteModelConfig(model=model_path),
                num_threads=thread_count,
            ),
            embedding=sherpa_onnx.SpeakerEmbeddingExtractorConfig(
                model=str(embedding_model_path), num_threads=thread_count
            ),
            clustering=sherpa_onnx.FastClusteringConfig(num_clusters=2),
        )
        diarizer = sherpa_onnx.OfflineSpeakerDiarization(config)

    def diarize(samples: np.ndarray) -> list[tuple[float, float, str]]:
        segments = diarizer.process(samples).sort_by_start_time()
        return [(segment.start, segment.end, str(segment.speaker)) for segment in segments]

    return diarize


def diarize_directory(diarize: Diarizer, audio_directory: Path, output_directory: Path) -> dict[str, float]:
    """Write each recording's RTTM file, with unknown roles and no links, and return the processing speed."""
    output_directory.mkdir(parents=True, exist_ok=True)
    audio_seconds = elapsed_seconds = 0.0
    for path in sorted(audio_directory.iterdir()):
        samples = decode_mono(path)
        audio_seconds += len(samples) / _SAMPLE_RATE
        start_time = time.perf_counter()
        turns = diarize(samples)
        elapsed_seconds += time.perf_counter() - start_time
        lines = (
            f"SPEAKER {path.stem} 1 {start:.3f} {end - start:.3f} <NA> <NA> unknown_{path.stem}{speaker} <NA> <NA>\n"
            for start, end, speaker in turns
        )
        (output_directory / f"{path.stem}.rttm").write_text("".join(lines))
    return {"seconds": round(elapsed_seconds, 1), "times_real_time": round(audio_seconds / elapsed_seconds, 1)}


def main() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before a peer imports onnxruntime
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peer", choices=["senko", "sherpa"])
    parser.add_argument("audio_directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--embedding-model", type=Path, help="an ONNX speaker embedding model; required for sherpa")
    arguments = parser.parse_args()
    if arguments.peer == "sherpa" and not arguments.embedding_model:
        parser.error("sherpa requires --embedding-model")
    diarize = (
        create_senko_diarizer() if arguments.peer == "senko" else create_sherpa_diarizer(arguments.embedding_model)
    )
    print(json.dumps(diarize_directory(diarize, arguments.audio_directory, arguments.output_directory)))


if __name__ == "__main__":
    main()
