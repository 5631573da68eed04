"""The entry point of a worker process: it reads pickled tasks from stdin and writes their outcomes to stdout."""

import os
import pickle
import signal
import sys
from importlib import import_module
from queue import SimpleQueue
from threading import Thread
from typing import BinaryIO


def _read_requests(requests: BinaryIO, task_queue: SimpleQueue[bytes]) -> None:
    try:
        while True:
            task_queue.put(pickle.load(requests))
    finally:
        os._exit(0)  # the parent has exited, and another run may already hold the study's lock


def serve_tasks(module_names: list[str]) -> None:
    """Import `module_names`, then run tasks until the parent closes the pipe or exits."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    requests, responses = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # on Windows, loading a DLL blocks while stdin is being read
    os.dup2(2, 1)  # keep the output of libraries out of the responses
    task_queue: SimpleQueue[bytes] = SimpleQueue()
    Thread(target=_read_requests, args=(requests, task_queue), daemon=True).start()
    for module_name in module_names:
        import_module(module_name)
    while True:
        responses.write(pickle.dumps(pickle.loads(task_queue.get())()))
        responses.flush()


if __name__ == "__main__":
    serve_tasks(sys.argv[1:])
