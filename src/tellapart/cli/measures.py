"""The command `measure`."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import tellapart
from tellapart.cli.options import EncodingOption, JobsOption, ModelsOption, SchedulerOption, SpeakersOption, TierOption
from tellapart.cli.terminal import exit_on_failures, format_count, print_lines, show_progress
from tellapart.errors import UsageError
from tellapart.records import SpeechTask


def measure(
    study: Annotated[
        Path,
        Argument(metavar="STUDY|AUDIO", help="The directory that `run` made, or one recording.", show_default=False),
    ],
    shortest_pause: Annotated[
        float | None, Option(metavar="SECONDS", help="The shortest silence that is a pause. Initially 0.25.")
    ] = None,
    egemaps: Annotated[
        bool | None, Option(help="Add the 88 eGeMAPS features, by openSMILE (non-commercial use only).")
    ] = None,
    contours: Annotated[bool | None, Option(help="Also write F0 and intensity contours, in STUDY/contours.")] = None,
    wordless: Annotated[bool | None, Option(help="Also write each speaker's prosody, in STUDY/wordless.")] = None,
    task: Annotated[SpeechTask | None, Option(help="For AUDIO: what was recorded.")] = None,
    annotation: Annotated[
        Path | None, Option(metavar="FILE", help="For AUDIO: its turns, instead of diarizing.")
    ] = None,
    speakers: SpeakersOption = None,
    encoding: EncodingOption = None,
    tier: TierOption = None,
    models: ModelsOption = None,
    jobs: JobsOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Write timing and voice measures to STUDY/measures.csv.

    Omitted options keep their stored values. The measures of one AUDIO file are printed as CSV.
    """
    from tellapart.api.measures import is_audio_path
    from tellapart.formats.tables import format_table
    from tellapart.measures.tables import parse_missing_reasons

    if (is_recording := is_audio_path(study)) and contours:
        raise UsageError("--contours needs a study. For one recording, use tellapart.measure in Python.")
    with show_progress() as progress:
        rows = tellapart.measure(
            study,
            annotation,
            shortest_pause=shortest_pause,
            egemaps=egemaps,
            contours=contours,
            wordless=wordless,
            task=task,
            speakers=speakers,
            encoding=encoding,
            tier=tier or None,
            models=models,
            jobs=jobs,
            scheduler=scheduler,
            progress=progress,
        )
    if is_recording:
        sys.stdout.write(format_table(list(rows[0]), (list(row.values()) for row in rows)).replace("\r\n", "\n"))
        return
    print_lines(f"Wrote {len(rows)} rows to {study / 'measures.csv'}, beside turns.csv, pauses.csv and dictionary.csv.")
    if unknown_count := sum(row["role"] == "unknown" and bool(row["label"]) for row in rows):
        print(f"The role is unknown in {unknown_count} of them; `tellapart review` or `tellapart fix` settles it.")
    unassigned = [row for row in rows if not row["label"]]
    if vowel_count := sum(row["task"] == "vowel" and isinstance(row.get("phonation_count"), int) for row in unassigned):
        print(f"A sustained vowel has no speaker in {vowel_count} of them; a manifest section with `task` assigns it.")
    if reason_counts := Counter(reason for row in rows for reason in parse_missing_reasons(str(row["missing"]))):
        print("Some measures are empty; the column `missing` names them. The reasons are:")
        print_lines(*(f"  {reason} ({format_count(count, 'row')})" for reason, count in reason_counts.most_common()))
    exit_on_failures(rows.failures)
