"""The user's tables of metadata: the manifest, with a row per recording, and the participant table."""

from tellapart.formats.manifest.columns import map_columns, resolve_column
from tellapart.formats.manifest.parser import read_manifest, read_participants
from tellapart.formats.manifest.records import (
    Manifest,
    ManifestEntry,
    ManifestFile,
    ManifestSection,
    merge_row_order,
)

__all__ = [
    "Manifest",
    "ManifestEntry",
    "ManifestFile",
    "ManifestSection",
    "map_columns",
    "merge_row_order",
    "read_manifest",
    "read_participants",
    "resolve_column",
]
