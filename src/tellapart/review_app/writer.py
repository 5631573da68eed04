"""Serialise the page's writes: a save returns once it is stored, and the outputs follow in a background thread."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from tellapart.editing import commands
from tellapart.editing.changes import Changes, compare_labels, compare_turns
from tellapart.editing.constraints import get_labels
from tellapart.editing.requests import Request
from tellapart.errors import TellapartError
from tellapart.parallel import WorkerPool
from tellapart.study.corrections import Action, Edit, SetSpeakerCount
from tellapart.study.database import ConflictError
from tellapart.study.identity_stage import update_identities
from tellapart.study.repository import StudyRepository, open_for_reading, open_for_writing

_logger = logging.getLogger(__name__)

_UPDATE_DELAY_SECONDS = 0.7  # without a save, before the outputs are updated: a burst of edits is cut once
_POLL_SECONDS = 0.2  # on Windows, Ctrl+C does not interrupt a wait without a timeout


@dataclass(frozen=True)
class SaveResult:
    revision: int
    number: int
    description: str
    changes: Changes
    edited_key: str | None
    """The recording whose turns were edited."""


class StudyWriter:
    """A save cancels the update that is running, which starts again afterwards: every stage is resumable."""

    def __init__(self, directory: Path, job_count: int | None) -> None:
        self._directory, self._job_count = directory, job_count
        self._save_lock, self._write_lock = threading.Lock(), threading.Lock()
        self._cancel_event, self._update_event = threading.Event(), threading.Event()
        self._worker_pool = self._create_worker_pool()
        self._is_closing = False
        self._equivalent_revisions = range(0)
        """Revisions that differ only by background updates, so that a page may be at any of them."""
        with open_for_reading(directory) as study:
            self.is_updating = study.has_pending_work()
        self.error: str | None = None
        self.message = ""
        """The label changes of the last update."""
        if self.is_updating:
            self._update_event.set()
        self._thread = threading.Thread(target=self._run_updates, daemon=True)
        self._thread.start()

    def save_correction(self, requests: Sequence[Request], revision: int) -> SaveResult:
        with self._open_for_saving(revision) as study, WorkerPool(self._job_count) as worker_pool:
            plan = commands.plan_correction(study, requests, worker_pool)
            return self._apply_change(
                study, plan.actions, plan.description, lambda: commands.store_correction(study, plan)
            )

    def undo_correction(self, number: int, revision: int) -> SaveResult:
        with self._open_for_saving(revision) as study:
            correction = commands.find_correction(study, number)

            def revoke_correction() -> int:
                commands.revoke_correction(study, correction)
                return number

            return self._apply_change(study, correction.actions, correction.description, revoke_correction)

    def close(self) -> None:
        """Finish the pending update and stop. Raise `TellapartError` if the outputs could not be updated."""
        self._is_closing = True
        self._update_event.set()
        join_thread(self._thread)
        if self.error:
            raise TellapartError(self.error)

    @contextmanager
    def _open_for_saving(self, revision: int) -> Iterator[StudyRepository]:
        with self._save_lock:
            self._cancel_event.set()
            with self._write_lock:
                self._cancel_event.clear()
                with open_for_writing(self._directory) as study:
                    current, equivalent = study.get_revision(), self._equivalent_revisions
                    if revision != current and not (revision in equivalent and current in equivalent):
                        raise ConflictError("Not saved: the study has changed elsewhere. Check it, then try again.")
                    yield study

    def _apply_change(
        self, study: StudyRepository, actions: Sequence[Action], description: str, write_change: Callable[[], int]
    ) -> SaveResult:
        """Call `write_change`, and compare the study before and after. Identity waits for the update if it can."""
        key = next((action.recording for action in actions if isinstance(action, Edit | SetSpeakerCount)), None)
        labels, before = get_labels(study.get_speakers()), study.get_recording(key) if key else None
        number = write_change()
        self.is_updating, self.message = True, ""
        self._update_event.set()
        changes, needs_identities = Changes(), not all(isinstance(action, Edit) for action in actions)
        if before:
            diarization = study.get_recording(before.key).diarization
            changes = compare_turns(before.diarization, diarization, study.get_options().overlap)
            needs_identities |= set(diarization.speakers) != set(before.diarization.speakers)
        if needs_identities:
            update_identities(study, study.list_recordings())
            changes = replace(changes, label_changes=compare_labels(labels, get_labels(study.get_speakers())))
        revision = study.get_revision()
        self._equivalent_revisions = range(revision, revision + 1)
        return SaveResult(revision, number, description, changes, key)

    def _create_worker_pool(self) -> WorkerPool:
        return WorkerPool(self._job_count, cancel_event=self._cancel_event)

    def _run_updates(self) -> None:
        is_last_attempt = False
        while not is_last_attempt:
            while not self._is_closing and not self._update_event.wait(_POLL_SECONDS):
                pass
            while not self._is_closing and self._update_event.wait(_UPDATE_DELAY_SECONDS):
                self._update_event.clear()
            is_last_attempt = self._is_closing
            with self._write_lock:
                if self.is_updating or self.error:
                    self._update_outputs()
        self._worker_pool.__exit__()

    def _update_outputs(self) -> None:
        try:
            with open_for_writing(self._directory) as study, self._track_revisions(study):
                summary = commands.update_outputs(study, self._worker_pool)
        except CancelledError:
            self._worker_pool = self._create_worker_pool()
            self._update_event.set()
            return
        except ConflictError:  # the process that holds the lock finishes the pending work
            self._update_event.set()
            return
        except Exception as error:
            if not isinstance(error, TellapartError):
                _logger.exception("Updating the study failed. This is a bug: please report it.")
            self.error = f"The corrections are stored, but the files were not updated: {error}"
        else:
            self.error = " ".join(summary.failures) or None
            self.message = Changes(label_changes=[(change.old, change.new) for change in summary.changed]).describe()
        self.is_updating = False

    @contextmanager
    def _track_revisions(self, study: StudyRepository) -> Iterator[None]:
        revision = study.get_revision()
        first_revision = self._equivalent_revisions.start if revision in self._equivalent_revisions else revision
        try:
            yield
        finally:
            self._equivalent_revisions = range(first_revision, study.get_revision() + 1)


def join_thread(thread: threading.Thread) -> None:
    """Wait for `thread` to end, or raise `KeyboardInterrupt`."""
    while thread.is_alive():
        thread.join(_POLL_SECONDS)
