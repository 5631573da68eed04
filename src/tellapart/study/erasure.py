"""Erase a person who has withdrawn consent, and keep later runs from adding them again."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from tellapart.identity.records import SpeakerKey
from tellapart.parallel import WorkerPool
from tellapart.study.erasure_candidates import MatchCandidate
from tellapart.study.erasure_plan import REPORT_FILENAME, ErasurePlan, plan_erasure
from tellapart.study.erasure_redaction import apply_plan
from tellapart.study.lookup import PersonMatch, PersonReference, find_person
from tellapart.study.pipeline import open_updated_study, update_study


def erase_person(
    directory: Path,
    references: Iterable[PersonReference],
    is_same: Callable[[MatchCandidate], bool] | None,
    confirm: Callable[[ErasurePlan], bool],
    worker_pool: WorkerPool,
) -> ErasurePlan:
    """Plan an erasure and, if `confirm` accepts it, apply it. Without `is_same`, only presumed speakers are added."""
    with open_updated_study(directory, worker_pool) as study:
        matches, presumed_keys = [find_person(study, reference) for reference in references], list[SpeakerKey]()
        for candidate in plan_erasure(study, matches, ()).candidates:
            if is_same(candidate) if is_same else candidate.presumed_keys:
                presumed_keys += candidate.presumed_keys
                matches += [] if candidate.presumed_keys else [PersonMatch(frozenset([candidate.person_id]))]
        plan = plan_erasure(study, matches, presumed_keys)
        if not confirm(plan):
            return plan
        for path in (*study.directory.rglob("*.csv"), *study.directory.rglob("*.wav")):
            path.rename(path)  # fails now, rather than halfway, if a program on Windows has the file open
        (study.directory / REPORT_FILENAME).unlink(missing_ok=True)
        with study.transaction():
            apply_plan(study, plan)
        summary = update_study(study, worker_pool)
        study.compact()
        failures = [
            f"{path} was not written by tellapart and may hold the person. Check it, and delete it yourself."
            for path in plan.foreign_files
            if path.exists()
        ]
        return replace(plan, summary=replace(summary, failures=[*summary.failures, *failures]))
