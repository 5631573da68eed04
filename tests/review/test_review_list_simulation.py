"""The review list on the simulated clinic that has every awkward case."""

from dataclasses import replace

import tellapart
from benchmarks import simulator
from benchmarks.reviewer import SimulatedReviewer
from benchmarks.sets import SIMULATED
from tellapart.formats import annotations
from tests.study.study_files import hash_outputs, read_column


def test_review_list_alone_gives_every_voice_a_role_that_persists_after_a_rerun(data_directory, tmp_path):
    simulator.main([str(data_directory / "voices" / "dev"), str(tmp_path), "--seed", "1", *SIMULATED["tangle"].split()])
    study = tmp_path / "study"
    tellapart.run(tmp_path / "audio", study, voiceprint="builtin")
    # The carer's visit gets its reference turns, so that it has a voice without a role whatever the diarizer finds.
    [reference] = [path for path in (tmp_path / "reference").glob("*.rttm") if "carer" in path.read_text()]
    turns = [replace(turn, speaker=turn.speaker.partition("-")[2]) for turn in annotations.read_annotation(reference)]
    tellapart.fix(study, recording=reference.stem, annotation=turns, jobs=1)

    with tellapart.review(study, jobs=1) as server:
        reviewer = SimulatedReviewer(server.address, tmp_path / "reference")
        initial_error_count = reviewer.count_errors()
        assert list(reviewer.answer_items())

    assert reviewer.count_errors() < initial_error_count
    assert "unknown" not in read_column(study / "voices.csv", "role")
    reviewed_hashes = hash_outputs(study)
    tellapart.run(tmp_path / "audio", study)
    assert hash_outputs(study) == reviewed_hashes
