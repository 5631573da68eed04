"""Speaker verification error rates of each extractor, on embeddings of the reference turns."""

from pathlib import Path

from benchmarks import sets
from benchmarks.identity import PERSON_COUNTS, compute_error_rates, score_trials
from benchmarks.page import publish
from benchmarks.scorer import read_turns
from tellapart.audio.mixdown import Mixdown
from tellapart.embeddings import EmbeddingExtractor, create_extractor
from tellapart.identity.records import RecordingInput
from tellapart.records import Diarization, Track

SET_NAMES = ("calls/calls", "calls/clinic", "room", "phone", "tangle", "crowd")


def score_reference_trials(set_directory: Path, extractor: EmbeddingExtractor) -> list[tuple[float, bool]]:
    recordings = []
    for path in sorted((set_directory / "audio").iterdir()):
        turns = tuple(read_turns(set_directory / "reference" / f"{path.stem}.rttm"))
        diarization = Diarization(turns, max(turn.end for turn in turns))
        recordings.append(RecordingInput(path.stem, diarization, extractor(Mixdown([Track(path)]), diarization)))
    references = {key: key.speaker for recording in recordings for key in recording.speaker_keys}
    return list(score_trials(recordings, references))


def main() -> None:
    extractors = {"built-in": "builtin", "CAM++": str(sets.get_peers_directory() / "campplus.onnx")}
    rows = [
        [name, title, *compute_error_rates(score_reference_trials(directory, create_extractor(voiceprint)))]
        for name in SET_NAMES
        for directory in sets.get_set_directories(name)[:1]
        for title, voiceprint in extractors.items()
    ]
    header = ["set", "voiceprint", "target pairs", "non-target pairs", "equal error %", "non-targets over 3", "over 6"]
    publish("embeddings", [*header, "highest", *(f"linked among {count:,} %" for count in PERSON_COUNTS)], rows)


if __name__ == "__main__":
    main()
