"""Small studies with awkward names, and a real Chromium to open them in."""

import shutil
from contextlib import ExitStack
from dataclasses import replace

import pytest
import soundfile
from playwright.sync_api import expect

import tellapart
from benchmarks import browser
from benchmarks.review_client import ReviewClient
from tellapart.audio.mixdown import read_mono
from tellapart.formats import annotations
from tellapart.records import SAMPLE_RATE, Track
from tests.study.study_files import read_labels

CLIP_SECONDS = 34
MARKUP = """<script>alert(1)<img src=x onerror=alert(1)> "a" 'b' &amp;"""


@pytest.fixture(scope="session")
def diarized_template(example_directory, tmp_path_factory):
    """visit1 and visit2 have the keys 2 and 3, one doctor and a patient each. Key 1 is a file that is not audio."""
    directory = tmp_path_factory.mktemp("review")
    audio_directory, manifest = directory / "audio", directory / "manifest.csv"
    audio_directory.mkdir()
    (audio_directory / f"{MARKUP}.wav").write_text("not audio")
    for name in ("visit1", "visit2"):
        samples = read_mono([Track(example_directory / "audio" / f"{name}.opus")])[: CLIP_SECONDS * SAMPLE_RATE]
        soundfile.write(audio_directory / f"{name}.wav", samples, SAMPLE_RATE)
    cell = MARKUP.replace('"', '""')
    rows = ["recording,date,site", f'visit1,2024-03-05,"{cell}"', "visit2,2024-11-20,Évry"]
    manifest.write_text("\n".join(rows), "utf-8")
    tellapart.run(audio_directory, directory / "study", speakers=2, voiceprint="builtin", manifest=manifest, jobs=1)
    return directory / "study"


@pytest.fixture(scope="session")
def annotated_template(diarized_template, example_directory, tmp_path_factory):
    """The same study with its reference turns, roles and links, from 3 corrections. Read-only."""
    study = shutil.copytree(diarized_template, tmp_path_factory.mktemp("annotated") / "study")
    for name in ("visit1", "visit2"):
        reference = annotations.read_annotation(example_directory / "reference" / f"{name}.rttm")
        turns = [replace(turn, speaker=turn.speaker.partition("-")[0]) for turn in reference if turn.end < CLIP_SECONDS]
        tellapart.fix(study, recording=name, annotation=turns, jobs=1)
    tellapart.fix(study, merge=tuple(read_labels(study, name)[0] for name in ("visit1", "visit2")), jobs=1)
    return study


@pytest.fixture
def diarized_study(diarized_template, tmp_path):
    return shutil.copytree(diarized_template, tmp_path / "study")


@pytest.fixture
def annotated_study(annotated_template, tmp_path):
    return shutil.copytree(annotated_template, tmp_path / "study")


@pytest.fixture
def serve_study():
    """Return a client of the one server that a study has during the test."""
    clients = {}

    def get_client(study):
        if study not in clients:
            clients[study] = ReviewClient(stack.enter_context(tellapart.review(study, jobs=1)).address)
        return clients[study]

    with ExitStack() as stack:
        yield get_client


@pytest.fixture(scope="module")
def chromium():
    if not browser.CHROMIUM_PATH:
        pytest.skip("chromium is not installed")
    expect.set_options(timeout=1000 * browser.TIMEOUT_SECONDS)
    with browser.launch_chromium() as context:
        yield context


@pytest.fixture
def open_page(chromium, serve_study):
    """Open a route of a study in a new tab. A script error, an alert or a request to another URL fails the test."""
    faults = []

    def open_tab(study, route=""):
        address, page = serve_study(study).address, stack.enter_context(chromium.new_page())
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith(address) or faults.append(request.url))
        page.goto(f"{address}#{route}")
        page.wait_for_selector("h1")
        return page

    with ExitStack() as stack:
        yield open_tab
    assert not faults
