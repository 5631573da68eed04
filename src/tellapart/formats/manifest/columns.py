"""Map the column names of a user's table to manifest fields."""

import re
from collections import defaultdict
from collections.abc import Collection

from tellapart.errors import UsageError

_NAME_PATTERNS = {
    "recording": r"recordings?(name|id)?",
    "file": r"(audio|recording|source)?(files?(name|path)?|path)|audio|source",
    "doctor": r"(doctor|clinician|physician|therapist|rater|interviewer)(name|id|code)?",
    "patient": r"(patient|participant|subject)(id|code|no|number)?",
    "visit": r"visit(no|number)?",
    "date": r"(visit|recording)?date(ofvisit)?",
    "speakers": r"(n|no|num|number)?(of)?speakers|speakercount",
    "section": r"section",
    "start": r"start(s|sec|secs|seconds)?",
    "end": r"end(s|sec|secs|seconds)?",
    "track": r"track",
    "part": r"part",
    "offset": r"offset(s|sec|secs|seconds)?",
    "task": r"(speech)?task",
    "role": r"role",
    "first speaker": r"firstspeaker(role)?",
}
_COLUMN_NAME = re.compile("|".join(f"(?P<_{index}>{pattern})" for index, pattern in enumerate(_NAME_PATTERNS.values())))
_FIELDS_BY_GROUP = {f"_{index}": field for index, field in enumerate(_NAME_PATTERNS)}
_FALLBACK_NAMES = ("audio", "source")  # beside an explicit file column, these record consent or a referral


def normalize_column_name(column_name: str) -> str:
    """Remove case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", column_name.casefold())


def resolve_column(column_name: str) -> str | None:
    """Return the manifest field that `column_name` denotes, or None for a user-defined column."""
    match = _COLUMN_NAME.fullmatch(normalize_column_name(column_name))
    return _FIELDS_BY_GROUP[match.lastgroup] if match and match.lastgroup else None


def _group_by_field(column_names: Collection[str]) -> dict[str, list[str]]:
    """Return each field's columns in order of preference: an id first, a fallback name last."""
    names_by_field = defaultdict(list)
    for name in column_names:
        if field := resolve_column(name):
            names_by_field[field].append(name)
    for names in names_by_field.values():
        names.sort(key=lambda name: (name.casefold() in _FALLBACK_NAMES, not name.casefold().endswith("id")))
    return names_by_field


def map_columns(column_names: Collection[str]) -> dict[str, str]:
    """Return the preferred column name for each field that has one."""
    return {field: names[0] for field, names in _group_by_field(column_names).items()}


def reject_rival_columns(location: str, column_names: Collection[str]) -> None:
    """Raise `UsageError` if two columns denote one field.

    Two cases are unambiguous: an id beside the same noun, as `doctor id` and `doctor name`, and a fallback name.
    """
    for field, (preferred, *others) in _group_by_field(column_names).items():
        noun = normalize_column_name(preferred).removesuffix("id")
        for other in others:
            is_same_noun = preferred.casefold().endswith("id") and normalize_column_name(other) in (noun, f"{noun}name")
            is_fallback = other.casefold() in _FALLBACK_NAMES and preferred.casefold() not in _FALLBACK_NAMES
            if not is_same_noun and not is_fallback:
                raise UsageError(
                    f"{location}: the columns {preferred!r} and {other!r} may both be the {field}. "
                    f"Rename the one that is not, for example to {f'{other} note'!r}."
                )
