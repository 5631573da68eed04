"""The order of a person's visits, which is all that an export keeps of their dates."""

import math
import re
from collections.abc import Sequence

from tellapart.study.records import Recording

_SortKey = tuple[tuple[float, str], ...]

_INTEGER = r"\d+"
_DECIMAL = r"(?<![\d.,])\d+[.,]\d+(?![.,]?\d)|\d+"  # but 1.2.10 is three integers


def _compute_sort_key(text: str, number_pattern: str = _INTEGER) -> _SortKey:
    """Return a natural sort key: `visit 2` precedes `visit 10`, and `day -7` precedes `day 1`."""
    token_pattern = rf"((?:(?<![^\s(])-)?(?:{number_pattern}))|([^\W\d_]+)"  # the hyphen in `visit-2` is not a sign
    tokens = re.findall(token_pattern, text.casefold().replace("\N{MINUS SIGN}", "-"))
    return tuple((float(number.replace(",", ".")) if number else -math.inf, word) for number, word in tokens)


def _compute_criteria(recordings: Sequence[Recording]) -> dict[str, dict[int, _SortKey]]:
    """Return the sort keys by recording index for each criterion, weakest first. A blank value has no key."""
    entries = {index: recording.entry for index, recording in enumerate(recordings) if recording.entry}
    visits = {index: key for index, entry in entries.items() if (key := _compute_sort_key(entry.visit or "", _DECIMAL))}
    differ_only_in_numbers = len({tuple(word for _, word in key) for key in visits.values()}) == 1
    return {
        "recording name": {index: _compute_sort_key(recording.name) for index, recording in enumerate(recordings)},
        "manifest row": {index: ((entry.index, ""),) for index, entry in entries.items()},
        "visit": visits if differ_only_in_numbers else {},  # `week 6` and `month 3` are not comparable
        "date": {
            index: _compute_sort_key(entry.date)
            for index, entry in entries.items()
            if entry.date and re.match(r"\d{4}\b", entry.date)
        },
    }


def sort_visits(recordings: Sequence[Recording]) -> tuple[list[Recording], str]:
    """Return one person's `recordings` in chronological order, and the criteria that gave it.

    Each criterion reorders the recordings that have a value for it. The others keep their position.
    """
    order, criteria_used = list(range(len(recordings))), []
    for criterion, keys in _compute_criteria(recordings).items():
        if len(keys) == len(recordings):
            criteria_used = [criterion]
        elif len(keys) > 1:
            criteria_used.insert(0, criterion)
        sorted_indices = iter(sorted((index for index in order if index in keys), key=keys.__getitem__))
        order = [next(sorted_indices) if index in keys else index for index in order]
    return [recordings[index] for index in order], " and ".join(criteria_used)
