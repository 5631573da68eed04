import logging
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from tellapart.audio.mixdown import Mixdown, read_mono
from tellapart.embeddings import SpeakerEmbedding, create_extractor, extract_enrollment_embedding
from tellapart.embeddings.scoring import load_scorer
from tellapart.errors import InputError, UsageError
from tellapart.formats import annotations
from tellapart.identity import identify_speakers
from tellapart.identity.records import RecordingInput
from tellapart.records import SAMPLE_RATE, Audio, Diarization, Track, Turn
from tellapart.speech_models import download, registry, speaker_encoder


def load_recording(path):
    turns = annotations.read_annotation(path.parent.parent / "reference" / f"{path.stem}.rttm")
    return Mixdown([Track(path)]), Diarization(turns, max(turn.end for turn in turns))


def build_monologue(samples):
    seconds = len(samples) / SAMPLE_RATE
    return Mixdown(Audio(samples, SAMPLE_RATE)), Diarization((Turn(0, seconds, "voice"),), seconds)


def find_linked_pairs(extractor, paths):
    """Return the reference names of each pair of speakers with the same person id."""
    recordings = {path.stem: load_recording(path) for path in paths}
    assignments = identify_speakers(
        [RecordingInput(key, pair[1], extractor(*pair)) for key, pair in recordings.items()]
    ).assignments
    return [
        (a.speaker, b.speaker)
        for a, b in combinations(assignments, 2)
        if assignments[a].person_id == assignments[b].person_id
    ]


@pytest.fixture(scope="module", params=["builtin", "campplus"])
def extractor(request):
    return create_extractor("builtin" if request.param == "builtin" else str(request.getfixturevalue("campplus_path")))


@pytest.fixture(scope="module")
def visit(example_directory):
    return load_recording(example_directory / "audio" / "visit1.opus")


def test_packaged_calibration_matches_the_fingerprint(extractor):
    assert load_scorer(extractor.fingerprint).is_calibrated
    assert not load_scorer(extractor.fingerprint + "0").is_calibrated


def test_only_the_doctor_is_linked_in_the_example(extractor, example_directory):
    assert (
        find_linked_pairs(extractor, sorted((example_directory / "audio").iterdir())) == [("doctor-1", "doctor-1")] * 3
    )


def test_far_field_meetings_give_no_false_link(extractor, data_directory):
    assert all(
        first == second
        for first, second in find_linked_pairs(extractor, sorted((data_directory / "ami/audio").iterdir()))
    )


def test_real_calls_give_links_and_no_false_link(data_directory):
    pairs = find_linked_pairs(create_extractor("builtin"), sorted((data_directory / "calls/clinic/audio").iterdir()))
    assert pairs
    assert [pair for pair in pairs if len({speaker.split("-")[1] for speaker in pair}) > 1] == []


def test_embedding_round_trips_and_is_gain_invariant(visit):
    audio, diarization = visit
    loud = create_extractor("builtin")(audio, diarization)["doctor-1"]
    quiet = create_extractor("builtin")(
        Mixdown(Audio(np.concatenate(list(audio.iter_blocks())) / 300, SAMPLE_RATE)), diarization
    )["doctor-1"]
    assert np.allclose(loud.vector, quiet.vector, atol=1e-3)
    assert SpeakerEmbedding.from_bytes(loud.to_bytes()).to_bytes() == loud.to_bytes()


def test_bandwidth_identifies_telephone_audio(visit, example_directory, run_ffmpeg, tmp_path):
    narrow = run_ffmpeg(
        "-i", example_directory / "audio/visit1.opus", "-ar", 8000, "-c:a", "pcm_mulaw", tmp_path / "call.wav"
    )
    embeddings = [
        create_extractor("builtin")(audio, visit[1])["doctor-1"] for audio in (visit[0], Mixdown([Track(narrow)]))
    ]
    assert embeddings[0].bandwidth_hz > 6000 > 4200 > embeddings[1].bandwidth_hz


def test_two_speakers_under_one_label_are_detected(extractor, visit):
    audio, diarization = visit
    merged = replace(diarization, turns=tuple(replace(turn, speaker="both") for turn in diarization.turns))
    assert extractor(audio, merged)["both"].is_multi_speaker


def test_digital_silence_has_no_embedding(extractor):
    assert extractor(*build_monologue(np.zeros(5 * SAMPLE_RATE, np.float32))) == {}


def test_enrollment_requires_one_speaker_and_a_minimum_duration(visit, example_directory):
    audio, diarization = visit
    doctor = replace(diarization, turns=tuple(turn for turn in diarization.turns if turn.speaker == "doctor-1"))
    assert extract_enrollment_embedding(create_extractor("builtin"), audio, doctor).seconds > 10
    with pytest.raises(InputError, match="several people"):
        extract_enrollment_embedding(create_extractor("builtin"), audio, diarization)
    with pytest.raises(InputError, match="under 3 s"):
        extract_enrollment_embedding(
            create_extractor("builtin"),
            *build_monologue(read_mono([Track(example_directory / "audio/visit1.opus")])[: 2 * SAMPLE_RATE]),
        )


def test_auto_selects_campplus_only_if_present_and_verified(campplus_path, monkeypatch, tmp_path, caplog):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    assert create_extractor("auto").name == "builtin"
    (tmp_path / registry.CAMPPLUS.filename).write_bytes(b"cut short")
    with caplog.at_level(logging.WARNING):
        assert create_extractor("auto", tmp_path).name == "builtin"
    assert "checksum" in caplog.text
    for path, name in (
        (campplus_path, "campplus"),
        (speaker_encoder.MODEL_PATH, "builtin"),
    ):  # the hub's own file cannot be had here
        monkeypatch.setattr(download, "find_model", lambda *_, path=path: path)
        assert create_extractor("auto").name == name


@pytest.mark.parametrize(
    ("name", "message"),
    [("bultin", "there is no file"), (__file__, "not an ONNX"), (speaker_encoder.MODEL_PATH, "not an ONNX")],
)
def test_invalid_speaker_model_is_rejected(name, message):
    with pytest.raises(UsageError, match=message):
        create_extractor(str(name))
