"""Behaviour common to all commands: the help page, wildcards and operating system errors."""

import errno
import os
import subprocess
import sys

import pytest

from tellapart.cli import expand_wildcards, main


def run_cut(example_directory, output_directory):
    main(
        [
            "cut",
            str(example_directory / "audio/visit1.opus"),
            str(example_directory / "reference/visit1.rttm"),
            "--out",
            str(output_directory),
        ]
    )


def test_help_page_truncates_no_summary(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--help"])
    assert "..." not in capsys.readouterr().out.partition("Commands:")[2]


def test_expand_wildcards_treats_brackets_literally(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("visit1.mp3", "visit[1].mp3"):
        (tmp_path / name).touch()
    assert expand_wildcards(["visit[1].mp3", "visit[1].*", "*.wav"]) == ["visit[1].mp3", "visit[1].mp3", "*.wav"]
    assert expand_wildcards(["*.mp3"]) == ["visit1.mp3", "visit[1].mp3"]


def test_permission_error_names_locked_file(example_directory, tmp_path, capsys, monkeypatch):
    def replace_unless_locked(source, target, replace=os.replace):
        if str(target).endswith(".csv"):
            raise PermissionError(errno.EACCES, "Access is denied", str(source), None, str(target))
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_unless_locked)
    with pytest.raises(SystemExit, match="1"):
        run_cut(example_directory, tmp_path)
    assert ".csv: Access is denied. If a program such as Excel has it open" in capsys.readouterr().err
    assert not list(tmp_path.glob(".*"))


def test_file_given_as_output_directory_is_not_modified(example_directory, tmp_path, capsys):
    (notes := tmp_path / "notes").write_text("mine")
    with pytest.raises(SystemExit, match="2"):
        run_cut(example_directory, notes)
    assert f"{notes} is a file" in capsys.readouterr().err
    assert notes.read_text() == "mine"


def test_removing_and_adding_one_doctors_samples_is_refused(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["run", "--out", str(tmp_path), "--doctor", "Lee=none", "--doctor", "Lee=new.wav"])
    assert "both removes and adds samples of 'Lee'" in capsys.readouterr().err


def test_correction_does_not_import_scipy():
    code = "import sys, tellapart.cli, tellapart.api.corrections; print('scipy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
