"""The answers that the page offers for each question, and the request that each one sends."""

from collections.abc import Mapping
from typing import NamedTuple

from tellapart.editing.constraints import Speakers
from tellapart.editing.requests import Request
from tellapart.identity.records import Detach, Differ, Merge, ReviewItem, SetRole, SpeakerKey
from tellapart.records import Role
from tellapart.study.corrections import Dismiss, Exclude, JoinSpeakers, SetSpeakerCount

_ROLE_TEXTS: Mapping[Role, str] = {
    "doctor": "The doctor",
    "patient": "The patient",
    "other": "Other: a carer, an interpreter",
}
_SPEAKER_SHORTCUTS = "abcefg"  # "d" is the doctor


class Answer(NamedTuple):
    key: str
    """The keyboard shortcut."""
    text: str
    request: Request


class Prompt(NamedTuple):
    question: str
    answers: list[Answer]
    hint: str = ""
    """What to do if no answer fits."""


def list_role_answers(speaker_key: SpeakerKey, speakers: Speakers) -> list[Answer]:
    """Return one answer per role, and one per other speaker among `speakers`, those of the same recording."""
    other_keys = [key for key in speakers if key != speaker_key]
    return [Answer(role[0], text, SetRole(speaker_key, role)) for role, text in _ROLE_TEXTS.items()] + [
        Answer(shortcut, f"The same as {speakers[key].label}", _create_join(speaker_key, key, speakers))
        for shortcut, key in zip(_SPEAKER_SHORTCUTS, other_keys, strict=False)
    ]


def _create_join(subject_key: SpeakerKey, target_key: SpeakerKey, speakers: Speakers) -> JoinSpeakers:
    """The absorbed speaker loses its links, so one without a role, or else the shorter, is absorbed."""
    subject, target = speakers[subject_key], speakers[target_key]
    is_subject_kept = target.role == "unknown" and (subject.role != "unknown" or subject.seconds > target.seconds)
    kept, absorbed = (subject_key, target_key) if is_subject_kept else (target_key, subject_key)
    return JoinSpeakers(kept.recording, absorbed.speaker, kept.speaker)


def list_speaker_count_answers(recording_key: str, speaker_count: int) -> list[Answer]:
    more = Answer("+", "One more person speaks", SetSpeakerCount(recording_key, speaker_count + 1))
    fewer = Answer("-", "One fewer speaks", SetSpeakerCount(recording_key, speaker_count - 1))
    return [more, fewer] if speaker_count > 1 else [more]


def build_prompt(item: ReviewItem, speakers: Speakers, seconds: float) -> Prompt:
    """`speakers` and `seconds` are those of the item's recording. No answer marks the recording as checked."""
    keys, dismiss = item.speaker_keys, Dismiss(item.recording, item.kind, item.speaker_keys)
    match item.kind:
        case "role":
            return Prompt(item.question, list_role_answers(keys[0], speakers))
        case "same" | "link":
            separate = Differ(*keys) if item.kind == "same" else Detach(keys[0])
            answers = [Answer("y", "Yes, one person", Merge(*keys)), Answer("n", "No, two people", separate)]
            return Prompt(item.question, answers)
        case "clash":
            hint = "If the manifest is wrong, correct it and run the study again."
            return Prompt("Can this stay as it is?", [Answer("y", "Yes, leave it", dismiss)], hint)
        case "duplicate":
            drop = Answer("y", "Yes, leave the first one out", Exclude(item.recording, 0, seconds))
            return Prompt(item.question, [drop, Answer("n", "No, keep both", dismiss)])
        case "blend" | "quality":
            answers = [Answer("y", "Yes", dismiss), *list_speaker_count_answers(item.recording, len(speakers))]
            return Prompt(item.question, answers, "To correct single turns, open the recording.")
