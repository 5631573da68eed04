"""The quality-control report: one self-contained HTML page."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike

from tellapart import timeline
from tellapart.export.histogram import Histogram, build_histogram
from tellapart.export.methods import describe_methods
from tellapart.export.open_items import KIND_DESCRIPTIONS, find_duplicates
from tellapart.export.rendering import render_template
from tellapart.identity.records import BASIS_DESCRIPTIONS, ReviewItem, SpeakerKey
from tellapart.measures import quality
from tellapart.measures.dictionary import MEASURE_COLUMNS
from tellapart.records import Role
from tellapart.study.corrections import get_excluded_intervals
from tellapart.study.measure_outputs import SpeakerMeasures, list_speaker_measures
from tellapart.study.measure_stage import MeasurePlan
from tellapart.study.pseudonyms import Pseudonyms
from tellapart.study.records import Recording, SpeakerRecord
from tellapart.study.repository import StudyRepository

REPORT_FILENAME = "report.html"

_ROLES: tuple[Role, ...] = get_args(Role)
_PENDING = "not analysed yet"
_FAILED = "could not be analysed"
_WITHHELD = "withheld: a person withdrew consent"
_DROPPED = "dropped by a correction"
_DUPLICATE = "suspected duplicate"
_SILENT = "no voice found"
_USABLE_SPEECH = "one speaker alone"
_NO_SPEECH = "no speech"
_DISCARD_REASONS = (
    "outside the manifest's start and end",
    "excluded by a correction",
    "damaged audio",
    "uncertain speaker",
    "overlapping speech",
)
_SIGNAL_PLOTS = {
    "snr": ("Signal-to-noise ratio", quality.MIN_SNR_DB),
    "bandwidth": ("Bandwidth", quality.MIN_BANDWIDTH_HZ),
    "reverberation_drr": ("Direct-to-reverberant ratio", quality.MIN_DRR_DB),
    "clipping": ("Clipped samples", quality.MAX_CLIPPING_RATIO),
}
_MEASURE_PLOTS = {
    "speech_share": "Share of the speech",
    "turn_median": "Median turn",
    "pause_share": "Pauses within turns",
    "latency_median": "Median response latency",
    "articulation_rate": "Articulation rate",
    "pitch_median": "Median pitch",
    "pitch_sd": "Pitch spread",
    "jitter": "Jitter",
    "shimmer": "Shimmer",
    "hnr": "Harmonics-to-noise ratio",
    "cpps": "Cepstral peak prominence",
    "intensity_sd": "Intensity spread",
}


class _TextRow(NamedTuple):
    recordings: str
    text: str


def render_report(study: StudyRepository, pseudonyms: Pseudonyms | None = None) -> str:
    """Return the report of `study` as HTML. With `pseudonyms` it holds no name, label, path or other user text."""
    recordings, speakers, review_items = study.list_recordings(), study.get_speakers(), study.list_review_items()
    exclusions = _find_exclusions(recordings, {key.recording for key in speakers}, review_items)
    included = {recording.key: recording for recording in recordings if recording.key not in exclusions}
    included_speakers = {key: speaker for key, speaker in speakers.items() if key.recording in included}
    excluded_counts, plan = Counter(exclusions.values()), MeasurePlan.load(study)
    measures = [item for item in list_speaker_measures(study, plan) if item.recording.key in included] if plan else []
    partitions = [_partition_time(recording) for recording in included.values()]
    measured_keys = {item.recording.key for item in measures if isinstance(item.values, dict)}
    return render_template(
        "report.html",
        study_name=None if pseudonyms else study.directory.name,
        found_count=len(recordings),
        unanalysed_counts={reason: excluded_counts[reason] for reason in (_FAILED, _PENDING)},
        excluded_counts={reason: excluded_counts[reason] for reason in (_WITHHELD, _DROPPED, _DUPLICATE, _SILENT)},
        included=included.values(),
        missing_count=sum(not recording.get_tracks() for recording in included.values()),
        excluded_rows=[] if pseudonyms else list(_list_excluded_rows(recordings, exclusions)),
        roles=_ROLES,
        speakers=included_speakers.values(),
        basis_counts=_count_bases(included_speakers.values()),
        item_counts=Counter(KIND_DESCRIPTIONS[item.kind] for item in review_items).most_common(),
        item_rows=_list_item_rows(review_items, recordings, speakers, pseudonyms),
        time_rows=list(_list_time_rows(partitions)),
        excluded_seconds=sum(recording.seconds for recording in recordings if recording.key in exclusions),
        recording_plots=_plot_recordings(included.values(), included_speakers.values()),
        signal_plots=_plot_measures(measures, _SIGNAL_PLOTS),
        measure_plots=_plot_measures_by_task(measures),
        unmeasured_count=len(included) - len(measured_keys),
        methods=describe_methods(study.get_options(), included.values(), plan),
    )


def _find_exclusions(
    recordings: Sequence[Recording], keys_with_speakers: Collection[str], review_items: Sequence[ReviewItem]
) -> dict[str, str]:
    """Return the reason for each recording that contributes no result, by key."""
    duplicate_keys, reasons = find_duplicates(recordings, review_items), {}
    for recording in recordings:
        if recording.withheld:
            reasons[recording.key] = _WITHHELD
        elif not recording.analysis:
            reasons[recording.key] = _FAILED if recording.failure else _PENDING
        elif recording.key in duplicate_keys:
            reasons[recording.key] = _DUPLICATE
        elif recording.key not in keys_with_speakers:
            reasons[recording.key] = _DROPPED if recording.edits else _SILENT
    return reasons


def _list_excluded_rows(recordings: Iterable[Recording], exclusions: Mapping[str, str]) -> Iterator[_TextRow]:
    for recording in recordings:
        if reason := exclusions.get(recording.key):
            yield _TextRow(recording.name, recording.failure or reason)


def _count_bases(speakers: Iterable[SpeakerRecord]) -> dict[str, list[int]]:
    """Return the number of speakers with each of `_ROLES`, for each way in which a role was decided."""
    counts = Counter((speaker.basis, speaker.role) for speaker in speakers)
    rows = {text: [counts[basis, role] for role in _ROLES] for basis, text in BASIS_DESCRIPTIONS.items()}
    return {text: row for text, row in rows.items() if any(row)}


def _list_item_rows(
    review_items: Sequence[ReviewItem],
    recordings: Sequence[Recording],
    speakers: Mapping[SpeakerKey, SpeakerRecord],
    pseudonyms: Pseudonyms | None,
) -> list[_TextRow]:
    """Under pseudonyms the rows are sorted, and omit withheld recordings, which have no pseudonym."""
    if not pseudonyms:
        names = {recording.key: recording.name for recording in recordings}
        return [
            _TextRow(", ".join(sorted(map(names.__getitem__, item.recordings))), item.reason) for item in review_items
        ]
    rows = []
    for item in review_items:
        if item.recordings <= pseudonyms.recordings.keys():
            keys = item.speaker_keys[:1] if item.kind == "role" else item.speaker_keys
            persons = ", ".join(sorted({pseudonyms.persons[str(speakers[key].person_id)] for key in keys}))
            recording_names = ", ".join(sorted(pseudonyms.recordings[key] for key in item.recordings))
            rows.append(_TextRow(recording_names, ": ".join(filter(None, [KIND_DESCRIPTIONS[item.kind], persons]))))
    return sorted(rows)


def _partition_time(recording: Recording) -> dict[str, float]:
    """Divide the recording's seconds among the categories. Time that is in several counts under the first."""
    diarization, intervals_by_speaker = recording.diarization, defaultdict(list)
    for turn in diarization.turns:
        intervals_by_speaker[turn.speaker].append((turn.start, turn.end))
    speaker_spans = list(map(np.array, intervals_by_speaker.values()))
    span_groups: list[Sequence[ArrayLike]] = [
        [recording.entry.excluded_spans if recording.entry else ()],
        [get_excluded_intervals(recording.edits) if recording.edits else ()],
        [recording.analysis.damaged_spans if recording.analysis else ()],
        [diarization.unsure],
        [timeline.find_overlap(*speaker_spans, min_count=2)],
        [*speaker_spans, diarization.phonation],
    ]
    covered_spans, covered_seconds, seconds = np.zeros((0, 2)), 0.0, dict[str, float]()
    for category, groups in zip((*_DISCARD_REASONS, _USABLE_SPEECH), span_groups, strict=True):
        if any(map(np.size, groups)):
            covered_spans = timeline.union(covered_spans, *groups).clip(0, recording.seconds)
        seconds[category] = max(0.0, timeline.sum_durations(covered_spans) - covered_seconds)
        covered_seconds += seconds[category]
    return seconds | {_NO_SPEECH: recording.seconds - covered_seconds}


def _list_time_rows(partitions: Sequence[Mapping[str, float]]) -> Iterator[tuple[str, bool, float, int]]:
    """Yield each category, whether it is discarded, its seconds, and the number of recordings that have any."""
    for category in (_USABLE_SPEECH, _NO_SPEECH, *reversed(_DISCARD_REASONS)):
        seconds = [partition[category] for partition in partitions]
        yield category, category in _DISCARD_REASONS, sum(seconds), sum(value > 0.001 for value in seconds)


def _plot_recordings(recordings: Collection[Recording], speakers: Collection[SpeakerRecord]) -> list[Histogram]:
    minutes_by_role = {role: [speaker.seconds / 60 for speaker in speakers if speaker.role == role] for role in _ROLES}
    impurities = [recording.impurity for recording in recordings if recording.impurity is not None]
    histograms = (
        build_histogram("Duration (min)", {"recordings": [recording.seconds / 60 for recording in recordings]}),
        build_histogram("Estimated confusion (%)", {"recordings": impurities}),
        build_histogram(
            "Speech of each voice (min)", {str(role): minutes for role, minutes in minutes_by_role.items()}
        ),
    )
    return list(filter(None, histograms))


def _plot_measures(
    measures: Sequence[SpeakerMeasures], plots: Mapping[str, tuple[str, float | None]]
) -> list[Histogram]:
    """Return a histogram by role of each measure in `plots`, which gives its title and its validity threshold."""
    units, histograms = {column.name: column.unit for column in MEASURE_COLUMNS}, []
    for name, (title, threshold) in plots.items():
        values_by_role: dict[str, list[float]] = {role: [] for role in _ROLES}
        for item in measures:
            if isinstance(item.values, dict) and isinstance(value := item.values.get(name), int | float):
                values_by_role[item.speaker.role].append(value)
        histograms.append(build_histogram(f"{title} ({units[name]})", values_by_role, threshold))
    return list(filter(None, histograms))


def _plot_measures_by_task(measures: Sequence[SpeakerMeasures]) -> list[Histogram]:
    """A measure of a vowel is not comparable with that of running speech, so each task has its own plots."""
    tasks, histograms = sorted({item.task for item in measures}), []
    for task in tasks:
        plots = {
            name: (f"{title}, {task}" if len(tasks) > 1 else title, None) for name, title in _MEASURE_PLOTS.items()
        }
        histograms += _plot_measures([item for item in measures if item.task == task], plots)
    return histograms
