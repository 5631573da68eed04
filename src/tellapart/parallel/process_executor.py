"""Run tasks in local worker processes.

Neither `concurrent.futures` nor loky 3.7 meets the requirements in tests/parallel: in both, one worker's crash fails
every pending task, and busy workers outlive a killed parent. The former also re-runs a script without a main guard.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import islice
from queue import LifoQueue
from threading import Event
from typing import Any

from tellapart.errors import InputError
from tellapart.parallel.task import WORKER_CRASH_MESSAGE, Task

_SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
_MAX_ATTEMPTS = 2  # a worker may be killed for a reason unrelated to its task
_POLL_INTERVAL_SECONDS = 0.05  # bounds the delay of a cancellation; Windows delivers Ctrl-C only between waits


class _WorkerProcess:
    """One subprocess, which is restarted after a crash."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._is_cancelled = False

    def start(self, *module_names: str) -> subprocess.Popen[bytes]:
        if self._process is None:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tellapart.parallel.worker", *module_names],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | _SINGLE_THREAD_ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            )
        return self._process

    def run_task(self, task: Task) -> Any:
        request = pickle.dumps(pickle.dumps(task))  # the worker's reader thread unpickles bytes, and imports nothing
        for _ in range(_MAX_ATTEMPTS):
            if self._is_cancelled:
                break
            process = self.start()
            assert process.stdin and process.stdout
            try:
                process.stdin.write(request)
                process.stdin.flush()
                return pickle.load(process.stdout)
            except (OSError, EOFError, pickle.UnpicklingError):
                self.close()
        return InputError(WORKER_CRASH_MESSAGE)

    def cancel(self) -> None:
        self._is_cancelled = True
        if process := self._process:
            process.kill()

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(OSError), process:
                process.kill()


class ProcessExecutor:
    """Up to `worker_count` subprocesses, each served by one thread of this process."""

    def __init__(self, worker_count: int, cancel_event: Event | None = None) -> None:
        self._cancel_event = cancel_event
        self._workers = [_WorkerProcess() for _ in range(worker_count)]
        self._idle_workers: LifoQueue[_WorkerProcess] = LifoQueue()
        for worker in reversed(self._workers):
            self._idle_workers.put(worker)
        self._threads = ThreadPoolExecutor(worker_count)

    def start_workers(self, worker_count: int, module_name: str) -> None:
        for worker in self._workers[:worker_count]:
            worker.start(module_name)

    def _run_task(self, index: int, task: Task) -> tuple[int, Any]:
        worker = self._idle_workers.get()
        try:
            return index, worker.run_task(task)
        finally:
            self._idle_workers.put(worker)

    def run_tasks(self, tasks: Sequence[Task]) -> Iterator[tuple[int, Any]]:
        """Yield the index and outcome of each task, in order of completion."""
        pending = enumerate(tasks)
        running: set[Future[tuple[int, Any]]] = set()
        while True:
            if self._cancel_event and self._cancel_event.is_set():
                self.close()
                raise CancelledError
            free_slots = 2 * len(self._workers) - len(running)  # bounds the results held in memory
            running |= {self._threads.submit(self._run_task, *entry) for entry in islice(pending, free_slots)}
            if not running:
                return
            finished, running = wait(running, _POLL_INTERVAL_SECONDS, FIRST_COMPLETED)
            yield from sorted((future.result() for future in finished), key=lambda outcome: outcome[0])

    def close(self) -> None:
        for worker in self._workers:
            worker.cancel()
        self._threads.shutdown(cancel_futures=True)
        for worker in self._workers:
            worker.close()
