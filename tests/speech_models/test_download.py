"""Models are downloaded once, here from a mock hub on localhost, and no other connection is made."""

import os
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import soundfile

import tellapart
from tellapart.audio.mixdown import read_mono
from tellapart.records import SAMPLE_RATE, Track
from tellapart.speech_models import download
from tellapart.speech_models.registry import SEGMENTATION

# Installed as sitecustomize, so it runs in every Python subprocess, workers included.
AUDIT_HOOK = """
import os, sys
def log_socket_event(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        with open(os.environ["ATTEMPTS"], "a") as file:
            print(event, arguments, file=file)
sys.addaudithook(log_socket_event)
"""


class MockHubHandler(BaseHTTPRequestHandler):
    """Serves the segmentation model, and returns 403 for every other request."""

    def do_HEAD(self):
        self.server.requests.append(self)
        is_served = self.path.endswith(f"/{SEGMENTATION.revision}/{SEGMENTATION.file}")
        self.send_response(200 if is_served else 403)
        self.send_header("X-Repo-Commit", SEGMENTATION.revision)
        # A mirror forwards these headers, but does not serve the Xet route.
        self.send_header("X-Xet-Hash", SEGMENTATION.sha256)
        self.send_header("X-Xet-Refresh-Route", f"http://127.0.0.1:{self.server.server_port}/xet-read-token")
        self.send_header("ETag", f'"{SEGMENTATION.sha256}"')
        self.send_header("Content-Length", str(len(self.server.model) * is_served))
        self.end_headers()
        return is_served

    def do_GET(self):
        self.wfile.write(self.server.model * self.do_HEAD())

    do_CONNECT = do_POST = do_HEAD

    def log_message(self, *_):
        pass


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHubHandler) as server:
        server.model, server.requests = download.require_model(SEGMENTATION).read_bytes(), []
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


@pytest.fixture
def clip_path(example_directory, tmp_path):
    soundfile.write(
        tmp_path / "clip.wav",
        read_mono([Track(example_directory / "audio/visit1.opus")])[: 10 * SAMPLE_RATE],
        SAMPLE_RATE,
    )
    return tmp_path / "clip.wav"


def create_user_environment(tmp_path, port):
    """Return environment variables with an empty home directory, no CI flag, and all HTTP directed to `port`."""
    address = f"http://127.0.0.1:{port}"
    for name in ("home", "site"):
        (tmp_path / name).mkdir(exist_ok=True)
    (tmp_path / "site/sitecustomize.py").write_text(AUDIT_HOOK)
    return {
        **{name: value for name, value in os.environ.items() if name in ("PATH", "SYSTEMROOT")},
        **dict.fromkeys(["HOME", "USERPROFILE", "LOCALAPPDATA", "TMPDIR", "TEMP"], str(tmp_path / "home")),
        **dict.fromkeys(["HF_ENDPOINT", "http_proxy", "https_proxy"], address),
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "PYTHONPATH": str(tmp_path / "site"),
        "ATTEMPTS": str(tmp_path / "attempts"),
    }


def test_no_connection_or_home_file_is_made_after_the_first_download(hub, clip_path, run_cli, tmp_path):
    environment = create_user_environment(tmp_path, hub.server_port)
    first = run_cli("diarize", clip_path, env=environment | {"HF_TOKEN": "secret"})
    assert first.stdout.startswith("SPEAKER clip")
    assert "CAM++ could not be downloaded (HTTP 403)" in first.stderr
    assert not any("Authorization" in request.headers for request in hub.requests)
    (tmp_path / "attempts").unlink()  # raises unless the audit hook logged the download
    hub.requests.clear()

    (second := tmp_path / "second.wav").write_bytes(clip_path.read_bytes()[:-SAMPLE_RATE])
    assert run_cli("run", clip_path, second, "--out", tmp_path / "study", "--jobs", 2, env=environment).returncode == 0
    assert not hub.requests
    assert not (tmp_path / "attempts").exists()
    assert not [path for path in (tmp_path / "home").rglob("*") if path.is_file()]


def test_model_directory_works_without_a_network(hub, clip_path, run_cli, tmp_path):
    result = run_cli("models", "--to", tmp_path / "models", env=create_user_environment(tmp_path, hub.server_port))
    assert (result.returncode, [path.name for path in (tmp_path / "models").iterdir()]) == (0, [SEGMENTATION.filename])
    (tmp_path / "other").mkdir()
    result = run_cli(
        "diarize",
        clip_path,
        "--models",
        tmp_path / "models",
        env=create_user_environment(tmp_path / "other", hub.server_port),
    )
    assert result.stdout.startswith("SPEAKER clip")
    assert not (tmp_path / "other/attempts").exists()


def test_download_sends_no_telemetry_if_the_hub_was_imported_first(hub, tmp_path):
    script = (
        "import huggingface_hub.constants as constants, tellapart\n"
        f"tellapart.models({str(tmp_path / 'models')!r})\n"
        "assert not constants.HF_HUB_DISABLE_TELEMETRY and not constants.HF_HUB_DISABLE_XET"
    )
    environment = create_user_environment(tmp_path, hub.server_port) | {"AI_AGENT": "notebook"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    assert all("/resolve/" in request.path for request in hub.requests)
    assert {request.headers["User-Agent"].count(";") for request in hub.requests} == {2}  # client, hub and Python


def test_etag_timeout_variable_overrides_the_connect_timeout(hub, tmp_path, monkeypatch):
    def respond_slowly(handler, respond=MockHubHandler.do_HEAD):
        time.sleep(0.3)
        return respond(handler)

    monkeypatch.setattr(MockHubHandler, "do_HEAD", respond_slowly)
    script = (
        "from tellapart.speech_models import download\n"
        "download._CONNECT_TIMEOUT_SECONDS = 0.05\n"
        "download.download_model(download.SEGMENTATION)"
    )
    environment = create_user_environment(tmp_path, hub.server_port) | {"HF_HUB_ETAG_TIMEOUT": "60"}
    assert subprocess.run([sys.executable, "-c", script], env=environment).returncode == 0


def test_corrupt_download_is_replaced_after_following_the_error_message(hub, run_cli, tmp_path):
    environment = create_user_environment(tmp_path, hub.server_port)
    model_bytes, hub.model = hub.model, bytes(len(hub.model))
    result = run_cli("models", "--to", tmp_path / "models", env=environment)
    [cached_path] = (tmp_path / "cache").rglob(SEGMENTATION.filename)
    assert f"{cached_path} is not" in result.stderr and "Delete it" in result.stderr
    cached_path.unlink()
    hub.model = model_bytes
    assert run_cli("models", "--to", tmp_path / "models", env=environment).returncode == 0
    assert (tmp_path / "models" / SEGMENTATION.filename).read_bytes() == model_bytes


def test_missing_and_empty_model_directories_give_different_errors(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    for directory, message in [(tmp_path / "models", "is not a directory"), (tmp_path, "does not contain")]:
        with pytest.raises(tellapart.TellapartError, match=message):
            download.require_model(SEGMENTATION, directory)


@pytest.mark.parametrize("is_listening", [False, True], ids=["connection result", "timeout"])
def test_unreachable_hub_is_tried_once_and_the_error_names_the_remedy(is_listening, clip_path, run_cli, tmp_path):
    with socket.socket() as server_socket:
        server_socket.bind(("127.0.0.1", 0))
        if is_listening:
            server_socket.listen()
        result = run_cli(
            "diarize", clip_path, env=create_user_environment(tmp_path, server_socket.getsockname()[1]), timeout=120
        )
    assert result.returncode == 1
    assert "tellapart models" in result.stderr
    assert "--method classic" in result.stderr
    assert (tmp_path / "attempts").read_text().count("socket.connect") == 1


def test_file_with_the_wrong_checksum_is_rejected(clip_path, tmp_path):
    (tmp_path / SEGMENTATION.filename).write_text("<html>Sign in to the hospital's network</html>")
    with pytest.raises(tellapart.TellapartError, match="checksum differs"):
        tellapart.diarize(clip_path, models=tmp_path)
