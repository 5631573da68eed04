"""Thread parallelism within one recording. ONNX Runtime and NumPy release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_in_threads(function: Callable[[Item], Result], items: Iterable[Item], thread_count: int) -> Iterator[Result]:
    """Yield `function(item)` in input order, with a bounded prefetch so that memory use is constant."""
    if thread_count == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(thread_count) as executor:
        futures: deque[Future[Result]] = deque()
        for item in items:
            futures.append(executor.submit(function, item))
            if len(futures) > 2 * thread_count:
                yield futures.popleft().result()
        yield from (future.result() for future in futures)
