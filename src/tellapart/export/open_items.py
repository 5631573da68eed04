"""What the open review items mean for an export."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from tellapart import timeline
from tellapart.identity.records import ReviewItem, ReviewKind, SpeakerKey
from tellapart.study.records import Recording, SpeakerRecord

KIND_DESCRIPTIONS: Mapping[ReviewKind, str] = {
    "role": "a voice's role is unsettled",
    "same": "two persons may be one",
    "link": "one person may be two",
    "clash": "the manifest or a correction conflicts with other evidence",
    "blend": "a voice may hold two persons",
    "duplicate": "a recording may be a copy of another",
    "quality": "the turns of a recording may be wrong",
}
"""Free of names and labels, unlike the items' own text."""


def find_duplicates(recordings: Iterable[Recording], review_items: Iterable[ReviewItem]) -> set[str]:
    """Return the keys of the recordings to leave out as suspected copies.

    Of each set of copies, the one with the most excluded time stays, so that no copy brings excluded speech back; then
    one with a manifest row; then the earliest.
    """
    recordings_by_key = {recording.key: recording for recording in recordings}

    def get_rank(key: str) -> tuple[float, bool, int]:
        recording = recordings_by_key[key]
        own_spans = timeline.subtract(recording.excluded_spans, recording.inherited_exclusions)
        return -timeline.sum_durations(own_spans), not recording.entry, int(key)

    copies_by_key: dict[str, set[str]] = {}
    for item in review_items:
        if item.kind == "duplicate":  # an item names two recordings, so three copies form a chain of two items
            keys = item.recordings.union(*(copies_by_key.get(key, ()) for key in item.recordings))
            copies_by_key |= dict.fromkeys(keys, keys)
    return {key for key, keys in copies_by_key.items() if key != min(keys, key=get_rank)}


def find_subjects(review_items: Iterable[ReviewItem], kind: ReviewKind) -> set[SpeakerKey]:
    """Return the speaker that each item of `kind` asks about."""
    return {item.speaker_keys[0] for item in review_items if item.kind == kind and item.speaker_keys}


def find_unresolved_speakers(
    speakers: Mapping[SpeakerKey, SpeakerRecord], review_items: Iterable[ReviewItem]
) -> set[SpeakerKey]:
    """Return the speakers whose role is unknown or questioned."""
    return {key for key, speaker in speakers.items() if speaker.role == "unknown"} | find_subjects(review_items, "role")


def describe_open_items(review_items: Sequence[ReviewItem], recording_keys: Collection[str]) -> list[str]:
    """Return one line per kind of open item that concerns any of `recording_keys`."""
    counts = Counter(item.kind for item in review_items if any(key in recording_keys for key in item.recordings))
    return [
        f"Open review items where {text}: {counts[kind]:,}." for kind, text in KIND_DESCRIPTIONS.items() if counts[kind]
    ]
