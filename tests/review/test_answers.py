"""What an answer settles, and what persists after a new analysis, against the real server."""

import shutil

import pytest
import soundfile

import tellapart
from tellapart import timeline
from tests.review.page_actions import expect_notification, press_keys, seek_to, wait_until_updated
from tests.study.study_files import read_column, read_labels, read_speech_spans


def choose_answer(client, answers, key):
    [request] = [answer["request"] for answer in answers if answer["key"] == key]
    return client.save_correction(request)


def change_speaker_count(client, recording_key, key):
    """Press + or -, and return the recording's detail afterwards."""
    return choose_answer(client, client.fetch_json(f"recordings/{recording_key}")["speakerCountAnswers"], key)["detail"]


def find_speakers_in(detail, start, end):
    return {turn["speaker"] for turn in detail["turns"] if turn["start"] < end and start < turn["end"]}


@pytest.mark.parametrize(("key", "expected_count"), [("+", 4), ("-", 2)])
def test_speaker_count_includes_a_voice_added_by_hand(serve_study, diarized_study, key, expected_count):
    client = serve_study(diarized_study)
    request = {"kind": "AssignInterval", "recording": "2", "start": 13.5, "end": 16.5, "to": "new"}
    added_speakers = find_speakers_in(client.save_correction(request)["detail"], 13.5, 16.5)
    detail = change_speaker_count(client, "2", key)
    assert find_speakers_in(detail, 13.5, 16.5) == added_speakers
    client.wait_until_updated()
    assert len(read_labels(diarized_study, "visit1")) == len(detail["recording"]["speakers"]) == expected_count


def test_speaker_count_excludes_a_voice_joined_by_hand(serve_study, diarized_study):
    client = serve_study(diarized_study)
    speaker_details = change_speaker_count(client, "2", "+")["speakerDetails"]
    detail = choose_answer(client, list(speaker_details.values())[-1]["answers"], "a")["detail"]
    counts = [len(detail["recording"]["speakers"])]
    counts += [len(change_speaker_count(client, "2", key)["recording"]["speakers"]) for key in "+--"]
    assert counts == [2, 3, 2, 1]


@pytest.fixture(scope="module")
def consultation_template(data_directory, tmp_path_factory):
    study = tmp_path_factory.mktemp("consultation") / "study"
    tellapart.run(data_directory / "osce" / "audio" / "GAS0003.mp3", study, voiceprint="builtin", audio="none", jobs=1)
    return study


@pytest.fixture
def consultation(consultation_template, tmp_path):
    return shutil.copytree(consultation_template, tmp_path / "study")


def test_given_interval_persists_after_reanalysis(serve_study, consultation):
    client, (start, end) = serve_study(consultation), (268.36, 270.12)
    detail = client.fetch_json("recordings/1")
    [previous_speaker] = find_speakers_in(detail, start + 0.5, end - 0.5)
    [target] = [speaker for speaker in detail["recording"]["speakers"] if speaker["speaker"] != previous_speaker]
    request = {"kind": "AssignInterval", "recording": "1", "start": start, "end": end, "to": target["speaker"]}
    client.save_correction(request | {"previous_speaker": previous_speaker})

    detail = change_speaker_count(client, "1", "+")

    assert find_speakers_in(detail, start, end) == {target["speaker"]}
    client.wait_until_updated()
    labels = read_labels(consultation, "GAS0003")
    [label] = [label for label in labels if int(label.partition("_")[2]) == target["personId"]]
    spans = read_speech_spans(consultation, "GAS0003", label)
    assert len(labels) == 3 and timeline.sum_durations(spans) > 30
    assert not len(timeline.subtract([(start, end)], spans))


def test_uncertain_intervals_are_stepped_through_and_confirmed(open_page, serve_study, consultation):
    spans = serve_study(consultation).fetch_json("recordings/1")["uncertainSpans"]
    first_span = next(span for span in spans if span[1] - span[0] >= 0.15)
    page = open_page(consultation, "recording/1")
    seek_to(page, 0)
    press_keys(page, "j", "j", "k")
    minutes, seconds = page.get_by_label("Go to a time").input_value().split(":")
    assert 60 * int(minutes) + float(seconds) == pytest.approx(first_span[0], abs=0.006)
    assert page.locator(".marker.uncertain").count()
    with expect_notification(page, f"{first_span[1] - first_span[0]:.2f} s no longer uncertain"):
        press_keys(page, "a")
    wait_until_updated(page)
    assert serve_study(consultation).fetch_json("recordings/1")["uncertainSpans"] == [
        span for span in spans if span != first_span
    ]


def test_duplicate_or_conflict_answer_resolves_only_its_item(serve_study, diarized_template, tmp_path):
    audio_directory, study, manifest = tmp_path / "audio", tmp_path / "study", tmp_path / "manifest.csv"
    shutil.copytree(diarized_template.parent / "audio", audio_directory, ignore=shutil.ignore_patterns("*script*"))
    for number in (1, 2):
        samples, rate = soundfile.read(audio_directory / f"visit{number}.wav")
        soundfile.write(audio_directory / f"copy{number}.flac", samples / 2, rate)
    # A copy under the same patient id is a duplicate, and one under another id conflicts with the manifest.
    manifest.write_text("recording,patient_id\nvisit1,P1\ncopy1,P1\nvisit2,P2\ncopy2,P3\n")
    tellapart.run(audio_directory, study, speakers=2, voiceprint="builtin", manifest=manifest, audio="none", jobs=1)
    client, original_evidence = serve_study(study), read_column(study / "voices.csv", "evidence")

    for kind, key in (("duplicate", "n"), ("clash", "y")):
        items = client.fetch_json("study")["reviewItems"]
        item = next(item for item in items if item["kind"] == kind)
        choose_answer(client, item["answers"], key)
        assert client.fetch_json("study")["reviewItems"] == [other for other in items if other != item]

    client.wait_until_updated()
    assert read_column(study / "voices.csv", "evidence") == original_evidence
    assert "1" not in read_column(study / "recordings.csv", "checked")
