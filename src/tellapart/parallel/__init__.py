"""Map a function over recordings, in local worker processes or on a Dask cluster."""

import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from threading import Event
from typing import Any, Protocol, Self, TypeVar

from tellapart.errors import InputError, InternalError, UsageError
from tellapart.parallel.process_executor import ProcessExecutor
from tellapart.parallel.task import Task
from tellapart.records import ProgressCallback, ignore_progress

Item = TypeVar("Item")
Result = TypeVar("Result")

_MEMORY_PER_WORKER_BYTES = 900_000_000

_logger = logging.getLogger(__name__)


class _Executor(Protocol):
    def run_tasks(self, tasks: Sequence[Task]) -> Iterable[tuple[int, Any]]:
        """Yield the index and outcome of each task, in order of completion."""

    def close(self) -> None: ...


def get_cpu_count() -> int:
    """Return the number of cores available to this process, given its CPU affinity and cgroup quota."""
    cpu_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text("ascii").split()
        cpu_count = min(cpu_count, math.ceil(int(quota) / int(period)))
    return cpu_count


def validate_job_count(job_count: int | None) -> int | None:
    """Return `job_count`, or raise `UsageError` if it is below 1."""
    if job_count is not None and job_count < 1:
        raise UsageError(f"jobs must be at least 1, got {job_count}. Omit it to use every core.")
    return job_count


def resolve_thread_count(job_count: int | None) -> int:
    """Return the thread count for a single recording: `job_count`, or by default one per core."""
    return validate_job_count(job_count) or get_cpu_count()


def get_default_job_count() -> int:
    """Return one worker per core, limited by the machine's or the cgroup's memory."""
    if (cpu_count := get_cpu_count()) <= 2:  # any machine has memory for two workers
        return cpu_count
    import psutil

    memory_bytes: int = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        memory_bytes = min(memory_bytes, int(Path("/sys/fs/cgroup/memory.max").read_text("ascii")))
    return max(1, min(cpu_count, memory_bytes // _MEMORY_PER_WORKER_BYTES))


class WorkerPool:
    """A context manager for worker processes, which start on first use.

    Once `cancel_event` is set, `map` kills the local workers, which ends the pool, and raises `CancelledError`.
    """

    def __init__(
        self,
        job_count: int | None = None,
        scheduler: str | None = None,
        progress: ProgressCallback = ignore_progress,
        cancel_event: Event | None = None,
    ) -> None:
        self.job_count = validate_job_count(job_count) or get_default_job_count()
        self.progress = progress
        self._executor: _Executor
        if scheduler:
            from tellapart.parallel.dask_executor import DaskExecutor

            self._executor = DaskExecutor(scheduler)
        else:
            self._executor = ProcessExecutor(self.job_count, cancel_event)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._executor.close()

    def start_workers(self, item_count: int, module_name: str) -> None:
        """Start up to `item_count` local workers, which import `module_name` while the caller prepares the items."""
        if isinstance(self._executor, ProcessExecutor):
            self._executor.start_workers(item_count, module_name)

    def allocate_threads(self, sizes: Sequence[float]) -> list[int]:
        """Return a thread count for each of `sizes`, in descending order, so that no core idles at the end."""
        core_count = self.job_count if isinstance(self._executor, ProcessExecutor) else 1
        remaining_sizes = [*accumulate(reversed(sizes))][::-1]
        return [
            max(1, round(core_count * size / remaining_sizes[index - index % core_count]))
            for index, size in enumerate(sizes)
        ]

    def map(
        self,
        step: str,
        function: Callable[[Item], Result],
        items: Iterable[Item],
        size: Callable[[Item], float],
        *,
        in_process: bool = False,
    ) -> Iterator[tuple[Item, Result | InputError | InternalError]]:
        """Yield each item with its outcome, in order of completion.

        Items start in descending order of `size`, which also weights the progress of `step`. `function` must be
        defined at module level, and items and results must be picklable. With `in_process`, the items run in this
        process, which suits work that takes less time than starting a worker.

        The outcome is an `InputError` if the item is invalid or crashes its worker twice, and an `InternalError`,
        whose traceback is logged, if `function` raises an unexpected exception. An error that would fail every item,
        such as a full disk, is raised.
        """
        sorted_items = sorted(items, key=size, reverse=True)
        if not sorted_items:
            return
        completed, total = 0.0, sum(map(size, sorted_items))
        self.progress(step, completed, total)
        logged_tracebacks = set()
        tasks = [Task(function, item) for item in sorted_items]
        for index, outcome in enumerate(task() for task in tasks) if in_process else self._executor.run_tasks(tasks):
            if isinstance(outcome, InternalError):
                if outcome.traceback_text not in logged_tracebacks:
                    logged_tracebacks.add(outcome.traceback_text)
                    _logger.error("%s\n%s", outcome, outcome.traceback_text)
            elif isinstance(outcome, Exception) and not isinstance(outcome, InputError):
                raise outcome
            completed += size(sorted_items[index])
            self.progress(step, completed, total)
            yield sorted_items[index], outcome
