"""Assignment of persons to the training, validation and test splits."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from statistics import mode

import msgspec

from tellapart.errors import UsageError
from tellapart.formats.cells import find_categories, is_ditto_mark
from tellapart.formats.fields import fold_label
from tellapart.identity.records import SpeakerKey
from tellapart.study.identity_stage import find_similar_speakers
from tellapart.study.repository import StudyRepository

SPLITS = ("train", "validation", "test")
"""In order of precedence: a voice that a model may have been trained on must never move to an evaluation split."""

Ratios = Mapping[str, float]
"""The target fraction of persons in each of `SPLITS`."""

_FILL_ORDER = ("train", "test", "validation")
_MAX_CLASS_COUNT = 10  # each class fills every split first, so many small classes would defeat the ratios


def parse_ratios(splits: str | Sequence[float]) -> Ratios:
    """Parse the sizes of the three splits, such as "80,10,10" or (0.8, 0.1, 0.1)."""
    try:
        sizes = [float(size) for size in (splits.split(",") if isinstance(splits, str) else splits)]
    except (TypeError, ValueError):
        sizes = []
    if len(sizes) != len(SPLITS) or min(sizes) < 0 or not any(math.isclose(sum(sizes), n) for n in (1, 100)):
        raise UsageError(
            f"splits must be the percentages for {', '.join(SPLITS)}, which sum to 100, as in 80,10,10; got {splits!r}."
        )
    return {split: size / sum(sizes) for split, size in zip(SPLITS, sizes, strict=True)}


def group_persons(
    person_ids: Mapping[SpeakerKey, int], similar_speakers: Iterable[Iterable[SpeakerKey]]
) -> list[set[int]]:
    """Partition the persons into connected components of `similar_speakers`, which may be one individual each."""
    from scipy.cluster.hierarchy import DisjointSet

    groups = DisjointSet(person_ids.values())
    for keys in similar_speakers:
        for first_id, second_id in pairwise(person_ids[key] for key in keys if key in person_ids):
            groups.merge(first_id, second_id)
    return groups.subsets()


def _list_similar_speakers(study: StudyRepository) -> Iterator[Sequence[SpeakerKey]]:
    """Yield the speakers of each review item about one voice in several recordings, and the less probable matches."""
    for item in study.list_review_items():
        if item.kind == "same" or (item.kind in ("duplicate", "clash") and len(item.recordings) > 1):
            yield item.speaker_keys
    yield from (keys for _, *keys in find_similar_speakers(study))


def assign_splits(
    groups: Sequence[Collection[int]], previous_splits: Mapping[int, Collection[str]], ratios: Ratios
) -> dict[int, str]:
    """Return each person's split. All persons of a group share one, and a group keeps the split that it had.

    A group with several `previous_splits` takes the first in `SPLITS`. New groups, largest first and otherwise in the
    given order, go to an empty split if there is one, and then to the split that is furthest below its ratio.
    """
    splits: dict[int, str] = {}
    new_groups = []
    for group in groups:
        if earlier := {split for person_id in group for split in previous_splits.get(person_id, ())}:
            splits |= dict.fromkeys(group, min(earlier, key=SPLITS.index))
        else:
            new_groups.append(group)
    counts = Counter(splits.values())
    candidates = [split for split in _FILL_ORDER if ratios[split]]
    for group in sorted(new_groups, key=len, reverse=True):
        total_count = len(splits) + len(group)
        deficits = {
            split: ratios[split] * total_count - counts[split] if counts[split] else math.inf for split in candidates
        }
        split = max(candidates, key=deficits.__getitem__)
        splits |= dict.fromkeys(group, split)
        counts[split] += len(group)
    return splits


def _reject_ambiguous_classes(classes: Collection[str], column_name: str) -> None:
    """Raise `UsageError` for a ditto mark, or for classes that differ only in case: `PD` and `pd`, or `Aa` and `aa`."""
    remedy = "in the table, and give it to `run` again."
    first_spellings: dict[str, str] = {}
    for name in sorted(classes):
        if is_ditto_mark(name):
            raise UsageError(f"stratify: {column_name!r} has the ditto mark {name!r}. Enter the value itself {remedy}")
        if (first := first_spellings.setdefault(fold_label(name), name)) != name:
            raise UsageError(
                f"stratify: {column_name!r} has {first!r} and {name!r}, which may be one class. "
                f"Make them identical or clearly different {remedy}"
            )


def _partition_by_class(study: StudyRepository, groups: Sequence[set[int]], column_name: str) -> list[list[set[int]]]:
    """Partition `groups` by their most frequent value of `column_name`. Groups without a value form one class."""
    recordings = {recording.key: recording for recording in study.list_recordings()}
    values_by_person = defaultdict(list)
    for key, speaker in study.get_speakers().items():
        recording = recordings[key.recording]
        value = recording.entry.values.get(column_name, "") if recording.entry else ""
        if not value and speaker.role == "patient":
            value = recording.participant_values.get(column_name, "")
        values_by_person[speaker.person_id].append(value)
    classes = find_categories(
        {value for group in groups for person_id in group for value in values_by_person[person_id]}
    )
    _reject_ambiguous_classes(classes, column_name)
    groups_by_class = defaultdict(list)
    for group in groups:
        values = sorted(value for person_id in group for value in values_by_person[person_id] if value in classes)
        groups_by_class[mode(values or [""])].append(group)
    class_count = len(groups_by_class.keys() - {""})
    if groups and not 0 < class_count <= _MAX_CLASS_COUNT:
        raise UsageError(
            f"stratify needs a column with 1 to {_MAX_CLASS_COUNT} classes, but {column_name!r} has {class_count} "
            "among these persons. Add a column that groups its values."
        )
    return list(groups_by_class.values())


def update_splits(
    study: StudyRepository, sort_keys: Mapping[int, str], ratios: Ratios, class_column: str | None = None
) -> tuple[dict[int, str], set[int]]:
    """Assign and store the split of each person in `sort_keys`, whose values give new persons a random order.

    Also return the persons who left an earlier split. Splits are stored by speaker, so that they follow a merge, and
    separately for each value of `ratios` and `class_column`. With a `class_column`, `ratios` holds within each class.
    """
    stage_name = "dataset_splits " + ",".join(f"{ratio:.6f}" for ratio in ratios.values())
    if class_column:
        stage_name += f" {class_column}"
    person_ids = {key: speaker.person_id for key, speaker in study.get_speakers().items()}
    stored_splits = {
        recording_key: msgspec.json.decode(body, type=dict[str, str])
        for recording_key, (_, body) in study.get_stage_results(stage_name).items()
    }
    previous_splits = defaultdict(set)
    for key, person_id in person_ids.items():
        if split := stored_splits.get(key.recording, {}).get(key.speaker):
            previous_splits[person_id].add(split)
    relevant_ids = {*sort_keys, *previous_splits}
    groups = [group & relevant_ids for group in group_persons(person_ids, _list_similar_speakers(study))]
    groups = sorted(filter(None, groups), key=lambda group: min(sort_keys.get(person_id, "") for person_id in group))
    splits: dict[int, str] = {}
    for class_groups in _partition_by_class(study, groups, class_column) if class_column else [groups]:
        splits |= assign_splits(class_groups, previous_splits, ratios)
    for key, person_id in person_ids.items():
        if person_id in splits:
            stored_splits.setdefault(key.recording, {})[key.speaker] = splits[person_id]
    with study.transaction():
        for recording_key, splits_by_speaker in stored_splits.items():
            study.save_stage_result(stage_name, recording_key, "", msgspec.json.encode(splits_by_speaker))
    return splits, {person_id for person_id in sort_keys if previous_splits[person_id] - {splits[person_id]}}
