"""A study survives interruptions, concurrent commands and other versions."""

import errno
import logging
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from functools import partial

import pytest

import tellapart
from tellapart.filesystem import write_text
from tellapart.study.output_cache import OutputCache, require_disk_space
from tellapart.study.repository import open_for_writing
from tests.study.study_files import hash_outputs, list_files, read_labels

EXIT_AT_RENAME_SOURCE = """
import itertools, os, sys, tellapart
renames = itertools.count(1)
sys.addaudithook(lambda event, _: event == "os.rename" and next(renames) == int(sys.argv[3]) and os._exit(9))
tellapart.fix(sys.argv[1], role=(sys.argv[2], "other"))
"""


@pytest.mark.parametrize("rename_index", [6, 18, 27])
def test_kill_during_renames_loses_no_audio(corrected_study, source_directory, tmp_path, rename_index):
    tellapart.run(source_directory, corrected_study)
    shutil.rmtree(source_directory)
    doctor, reference_study = (
        read_labels(corrected_study, "ZQ4711")[0],
        shutil.copytree(corrected_study, tmp_path / "undisturbed"),
    )
    tellapart.fix(reference_study, role=(doctor, "other"))

    assert (
        subprocess.run(
            [sys.executable, "-c", EXIT_AT_RENAME_SOURCE, corrected_study, doctor, str(rename_index)]
        ).returncode
        == 9
    )
    tellapart.run([], corrected_study)

    assert hash_outputs(corrected_study) == hash_outputs(reference_study)


def test_next_run_completes_interrupted_run(analyzed_study_template, clip_directory, tmp_path):
    def interrupt(step, done, total):
        if step == "Analysing" and done > total / 2:
            raise KeyboardInterrupt

    options = {"speakers": 2, "voiceprint": "builtin", "manifest": clip_directory.parent / "manifest.csv", "jobs": 1}
    with pytest.raises(KeyboardInterrupt):
        tellapart.run(clip_directory, tmp_path, **options, progress=interrupt)
    tellapart.run([], tmp_path, jobs=1)
    assert hash_outputs(tmp_path) == hash_outputs(analyzed_study_template)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on a process's files")
def test_next_run_completes_after_failed_write(analyzed_study, run_cli):
    import resource

    before = hash_outputs(analyzed_study)
    shutil.rmtree(analyzed_study / "audio")
    limit_file_size = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (200_000, 200_000))
    result = run_cli("run", "--out", analyzed_study, "--jobs", 1, preexec_fn=limit_file_size)
    assert result.returncode == 1 and "too large" in result.stderr and "Traceback" not in result.stderr
    tellapart.run([], analyzed_study, jobs=1)
    assert hash_outputs(analyzed_study) == before


def test_insufficient_disk_space_is_refused(tmp_path):
    require_disk_space(tmp_path, 1000)
    with pytest.raises(tellapart.TellapartError, match="MB free"):
        require_disk_space(tmp_path, shutil.disk_usage(tmp_path).total)


def test_writer_lock_blocks_writers_but_not_readers(corrected_study, clip_directory, run_cli):
    with open_for_writing(corrected_study):
        result = run_cli("run", clip_directory, "--out", corrected_study)
        assert len(tellapart.corrections(corrected_study)) == 3
    assert result.returncode == 2 and "busy" in result.stderr


@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.ENOLCK], ids=errno.errorcode.get)
def test_file_system_without_locks_is_refused_with_remedy(tmp_path, monkeypatch, error_number):
    def raise_error(*_):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr("fcntl.flock", raise_error)
    message = "study cannot be locked: .* supports file locks"
    with pytest.raises(tellapart.TellapartError, match=message), open_for_writing(tmp_path / "study", create=True):
        pass


def test_newer_format_is_refused_unmodified(analyzed_study, clip_directory):
    with closing(sqlite3.connect(analyzed_study / "study.db")) as database:
        database.execute("PRAGMA user_version = 99")
    before = {name: path.read_bytes() for name, path in list_files(analyzed_study).items()}
    for call in (partial(tellapart.run, clip_directory, analyzed_study), partial(tellapart.forget, analyzed_study, 1)):
        with pytest.raises(tellapart.UsageError, match="newer"):
            call()
    assert {name: path.read_bytes() for name, path in list_files(analyzed_study).items()} == before


def test_cluster_outputs_are_identical_despite_killed_worker(analyzed_study_template, clip_directory, tmp_path):
    from distributed import Client, LocalCluster

    options = {"speakers": 2, "voiceprint": "builtin", "manifest": clip_directory.parent / "manifest.csv"}
    cluster_options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**cluster_options, silence_logs=logging.CRITICAL) as cluster, Client(cluster) as client:
        worker_pids = list(client.run(os.getpid).values())[:1]

        def kill_worker(step, done, total):
            if step == "Analysing" and worker_pids:
                threading.Timer(
                    0.3, os.kill, (worker_pids.pop(), signal.SIGTERM if os.name == "nt" else signal.SIGKILL)
                ).start()

        tellapart.run(clip_directory, tmp_path, **options, scheduler=cluster.scheduler_address, progress=kill_worker)
    assert not worker_pids and hash_outputs(tmp_path) == hash_outputs(analyzed_study_template)


def test_cluster_task_cannot_write_after_its_command_ends(analyzed_study):
    from distributed import Client, Event, LocalCluster

    def fail_when_released(path):
        Event("started").set()
        Event("released").wait()
        with pytest.raises(FileNotFoundError):
            write_text(path, "speech")

    options = {"n_workers": 1, "processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options, silence_logs=logging.CRITICAL) as cluster, Client(cluster) as client:
        with open_for_writing(analyzed_study) as study:
            task = client.submit(fail_when_released, OutputCache(study).staging_directory / "audio")
            Event("started").wait()
        Event("released").set()
        task.result()
    assert not (analyzed_study / ".work").exists()
