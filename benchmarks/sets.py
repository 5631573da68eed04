"""The evaluation sets, and their default studies and scores.

TELLAPART_DATA is the data directory (docs/data.md), and TELLAPART_PEERS the output of setup_peers.sh.
Simulated sets are built once, under TELLAPART_WORK.
"""

import os
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path
from statistics import mean

from filelock import FileLock

from benchmarks.command import run_tellapart
from tellapart import relink
from tellapart.study.identity_stage import clear_links
from tellapart.study.repository import open_for_writing
from training.corpus import get_data_directory, get_work_directory

SEEDS = (1, 2, 3)
SIMULATED = {
    "clean": "--condition clean",
    "room": "--condition room",
    "phone": "--condition phone",
    "reversed": "--reverse",
    "one-doctor": "--doctors 1 --visits 6 --returns 0 --carers 0",
    "therapy": "--doctors 1 --visits 4 --returns 3 --carers 0 --reverse",
    "tangle": "--condition room --visits 6 --seconds 120 --returns 6 --roaming --carers 1 --swaps 1 --locums 1"
    " --interpreted 3",
    "crowd": "--condition room --doctors 6 --visits 9 --seconds 70 --returns 0 --carers 0",
}
"""The simulator's options for each set."""

_COUNT_METRICS = ("role_wrong", "false_links")


def get_peers_directory() -> Path:
    return Path(os.environ["TELLAPART_PEERS"])


def get_peer_command(peer: str, audio_directory: object, output_directory: object) -> list[str]:
    """Return the command that runs a peer diarizer in the peers' virtual environment."""
    python, script = get_peers_directory() / "venv/bin/python", Path(__file__).with_name("peers.py")
    # With -P the script's directory is not on sys.path, where its modules would shadow the peers' dependencies.
    arguments = [python, "-P", script, peer, audio_directory, output_directory]
    if peer == "sherpa":
        arguments += ["--embedding-model", get_peers_directory() / "campplus.onnx"]
    return list(map(str, arguments))


def run_peer(peer: str, audio_directory: object, output_directory: object) -> str:
    """Run a peer diarizer, and return its standard output."""
    return subprocess.check_output(get_peer_command(peer, audio_directory, output_directory), text=True)


def get_set_directories(name: str) -> list[Path]:
    """Return a set's directories, which contain `audio` and `reference`: one per seed, or one for a real set."""
    if name not in SIMULATED:
        return [get_data_directory() / name]
    from benchmarks import simulator

    pools = [get_data_directory() / "voices" / pool for pool in (("dev", "crowd") if name == "crowd" else ("dev",))]
    directories = [get_work_directory() / "sets" / f"seed{seed}" / name for seed in SEEDS]
    for seed, directory in zip(SEEDS, directories, strict=True):
        if not directory.exists():
            partial_directory = directory.with_suffix(".part")
            simulator.main([*map(str, (*pools, partial_directory, "--seed", seed)), *SIMULATED[name].split()])
            partial_directory.rename(directory)
    return directories


def get_work_path(set_directory: Path, *subdirectories: str) -> Path:
    """Return the path in the work directory for a result derived from `set_directory`, creating its parent."""
    path = get_work_directory().joinpath(*subdirectories, set_directory.parent.name, set_directory.name)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def get_default_study(set_directory: Path) -> Path:
    """Return the cached study of a set, with default options and the built-in embedding. Copy it to modify it."""
    study = get_work_path(set_directory, "studies", "default")
    with FileLock(study.with_suffix(".lock")):
        if not study.with_suffix(".done").exists():
            run_tellapart("run", set_directory / "audio", "--out", study, "--voiceprint", "builtin")
            study.with_suffix(".done").touch()
    return study


def relink_with_campplus(study_directory: Path) -> None:
    """Convert a copy of a default study to the result of a run with CAM++, without diarizing again."""
    with open_for_writing(study_directory) as study, study.transaction():
        clear_links(study)
    relink(study_directory, get_peers_directory() / "campplus.onnx")


def score_study(set_directory: Path, study_directory: Path) -> dict[str, float]:
    """Score a study, or any directory that contains `rttm`, against the references of `set_directory`."""
    from benchmarks.scorer import score_set

    audio_directory = study_directory / "audio"
    return score_set(
        set_directory / "reference", study_directory / "rttm", audio_directory if audio_directory.exists() else None
    )


def pool_scores(scores: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Combine the scores of several seeds: the sum of each count, and the mean of every other metric."""
    rows = list(scores)
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: [row[name] for row in rows if name in row] for name in names}
    return {name: round(sum(values)) if name in _COUNT_METRICS else mean(values) for name, values in columns.items()}
