"""Fixtures and hooks shared by all tests."""

import compileall
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

import tellapart
from tellapart.parallel import get_default_job_count

EXAMPLE_DIRECTORY = Path(__file__).parent.parent / "example"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=["too_slow"])
settings.load_profile("seeded")


def pytest_configure():
    # Under PYTHONDONTWRITEBYTECODE, each of the tests' hundreds of subprocesses would compile the package again.
    compileall.compile_dir(Path(tellapart.__file__).parent, quiet=2)


def pytest_xdist_auto_num_workers():
    """Unlike the plugin's default, this count observes a container's CPU and memory limits."""
    return get_default_job_count()


def get_directory_or_skip(variable, description):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set to a directory with {description}")
    return Path(os.environ[variable]).resolve()


@pytest.fixture(scope="session")
def data_directory():
    """The directory of the development data."""
    return get_directory_or_skip("TELLAPART_DATA", "the development data")


@pytest.fixture(scope="session")
def campplus_path():
    """A local ONNX export of CAM++, which replaces the hub's file."""
    return get_directory_or_skip("TELLAPART_PEERS", "campplus.onnx") / "campplus.onnx"


@pytest.fixture(scope="session")
def example_directory():
    """The bundled example, read-only: audio/visit{1,2,3}.opus and reference/visit{1,2,3}.rttm."""
    return EXAMPLE_DIRECTORY


@pytest.fixture(scope="session")
def run_ffmpeg():
    """A function that runs ffmpeg and returns its last argument, the output path."""
    executable = shutil.which("ffmpeg") or pytest.skip("ffmpeg is not installed")

    def run_command(*arguments):
        subprocess.run([executable, "-nostdin", "-v", "error", "-y", *map(str, arguments)], check=True)
        return arguments[-1]

    return run_command


@pytest.fixture(scope="session")
def run_cli():
    """A function that runs `tellapart` in a subprocess. Keyword arguments are passed to `subprocess.run`."""

    def run_command(*arguments, **options):
        command = [sys.executable, "-c", "from tellapart.cli import main; main()", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, encoding="utf-8", **options)

    return run_command


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return convert_skip_to_failure((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return convert_skip_to_failure((yield))


def convert_skip_to_failure(report):
    """Report a skipped test as failed if TELLAPART_NO_SKIPS is set, as it is in CI."""
    if report.skipped and os.environ.get("TELLAPART_NO_SKIPS") and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"TELLAPART_NO_SKIPS forbids skipping. {report.longrepr[-1]}"
    return report
