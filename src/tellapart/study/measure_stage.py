"""The measures stage: its stored plan, its cache, and its execution over a study's recordings."""

from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass
from typing import Self

import msgspec
from msgspec.structs import replace

from tellapart import timeline
from tellapart.audio.mixdown import Mixdown
from tellapart.errors import InputError, TellapartError
from tellapart.measures.extras import create_config, get_versions
from tellapart.measures.records import (
    MEASURES_VERSION,
    OLDEST_MEASURES_VERSION,
    UNASSIGNED_SPEAKER,
    MeasureConfig,
    SectionMeasures,
)
from tellapart.parallel import WorkerPool
from tellapart.study.records import Recording, hash_inputs
from tellapart.study.repository import StudyRepository
from tellapart.study.speaker_audio import get_sections, get_speaker_audio
from tellapart.timeline import Spans

_PLAN_SETTING = "measuring"
_PART_BOUNDARY_SECONDS = 0.001  # the shortest interval that splits the timeline


class MeasurePlan(msgspec.Struct, frozen=True, rename={"config": "settings"}):
    """How a study is measured. It is stored, so that corrected recordings are measured in the same way."""

    config: MeasureConfig
    versions: dict[str, str]
    """The version of each component that computes a measure."""

    @classmethod
    def load(cls, study: StudyRepository) -> Self | None:
        """Return the stored plan at the current `MEASURES_VERSION`, or None if `study` has never been measured."""
        plan = study.get_setting(_PLAN_SETTING, cls)
        return plan and plan.replace_version(MEASURES_VERSION)

    @classmethod
    def create(
        cls,
        study: StudyRepository,
        shortest_pause: float | None = None,
        egemaps: bool | None = None,
        contours: bool | None = None,
    ) -> Self:
        """Return a plan for the installed libraries. An option that is None keeps its stored value."""
        stored = plan.config if (plan := cls.load(study)) else MeasureConfig()
        config = create_config(
            stored.shortest_pause if shortest_pause is None else shortest_pause,
            stored.egemaps if egemaps is None else egemaps,
            contours,
        )
        return cls(config, get_versions(config))

    def save(self, study: StudyRepository) -> None:
        with study.transaction():
            study.save_setting(_PLAN_SETTING, self)

    def replace_version(self, measures_version: int) -> Self:
        return replace(self, versions=self.versions | {"measures": str(measures_version)})

    def compute_hash(self) -> str:
        return hash_inputs(msgspec.to_builtins(self))


def _get_discontinuities(recording: Recording) -> Spans:
    """Return the excluded spans, and the boundaries between parts, at which the elapsed time is unknown."""
    file_starts = recording.analysis.file_starts if recording.analysis else ()
    boundaries = [start - file.offset for file, start in zip(recording.files, file_starts, strict=False)]
    spans = [(boundary, boundary + _PART_BOUNDARY_SECONDS) for boundary in boundaries if boundary > 0]
    return timeline.union(recording.excluded_spans, spans)


def _hash_recording(recording: Recording) -> str:
    sections = [
        {name: value for name, value in asdict(section).items() if value is not None}
        for section in get_sections(recording)
    ]
    return hash_inputs(recording.diarization_hash, recording.excluded_spans.tolist(), sections)


@dataclass(frozen=True)
class MeasureStage:
    plan: MeasurePlan

    def compute_cache_key(self, recording: Recording) -> str:
        """Return the hash of the plan and the hash of the recording's inputs, separated by a space."""
        return f"{self.plan.compute_hash()} {_hash_recording(recording)}"

    def run_stage(self, recording: Recording, audio: Mixdown | None = None) -> list[SectionMeasures]:
        from tellapart.measures.pipeline import measure_recording

        if self.plan.versions != get_versions(self.plan.config):
            raise InputError("the study was measured with other versions of the extras. Run `tellapart measure`.")
        streams, diarization = get_speaker_audio(recording), recording.diarization
        mixtures = (stream for speaker, stream in streams.items() if speaker not in diarization.channels)
        streams[UNASSIGNED_SPEAKER] = next(mixtures, None) or audio or Mixdown(recording.get_tracks())
        sections, excluded = get_sections(recording), _get_discontinuities(recording)
        return measure_recording(streams, diarization, self.plan.config, sections, excluded)

    def save_result(self, study: StudyRepository, recording: Recording, result: list[SectionMeasures]) -> None:
        study.save_measures(recording.key, self.compute_cache_key(recording), msgspec.json.encode(result).decode())


def _load_json(study: StudyRepository, recording: Recording, plan: MeasurePlan, min_version: int) -> str | None:
    """Return the stored result if it matches `plan`, at a measures version of at least `min_version`.

    A recording with an erased speaker cannot be measured again, so only its plan hash has to match.
    """
    if not (stored := study.get_measures(recording.key)):
        return None
    plan_hash, _, recording_hash = stored[0].partition(" ")
    plan_hashes = (
        plan.replace_version(version).compute_hash() for version in range(MEASURES_VERSION, min_version - 1, -1)
    )
    is_valid = plan_hash in plan_hashes and (recording.withheld or recording_hash == _hash_recording(recording))
    return stored[1] if is_valid else None


def load_measures(study: StudyRepository, recording: Recording, plan: MeasurePlan) -> list[SectionMeasures] | None:
    """Return the cached measures of `recording`, or None if they are absent or stale.

    Those of an earlier measures version remain valid until they are recomputed, because the source may be gone.
    """
    text = _load_json(study, recording, plan, OLDEST_MEASURES_VERSION)
    return None if text is None else msgspec.json.decode(text, type=list[SectionMeasures])


def erase_measures(study: StudyRepository, key: str, speakers: Collection[str]) -> None:
    """Delete the measures and turns of `speakers`. Call it before the recording is marked as withheld.

    An unassigned vowel may be theirs, so it is deleted too. Section names come from the manifest, so they are
    replaced by numbers.
    """
    recording, plan = study.get_recording(key), MeasurePlan.load(study)
    if not plan or not (sections := load_measures(study, recording, plan)):
        study.delete_measures(key)
        return
    erased = {*speakers, UNASSIGNED_SPEAKER}
    remaining = [
        replace(
            section,
            name=section.name and str(number),
            speakers={speaker: values for speaker, values in section.speakers.items() if speaker not in erased},
            turns=tuple(turn for turn in section.turns if turn.speaker not in erased),
        )
        for number, section in enumerate(sections, 1)
    ]
    MeasureStage(plan).save_result(study, recording, remaining)


def update_measures(
    study: StudyRepository, recordings: Iterable[Recording], plan: MeasurePlan, worker_pool: WorkerPool, upgrade: bool
) -> list[str]:
    """Measure the stale `recordings`, saving each as it finishes. Return a message for each failure.

    With `upgrade`, results of an earlier measures version are recomputed if their source is available.
    """

    def is_stale(recording: Recording) -> bool:
        min_version = MEASURES_VERSION if upgrade and recording.get_tracks() else OLDEST_MEASURES_VERSION
        return _load_json(study, recording, plan, min_version) is None

    stage = MeasureStage(plan)
    stale = [
        recording for recording in recordings if recording.analysis and not recording.withheld and is_stale(recording)
    ]
    failures = []
    for recording, result in worker_pool.map("Measuring", stage.run_stage, stale, lambda item: item.seconds):
        if isinstance(result, TellapartError):
            failures.append(f"{recording.name} was not measured: {result}")
        else:
            with study.transaction():
                stage.save_result(study, recording, result)
    return sorted(failures)
