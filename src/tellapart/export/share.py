"""The study's measures under pseudonyms."""

import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tellapart.errors import UsageError
from tellapart.export.methods import describe_methods, format_methods
from tellapart.export.open_items import describe_open_items, find_duplicates
from tellapart.export.registration import register_export
from tellapart.export.report import REPORT_FILENAME, render_report
from tellapart.export.visits import sort_visits
from tellapart.filesystem import PARTIAL_SUFFIX, write_text
from tellapart.measures.dictionary import define_columns
from tellapart.study import measure_outputs
from tellapart.study.measure_outputs import DICTIONARY_FILENAME, MEASURES_FILENAME, Row, SpeakerMeasures
from tellapart.study.measure_stage import MeasurePlan
from tellapart.study.output_cache import OutputCache
from tellapart.study.pseudonyms import Pseudonyms, issue_pseudonyms
from tellapart.study.records import list_manifest_columns
from tellapart.study.repository import StudyRepository
from tellapart.study.sources import FILE_MANAGER_FILENAMES

METHODS_FILENAME = "methods.txt"
FILENAMES = (MEASURES_FILENAME, DICTIONARY_FILENAME, METHODS_FILENAME, REPORT_FILENAME)

_SECTION = "section"
_KEY_COLUMNS = (
    *define_columns(
        "Drawn at random, and the same in every export of this study",
        ("person", "", "The person's pseudonym."),
        ("recording", "", "The recording's pseudonym."),
        (_SECTION, "", "The part of the recording: a pseudonym, unless its name was asked for. Empty for the whole."),
    ),
    measure_outputs.ROLE_COLUMN,
    *define_columns(
        "The study",
        ("visit_order", "count", "1 in this person's first recording, 2 in their second, and so on."),
        ("ordered_by", "", "What gave that order: date, visit, manifest row or recording name."),
    ),
)


def validate_output_directory(directory: Path) -> None:
    """Users send the whole of `directory`, so it may hold nothing but an earlier export."""
    names = {path.name for path in directory.glob("*") if path.suffix != PARTIAL_SUFFIX} - FILE_MANAGER_FILENAMES
    if directory.is_file() or (names and not {METHODS_FILENAME} <= names <= set(FILENAMES)):
        raise UsageError(
            f"{directory} holds files that are not part of an export. Give --out a new or empty directory."
        )


def resolve_column_names(study: StudyRepository, requested_names: Sequence[str]) -> list[str]:
    """Return the manifest's spelling of each of `requested_names`."""
    requested_names = [requested_names] if isinstance(requested_names, str) else requested_names
    names = {name.casefold(): name for name in (*list_manifest_columns(study.list_recordings()), _SECTION)}
    if unknown_names := [name for name in requested_names if name.strip().casefold() not in names]:
        raise UsageError(f"The manifest has no column {unknown_names[0]!r}. Choose from: {', '.join(names.values())}.")
    return list(dict.fromkeys(names[name.strip().casefold()] for name in requested_names))


def export_measures(
    study: StudyRepository, plan: MeasurePlan, directory: Path, column_names: Sequence[str]
) -> list[str]:
    """Write `FILENAMES` to `directory`, with the manifest columns in `column_names`. Return what is unsettled."""
    pseudonyms, review_items = issue_pseudonyms(study), study.list_review_items()
    duplicate_keys = find_duplicates(study.list_recordings(), review_items)
    speakers = [
        item
        for item in measure_outputs.list_speaker_measures(study, plan)
        if not item.recording.withheld and item.recording.key not in duplicate_keys
    ]
    measure_columns = measure_outputs.get_measure_columns(speakers)
    manifest_columns = measure_outputs.get_manifest_column_specs(
        [name for name in column_names if name != _SECTION], [*_KEY_COLUMNS, *measure_columns]
    )
    rows = [
        key_cells
        | ({_SECTION: speaker.section} if _SECTION in column_names else {})
        | {column.name: speaker.manifest_values.get(name, "") for name, column in manifest_columns.items()}
        | speaker.get_cells(measure_columns, plan)
        for speaker, key_cells in _pseudonymize_rows(speakers, pseudonyms)
    ]
    header = [*_KEY_COLUMNS, *manifest_columns.values(), *measure_columns]
    recordings = {speaker.recording.key: speaker.recording for speaker in speakers}
    notices = describe_open_items(review_items, recordings)
    if unknown_count := sum(row["role"] == "unknown" for row in rows):
        notices.append(f"Rows with the role unknown: {unknown_count:,}.")
    if duplicate_keys:
        notices.append(f"Recordings left out as suspected duplicates: {len(duplicate_keys):,}.")
    methods = describe_methods(study.get_options(), recordings.values(), plan)
    with _stage_files(study, directory, recordings) as staging_directory:
        write_text(staging_directory / METHODS_FILENAME, format_methods(methods, notices))
        write_text(staging_directory / REPORT_FILENAME, render_report(study, pseudonyms))
        measure_outputs.write_dictionary(staging_directory, {MEASURES_FILENAME: header})
        measure_outputs.write_rows(staging_directory / MEASURES_FILENAME, header, rows)
    return notices


@contextmanager
def _stage_files(study: StudyRepository, directory: Path, recording_keys: Collection[str]) -> Iterator[Path]:
    """Yield a directory in the study, and then move its files to `directory`: a kill leaves no temporary file there."""
    staging_directory = OutputCache(study).staging_directory
    yield staging_directory
    directory.mkdir(parents=True, exist_ok=True)
    with register_export(study, directory, "share", recording_keys):
        for path in directory.glob(f".*{PARTIAL_SUFFIX}"):
            path.unlink()
        for name in sorted(FILENAMES, key=lambda name: name != METHODS_FILENAME):  # that file identifies an export
            shutil.move(staging_directory / name, directory / name, shutil.copyfile)


def _pseudonymize_rows(
    speakers: Sequence[SpeakerMeasures], pseudonyms: Pseudonyms
) -> Iterator[tuple[SpeakerMeasures, Row]]:
    """Yield each of `speakers` with its key cells, sorted by pseudonym: the study's order reveals who came when."""
    visits_by_person: dict[str, dict[str, list[SpeakerMeasures]]] = defaultdict(lambda: defaultdict(list))
    for measures in speakers:
        visits_by_person[pseudonyms.persons[str(measures.speaker.person_id)]][measures.recording.key].append(measures)
    for person, visits in sorted(visits_by_person.items()):
        recordings, ordered_by = sort_visits([sections[0].recording for sections in visits.values()])
        for visit_order, recording in enumerate(recordings, 1):
            for measures in visits[recording.key]:
                names = person, pseudonyms.recordings[recording.key], pseudonyms.sections.get(measures.section, "")
                cells: tuple[str | int, ...] = (*names, measures.speaker.role, visit_order, ordered_by)
                yield measures, {column.name: cell for column, cell in zip(_KEY_COLUMNS, cells, strict=True)}
