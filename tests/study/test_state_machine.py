"""Random sequences of commands and source changes keep a study's invariants.

Set TELLAPART_STATE_MACHINE_MINUTES to go on with further seeds for that long.
"""

import os
import shutil
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import count
from pathlib import Path
from random import Random

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import Phase, note, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import tellapart
from tellapart import timeline
from tellapart.study.repository import open_for_reading
from tests.study.conftest import CLIP_SECONDS, PATIENT_IDS
from tests.study.study_files import find_files_containing, hash_outputs, read_source_spans, read_table

pytestmark = pytest.mark.usefixtures("shared_worker")

STEP_WEIGHTS = {
    "move": 2,
    "truncate": 2,
    "restore": 4,
    "reencode": 3,
    "overwrite": 1,
    "exclude": 4,
    "merge": 3,
    "detach": 3,
    "check": 1,
    "role": 1,
    "drop": 1,
    "run": 4,
    "undo": 3,
    "forget": 1,
    "measure": 1,
    "share": 2,
}
ROUNDING_SECONDS = 0.002


class StudyMachine(RuleBasedStateMachine):
    """Row `index` of recordings.csv is clip `index`. Each clip has the doctor and its own patient."""

    def __init__(self, template, clip_directory, seed_value, statistics):
        super().__init__()
        self.seed_value = seed_value
        self.directory, self.clip_directory, self.statistics = Path(tempfile.mkdtemp()), clip_directory, statistics
        self.study = shutil.copytree(template, self.directory / "study")
        self.source_directory = shutil.copytree(clip_directory, self.directory / "sources")
        self.paths = [self.source_directory / f"{name}.wav" for name in PATIENT_IDS]
        self.manifest = self.directory / "manifest.csv"
        self.manifest.write_text("recording,patient_id\nZQ4711,ZQ4711\nZQ4712,\nZQ4713,\n")
        self.serial_numbers, self.new_speaker_count = count(), 0
        self.corrections = {number: ({number - 1}, "annotation", None) for number in (1, 2, 3)}
        self.erased_spans, self.snapshots, self.is_synchronized = {}, [], False
        self.founders, self.pseudonyms = {}, {}
        self.run(with_manifest=True)
        self.true_persons = {
            key: key.recording if speaker.role == "patient" else "doctor"
            for key, speaker in self.read_speakers().items()
        }

    def teardown(self):
        shutil.rmtree(self.directory)

    def read_speakers(self):
        with open_for_reading(self.study) as repository:
            return repository.get_speakers()

    def read_name(self, index):
        return read_table(self.study / "recordings.csv")[index]["recording"]

    def find_serial(self, index, is_patient):
        for key, speaker in self.read_speakers().items():
            if key.recording == str(index + 1) and (self.true_persons[key] != "doctor") == is_patient:
                return speaker.person_id
        raise tellapart.UsageError("The voice is not in the study.")

    @rule(entropy=st.integers())
    def take_step(self, entropy):
        """One rule with fixed weights, because Hypothesis would disable most of several rules in each example."""
        self.statistics["step"] += 1
        random = Random(f"{entropy} {self.seed_value} {next(self.serial_numbers)}")  # `entropy` may repeat
        index, flag = random.randrange(len(PATIENT_IDS)), random.random() < 0.5
        kind = random.choices(list(STEP_WEIGHTS), list(STEP_WEIGHTS.values()))[0]
        note(f"{kind} {index} {flag}")
        if kind in ("truncate", "restore", "reencode", "overwrite"):
            self.change_source(index, kind, then_run=flag)
        elif kind == "move":
            self.move_source(index)
        elif kind == "run":
            self.run(with_manifest=flag)
        elif kind == "undo":
            self.undo()
        elif kind == "forget":
            self.forget(index)
        elif kind in ("measure", "share"):
            self.measure(is_shared=kind == "share")
        else:
            self.fix(index, kind, random.random() < 0.6, random.randrange(25), then_undo=random.random() < 0.3)

    # Source changes

    def replace_source(self, index, samples, rate=16_000, suffix=".wav"):
        self.paths[index].unlink()
        self.paths[index] = self.paths[index].with_suffix(suffix)
        soundfile.write(self.paths[index], samples, rate)
        self.note_change()

    def read_clip(self, index):
        return soundfile.read(self.clip_directory / f"{PATIENT_IDS[index]}.wav")[0]

    def note_change(self, *, is_synchronized=False):
        self.snapshots, self.is_synchronized = [], is_synchronized

    def move_source(self, index):
        name = f"moved{next(self.serial_numbers)}{self.paths[index].suffix}"
        self.paths[index] = self.paths[index].rename(self.source_directory / name)
        self.note_change()

    def change_source(self, index, kind, then_run):
        samples = self.read_clip(index)
        if kind == "truncate":
            self.replace_source(index, samples[: len(samples) // 2])
        elif kind == "restore":
            self.replace_source(index, samples)
        elif kind == "reencode":
            self.replace_source(index, soxr.resample(samples, 16_000, 8000), 8000, ".flac")
        else:
            self.new_speaker_count += 1
            seconds = np.random.default_rng(self.new_speaker_count).permutation(samples.reshape(CLIP_SECONDS, -1))
            self.replace_source(index, seconds.ravel()[::-1])
        self.statistics[kind] += 1
        if then_run:
            self.run(with_manifest=False)

    # Commands

    def run(self, with_manifest):
        tellapart.run(self.source_directory, self.study, manifest=self.manifest if with_manifest else None, jobs=1)
        self.note_change(is_synchronized=True)
        self.statistics["run"] += 1

    def fix(self, index, kind, is_patient, start, then_undo):
        outputs, other_index = hash_outputs(self.study), (index + 1) % len(PATIENT_IDS)
        try:
            serial = self.find_serial(index, is_patient)
            options = {
                "exclude": lambda: {"exclude": (start, start + 4)},
                "merge": lambda: {"merge": (serial, self.find_serial(other_index, is_patient))},
                "detach": lambda: {"detach": serial},
                "check": lambda: {"checked": True},
                "role": lambda: {"role": (serial, "other")},
                "drop": lambda: {"drop": True},
            }[kind]()
            recording = None if kind == "merge" else self.read_name(index)
            tellapart.fix(self.study, recording=recording, **options, jobs=1)
        except tellapart.UsageError:
            assert hash_outputs(self.study) == outputs
            return
        span = {"exclude": (start, start + 4), "drop": (0, CLIP_SECONDS)}.get(kind)
        indices = set(range(len(PATIENT_IDS))) if kind in ("merge", "detach") else {index}
        self.corrections[max(tellapart.corrections(self.study))] = indices, kind, span
        self.snapshots += [outputs] * self.is_synchronized
        self.statistics[kind] += 1
        if then_undo:
            self.undo()

    def undo(self):
        if (number := max(self.corrections, default=0)) <= len(PATIENT_IDS):  # the reference turns stay
            return
        try:
            tellapart.fix(self.study, undo=number, jobs=1)
        except tellapart.UsageError:  # an edit cannot be undone without its source
            self.snapshots = []
            return
        del self.corrections[number]
        self.statistics["undo"] += 1
        if self.snapshots:
            assert hash_outputs(self.study) == self.snapshots.pop()
            self.statistics["undo compared"] += 1

    def forget(self, index):
        with suppress(tellapart.UsageError):
            plan = tellapart.forget(self.study, self.find_serial(index, is_patient=True), jobs=1)
            for recording in plan.recordings:
                erased_index = int(recording.key) - 1
                spans = (
                    recording.diarization.spans(key.speaker) for key in plan.speakers if key.recording == recording.key
                )
                earlier_spans = self.get_forbidden_spans(erased_index)
                self.erased_spans[erased_index] = timeline.union(earlier_spans, *spans)
            listed = tellapart.corrections(self.study)
            self.corrections = {
                number: correction
                for number, correction in self.corrections.items()
                if number in listed or not correction[0] & self.erased_spans.keys()
            }
            assert index or find_files_containing(self.study, b"ward of ZQ4711") == []
            self.note_change()
            self.statistics["forget"] += 1

    def measure(self, is_shared):
        if is_shared:
            tellapart.share(self.study, self.directory / "export", jobs=1)
        else:
            tellapart.measure(self.study, jobs=1)
        self.note_change(is_synchronized=self.is_synchronized)
        self.statistics["share" if is_shared else "measure"] += 1

    # Invariants

    def get_forbidden_spans(self, index):
        spans = [span for indices, _, span in self.corrections.values() if span and index in indices]
        return timeline.union(spans, self.erased_spans.get(index, ()))

    @invariant()
    def excluded_and_erased_speech_is_in_no_audio(self):
        assert len(read_table(self.study / "recordings.csv")) <= len(PATIENT_IDS) + self.new_speaker_count
        for index in range(len(PATIENT_IDS)):
            for path in self.study.glob(f"audio/*/{self.read_name(index)}.wav"):
                spans = read_source_spans(path.with_suffix(".csv"))
                assert soundfile.info(path).duration == pytest.approx(timeline.sum_durations(spans), abs=0.01)
                overlap = timeline.intersect(spans, self.get_forbidden_spans(index))
                assert not len(timeline.filter_by_duration(overlap, ROUNDING_SECONDS))
        for path in self.study.glob("audio/*.wav"):
            visit_seconds = sum(soundfile.info(visit).duration for visit in path.with_suffix("").glob("*.wav"))
            assert soundfile.info(path).duration == pytest.approx(visit_seconds, abs=0.01)

    @invariant()
    def serials_and_pseudonyms_keep_their_person(self):
        persons_by_serial = defaultdict(set)
        for key, speaker in self.read_speakers().items():
            persons_by_serial[speaker.person_id] |= {self.true_persons[key]} if key in self.true_persons else set()
        for serial, persons in persons_by_serial.items():
            founders = self.founders.setdefault(serial, persons)
            assert founders & persons or not founders or not persons
        for row in read_table(path) if (path := self.study / "pseudonyms.csv").exists() else ():
            subject = row["person"], row["recording"]
            assert self.pseudonyms.setdefault(row["pseudonym"], subject) == subject
            assert self.pseudonyms.setdefault(subject, row["pseudonym"]) == row["pseudonym"]

    @invariant()
    def no_decision_disappears(self):
        assert tellapart.corrections(self.study).keys() == self.corrections.keys()

    @invariant()
    def only_a_person_checks(self):
        checked_names = {
            self.read_name(min(indices)) for indices, kind, _ in self.corrections.values() if kind == "check"
        }
        assert {
            row["recording"] for row in read_table(self.study / "recordings.csv") if row["checked"] == "1"
        } == checked_names
        assert {
            row["recording"] for row in read_table(self.study / "voices.csv") if "checked" in row["evidence"]
        } <= checked_names


def test_invariants_hold_for_random_commands(corrected_study_template, clip_directory):
    minutes, statistics = float(os.environ.get("TELLAPART_STATE_MACHINE_MINUTES", 0)), Counter()
    deadline = time.monotonic() + 60 * minutes
    limits = settings(
        max_examples=2 if minutes else 1,
        stateful_step_count=25,
        phases=[Phase.generate],
        derandomize=False,
    )
    for seed_value in count(int(os.environ.get("TELLAPART_STATE_MACHINE_SEED", 0))):
        create_machine = seed(seed_value)(
            lambda value=seed_value: StudyMachine(corrected_study_template, clip_directory, value, statistics)
        )
        run_state_machine_as_test(create_machine, settings=limits)
        print(f"seed {seed_value}: {dict(statistics)}", flush=True)
        if time.monotonic() > deadline:
            break
