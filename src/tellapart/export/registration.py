"""The study's record of its exports, from which `forget` lists those that hold a person."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from tellapart.study.repository import StudyRepository


@contextmanager
def register_export(
    study: StudyRepository, directory: Path, kind: str, recording_keys: Collection[str]
) -> Iterator[None]:
    """Record that `directory` holds `recording_keys`. Until the block succeeds, it may hold its earlier ones too."""
    earlier_keys = (key for export in study.list_exports() if export.path == directory for key in export.recording_keys)
    with study.transaction():
        study.save_export(directory, kind, {*recording_keys, *earlier_keys})
    yield
    with study.transaction():
        study.save_export(directory, kind, recording_keys)
