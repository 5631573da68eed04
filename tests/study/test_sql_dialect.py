"""The SQL runs on SQLite 3.26. On Linux, Python uses the system's library, which is 3.26 in RHEL 8."""

import re
from pathlib import Path

import pytest

import tellapart.study

SYNTAX_BY_FIRST_VERSION = {
    "3.30": r"NULLS (FIRST|LAST)|\) FILTER \(",
    "3.31": r"GENERATED ALWAYS",
    "3.32": r"\b(iif|IIF)\(",
    "3.33": r"sqlite_schema",
    "3.35": r"ON CONFLICT DO UPDATE|RETURNING|DROP COLUMN|MATERIALIZED",
    "3.37": r"\bSTRICT\b",
    "3.38": r"->>|unixepoch\(",
    "3.39": r"(RIGHT|FULL)( OUTER)? JOIN|DISTINCT FROM",
}


@pytest.mark.parametrize("version", SYNTAX_BY_FIRST_VERSION)
def test_sql_has_no_syntax_of_later_version(version):
    directory = Path(tellapart.study.__file__).parent
    paths = [directory / "schema.sql", *directory.glob("*.py")]
    assert not [path.name for path in paths if re.search(SYNTAX_BY_FIRST_VERSION[version], path.read_text("utf-8"))]
