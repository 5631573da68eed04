"""Locked files: Windows neither renames nor replaces a file that another program has open."""

import errno
import os
from contextlib import contextmanager

import pytest

import tellapart
from tellapart.study import pipeline
from tests.study.study_files import hash_outputs, list_files, read_labels


@contextmanager
def lock_file(path):
    def replace(source, target, original_replace=os.replace):
        if str(path) in (str(source), str(target)):
            raise PermissionError(errno.EACCES, "Access is denied", str(source), None, str(target))
        original_replace(source, target)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "replace", replace)
        patch.setattr(os, "rename", replace)
        yield


def test_measure_names_locked_table(corrected_study):
    message = r"measures\.csv could not be written: Access is denied\. Close any program"
    with lock_file(corrected_study / "measures.csv"), pytest.raises(tellapart.TellapartError, match=message):
        tellapart.measure(corrected_study, jobs=1)


def test_stored_correction_is_completed_by_next_run(corrected_study):
    with lock_file(corrected_study / "voices.csv"), pytest.raises(tellapart.TellapartError, match="do not repeat it"):
        tellapart.fix(corrected_study, role=("ZQ4711", "other"), jobs=1)
    tellapart.run([], corrected_study, jobs=1)
    assert read_labels(corrected_study, "ZQ4711")[1].startswith("other")


def test_forget_with_locked_file_changes_nothing(corrected_study):
    before = hash_outputs(corrected_study)
    with lock_file(corrected_study / "voices.csv"), pytest.raises(tellapart.TellapartError, match=r"voices\.csv"):
        tellapart.forget(corrected_study, "ZQ4711", jobs=1)
    assert hash_outputs(corrected_study) == before
    assert tellapart.forget(corrected_study, "ZQ4711", jobs=1).sources


def test_interrupted_forget_is_completed_by_next_call(corrected_study, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pipeline, "publish_outputs", interrupt)
        tellapart.forget(corrected_study, "ZQ4711", jobs=1)
    assert any("ZQ4711" in name for name in list_files(corrected_study))
    with pytest.raises(tellapart.UsageError, match="Nobody"):
        tellapart.forget(corrected_study, "ZQ4711", jobs=1)
    assert not [
        name for name, path in list_files(corrected_study).items() if b"ZQ4711" in name.encode() + path.read_bytes()
    ]
