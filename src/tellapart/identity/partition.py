"""User constraints on links and roles, and the assignment of stable person IDs to the resulting partition."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tellapart.identity.records import (
    Check,
    Constraint,
    Detach,
    Differ,
    LinkState,
    Merge,
    RoleBasis,
    SetRole,
    SpeakerKey,
)
from tellapart.records import Role


class FixedRole(NamedTuple):
    role: Role
    basis: RoleBasis


def collect_fixed_roles(constraints: Iterable[Constraint]) -> dict[SpeakerKey, FixedRole]:
    """Return the roles that `SetRole` and `Check` constraints fix. Later constraints override earlier ones."""
    fixed_roles: dict[SpeakerKey, FixedRole] = {}
    for constraint in constraints:
        if isinstance(constraint, SetRole):
            fixed_roles[constraint.speaker_key] = FixedRole(constraint.role, "set")
        elif isinstance(constraint, Check):
            for speaker, role in constraint.roles.items():
                key = SpeakerKey(constraint.recording, speaker)
                if role != "unknown" and (key not in fixed_roles or fixed_roles[key].role != role):
                    fixed_roles[key] = FixedRole(role, "checked")
    return fixed_roles


class SpeakerPartition:
    """A partition of speakers into persons, in which no person has two speakers in one recording.

    `previous_links` may include speakers that no longer exist. A constraint on one applies to its former cluster.
    """

    def __init__(
        self,
        links: Mapping[SpeakerKey, int],
        constraints: Iterable[Constraint],
        previous_links: Mapping[SpeakerKey, int],
    ) -> None:
        self._group_ids = dict(links)
        self._members: dict[int, list[SpeakerKey]] = defaultdict(list)
        for key, group_id in links.items():
            self._members[group_id].append(key)
        self._max_group_id = max(self._members, default=0)
        self._representatives = {
            key: tuple(self._members.get(previous_links[key], ())) for key in previous_links.keys() - links.keys()
        }
        self.detached: dict[SpeakerKey, list[SpeakerKey]] = {}
        """Each detached speaker, and the speakers that it was detached from."""
        self.confirmed: set[SpeakerKey] = set()
        """Speakers named in a `Merge`."""
        self.cannot_links: list[tuple[SpeakerKey, SpeakerKey]] = []
        self.rejected_merges: list[tuple[SpeakerKey, SpeakerKey]] = []
        """Merges of persons who share a recording."""
        for constraint in constraints:
            self.apply_constraint(constraint)

    def apply_constraint(self, constraint: Constraint) -> None:
        match constraint:
            case Detach(key) if key in self._group_ids:
                self.detached[key] = [other for other in self.get_members(key) if other != key]
                self.split_person([key])
            case Detach(absent_key):
                self._representatives.pop(absent_key, None)
            case Differ(first, second):
                if (pair := self._find_representatives(first, second)) and self.is_same_person(*pair):
                    self.apply_constraint(Detach(first))
                if pair := self._find_representatives(first, second):
                    self.cannot_links.append(pair)
            case Merge(first, second):
                if pair := self._find_representatives(first, second):
                    self.confirmed |= {first, second}
                    if not self.merge_persons(*pair):
                        self.rejected_merges.append(pair)
                    return
                for key, absent_key in ((first, second), (second, first)):
                    if representative := self.find_representative(key):
                        self._representatives[absent_key] = tuple(self.get_members(representative))
                        break

    def find_representative(self, key: SpeakerKey) -> SpeakerKey | None:
        """Return `key` or, if that speaker no longer exists, another speaker of the same person."""
        if key in self._group_ids:
            return key
        return next((other for other in self._representatives.get(key, ()) if other not in self.detached), None)

    def _find_representatives(self, first: SpeakerKey, second: SpeakerKey) -> tuple[SpeakerKey, SpeakerKey] | None:
        first_key, second_key = self.find_representative(first), self.find_representative(second)
        return (first_key, second_key) if first_key and second_key else None

    def __getitem__(self, key: SpeakerKey) -> int:
        """Return the group ID of a speaker's person, which is valid until the next merge or split."""
        return self._group_ids[key]

    def get_groups(self) -> dict[int, list[SpeakerKey]]:
        """Return each person's speakers by group ID, both in study order."""
        groups = defaultdict(list)
        for key, group_id in self._group_ids.items():
            groups[group_id].append(key)
        return dict(groups)

    def get_members(self, key: SpeakerKey) -> list[SpeakerKey]:
        """Return all speakers of the person of `key`."""
        return self._members[self[key]]

    def is_same_person(self, first: SpeakerKey, second: SpeakerKey) -> bool:
        return self[first] == self[second]

    def share_recording(self, first: SpeakerKey, second: SpeakerKey) -> bool:
        """Return whether the persons of two speakers occur in a common recording."""
        recording_keys = {key.recording for key in self.get_members(first)}
        return any(key.recording in recording_keys for key in self.get_members(second))

    def has_cannot_link(self, first: SpeakerKey, second: SpeakerKey) -> bool:
        """Return whether a `Differ` or a `Detach` separates the persons of two speakers."""
        pairs = [*self.cannot_links, *((key, former[0]) for key, former in self.detached.items() if former)]
        return any({self[left], self[right]} == {self[first], self[second]} for left, right in pairs)

    def merge_persons(self, first: SpeakerKey, second: SpeakerKey) -> bool:
        """Merge the persons of two speakers. Return False, without merging, if they share a recording."""
        if self.is_same_person(first, second):
            return True
        if self.share_recording(first, second):
            return False
        small, large = sorted((first, second), key=lambda key: len(self.get_members(key)))
        self._move_speakers(list(self.get_members(small)), self[large])
        return True

    def split_person(self, keys: Sequence[SpeakerKey]) -> None:
        """Move `keys`, which are speakers of one person, to a new person."""
        self._max_group_id += 1
        self._move_speakers(keys, self._max_group_id)

    def _move_speakers(self, keys: Sequence[SpeakerKey], group_id: int) -> None:
        source_id, moved = self[keys[0]], set(keys)
        self._members[source_id] = [key for key in self._members[source_id] if key not in moved]
        self._members[group_id] += keys
        self._group_ids |= dict.fromkeys(keys, group_id)


def assign_person_ids(partition: SpeakerPartition, link_state: LinkState) -> tuple[dict[SpeakerKey, int], LinkState]:
    """Return each speaker's person ID, and the updated `link_state`.

    An ID is stored with the speakers that first got it; a merge adds none. It belongs to the person of its earliest
    speaker that is present and was not detached, and a person with several IDs takes the lowest. The IDs therefore
    follow from the constraints in force: an undo restores them, and none passes to another person.
    """
    groups, links = partition.get_groups(), link_state.links
    group_ids = {key: group_id for group_id, group in groups.items() for key in group}
    detach_order = {key: index for index, key in enumerate(partition.detached)}
    keys_by_person_id, ids_by_group = {}, defaultdict(list)
    for person_id, person_keys in sorted(link_state.speakers_by_person_id.items()):
        candidate_keys = [key for key in person_keys if key not in detach_order]
        candidate_keys = candidate_keys or sorted(person_keys, key=detach_order.__getitem__)[-1:]
        owner_id = next((group_ids[key] for key in candidate_keys if key in group_ids), None)
        if owner_id is not None:
            ids_by_group[owner_id].append(person_id)
        keys_by_person_id[person_id] = [
            k for k in person_keys if k in detach_order or group_ids.get(k, owner_id) == owner_id
        ]
    max_person_id = link_state.max_person_id
    for group_id, group in groups.items():
        if not (person_ids := ids_by_group[group_id]):
            max_person_id += 1
            person_ids.append(max_person_id)
            keys_by_person_id[max_person_id] = []
        held_ids = {key: person_id for person_id in reversed(person_ids) for key in keys_by_person_id[person_id]}
        ids_by_link = {links.get(key): person_id for key, person_id in held_ids.items() if key in links}
        for key in group:
            # A new speaker of a merged person holds only the ID of the speakers that its embedding links it to.
            if key not in held_ids and (new_id := ids_by_link.get(links.get(key)) if person_ids[1:] else person_ids[0]):
                keys_by_person_id[new_id].append(key)
    link_state = replace(link_state, speakers_by_person_id=keys_by_person_id, max_person_id=max_person_id)
    return {key: ids_by_group[group_id][0] for key, group_id in group_ids.items()}, link_state
