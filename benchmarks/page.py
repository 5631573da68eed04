"""Write measured tables into the benchmark pages, between `<!-- name -->` and `<!-- /name -->`."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from filelock import FileLock

from training.corpus import get_work_directory

DOCS_DIRECTORY = Path(__file__).parent.parent / "docs"


def _format_cell(value: object) -> str:
    return "" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)


def publish(name: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, and replace the table `name` in the benchmark page that has it."""
    lines = [header, ["---"] * len(header), *rows]
    table = "".join(f"| {' | '.join(map(_format_cell, line))} |\n" for line in lines)
    print(f"{name}\n{table}", flush=True)
    pattern = re.compile(rf"(<!-- {name} -->\n).*?(<!-- /{name} -->)", re.DOTALL)
    with FileLock(get_work_directory() / "page.lock"):
        for path in [*DOCS_DIRECTORY.glob("benchmarks/*.md"), DOCS_DIRECTORY / "benchmarks.md"]:
            text, match_count = pattern.subn(lambda match: f"{match[1]}\n{table}\n{match[2]}", path.read_text("utf-8"))
            if match_count:
                path.write_text(text, "utf-8")
                return
    raise SystemExit(f"No benchmark page has the marker <!-- {name} -->.")
