"""Convert each corpus in DOWNLOADS to the layout of DATA. docs/data.md lists the corpora and their directory names."""

import argparse
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.prepare import conversations
from benchmarks.prepare.files import Row, load_audio, read_rows, write_opus, write_rows
from benchmarks.prepare.voices import INDEXERS, prepare_voices

_LIST_DIRECTORY = Path(__file__).with_name("lists")
_NOISE_BIT_RATE = 32_000


def _copy_listed_files(root: Path, data_directory: Path, rows: Sequence[Row]) -> list[str]:
    missing = []
    for row in rows:
        if source_path := min(root.rglob(row["pattern"]), default=None):
            (data_directory / row["destination"]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source_path, data_directory / row["destination"])
        else:
            missing.append(row["destination"])
    return missing


def _prepare_esc10(root: Path, data_directory: Path) -> None:
    """Write one clip per source recording of the ESC-10 subset, and the credits that its licence requires."""
    for row in read_rows(root / "meta/esc50.csv"):
        path = data_directory / "noise-train" / f"{row['category']}-{row['src_file']}.opus"
        if row["esc10"] == "True" and not path.exists():
            write_opus(path, load_audio(root / "audio" / row["filename"]), _NOISE_BIT_RATE)
    shutil.copyfile(root / "LICENSE", data_directory / "noise-train/CREDITS.txt")


_CONVERTERS = {
    "primock57": conversations.prepare_primock,
    "simsamu": conversations.prepare_simsamu,
    "annomi": conversations.prepare_annomi,
    "pyannote-audio": conversations.prepare_ami_references,
    "esc-50": _prepare_esc10,
}


def prepare_data(download_directory: Path, data_directory: Path, list_directory: Path) -> list[str]:
    """Convert the corpora that are present, and return a message for each absent corpus or listed item."""
    sessions, calls, files = (read_rows(list_directory / f"{name}.csv") for name in ("speakers", "calls", "files"))
    messages = []
    for corpus in dict.fromkeys([*INDEXERS, *(row["corpus"] for row in files), *_CONVERTERS]):
        if not (root := download_directory / corpus).is_dir():
            messages.append(f"{corpus}: {root} does not exist.")
            continue
        missing = _copy_listed_files(root, data_directory, [row for row in files if row["corpus"] == corpus])
        if corpus in INDEXERS:
            missing += prepare_voices(corpus, root, data_directory, sessions)
        if corpus in _CONVERTERS:
            _CONVERTERS[corpus](root, data_directory)
        if corpus == "harper-valley":
            missing += conversations.prepare_calls(root, data_directory, calls)
        messages += [f"{corpus}: found no source for {name}." for name in missing]
    index_rows = [row for row in sessions if row["split"] in ("crowd", "dev", "train")]
    write_rows(data_directory / "voices/index.csv", index_rows)
    return messages


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.prepare", description=__doc__)
    parser.add_argument("download_directory", type=Path, metavar="DOWNLOADS")
    parser.add_argument("data_directory", type=Path, metavar="DATA")
    parser.add_argument("--lists", type=Path, default=_LIST_DIRECTORY, dest="list_directory", metavar="DIRECTORY")
    messages = prepare_data(**vars(parser.parse_args(argv)))
    sys.stderr.writelines(f"{message}\n" for message in messages)
    return 1 if messages else 0


if __name__ == "__main__":
    sys.exit(main())
