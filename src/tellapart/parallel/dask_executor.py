"""Run tasks on Dask workers that share a file system with this process."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tellapart.errors import InputError, TellapartError
from tellapart.parallel.task import WORKER_CRASH_MESSAGE, Task

try:
    import distributed
    import threadpoolctl
except ModuleNotFoundError as error:
    raise TellapartError('--scheduler requires Dask. Install it, in the clone: pip install ".[cluster]"') from error

_CONNECT_TIMEOUT_SECONDS = 10


def _run_single_threaded(task: Task) -> Any:
    threadpoolctl.threadpool_limits(1)  # as in a local worker: floating-point sums depend on the thread count
    return task()


class DaskExecutor:
    """A client of the Dask scheduler at `address`."""

    def __init__(self, address: str) -> None:
        try:
            self._client: Any = distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise TellapartError(f"Cannot connect to a Dask scheduler at {address}: {error}") from error
        if not self._client.nthreads():
            logging.getLogger(__name__).warning("The scheduler has no workers yet. Waiting for one to connect.")

    def run_tasks(self, tasks: Sequence[Task]) -> Iterator[tuple[int, Any]]:
        """Yield the index and outcome of each task, in order of completion.

        Dask attributes a worker's crash to every task in its queue, so each such task is retried in isolation.
        """
        retry_indices = []
        for index, outcome in self._submit_tasks(dict(enumerate(tasks))):
            if isinstance(outcome, distributed.KilledWorker):
                retry_indices.append(index)
            else:
                yield index, outcome
        for index in retry_indices:
            [(_, outcome)] = self._submit_tasks({index: tasks[index]})
            yield index, InputError(WORKER_CRASH_MESSAGE) if isinstance(outcome, distributed.KilledWorker) else outcome

    def _submit_tasks(self, tasks: Mapping[int, Task]) -> Iterator[tuple[int, Any]]:
        index_by_future = {
            self._client.submit(_run_single_threaded, task, pure=False, priority=-index): index
            for index, task in tasks.items()
        }
        for future in distributed.as_completed(index_by_future, loop=self._client.loop):
            try:
                outcome = future.result()
            except distributed.KilledWorker as error:
                outcome = error
            except Exception as error:  # a Task returns its exceptions, so this one is the cluster's
                raise TellapartError(
                    f"The cluster failed: {error!r}. Check that its scheduler is running and that its workers have "
                    "this version of tellapart, then run again to finish."
                ) from error
            yield index_by_future.pop(future), outcome

    def close(self) -> None:
        self._client.close()
