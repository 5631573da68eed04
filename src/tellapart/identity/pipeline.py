"""The identity pipeline: linking, user constraints, role assignment, naming and review items."""

from collections.abc import Sequence
from dataclasses import replace

from tellapart.identity import naming, review_items
from tellapart.identity.linking import LinkingConfig, StudyScorer, link_speakers
from tellapart.identity.partition import SpeakerPartition, assign_person_ids
from tellapart.identity.records import (
    Check,
    Detach,
    IdentityResult,
    LinkState,
    RecordingInput,
    UserConstraints,
)
from tellapart.identity.roles.assignment import RoleAssigner
from tellapart.identity.roles.config import RoleConfig
from tellapart.identity.roles.graph import create_study_graph, find_candidate_links


def identify_speakers(
    recordings: Sequence[RecordingInput],
    link_state: LinkState | None = None,
    user_constraints: UserConstraints | None = None,
    linking_config: LinkingConfig | None = None,
    role_config: RoleConfig | None = None,
) -> IdentityResult:
    """Link the speakers of a study and assign their roles. New person IDs follow the order of `recordings`."""
    link_state, user_constraints = link_state or LinkState(), user_constraints or UserConstraints()
    constraints = user_constraints.constraints
    scorer = StudyScorer(recordings, linking_config or LinkingConfig())
    speaker_keys = [key for recording in recordings for key in recording.speaker_keys]
    detached_keys = {constraint.speaker_key for constraint in constraints if isinstance(constraint, Detach)}
    links = link_speakers(speaker_keys, scorer, link_state.links, detached_keys)
    partition = SpeakerPartition(links, constraints, link_state.links)
    duplicates = list(review_items.find_duplicates(recordings, partition))
    candidate_links = list(find_candidate_links(partition, scorer))
    graph = create_study_graph(recordings, partition, candidate_links, scorer, role_config or RoleConfig())
    assigner = RoleAssigner(graph, user_constraints)
    assignments = assigner.assign_roles()
    roles = {key: assignment.role for key, assignment in assignments.items() if assignment.role != "unknown"}
    names, conflicts = naming.reconcile_names(recordings, roles, partition, scorer, user_constraints)
    person_ids, link_state = assign_person_ids(partition, replace(link_state, links=links))
    assignments = {key: replace(assignment, person_id=person_ids[key]) for key, assignment in assignments.items()}
    items = [
        *review_items.describe_conflicts(conflicts, assignments),
        *review_items.find_weak_links(partition, scorer, names, assignments),
        *review_items.find_near_misses(candidate_links, partition, names, assignments),
        *review_items.find_merged_speakers(scorer, assignments),
        *assigner.create_review_items(assignments),
        *review_items.describe_duplicates(duplicates),
    ]
    # A check resolves the items about that recording alone, not those that depend on other recordings.
    checked_keys = {constraint.recording for constraint in constraints if isinstance(constraint, Check)}
    items = [item for item in items if item.kind in ("same", "role") or item.recording not in checked_keys]
    doctor_names, patient_ids = (
        {person_ids[key]: name.text for key, name in names.items() if name.role == role}
        for role in ("doctor", "patient")
    )
    items.sort(key=lambda item: -item.severity)
    return IdentityResult(assignments, items, link_state, doctor_names, patient_ids)
