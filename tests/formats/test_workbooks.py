"""Workbooks are read as displayed, in .xlsx, .xls and .ods."""

import zipfile
from datetime import date, time
from typing import NamedTuple

import openpyxl
import pytest
import xlwt

from tellapart.errors import UsageError
from tellapart.formats.manifest import read_manifest

SUFFIXES = [".xlsx", ".xls", ".ods"]
ODS_NAMESPACES = " ".join(
    f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text", "style")
)


class Formatted(NamedTuple):
    value: object
    number_format: str
    displayed_text: str
    """OpenDocument stores this beside the value."""


ERROR = object()
UNEVALUATED_FORMULA = object()


def write_xlsx(path, sheets, merged_rows):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        sheet.sheet_state = "hidden" if name.startswith("hidden") else "visible"
        for row_number, row in enumerate(rows, 1):
            for column_number, value in enumerate(row, 1):
                cell = sheet.cell(row_number, column_number)
                if isinstance(value, Formatted):
                    cell.value, cell.number_format = value[:2]
                else:
                    cell.value = {ERROR: "#REF!", UNEVALUATED_FORMULA: "=A1"}.get(value, value)
        if merged_rows:
            sheet.merge_cells(f"B{merged_rows[0]}:B{merged_rows[1]}")
    workbook.save(path)


def write_xls(path, sheets, merged_rows):
    workbook = xlwt.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.add_sheet(name, cell_overwrite_ok=True)
        sheet.visibility = int(name.startswith("hidden"))
        for row_index, row in enumerate(rows):
            for column_index, value in enumerate(row):
                if isinstance(value, Formatted):
                    sheet.write(row_index, column_index, value.value, xlwt.easyxf(num_format_str=value.number_format))
                elif value is ERROR:
                    sheet.row(row_index).set_cell_error(column_index, "#REF!")
                else:
                    sheet.write(row_index, column_index, value)
        if merged_rows:
            sheet.merge(merged_rows[0] - 1, merged_rows[1] - 1, 1, 1)
    workbook.save(path)


def format_ods_cell(value, attributes=""):
    if value is None or value is UNEVALUATED_FORMULA:
        return "<table:table-cell/>" if value is None else '<table:table-cell table:formula="of:=[.A1]"/>'
    value, _, text = value if isinstance(value, Formatted) else (value, "", value)
    if value is ERROR:
        attributes, text = 'table:formula="of:=#REF!" office:value-type="string" office:string-value=""', "#REF!"
    elif isinstance(value, date):
        attributes += f' office:value-type="date" office:date-value="{value}"'
    elif isinstance(value, time):
        attributes += f' office:value-type="time" office:time-value="{value:PT%HH%MM%SS}"'
    elif not isinstance(value, str):
        attributes += f' office:value-type="float" office:value="{value}"'
    return f"<table:table-cell {attributes}><text:p>{text}</text:p></table:table-cell>"


def write_ods(path, sheets, merged_rows, trailing_xml=""):
    tables = ""
    for name, rows in sheets.items():
        tables += f'<table:table table:name="{name}" table:style-name="{name[:6]}">'
        for row_number, row in enumerate(rows, 1):
            cells = list(map(format_ods_cell, row))
            if merged_rows and row_number == merged_rows[0]:
                cells[1] = format_ods_cell(row[1], f'table:number-rows-spanned="{merged_rows[1] - row_number + 1}"')
            tables += f"<table:table-row>{''.join(cells)}</table:table-row>"
        # LibreOffice pads each sheet to its full size.
        tables += '<table:table-row table:number-rows-repeated="1048000">'
        tables += f'<table:table-cell table:number-columns-repeated="16384"/></table:table-row>{trailing_xml}'
        tables += "</table:table>"
    style = '<style:style style:name="hidden"><style:table-properties table:display="false"/></style:style>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr(
            "content.xml", f"<office:document-content {ODS_NAMESPACES}>{style}{tables}</office:document-content>"
        )


@pytest.fixture(params=SUFFIXES)
def read_workbook(request, tmp_path):
    def write_and_read(sheets, merged_rows=None, **options):
        path = tmp_path / f"manifest{request.param}"
        writer = {".xlsx": write_xlsx, ".xls": write_xls, ".ods": write_ods}[request.param]
        writer(path, sheets if isinstance(sheets, dict) else {"Sheet1": sheets}, merged_rows)
        return read_manifest(path, **options).entries

    return write_and_read


@pytest.mark.parametrize(
    "cell",
    [
        Formatted(17, "0000", "0017"),
        Formatted(1234, "00", "1234"),
        Formatted(17, '"P"\\-000', "P-017"),
        Formatted(1.1, "0.00", "1.10"),
        Formatted(17, "0.00", "17.00"),
        Formatted(1002, "00\\-000", "01-002"),
        Formatted(17.5, "General", "17.5"),
        Formatted(123456789012, "0", "123456789012"),
        Formatted("01-002", "@", "01-002"),
    ],
    ids=lambda cell: cell.displayed_text,
)
def test_identifier_is_the_displayed_text(read_workbook, cell):
    (entry,) = read_workbook([[], [None, "file", "patient"], [], [None, 5, cell]])
    assert (entry.files[0].name, entry.patient) == ("5", cell.displayed_text)


def test_escaped_control_character_in_xlsx_is_whitespace(tmp_path):
    """Excel stores a carriage return, as in text that is pasted from a database, as `_x000D_`."""
    rows = [["file", "patient_x000D_\n"], ["a", "P1_x000D_\n"], ["b_x0041_c", "P1_x000a_"]]
    write_xlsx(tmp_path / "manifest.xlsx", {"Sheet1": rows}, None)
    entries = read_manifest(tmp_path / "manifest.xlsx").entries
    assert [(entry.files[0].name, entry.patient) for entry in entries] == [("a", "P1"), ("b_x0041_c", "P1")]


@pytest.mark.parametrize(
    "cell",
    [
        Formatted(17.5, "0000", "0018"),
        Formatted(date(2002, 1, 1), "mm\\-yyyy", "01-2002"),
        Formatted(1234567890123456789, "0", "1234567890123460000"),
    ],
    ids=lambda cell: cell.displayed_text,
)
def test_identifier_that_the_spreadsheet_altered_is_rejected(read_workbook, cell):
    with pytest.raises(UsageError, match=r"row 2: the patient .* Format the column as text"):
        read_workbook([["file", "patient"], ["a", cell]])


def test_other_columns_keep_their_full_value(read_workbook):
    row = ["a", Formatted(date(2024, 2, 1), "dd/mm/yy", "01/02/24"), Formatted(70.25, "0.0", "70.3")]
    (entry,) = read_workbook([["file", "date", "weight", "site"], [*row, Formatted(3, "000", "003")]])
    assert entry.values == {"date": "2024-02-01", "weight": "70.25", "site": "003"}


@pytest.mark.parametrize(
    ("cell", "expected_seconds"),
    [
        (Formatted(time(2, 10), "h:mm", "2:10"), 130),
        (Formatted(time(2, 10), "hh:mm;@", "02:10"), 130),
        (Formatted(time(0, 2, 10), "mm:ss", "02:10"), 130),
        (Formatted(time(2, 10), "h:mm:ss", "2:10:00"), 7800),
    ],
)
def test_time_is_read_as_displayed(read_workbook, cell, expected_seconds):
    (entry,) = read_workbook([["file", "section", "end"], ["a.wav", "reading", cell]])
    assert entry.sections[0].end == expected_seconds


def test_merged_cell_applies_to_each_of_its_rows(read_workbook):
    entries = read_workbook([["file", "patient"], ["a", "P1"], ["b", None], ["c", None]], merged_rows=(2, 3))
    assert [entry.patient for entry in entries] == ["P1", "P1", None]


def test_hidden_sheet_is_ignored_unless_selected(read_workbook):
    sheets = {
        "hidden draft": [["file", "patient", "doctor"], ["a", "old", "Li"]],
        "notes": [["see the next sheet"]],
        "current": [["file", "patient"], ["a", "new"]],
    }
    assert read_workbook(sheets)[0].patient == "new"
    assert read_workbook(sheets, sheet="hidden draft")[0].patient == "old"


def test_several_candidate_sheets_require_a_choice(read_workbook):
    sheets = {"2023": [["file", "patient"], ["a", "P1"]], "Final": [["file"], ["b"]]}
    with pytest.raises(UsageError, match=r"'2023', 'Final'.*--sheet"):
        read_workbook(sheets)
    with pytest.raises(UsageError, match=r"no sheet 'draft'\. Its sheets are '2023', 'Final'"):
        read_workbook(sheets, sheet="draft")
    assert read_workbook(sheets, sheet="final")[0].files[0].name == "b"


def test_error_cell_is_rejected_by_reference(read_workbook):
    with pytest.raises(UsageError, match="sheet 'Sheet1': cell B3 contains the error #REF!"):
        read_workbook([["file", "patient"], ["a", "P1"], ["b", ERROR]])


@pytest.mark.parametrize("read_workbook", [".xlsx", ".ods"], indirect=True)  # .xls always stores a formula's value
def test_formula_without_value_is_rejected_by_reference(read_workbook):
    with pytest.raises(UsageError, match="cell B2 is a formula without a saved value"):
        read_workbook([["file", "patient"], ["a", UNEVALUATED_FORMULA]])


@pytest.mark.parametrize("reference", ["Z1048576", "XFD1048576"])
def test_distant_cell_is_ignored_if_blank_and_otherwise_rejected(reference, tmp_path):
    sheet = openpyxl.Workbook().active
    sheet["A1"], sheet["A2"], sheet[reference] = "file", "a.wav", " "
    sheet.parent.save(tmp_path / "x.xlsx")
    assert len(read_manifest(tmp_path / "x.xlsx").entries) == 1
    sheet[reference] = "x"
    sheet.parent.save(tmp_path / "x.xlsx")
    with pytest.raises(UsageError, match=f"cell {reference} is not empty, and the limit is 100,000 rows"):
        read_manifest(tmp_path / "x.xlsx")


def test_repeated_ods_cells_beyond_the_limit_are_rejected(tmp_path):
    cell = format_ods_cell("x", 'table:number-columns-repeated="16384"')
    write_ods(tmp_path / "x.ods", {"S": [["file"], ["a"]]}, None, f"<table:table-row>{cell}</table:table-row>")
    with pytest.raises(UsageError, match="the limit is 100,000 rows"):
        read_manifest(tmp_path / "x.ods")


def test_oversize_or_corrupt_archive_is_rejected(tmp_path):
    with zipfile.ZipFile(tmp_path / "x.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", bytes(51_000_000))
    with pytest.raises(UsageError, match="limit of 50 MB"):
        read_manifest(tmp_path / "x.xlsx")
    (tmp_path / "x.xlsx").write_bytes(b"PK\x03\x04 truncated")
    with pytest.raises(UsageError, match="not a valid workbook"):
        read_manifest(tmp_path / "x.xlsx")
