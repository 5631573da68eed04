"""Inject faults into runs on the example, and compare the final outputs with those of a fault-free run."""

import logging
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil
from distributed import Client, LocalCluster

from benchmarks.command import create_scratch_path
from benchmarks.page import publish
from tellapart.filesystem import compute_sha256

EXAMPLE_AUDIO = Path(__file__).parent.parent / "example" / "audio"
KILL_TRIAL_COUNT = 30
OTHER_TRIAL_COUNT = 4

_OPTIONS = ("--voiceprint", "builtin", "--audio", "joined,visits,timeline", "--jobs", "2")
_DISK_SIZE = "200m"

Process = subprocess.Popen[bytes]
FaultInjector = Callable[[Process], bool]
"""Returns whether the fault affected the run."""


def hash_outputs(study: Path) -> dict[Path, str]:
    paths = (path for path in study.rglob("*") if path.is_file() and path.name != "study.db")
    return {path.relative_to(study): compute_sha256(path) for path in paths}


def start_run(study: Path, *options: str) -> Process:
    """Start a run, and return once it has created `study`."""
    arguments = [sys.executable, "-m", "tellapart", "run", EXAMPLE_AUDIO, "--out", study, *_OPTIONS, *options]
    run = subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True)
    while not study.exists() and run.poll() is None:
        time.sleep(0.002)
    return run


def signal_process_group(number: int, run: Process) -> bool:
    os.killpg(run.pid, number)
    return run.wait() != 0


def kill_parent(run: Process) -> bool:
    run.kill()
    return run.wait() != 0


def kill_worker(run: Process) -> bool:
    with suppress(psutil.NoSuchProcess, IndexError):
        psutil.Process(run.pid).children()[0].kill()
        return True
    return False


def fill_disk(disk: Path, run: Process) -> bool:
    """Keep `disk` full until `run` exits."""
    with suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
        while True:
            filler.write(bytes(1 << 20))
    run.wait()
    (disk / "filler").unlink()
    return run.returncode != 0


def kill_dask_worker(client: Client, run: Process) -> bool:
    busy_workers = [address for address, tasks in client.processing().items() if tasks]
    if busy_workers:
        os.kill(client.run(os.getpid, workers=busy_workers[:1])[busy_workers[0]], signal.SIGKILL)
    return bool(busy_workers)


@contextmanager
def mount_small_disk() -> Iterator[Path]:
    """Mount a tmpfs that is visible only in this mount namespace."""
    (disk := create_scratch_path("small-disk")).mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={_DISK_SIZE}", "none", disk], check=True)
    yield disk
    subprocess.run(["umount", disk], check=True)


class Trials:
    def __init__(self) -> None:
        self._random = random.Random(1)
        run, start_time = start_run(study := create_scratch_path("undisturbed")), time.perf_counter()
        if run.wait():
            raise SystemExit("The undisturbed run failed.")
        self._seconds, self._expected = time.perf_counter() - start_time, hash_outputs(study)

    def run_trials(
        self, trial_count: int, inject_fault: FaultInjector, *options: str, parent_directory: Path | None = None
    ) -> list[int]:
        """Return the numbers of runs that got a fault, that finished despite it, and that gave the expected outputs."""
        injected_count = finished_count = identical_count = 0
        while injected_count < trial_count:
            study = parent_directory / "study" if parent_directory else create_scratch_path("disturbed")
            shutil.rmtree(study, ignore_errors=True)
            run = start_run(study, *options)
            with suppress(subprocess.TimeoutExpired):
                run.wait(self._random.uniform(0, self._seconds))
            is_injected = run.returncode is None and inject_fault(run)
            status = run.wait()
            if is_injected:
                injected_count, finished_count = injected_count + 1, finished_count + (status == 0)
                is_complete = status == 0 or start_run(study, *options).wait() == 0
                identical_count += is_complete and hash_outputs(study) == self._expected
        return [injected_count, finished_count, identical_count]


def run_cluster_trials(trials: Trials) -> Iterator[list[object]]:
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**settings, silence_logs=logging.CRITICAL) as cluster, Client(cluster) as client:
        options = "--scheduler", cluster.scheduler_address
        yield ["Dask, two workers, undisturbed", *trials.run_trials(1, lambda run: True, *options)]
        yield ["Dask, a busy worker killed", *trials.run_trials(2, partial(kill_dask_worker, client), *options)]


def run_all_trials() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # or the runs of a background job ignore Ctrl-C
    trials = Trials()
    rows: list[list[object]] = [
        [
            "SIGKILL to the run and its workers",
            *trials.run_trials(KILL_TRIAL_COUNT // 2, partial(signal_process_group, signal.SIGKILL)),
        ],
        ["SIGKILL to the main process", *trials.run_trials(KILL_TRIAL_COUNT // 2, kill_parent)],
        ["Ctrl-C", *trials.run_trials(OTHER_TRIAL_COUNT, partial(signal_process_group, signal.SIGINT))],
        ["a worker killed", *trials.run_trials(OTHER_TRIAL_COUNT, kill_worker)],
    ]
    with mount_small_disk() as disk:
        rows.append(
            ["the disk fills", *trials.run_trials(OTHER_TRIAL_COUNT, partial(fill_disk, disk), parent_directory=disk)]
        )
    header = ["at a random moment", "runs", "finished without a second run", "same bytes in the end"]
    publish("interruptions", header, [*rows, *run_cluster_trials(trials)])


def main() -> None:
    """Run in a new Linux user and mount namespace, where mounting needs no privileges."""
    code = "from benchmarks.interruptions import run_all_trials; run_all_trials()"
    subprocess.run(["unshare", "--map-root-user", "--mount", sys.executable, "-c", code], check=True)


if __name__ == "__main__":
    main()
