"""Functions that report on a study, or export it under pseudonyms."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tellapart.api.arguments import StrPath, parse_roles
from tellapart.export.dataset import DatasetExport, export_dataset, validate_dataset_directory
from tellapart.export.report import REPORT_FILENAME, render_report
from tellapart.export.share import FILENAMES, export_measures, resolve_column_names, validate_output_directory
from tellapart.export.splits import parse_ratios
from tellapart.filesystem import write_text
from tellapart.parallel import WorkerPool
from tellapart.records import ProgressCallback, Role, ignore_progress
from tellapart.study.measure_outputs import measure_study
from tellapart.study.measure_stage import MeasurePlan
from tellapart.study.output_cache import restrict_permissions
from tellapart.study.pipeline import open_updated_study
from tellapart.study.pseudonyms import KEY_FILENAME
from tellapart.study.sources import to_absolute_path

_KNOWN_ROLES: tuple[Role, ...] = ("doctor", "patient", "other")


@dataclass(frozen=True)
class Export:
    files: tuple[Path, ...]
    key: Path
    """The table that resolves the pseudonyms. It is in the study directory, and must stay there."""
    failures: tuple[str, ...]
    """A message for each recording that could not be measured. Its rows are present, with empty measures."""
    notices: Sequence[str]
    """What is unsettled in the exported recordings, and what was left out."""


def share(
    study: StrPath,
    out: StrPath,
    *,
    columns: Sequence[str] = (),
    jobs: int | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Export:
    """Write the measures, their dictionary, the methods and the report to `out`, computing missing measures.

    `columns` names the manifest columns to export, unmodified.
    """
    directory = to_absolute_path(out)
    validate_output_directory(directory)
    with (
        WorkerPool(jobs, progress=progress) as worker_pool,
        open_updated_study(to_absolute_path(study), worker_pool) as repository,
    ):
        column_names = resolve_column_names(repository, columns)
        plan = MeasurePlan.load(repository) or MeasurePlan.create(repository)
        failures = measure_study(repository, plan, worker_pool).failures
        notices = export_measures(repository, plan, directory, column_names)
    return Export(tuple(directory / name for name in FILENAMES), repository.directory / KEY_FILENAME, failures, notices)


def dataset(
    study: StrPath,
    out: StrPath,
    *,
    roles: str | Sequence[Role] = "patient",
    splits: str | Sequence[float] = (80, 10, 10),
    stratify: str | None = None,
    columns: Sequence[str] = (),
    jobs: int | None = None,
    progress: ProgressCallback = ignore_progress,
) -> DatasetExport:
    """Write utterance clips to the directory `out`, with indices for Hugging Face `datasets`, lhotse and Kaldi.

    `splits` gives the percentage of persons in train, validation and test, and `columns` the manifest columns to
    export. `stratify` names a further column to export, within each of whose classes the percentages hold.
    Names are pseudonyms, but the audio is identifiable speech. An earlier export in `out` is replaced.
    """
    directory, selected_roles, ratios = (
        to_absolute_path(out),
        parse_roles(roles) or _KNOWN_ROLES,
        parse_ratios(splits),
    )
    validate_dataset_directory(directory)
    with (
        WorkerPool(jobs, progress=progress) as worker_pool,
        open_updated_study(to_absolute_path(study), worker_pool) as repository,
    ):
        column_names = resolve_column_names(repository, columns)
        class_column = None if stratify is None else resolve_column_names(repository, [stratify])[0]
        return export_dataset(repository, directory, selected_roles, ratios, class_column, column_names, worker_pool)


def report(study: StrPath) -> Path:
    """Write report.html in the study, and return its path. It plots the stored measures, and computes none."""
    with WorkerPool() as worker_pool, open_updated_study(to_absolute_path(study), worker_pool) as repository:
        write_text(path := repository.directory / REPORT_FILENAME, render_report(repository))
        restrict_permissions(path)
    return path
