"""Write the fixture of the current study format: `python -m tests.study.stored.make`. Run it once per format.

The study is built from the synthetic example and holds every kind of stored record.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import soxr

import tellapart
from tellapart import Turn
from tellapart.audio.mixdown import read_mono
from tellapart.formats.annotations import read_annotation
from tellapart.records import SAMPLE_RATE, Track
from tellapart.study.database import FORMAT_VERSION

FIXTURE_DIRECTORY = Path(__file__).parent
EXAMPLE_DIRECTORY = FIXTURE_DIRECTORY.parents[2] / "example"
MANIFEST = """recording,doctor,patient_id,visit,date,speakers,site
visit1,Dr A,P1,1,2024-01-31,2,Århus
visit2,Dr A,P2,1,2024-02-01,2,Århus
visit3,Dr A,P3,1,2024-02-02,2,Århus
visit4,Dr A,P1,2,2024-03-01,2,Århus
"""


def select_role_turns(name):
    """Return the first 1.3 s turn of each speaker, named by role."""
    turns = [
        turn
        for turn in read_annotation(EXAMPLE_DIRECTORY / "reference" / f"{name}.rttm")
        if turn.end - turn.start > 1.3
    ]
    first_starts = {turn.speaker.partition("-")[0]: turn.start for turn in reversed(turns)}
    return [Turn(start, start + 1.3, role) for role, start in first_starts.items()]


def create_study(directory):
    study, source_directory = directory / "study", directory / "clinic"
    source_directory.mkdir()
    for source in sorted((EXAMPLE_DIRECTORY / "audio").iterdir()):
        samples = soxr.resample(read_mono([Track(source)])[: 20 * SAMPLE_RATE], SAMPLE_RATE, 8000)
        soundfile.write(source_directory / f"{source.stem}.wav", samples, 8000)
    samples, turns = read_mono([Track(source)]), read_annotation(EXAMPLE_DIRECTORY / "reference" / "visit3.rttm")
    turns = [turn for turn in turns if turn.speaker.startswith("doctor") and turn.start > 20]
    speech = [samples[int(turn.start * SAMPLE_RATE) : int(turn.end * SAMPLE_RATE)] for turn in turns]
    soundfile.write(directory / "sample.wav", np.concatenate(speech), SAMPLE_RATE)
    (directory / "manifest.csv").write_text(MANIFEST, "utf-8")
    tellapart.run(
        source_directory, study, voiceprint="builtin", audio="visits", manifest=directory / "manifest.csv", jobs=1
    )
    assert not tellapart.run([], study, doctors={"Dr A": directory / "sample.wav"}, jobs=1).failures
    tellapart.fix(study, recording="visit2", speakers=2, jobs=1)
    for name in ("visit1", "visit2", "visit3"):
        tellapart.fix(study, recording=name, annotation=select_role_turns(name))
    start = min(select_role_turns("visit1"), key=lambda turn: turn.speaker).start
    tellapart.fix(study, recording="visit1", edges=("Dr A", start, start, start + 1.2), jobs=1)
    tellapart.fix(study, recording="visit1", split=("Dr A", start + 0.5), jobs=1)
    tellapart.fix(study, recording="visit1", reassign=(start + 1.1, start + 1.2, "P1"), jobs=1)
    tellapart.fix(study, recording="visit1", exclude=(start, start + 0.1), jobs=1)
    tellapart.fix(study, recording="visit1", checked=True, jobs=1)
    tellapart.fix(study, differ=("P1", "P2"), jobs=1)
    tellapart.fix(study, recording="visit2", detach="Dr A", jobs=1)
    tellapart.fix(study, merge=tuple(label for label in tellapart.run([], study).labels if "doctor" in label), jobs=1)
    tellapart.measure(study, jobs=1)
    tellapart.share(study, directory / "export", jobs=1)
    tellapart.forget(study, "P3", jobs=1)
    return study


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        shutil.make_archive(
            FIXTURE_DIRECTORY / f"format-{FORMAT_VERSION}", "zip", create_study(Path(temporary_directory))
        )
