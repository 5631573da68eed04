"""Convert a study's records to and from the values of its database columns."""

from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any

import msgspec

from tellapart.formats.manifest import Manifest, ManifestEntry
from tellapart.records import TrackAlignment
from tellapart.study.corrections import Action
from tellapart.study.records import Analysis

ANALYSIS_COLUMNS = (
    "speaker_count, cache_key, request_key, content_hash, variant_hash, seconds, impurity, "
    "file_starts, damaged_spans, former_speaker_spans, diarization"
)
ACTION_DECODER = msgspec.json.Decoder(Action)
_FILE_STARTS_DECODER = msgspec.json.Decoder(
    list[float | tuple[float, bool, float, float, tuple[tuple[float, float], ...]]]
)


def encode_json(value: object) -> str:
    return msgspec.json.encode(value, enc_hook=_encode_custom_type).decode()


def _encode_custom_type(value: Any) -> object:
    return str(value) if isinstance(value, Path) else value.tolist()  # NumPy arrays and scalars


def decode_path(path_type: type[Path], text: str) -> Path:
    return path_type(text)


def encode_entry(entry: ManifestEntry) -> str:
    return Manifest((entry,)).to_json()


def decode_entry(text: str) -> ManifestEntry:
    return Manifest.from_json(text).entries[0]


def encode_analysis(analysis: Analysis) -> tuple[object, ...]:
    file_starts = [
        start if alignment == TrackAlignment() else (start, *astuple(alignment))
        for start, alignment in zip(analysis.file_starts, analysis.track_alignments, strict=True)
    ]
    return (
        analysis.speaker_count or 0,
        analysis.cache_key,
        analysis.request_key,
        analysis.content_hash,
        analysis.variant_hash,
        analysis.seconds,
        analysis.impurity,
        *map(encode_json, (file_starts, analysis.damaged_spans, analysis.former_speaker_spans)),
        analysis.diarization_json,
    )


def decode_analysis(row: Sequence[Any]) -> Analysis:
    speaker_count, cache_key, request_key, content_hash, variant_hash, seconds, impurity, *texts, diarization = row
    starts = [item if isinstance(item, tuple) else (item,) for item in _FILE_STARTS_DECODER.decode(texts[0])]
    damaged_spans, former_spans = map(msgspec.json.decode, texts[1:])
    fields = [item[0] for item in starts], damaged_spans, former_spans, diarization, seconds, impurity
    alignments = [TrackAlignment(*item[1:]) for item in starts]
    return Analysis(cache_key, content_hash, *fields, request_key, speaker_count or None, variant_hash, alignments)
