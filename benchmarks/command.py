"""Run programs in a subprocess and report their time and memory."""

import compileall
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import tellapart
from training.corpus import get_work_directory

# An installed wheel has bytecode. Under PYTHONDONTWRITEBYTECODE, a clone would be compiled by every timed process.
compileall.compile_dir(Path(tellapart.__file__).parent, quiet=2)


@dataclass(frozen=True)
class ResourceUsage:
    seconds: float
    """Wall-clock time."""
    megabytes: float
    """Peak resident memory of the largest process, workers included."""
    cpu_seconds: float = 0.0
    """User plus system time, workers included."""


def run_program(*arguments: object, output: IO[bytes] | int = subprocess.DEVNULL) -> ResourceUsage:
    """Run a program to completion, with its standard output sent to `output`."""
    start_time = time.perf_counter()
    process = subprocess.Popen([str(argument) for argument in arguments], stdout=output, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return ResourceUsage(time.perf_counter() - start_time, usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime)


def run_tellapart(*arguments: object) -> ResourceUsage:
    return run_program(sys.executable, "-m", "tellapart", *arguments)


def run_ffmpeg(*arguments: object) -> None:
    subprocess.run(["ffmpeg", "-nostdin", "-v", "error", "-y", *map(str, arguments)], check=True)


def create_scratch_path(*names: str) -> Path:
    """Return a nonexistent path in the work directory, deleting any earlier content and creating its parent."""
    path = get_work_directory().joinpath("studies", *names)
    shutil.rmtree(path, ignore_errors=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
