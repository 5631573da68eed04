"""The index files of a dataset: Hugging Face's audiofolder metadata, lhotse manifests and Kaldi data directories."""

import gzip
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

import msgspec

from tellapart.export.clips import ClipConfig
from tellapart.export.dataset_table import ClipRow, DatasetTable
from tellapart.export.rendering import render_template
from tellapart.filesystem import write_text
from tellapart.formats.tables import write_table
from tellapart.records import SAMPLE_RATE

METADATA_FILENAME = "metadata.csv"
CARD_FILENAME = "README.md"


def write_split(directory: Path, split: str, rows: Sequence[ClipRow]) -> None:
    """Write the three indices of `split`, whose `rows` are sorted by file name, as Kaldi requires."""
    write_table(directory / split / METADATA_FILENAME, list(rows[0]), (list(row.values()) for row in rows))
    rows_by_id = {Path(row["file_name"]).stem: row for row in rows}
    _write_lhotse_manifests(directory / "lhotse", split, rows_by_id)
    _write_kaldi_directory(directory / "kaldi" / split, split, rows_by_id)


def write_card(
    directory: Path,
    table: DatasetTable,
    config: ClipConfig,
    roles: Collection[str],
    left_out: Mapping[str, int],
    notices: Sequence[str],
) -> None:
    """Write the dataset card, whose YAML header gives `datasets` the splits and the column types."""
    values = {"config": config, "roles": roles, "left_out": sorted(left_out.items()), "notices": notices}
    write_text(directory / CARD_FILENAME, render_template("dataset_card.md", table=table, **values))


def _write_json_lines(path: Path, records: Iterable[Mapping[str, object]]) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress(msgspec.json.Encoder().encode_lines(records), mtime=0))


def _write_lhotse_manifests(directory: Path, split: str, rows_by_id: Mapping[str, ClipRow]) -> None:
    recordings = (
        {
            "id": clip_id,
            "sources": [{"type": "file", "channels": [0], "source": f"{split}/{row['file_name']}"}],
            "sampling_rate": SAMPLE_RATE,
            "num_samples": round(row["duration"] * SAMPLE_RATE),
            "duration": row["duration"],
            "channel_ids": [0],
        }
        for clip_id, row in rows_by_id.items()
    )
    supervisions = (
        {
            "id": clip_id,
            "recording_id": clip_id,
            "start": 0.0,
            "duration": row["duration"],
            "channel": 0,
            "speaker": row["person"],
            "custom": _get_custom_fields(row),
        }
        for clip_id, row in rows_by_id.items()
    )
    _write_json_lines(directory / f"recordings_{split}.jsonl.gz", recordings)
    _write_json_lines(directory / f"supervisions_{split}.jsonl.gz", supervisions)


def _get_custom_fields(row: ClipRow) -> dict[str, object]:
    """In lhotse, `recording`, `start` and `end` refer to the clip, so the source's values take a prefix."""
    return {
        f"source_{name}" if name in ("recording", "start", "end") else name: value
        for name, value in row.items()
        if name not in ("file_name", "person", "duration")
    }


def _write_kaldi_directory(directory: Path, split: str, rows_by_id: Mapping[str, ClipRow]) -> None:
    """Kaldi reads only WAV, so wav.scp holds a command for each clip."""
    ids_by_person = defaultdict(list)
    for clip_id, row in rows_by_id.items():
        ids_by_person[row["person"]].append(clip_id)
    durations = {clip_id: row["duration"] for clip_id, row in rows_by_id.items()}
    tables = {
        "wav.scp": {clip_id: f"sox {split}/{row['file_name']} -t wav - |" for clip_id, row in rows_by_id.items()},
        "segments": {clip_id: f"{clip_id} 0 {duration}" for clip_id, duration in durations.items()},
        "utt2spk": {clip_id: row["person"] for clip_id, row in rows_by_id.items()},
        "spk2utt": {person: " ".join(clip_ids) for person, clip_ids in ids_by_person.items()},
        "text": dict.fromkeys(rows_by_id, ""),  # importers require the file
        "utt2dur": durations,
        "reco2dur": durations,
    }
    for filename, table in tables.items():
        write_text(directory / filename, "".join(f"{key} {value}\n" for key, value in table.items()))
