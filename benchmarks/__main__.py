"""Run every benchmark in sequence and update the benchmark pages. Timings require an idle machine."""

import shutil
import subprocess
import sys

from training.corpus import get_work_directory

MODULES = (
    *("diarization", "embeddings", "identity", "roles", "classic", "commands"),
    *("overlap", "separation", "clinic_overlap", "measures", "voice_protocol", "wordless"),
    *("files", "transcripts", "exports", "interruptions", "growth", "copies", "review", "fuzz"),
)

shutil.rmtree(get_work_directory() / "studies", ignore_errors=True)
for module_name in MODULES:
    subprocess.run([sys.executable, "-m", f"benchmarks.{module_name}"], check=True)
