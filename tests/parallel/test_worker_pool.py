"""`WorkerPool` isolates the failure of one item from the other items."""

import errno
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError
from pathlib import Path
from types import SimpleNamespace

import distributed
import psutil
import pytest

from tellapart.errors import InputError, InternalError
from tellapart.parallel import WorkerPool


def simulate_failure(item):
    """Crash on "crash" and on the first call with a path, raise on "full" and "bug", and otherwise return `item`."""
    print("noise on standard output")
    if item == "crash" or (isinstance(item, Path) and not item.exists() and not item.touch()):
        os._exit(1)
    if item == "full":
        raise OSError(errno.ENOSPC, "No space left on device")
    return 1 / 0 if item == "bug" else item


def test_worker_crash_fails_only_its_item(tmp_path):
    with WorkerPool(2) as pool:
        results = dict(pool.map("Testing", simulate_failure, ["a", "crash", tmp_path / "once", "b"], lambda _: 1))
    assert isinstance(results.pop("crash"), InputError)
    assert list(results) == list(results.values()) and len(results) == 3


def test_unexpected_exception_is_reported_as_bug_with_traceback(caplog):
    with WorkerPool(1) as pool:
        results = dict(pool.map("Testing", simulate_failure, ["bug", "a"], len))
    error = results.pop("bug")
    assert isinstance(error, InternalError) and not isinstance(error, InputError)
    assert "ZeroDivisionError" in str(error) and "bug in tellapart" in str(error)
    assert "in simulate_failure" in error.traceback_text and error.traceback_text in caplog.text
    assert results == {"a": "a"}


def test_dask_worker_crash_does_not_fail_queued_items():
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(**options, scheduler_kwargs={"allowed_failures": 0}) as cluster,
        WorkerPool(scheduler=cluster.scheduler_address) as pool,
    ):
        results = dict(pool.map("Testing", simulate_failure, ["crash", "bug", "a", "b"], len))
    assert isinstance(results.pop("crash"), InputError)
    assert "in simulate_failure" in results.pop("bug").traceback_text
    assert results == {"a": "a", "b": "b"}


def test_map_starts_largest_item_first_and_weights_progress_by_size():
    reports = []
    with WorkerPool(1, progress=lambda *report: reports.append(report)) as pool:
        assert list(pool.map("Testing", abs, [-1, -5, -2], abs)) == [(-5, 5), (-2, 2), (-1, 1)]
    assert reports == [("Testing", completed, 8) for completed in (0, 5, 7, 8)]


def test_map_yields_file_errors_and_raises_disk_errors(tmp_path):
    with WorkerPool(1) as pool:
        [(_, error)] = pool.map("Reading", os.stat, [tmp_path / "missing"], lambda _: 1)
        assert isinstance(error, InputError) and "missing" in str(error)
        with pytest.raises(OSError, match="No space"):
            list(pool.map("Writing", simulate_failure, ["full"], lambda _: 1))


def test_map_in_process_starts_no_worker_and_classifies_errors(tmp_path):
    children_before = set(psutil.Process().children())
    with WorkerPool(2) as pool:
        results = dict(pool.map("Reading", os.listdir, [tmp_path, tmp_path / "missing"], lambda _: 1, in_process=True))
        assert set(psutil.Process().children()) <= children_before
    assert results[tmp_path] == [] and isinstance(results[tmp_path / "missing"], InputError)


@pytest.mark.parametrize(
    ("job_count", "sizes", "expected"),
    [(2, [5, 5, 4, 4], [1, 1, 1, 1]), (2, [5, 5, 5], [1, 1, 2]), (4, [90, 5, 5], [4, 1, 1]), (8, [5, 5], [4, 4])],
)
def test_allocate_threads_gives_idle_cores_to_long_and_last_items(job_count, sizes, expected):
    assert WorkerPool(job_count).allocate_threads(sizes) == expected


def test_default_job_count_is_limited_by_memory(monkeypatch):
    monkeypatch.setattr("tellapart.parallel.get_cpu_count", lambda: 16)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=1 << 30))
    assert (WorkerPool().job_count, WorkerPool(3).job_count) == (1, 3)


def test_workers_need_no_main_guard_and_exit_with_parent(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import os, time\n"
        "from tellapart.parallel import WorkerPool\n"
        "print('once', flush=True)\n"
        "for _ in WorkerPool(2).map('Sleeping', time.sleep, [600, 0], float):\n"
        "    os._exit(0)\n"
    )
    # The workers inherit stderr, so reading it to EOF waits until all of them have exited.
    assert subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=60).stdout == "once\n"


def test_cancel_event_interrupts_map_and_kills_the_workers():
    cancel_event = threading.Event()
    children_before = set(psutil.Process().children())
    with WorkerPool(1, cancel_event=cancel_event) as worker_pool:
        results = worker_pool.map("Sleeping", time.sleep, [0, 600], lambda seconds: -seconds)
        assert next(results) == (0, None)
        cancel_event.set()
        with pytest.raises(CancelledError):
            next(results)
        assert set(psutil.Process().children()) <= children_before
