"""What the server returns, to whom, and what it leaves in the study."""

import base64
import json
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
import soundfile

import tellapart
from benchmarks.review_client import RequestError, ReviewClient
from tellapart import timeline
from tellapart.errors import UsageError
from tellapart.measures.prosody import synthesize_prosody
from tellapart.records import SAMPLE_RATE
from tests.study.study_files import hash_outputs, read_labels, read_source_spans, read_speech_spans

CHECK = {"kind": "Check", "recording": "2", "roles": {}}
EXCLUDE = {"kind": "Exclude", "recording": "2", "start": 1, "end": 9}


def send_request(address, path, body=None, **headers):
    """Return the status and body of the response. `path` follows the token, unless it starts with a slash."""
    url = urlsplit(address)
    with closing(HTTPConnection(url.hostname, url.port)) as connection:
        full_path = path if path.startswith("/") else url.path + path
        connection.request("GET" if body is None else "POST", full_path, body and json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, response.read()


def post_correction(address, request, **headers):
    revision = ReviewClient(address).fetch_json("status")["revision"]
    return send_request(address, "api/corrections", {"revision": revision, "requests": [request]}, **headers)[0]


def is_in_outputs(study, start, end):
    """Return whether the RTTM file or a time map of visit1 has any of this interval."""
    spans = [read_speech_spans(study, "visit1", label) for label in read_labels(study, "visit1")]
    spans += map(read_source_spans, study.glob("audio/*/visit1.csv"))
    return len(timeline.intersect(timeline.union(*spans), [(start, end)])) > 0


@pytest.fixture(scope="module")
def study(annotated_template, tmp_path_factory):
    return shutil.copytree(annotated_template, tmp_path_factory.mktemp("served") / "study")


@pytest.fixture(scope="module")
def address(study):
    """No test that uses it may change the study."""
    original_hashes = hash_outputs(study)
    with tellapart.review(study, jobs=1) as server:
        yield server.address
    assert hash_outputs(study) == original_hashes


def test_connection_sends_small_responses_without_delay(address):
    """With Nagle's algorithm, a response's body waits for the client's delayed acknowledgement of its headers."""
    url = urlsplit(address)
    with closing(HTTPConnection(url.hostname, url.port)) as connection:
        connection.request("GET", f"{url.path}api/status")
        connection.getresponse().read()
        client_address = connection.sock.getsockname()
        (descriptor,) = (item.fd for item in psutil.Process().net_connections() if item.raddr == client_address)
        with socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as server_socket:
            assert server_socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


@pytest.mark.parametrize("path", ["", "main.js", "api/study", "api/audio/2/0", "api/spectrogram/2/0"])
def test_request_without_the_token_is_forbidden(address, path):
    token = urlsplit(address).path.strip("/")
    assert send_request(address, path)[0] == 200
    for prefix in ("", f"/{token[:-1]}", f"/{token}x", f"/{token.swapcase()}"):
        assert send_request(address, f"{prefix}/{path}")[0] == 403


@pytest.mark.parametrize(
    "headers",
    [{"Host": "clinic.example"}, {"Host": "127.0.0.1"}, {"Origin": "http://clinic.example"}, {"Origin": "null"}],
)
def test_foreign_host_or_origin_header_is_forbidden(address, headers):
    assert send_request(address, "api/study", **headers)[0] == 403
    assert post_correction(address, CHECK, **headers) == 403


def test_no_path_leads_to_a_file(address, study):
    (study.parent / "outside.js").write_text("private")
    outside = str(study.parent / "outside.js")
    paths = ["study.db", "voices.csv", "../routes.py", "..%2Froutes.py", "../" * 20 + outside, f"%2F{outside}"]
    paths += ["api/audio/..%2F..%2Foutside.js/0", "api/recordings/..", f"api/spans?key={outside}"]
    assert {send_request(address, path)[0] for path in paths} <= {400, 404}


def test_each_start_has_a_new_token_on_loopback(address, study):
    with tellapart.review(study) as other_server:
        assert urlsplit(other_server.address).hostname == "127.0.0.1"
        assert urlsplit(other_server.address).path != urlsplit(address).path


@pytest.mark.parametrize(
    "request_fields",
    [
        {},
        {"kind": "Delete"},
        {"kind": "SetRole", "voice": ["2", "nobody"], "role": "doctor"},
        {"kind": "SetRole", "voice": 7, "role": "nurse"},
        EXCLUDE | {"start": "soon"},
        EXCLUDE | {"start": 10},
        EXCLUDE | {"start": float("nan")},
        EXCLUDE | {"kind": "AssignInterval", "to": "nobody"},
        {"kind": "JoinSpeakers", "recording": "2", "speaker": "1", "to": "1"},
        {"kind": "Dismiss", "recording": "2", "item_kind": "quality", "speaker_keys": []},
        {"kind": "Count", "recording": "2", "speakers": 3},
        CHECK | {"recording": "1"},
        CHECK | {"recording": "99"},
    ],
)
def test_invalid_or_ineffective_correction_is_refused(address, request_fields):
    assert post_correction(address, request_fields) == 400


def test_wordless_server_sends_only_the_prosody_and_its_spectrogram(address, study, diarized_template):
    source = soundfile.read(diarized_template.parent / "audio" / "visit1.wav", dtype="float32")[0]
    with tellapart.review(study, wordless=True) as wordless_server:
        addresses = address, wordless_server.address
        for index, expected in enumerate(np.split(source, [30 * SAMPLE_RATE])):
            speech, prosody = (np.frombuffer(send_request(url, f"api/audio/2/{index}")[1], "<f4") for url in addresses)
            np.testing.assert_allclose(speech, expected, atol=1e-4)
            np.testing.assert_array_equal(prosody, synthesize_prosody(speech))
            assert prosody.any() and abs(np.corrcoef(prosody, expected)[0, 1]) < 0.3
        tiles = [ReviewClient(url).fetch_json("spectrogram/2/0") for url in addresses]
    speech_db, prosody_db = (
        tile["stepDb"] * np.frombuffer(base64.b64decode(tile["levels"]), np.uint8).reshape(-1, tile["binCount"])
        for tile in tiles
    )
    formant_bins = slice(tiles[0]["binCount"] * 3 // 5, None)  # 3 to 5 kHz, far above the hum's harmonics
    assert np.percentile(prosody_db[:, formant_bins], 99) < np.percentile(speech_db[:, formant_bins], 99) - 30
    assert send_request(address, "api/audio/2/2")[0] == send_request(address, "api/audio/1/0")[0] == 404


def test_erased_person_has_no_audio_or_data_endpoint(annotated_study):
    patient = read_labels(annotated_study, "visit1")[1]
    with tellapart.review(annotated_study) as server:
        assert send_request(server.address, "api/audio/2/0")[0] == 200
        tellapart.forget(annotated_study, patient, jobs=1)
        paths = ["api/audio/2/0", "api/spectrogram/2/0", "api/audio/3/0"]
        assert [send_request(server.address, path)[0] for path in paths] == [404, 404, 200]
        assert patient.encode() not in send_request(server.address, "api/study")[1]


def test_invalid_arguments_are_refused(address, study, tmp_path):
    with pytest.raises(UsageError, match="is not a study"):
        tellapart.review(tmp_path)
    with pytest.raises(UsageError, match=r"Port \d+ cannot be used"):
        tellapart.review(study, port=urlsplit(address).port)


def test_save_during_the_background_update_is_accepted_at_the_pages_revision(serve_study, annotated_study):
    client = serve_study(annotated_study)
    result = client.save_correction(EXCLUDE)
    assert result["changes"]["removed_seconds"] == pytest.approx(6.44)
    while not list(annotated_study.glob(".work/*/")) and client.fetch_json("status")["isUpdating"]:
        pass  # until the update has its staging directory
    result = client.fetch_json("corrections", {"revision": result["revision"], "requests": [EXCLUDE | {"end": 12}]})
    client.wait_until_updated()
    assert not is_in_outputs(annotated_study, 1, 12)
    assert client.fetch_json("undo", {"revision": result["revision"], "number": result["number"]})


def test_failed_update_is_reported_and_retried_at_close(annotated_study):
    blocked_path = annotated_study / "rttm"
    shutil.rmtree(blocked_path)
    blocked_path.write_text("a file where the directory belongs")
    with tellapart.review(annotated_study, jobs=1) as server:
        client = ReviewClient(server.address)
        client.save_correction(EXCLUDE)
        with pytest.raises(RequestError, match="files were not updated"):
            client.wait_until_updated()
        blocked_path.unlink()
    assert not is_in_outputs(annotated_study, 1, 9)


@contextmanager
def start_command(study):
    """Yield the process of `tellapart review`, with default signal handlers, and a client of it."""
    code = (
        "import signal, tellapart.cli; signal.signal(signal.SIGINT, signal.default_int_handler); "
        "signal.signal(signal.SIGHUP, signal.SIG_DFL); tellapart.cli.main()"
    )
    arguments = [sys.executable, "-c", code, "review", study, "--jobs", "1"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, ReviewClient(next(line.strip() for line in process.stdout if "http://" in line))
        finally:
            process.kill()


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGHUP", "SIGKILL"])
def test_signal_during_a_save_ends_with_corrected_files(annotated_study, signal_name):
    with start_command(annotated_study) as (process, client):
        client.save_correction(EXCLUDE)
        process.send_signal(getattr(signal, signal_name))
        exit_status = process.wait()
    if signal_name == "SIGKILL":
        tellapart.review(annotated_study, jobs=1).close()
    else:
        assert exit_status == 0
    assert not is_in_outputs(annotated_study, 1, 9)
