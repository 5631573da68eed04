"""CSV output opens correctly in a spreadsheet, with no formula injection."""

from tellapart.formats.tables import write_table


def test_write_table_escapes_formulas_but_not_numbers(tmp_path):
    write_table(tmp_path / "x.csv", ["a", "b", "c"], [["=1+1", " @x", "-3.5"], [None, float("nan"), True]])
    assert (tmp_path / "x.csv").read_bytes() == b"a,b,c\r\n'=1+1,' @x,-3.5\r\n,,1\r\n"


def test_write_table_does_not_escape_a_lone_sign(tmp_path):
    write_table(tmp_path / "x.csv", ["a", "b", "c"], [["+", "-", "-A1"]])
    assert (tmp_path / "x.csv").read_bytes() == b"a,b,c\r\n+,-,'-A1\r\n"


def test_write_table_adds_byte_order_mark_for_non_ascii_text(tmp_path):
    write_table(tmp_path / "x.csv", ["name"], [["Zoë"]])
    assert (tmp_path / "x.csv").read_bytes() == "name\r\nZoë\r\n".encode("utf-8-sig")
