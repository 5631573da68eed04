"""How many answers the review list takes on tangle, and how soon the page opens and saves on large studies.

`python -m benchmarks.review [answers] [speed]` runs the named parts, by default both.
"""

import shutil
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from playwright.sync_api import Page

import tellapart
from benchmarks import sets
from benchmarks.browser import launch_chromium
from benchmarks.command import create_scratch_path, run_ffmpeg
from benchmarks.page import publish
from benchmarks.reviewer import SimulatedReviewer
from tellapart.records import Turn
from tellapart.study.identity_stage import update_identities
from tellapart.study.records import Analysis, Recording
from tellapart.study.repository import open_for_writing
from tellapart.study.sources import hash_file

_RECORDING_COUNT = 1000
_VISITS_PER_DOCTOR = 50
_SAVE_COUNT = 10
_SAVE_INTERVAL_MS = 1500  # long enough for the background update to start, so that each save has to cancel it
_CODECS = {".mp3": "libmp3lame", ".m4a": "aac", ".opus": "libopus"}
_SCORE_NAMES = ("role_wrong", "role_undecided", "false_links", "doctor_recall", "patient_recall")
_SPECTROGRAM = "canvas[aria-label^=Spectrogram][aria-busy=false]"
_TIME_SAVE = """(key) => new Promise((resolve, reject) => {
    const start = performance.now();
    new MutationObserver((_, observer) => {
        const result = document.querySelector("#notifications :is(.success, .error)");
        if (!result) return;
        observer.disconnect();
        if (result.className === "error") reject(result.textContent);
        else requestAnimationFrame(() => resolve((performance.now() - start) / 1000));
    }).observe(document.querySelector("#notifications"), { childList: true });
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
})"""


def _review_set(set_directory: Path, voiceprint: str) -> list[object]:
    study = shutil.copytree(sets.get_default_study(set_directory), create_scratch_path("review", "tangle"))
    if voiceprint == "CAM++":
        sets.relink_with_campplus(study)
    with tellapart.review(study) as server:
        reviewer = SimulatedReviewer(server.address, set_directory / "reference")
        error_counts, answer_counts = [reviewer.count_errors()], Counter[str]()
        for kind, key in reviewer.answer_items():
            answer_counts["role" if kind == "role" else key if kind in ("same", "link") else "turns"] += 1
            error_counts.append(reviewer.count_errors())
    scores = sets.score_study(set_directory, study)
    return [
        voiceprint,
        set_directory.parent.name.removeprefix("seed"),
        error_counts.index(error_counts[-1]),
        answer_counts.total(),
        *(answer_counts[kind] for kind in ("role", "y", "n", "turns")),
        len(reviewer.study["reviewItems"]),
        *(round(scores[name]) for name in _SCORE_NAMES),
    ]


def measure_answers() -> None:
    header = ["voiceprint", "seed", "answers to the last gain", "answers in all", "of role", "same", "not same"]
    directories = sets.get_set_directories("tangle")
    rows = [_review_set(directory, voiceprint) for voiceprint in ("built-in", "CAM++") for directory in directories]
    publish("review-answers", [*header, "of turns", "questions left", *_SCORE_NAMES], rows)


def _repeat_turns(recording: Recording, seconds: float) -> Recording:
    """Return `recording` with its turns repeated up to `seconds`."""
    assert recording.analysis
    original = recording.diarization
    offsets = np.arange(0, seconds, original.seconds).tolist()
    turns = [
        Turn(turn.start + offset, turn.end + offset, turn.speaker) for offset in offsets for turn in original.turns
    ]
    unsure = [(start + offset, end + offset) for offset in offsets for start, end in original.unsure]
    diarization = replace(
        original,
        turns=tuple(turn for turn in turns if turn.end < seconds),
        unsure=tuple(span for span in unsure if span[1] < seconds),
        seconds=seconds,
    )
    analysis = replace(
        recording.analysis,
        diarization_json=Analysis.encode_diarization(diarization),
        seconds=seconds,
        content_hash=recording.content_hash,
        variant_hash=recording.content_hash,
    )
    return replace(recording, analysis=analysis)


def _add_long_recording(study_directory: Path, source: Path, suffix: str, hours: int) -> str:
    """Add a recording of a minute of `source` repeated, with the first recording's turns. Return its key."""
    minute_path, long_path = (study_directory.with_name(f"{name}{suffix}") for name in ("minute", f"{hours}-hours"))
    run_ffmpeg("-i", source, "-t", 60, "-ac", 2, "-ar", 48000, "-c:a", _CODECS[suffix], "-b:a", "128k", minute_path)
    run_ffmpeg("-stream_loop", -1, "-i", minute_path, "-t", 3600 * hours + 1, "-c", "copy", long_path)
    with open_for_writing(study_directory) as study, study.transaction():
        recordings = study.list_recordings()
        key, name = str(len(recordings) + 1), long_path.name.replace(".", "-")
        recording = replace(recordings[0], key=key, name=name, files=(hash_file(long_path),))
        study.save_recording(_repeat_turns(recording, 3600 * hours))
    return key


def _add_short_recordings(study_directory: Path) -> None:
    """Fill the study with half-hour copies of its first recording. Permuted embeddings simulate other persons."""
    with open_for_writing(study_directory) as study, study.transaction():
        recordings = study.list_recordings()
        template, embeddings = _repeat_turns(recordings[0], 1800), study.get_embeddings(recordings[0].key)
        for number in range(len(recordings) + 1, _RECORDING_COUNT + 1):
            study.save_recording(replace(template, key=str(number), name=f"visit{number}"))
            person_numbers = (number // _VISITS_PER_DOCTOR, _RECORDING_COUNT + number)
            permuted = {
                speaker: replace(embedding, vector=np.random.default_rng(person).permutation(embedding.vector))
                for (speaker, embedding), person in zip(embeddings.items(), person_numbers, strict=True)
            }
            study.save_embeddings(str(number), permuted)


@contextmanager
def _start_server(study: Path) -> Iterator[str]:
    arguments = [sys.executable, "-m", "tellapart", "review", str(study)]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield next(line.strip() for line in process.stdout or () if "http://" in line)
        finally:
            process.terminate()


def _time_opening(page: Page, address: str, selector: str) -> float:
    page.goto("about:blank")
    start = time.perf_counter()
    page.goto(address)
    page.wait_for_function("selector => document.querySelector(selector)", arg=selector)
    return time.perf_counter() - start


def _time_seeking(page: Page) -> float:
    page.get_by_label("Go to a time").fill("3:55:00")
    start = time.perf_counter()
    page.keyboard.press("Enter")
    page.wait_for_function("selector => document.querySelector(selector)", arg=_SPECTROGRAM)
    return time.perf_counter() - start


def _time_saves(page: Page, study: Path, key: str, case: str) -> Iterator[tuple[str, float]]:
    """Give turns to the other voice, and time each from the key press to the frame that shows the result."""
    with _start_server(study) as address:
        _time_opening(page, f"{address}#recording/{key}", _SPECTROGRAM)
        durations = []
        for _ in range(_SAVE_COUNT):
            page.keyboard.press("ArrowDown")
            is_first_speaker = page.locator(".lane").first.locator(".outline").count()
            durations.append(page.evaluate(_TIME_SAVE, "b" if is_first_speaker else "a"))
            page.wait_for_timeout(_SAVE_INTERVAL_MS)
        page.goto("about:blank")
    yield f"a save in a one-hour recording, {case}: median", statistics.median(durations)
    yield f"the slowest of those {_SAVE_COUNT}", max(durations)


def _time_page(page: Page) -> Iterator[tuple[str, float]]:
    (directory := create_scratch_path("review", "large")).mkdir()
    source, study = sets.get_set_directories("osce")[0] / "audio" / "GAS0003.mp3", directory / "study"
    tellapart.run(source_copy := shutil.copy(source, directory), study, speakers=2, voiceprint="builtin")
    Path(source_copy).unlink()  # so that no audio is cut for the copies of this recording
    hour_key = _add_long_recording(study, source, ".mp3", 1)
    tellapart.fix(study, recording="1-hours-mp3", exclude=(0, 0.1))
    tellapart.measure(study)
    yield from _time_saves(page, study, hour_key, "with measures")
    _add_short_recordings(study)
    tellapart.fix(study, recording="1-hours-mp3", exclude=(0, 0.2))
    yield from _time_saves(page, study, hour_key, f"among {_RECORDING_COUNT:,}")
    long_keys = {suffix: _add_long_recording(study, source, suffix, 4) for suffix in _CODECS}
    with open_for_writing(study) as repository:
        update_identities(repository, repository.list_recordings())
        with repository.transaction():
            repository.clear_pending_work()  # the page needs no audio cut from the long recordings
    yield from _time_views(page, study, long_keys)
    shutil.rmtree(directory)


def _time_views(page: Page, study: Path, long_keys: dict[str, str]) -> Iterator[tuple[str, float]]:
    start = time.perf_counter()
    with _start_server(study) as address:
        yield "the command, until it prints the address", time.perf_counter() - start
        yield "the overview, with its strips", _time_opening(page, address, ".strip")
        yield "the role grid", _time_opening(page, f"{address}#roles", ".role-row")
        yield "the review list", _time_opening(page, f"{address}#review", "h1")
        for suffix, key in long_keys.items():
            yield (
                f"4 hours of {suffix}, with its spectrogram",
                _time_opening(page, f"{address}#recording/{key}", _SPECTROGRAM),
            )
            yield f"4 hours of {suffix}, seeking to 3:55:00", _time_seeking(page)


def measure_speed() -> None:
    with launch_chromium() as browser:
        publish("review-speed", ["step", "seconds"], list(_time_page(browser.new_page())))


def main(part_names: list[str] | None = None) -> None:
    parts = {"answers": measure_answers, "speed": measure_speed}
    for name in part_names or parts:
        parts[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
