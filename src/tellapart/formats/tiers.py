"""Convert between speaker turns and the tiers of Praat and ELAN.

Annotators use two layouts: one tier per speaker, or one tier whose labels are speaker names. Other tiers annotate the
same speech (words, phones, gestures). A tier that cannot be classified raises `ValueError`.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

from tellapart import timeline
from tellapart.audio.limits import MAX_SPEAKER_COUNT
from tellapart.formats import fields
from tellapart.records import Diarization, Turn
from tellapart.timeline import Spans

Interval = tuple[float, float, str]

_SILENCE_LABEL = re.compile(r"[<\[(]?(silent|silence|sil|sp|pause|p:|#|-)[>\])]?|<>|\[\]|\(\)", re.IGNORECASE)
_LABEL_TIER_NAME = re.compile(r"(speakers?([ _-]?ids?)?|who|roles?|turns?|diari[sz]ation)(@.*)?", re.IGNORECASE)
_ROLE_LABEL = re.compile(r"(doctor|patient|other|unknown)(_\d+)?", re.IGNORECASE)
_SPEAKER_NAME = re.compile(rf"{_ROLE_LABEL.pattern}|(speaker|spkr?|s)?[ _-]?\d+", re.IGNORECASE)
_SPEECH_LAYERS = "word|text|transcript|transcription|sentence|utterance|speech|ortho|orthography|tx"
_OTHER_LAYERS = (
    "phone|phoneme|phonetic|syllable|vowel|tone|prosody|gesture|gaze|note|comment|event|noise|section|topic|task|"
    "translation|gloss"
)
_MAX_INFERRED_NAME_COUNT = 12
_MAX_NAME_WORDS = 3
_MIN_MEDIAN_TURN_SECONDS = 0.15  # the intervals of a phone tier are shorter
_MAX_OVERLAP_FRACTION = 0.7  # a tier that coincides with the others more than this probably annotates them


def _compile_layer_pattern(layers: str) -> re.Pattern[str]:
    """Match a layer word, alone or joined to its owner as in `doctor - words`, `Mary (gaze)` or `words@A`."""
    return re.compile(
        rf"((?P<prefix>.+?)[ _:.@(-]+)?({layers})s?\)?|({layers})s?[ _:.@-]+(?P<suffix>.+)", re.IGNORECASE
    )


_SPEECH_LAYER_NAME = _compile_layer_pattern(_SPEECH_LAYERS)
_OTHER_LAYER_NAME = _compile_layer_pattern(_OTHER_LAYERS)


@dataclass(frozen=True)
class Tier:
    name: str
    intervals: Sequence[Interval]
    """The annotated intervals. In ELAN, their text may be empty."""
    participant: str = ""
    """ELAN's participant attribute."""
    is_dependent: bool = False
    """Whether it has a parent tier in ELAN."""

    @property
    def labels(self) -> set[str]:
        return {fields.fold_label(text) for _, _, text in self.intervals if text}

    @property
    def spans(self) -> Spans:
        return timeline.union([(start, end) for start, end, _ in self.intervals])

    @property
    def owner(self) -> str:
        """The speaker whose tier this would be, or "" for a layer such as `words` that names nobody."""
        layer = _SPEECH_LAYER_NAME.fullmatch(self.name)
        return self.participant or (layer["prefix"] or layer["suffix"] or "" if layer else self.name)


def build_tiers(turns: Sequence[Turn]) -> list[Tier]:
    """Return one tier per speaker, with disjoint intervals that are labelled with the speaker's name."""
    diarization = Diarization(tuple(turns), 0)
    return [
        Tier(name, [(start, end, name) for start, end in timeline.union(diarization.spans(name).round(3)).tolist()])
        for name in diarization.speakers
    ]


def extract_turns(tiers: Sequence[Tier], tier_names: Sequence[str] = ()) -> list[Turn]:
    """Return the speaker turns in the tiers named `tier_names`, or by default in those that clearly hold speakers."""
    tiers = list(map(_normalize_tier, tiers))
    if tier_names:
        selected = _select_by_name(tiers, tier_names)
        if all(_LABEL_TIER_NAME.fullmatch(tier.name) and tier.labels for tier in selected):
            return _read_label_tiers(selected)
        if len(selected) == 1 and _has_name_labels(selected[0], MAX_SPEAKER_COUNT):
            return _read_label_tiers(selected)
        return _read_speaker_tiers(selected, selected)
    if label_tiers := list(filter(_is_label_tier, tiers)):
        return _read_label_tiers(label_tiers)
    candidates = [tier for tier in tiers if not tier.is_dependent and not _OTHER_LAYER_NAME.fullmatch(tier.name)]
    speaker_tiers = [tier for tier in candidates if tier.intervals and tier.owner]
    if problem := _find_ambiguity(speaker_tiers, tiers):
        raise ValueError(f"{problem}. {_describe_tiers(tiers)}")
    if len(speaker_tiers) == 1 and _has_name_labels(speaker_tiers[0], _MAX_INFERRED_NAME_COUNT):
        return _read_label_tiers(speaker_tiers)
    return _read_speaker_tiers(speaker_tiers, [tier for tier in candidates if tier.owner])


def _normalize_tier(tier: Tier) -> Tier:
    name = fields.normalize_label(tier.name)
    labelled = ((start, end, fields.normalize_label(text)) for start, end, text in tier.intervals)
    intervals = [interval for interval in labelled if interval[2] == name or not _SILENCE_LABEL.fullmatch(interval[2])]
    return replace(tier, name=name, intervals=intervals, participant=fields.normalize_label(tier.participant))


def _describe_tiers(tiers: Sequence[Tier]) -> str:
    names = ", ".join(repr(tier.name) for tier in tiers[:MAX_SPEAKER_COUNT])
    return f"Its tiers are {names}. Pass --tier once for each speaker's tier, or for the one tier of speaker names"


def _select_by_name(tiers: Sequence[Tier], tier_names: Sequence[str]) -> list[Tier]:
    available = {tier.name.casefold() for tier in tiers}
    requested = {fields.normalize_label(name).casefold(): name for name in tier_names}
    if missing := [name for key, name in requested.items() if key not in available]:
        raise ValueError(f"it has no tier {missing[0]!r}. {_describe_tiers(tiers)}")
    return [tier for tier in tiers if tier.name.casefold() in requested]


def _is_label_tier(tier: Tier) -> bool:
    """An independent tier with a single label may instead be the tier of a speaker whose name is `speaker`."""
    if not _LABEL_TIER_NAME.fullmatch(tier.name) or len(tier.labels) < (1 if tier.is_dependent else 2):
        return False
    return all(len(label.split()) <= 2 * _MAX_NAME_WORDS for label in tier.labels)


def _has_name_labels(tier: Tier, max_name_count: int) -> bool:
    if tier.participant or tier.owner != tier.name or _ROLE_LABEL.fullmatch(tier.name):
        return False
    return 2 <= len(tier.labels) <= max_name_count and all(
        len(label.split()) <= _MAX_NAME_WORDS for label in tier.labels
    )


def _find_ambiguity(speaker_tiers: Sequence[Tier], all_tiers: Sequence[Tier]) -> str | None:
    """Return why `speaker_tiers` may not be one tier per speaker, or None if they are."""
    if not speaker_tiers:
        return "no tier says who speaks" if any(tier.intervals for tier in all_tiers) else None
    if len(speaker_tiers) > MAX_SPEAKER_COUNT:
        return f"it has {len(speaker_tiers):,} tiers, and the limit is {MAX_SPEAKER_COUNT} speakers"
    tier_counts = Counter(fields.fold_label(tier.owner) for tier in speaker_tiers)
    for tier in speaker_tiers:
        has_siblings = tier_counts[fields.fold_label(tier.owner)] > 1
        is_self_labelled = any(text == tier.name for _, _, text in tier.intervals)
        if is_self_labelled or _SPEECH_LAYER_NAME.fullmatch(tier.name) or _SPEAKER_NAME.fullmatch(tier.name):
            continue
        if has_siblings or (not tier.participant and _resembles_layer(tier, speaker_tiers)):
            return f"the tier {tier.name!r} may be a speaker, or another kind of annotation"
    return None


def _resembles_layer(tier: Tier, speaker_tiers: Sequence[Tier]) -> bool:
    """Return whether `tier` is named after another speaker, has phone-length intervals, or coincides with others."""
    other_tiers = [other for other in speaker_tiers if other is not tier]
    if any(re.match(rf"{re.escape(other.owner)} ?[-_:@(]\s*\D", tier.name, re.IGNORECASE) for other in other_tiers):
        return True
    if median(end - start for start, end, _ in tier.intervals) < _MIN_MEDIAN_TURN_SECONDS:
        return True
    overlap = timeline.intersect(tier.spans, timeline.union(*(other.spans for other in other_tiers)))
    return timeline.sum_durations(overlap) > _MAX_OVERLAP_FRACTION * timeline.sum_durations(tier.spans)


def _read_label_tiers(tiers: Sequence[Tier]) -> list[Turn]:
    return fields.unify_spellings([fields.create_turn(*interval) for tier in tiers for interval in tier.intervals])


def _read_speaker_tiers(tiers: Sequence[Tier], reassignment_targets: Sequence[Tier]) -> list[Turn]:
    """An interval that is labelled with another tier's name, or with a role, has been reassigned to that speaker."""
    speaker_by_label = {
        fields.fold_label(tier.name): tier.owner or tier.name
        for tier in reassignment_targets
        if not tier.name.isdigit()
    }
    turns = []
    for tier in tiers:
        owner = tier.owner or tier.name
        is_self_labelled = fields.fold_label(tier.name) in tier.labels
        for start, end, text in tier.intervals:
            is_new_speaker = is_self_labelled and (_ROLE_LABEL.fullmatch(text) or text.isdigit())
            speaker = speaker_by_label.get(fields.fold_label(text), text if is_new_speaker else owner)
            turns.append(fields.create_turn(start, end, owner if text == tier.name else speaker))
    return turns
