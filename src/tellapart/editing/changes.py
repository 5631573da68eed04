"""Measure what a correction or an undo changed, by comparing the study before and after."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tellapart import timeline
from tellapart.identity.records import SpeakerKey
from tellapart.records import Diarization, OverlapMode
from tellapart.timeline import Spans

_MAX_LISTED_LABELS = 3


@dataclass(frozen=True)
class Changes:
    moved_seconds: float = 0.0
    """Speech that passed from one speaker to another."""
    added_seconds: float = 0.0
    removed_seconds: float = 0.0
    confirmed_seconds: float = 0.0
    """Speech whose speaker is no longer uncertain, which brings it into the audio."""
    dropped_overlap_seconds: float = 0.0
    """New overlap that is in nobody's audio."""
    label_changes: list[tuple[str, str]] = field(default_factory=list)
    """The old and the new label of each speaker that has another."""

    def describe(self) -> str:
        """Return the changes as sentences; an empty string if there are none."""
        amounts = {
            "moved between voices": self.moved_seconds,
            "added": self.added_seconds,
            "removed": self.removed_seconds,
            "no longer uncertain": self.confirmed_seconds,
            "of overlap left out of the audio": self.dropped_overlap_seconds,
        }
        durations = [f"{seconds:.2f} s {words}" for words, seconds in amounts.items() if round(seconds, 2)]
        labels = [f"{old} is now {new}" for old, new in dict.fromkeys(self.label_changes)]
        if len(labels) > _MAX_LISTED_LABELS:
            listed_count = _MAX_LISTED_LABELS - 1
            labels = [*labels[:listed_count], f"and {len(labels) - listed_count} more labels changed"]
        return " ".join(f"{', '.join(clauses)}." for clauses in (durations, labels) if clauses)


def compare_labels(before: Mapping[SpeakerKey, str], after: Mapping[SpeakerKey, str]) -> list[tuple[str, str]]:
    return [(before[key], label) for key, label in after.items() if before.get(key, label) != label]


def _find_gained_spans(before: Diarization, after: Diarization) -> Spans:
    return timeline.union(*(timeline.subtract(after.spans(name), before.spans(name)) for name in after.speakers))


def compare_turns(before: Diarization, after: Diarization, overlap_mode: OverlapMode) -> Changes:
    gained, lost = _find_gained_spans(before, after), _find_gained_spans(after, before)
    speech_before, speech_after = (timeline.union(*map(side.spans, side.speakers)) for side in (before, after))
    confirmed = timeline.intersect(timeline.subtract(before.unsure, after.unsure), speech_after)
    new_overlap = timeline.subtract(after.overlap(), before.overlap())
    return Changes(
        moved_seconds=timeline.sum_durations(timeline.intersect(gained, lost)),
        added_seconds=timeline.sum_durations(timeline.subtract(gained, lost)),
        removed_seconds=timeline.sum_durations(timeline.subtract(lost, gained)),
        confirmed_seconds=timeline.sum_durations(timeline.intersect(confirmed, speech_before)),
        dropped_overlap_seconds=timeline.sum_durations(new_overlap) if overlap_mode == "drop" else 0.0,
    )
