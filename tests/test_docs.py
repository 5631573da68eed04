"""The manual's examples run as written, and its links resolve."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tellapart
from tellapart.cli import COMMANDS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def find_code_blocks(page):
    return [
        (language, code)
        for language, code in CODE_BLOCK.findall(page.read_text("utf-8"))
        if language in ("sh", "python")
    ]


@pytest.fixture(scope="module")
def working_directory(tmp_path_factory, example_directory):
    """A directory with the example and its study, as the README's first command leaves them."""
    directory = tmp_path_factory.mktemp("docs")
    shutil.copytree(example_directory, directory / "example")
    tellapart.run(directory / "example/audio", directory / "first")
    return directory


@pytest.mark.skipif(not shutil.which("bash"), reason="the examples are written for bash")
@pytest.mark.parametrize("page", [page for page in PAGES if find_code_blocks(page)], ids=lambda page: page.name)
def test_code_blocks_run(page, working_directory, tmp_path):
    (tmp_path / "example").symlink_to(working_directory / "example")
    shutil.copytree(working_directory / "first", tmp_path / "study")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for language, code in find_code_blocks(page):
        arguments = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", f"import tellapart\n{code}"]
        environment = os.environ | {"PATH": path, "MPLBACKEND": "Agg"}
        process = subprocess.run(arguments, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert process.returncode == 0, f"{code}\n{process.stderr}"


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", CODE_BLOCK.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {"", *(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)}


@pytest.mark.parametrize("page", [*PAGES, *sorted(ROOT.glob("src/tellapart/weights/*.md"))], ids=lambda page: page.name)
def test_links_resolve(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", CODE_BLOCK.sub("", page.read_text("utf-8"))):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in list_anchors(target), f"{name}#{anchor}"


def test_reference_lists_every_command_and_public_name():
    text = (ROOT / "docs/reference.md").read_text("utf-8")
    assert [name for name in COMMANDS if f"| `{name} " not in text] == []
    assert [name for name in tellapart.__all__ if not re.search(rf"`{name}[(.`]", text)] == []
