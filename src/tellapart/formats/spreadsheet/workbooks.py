"""Read the sheets of .xlsx, .xls and .ods workbooks, with their displayed text, error cells and merged cells.

Cells are streamed into a sparse `Sheet`: one stray cell can give a small workbook a used range of a billion cells.
"""

import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from tellapart.formats.spreadsheet.values import (
    EMPTY_CELL,
    MAX_MEGABYTES,
    Cell,
    Sheet,
    SizeLimitError,
    create_cell,
    create_error_cell,
    create_number_cell,
    create_text_cell,
)

_ZIP_MAGIC = b"PK\x03\x04"
WORKBOOK_MAGIC = (_ZIP_MAGIC, b"\xd0\xcf\x11\xe0")
"""A workbook starts with one of these: it is a ZIP archive or an OLE compound file."""

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_STYLE = "{urn:oasis:names:tc:opendocument:xmlns:style:1.0}"
_TEXT = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}"
# openpyxl leaves these escaped. Any other `_xHHHH_` may be literal text, because it removes the escape that marks that.
_XLSX_WHITESPACE = re.compile(r"_x000[9A-Da-d]_")
_ODS_ERROR = re.compile(r"#N/A|#[A-Z/0]+[!?]|Err:\d+")
_ODS_DURATION = re.compile(r"PT(\d+)H(\d+)M([\d.]+)S")


class SheetHandle(NamedTuple):
    """A sheet whose cells have not been read yet."""

    name: str
    is_visible: bool
    read_sheet: Callable[[], Sheet]


def list_sheets(content: bytes) -> Iterator[SheetHandle]:
    """Yield the worksheets of the workbook in `content`. Raise `SizeLimitError` if it exceeds the size limit."""
    if not content.startswith(_ZIP_MAGIC):
        return _list_xls_sheets(content)
    archive = zipfile.ZipFile(io.BytesIO(content))
    if sum(info.file_size for info in archive.infolist() if info.filename.endswith(".xml")) > MAX_MEGABYTES * 1e6:
        raise SizeLimitError(
            f"uncompressed, it exceeds the limit of {MAX_MEGABYTES} MB. Save the one sheet as CSV UTF-8"
        )
    return _list_ods_sheets(archive) if "content.xml" in archive.namelist() else _list_xlsx_sheets(content)


def _list_xlsx_sheets(content: bytes) -> Iterator[SheetHandle]:
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # about features that would be lost on saving
        workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, keep_links=False)
    for worksheet in workbook.worksheets:
        yield SheetHandle(worksheet.title, worksheet.sheet_state == "visible", partial(_read_xlsx_sheet, worksheet))


def _read_xlsx_sheet(worksheet: Any) -> Sheet:
    """Use openpyxl's streaming parser directly: its public modes either pad every row or omit merged cells."""
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

    class FormulaAwareParser(WorkSheetParser):
        def parse_cell(self, element: Any) -> Any:
            return super().parse_cell(element), element.find(FORMULA_TAG) is not None

    def convert_cell(fields: Any, is_formula: bool) -> Cell:
        if fields["data_type"] == "e":
            return create_error_cell(fields["value"])
        if fields["value"] is None:  # the type "str" marks a formula whose result is the empty string
            return create_error_cell(None) if is_formula and fields["data_type"] != "str" else EMPTY_CELL
        if isinstance(fields["value"], str):
            return create_text_cell(_XLSX_WHITESPACE.sub(" ", fields["value"]))
        cell = create_cell(fields["value"], ReadOnlyCell(worksheet, **fields).number_format or "")
        # XlsxWriter stores 0 as the result of every formula that it has not evaluated.
        return replace(cell, displayed_text=None) if is_formula and fields["value"] == 0 else cell

    workbook, sheet = worksheet.parent, Sheet(worksheet.title)
    with worksheet._get_source() as source, warnings.catch_warnings(action="ignore"):
        date_options = workbook.epoch, workbook._date_formats, workbook._timedelta_formats
        parser: Any = FormulaAwareParser(source, worksheet._shared_strings, True, *date_options)
        for row_number, cells in parser.parse():
            for fields, is_formula in cells:
                sheet.set_cell(row_number, fields["column"] - 1, convert_cell(fields, is_formula))
    for merged in parser.merged_cells.mergeCell if parser.merged_cells else ():
        sheet.fill_merged_rows(merged.min_row, merged.max_row, merged.min_col - 1)
    return sheet


def _list_xls_sheets(content: bytes) -> Iterator[SheetHandle]:
    import xlrd

    workbook = xlrd.open_workbook(file_contents=content, formatting_info=True, ragged_rows=True, logfile=io.StringIO())
    for worksheet in workbook.sheets():
        yield SheetHandle(worksheet.name, not worksheet.visibility, partial(_read_xls_sheet, workbook, worksheet))


def _read_xls_sheet(workbook: Any, worksheet: Any) -> Sheet:
    import xlrd

    def convert_cell(cell: Any) -> Cell:
        if cell.ctype in (xlrd.XL_CELL_EMPTY, xlrd.XL_CELL_BLANK):
            return EMPTY_CELL
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return create_error_cell(xlrd.error_text_from_code.get(cell.value, "#ERROR!"))
        value = bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value
        number_format = workbook.format_map[workbook.xf_list[cell.xf_index].format_key].format_str or ""
        if cell.ctype == xlrd.XL_CELL_DATE:
            is_duration = value < 1 or "[h" in number_format
            value = timedelta(days=value) if is_duration else xlrd.xldate_as_datetime(value, workbook.datemode)
        return create_cell(value, number_format)

    sheet = Sheet(worksheet.name)
    for row_number, cells in enumerate(worksheet.get_rows(), 1):
        for column_index, cell in enumerate(cells):
            sheet.set_cell(row_number, column_index, convert_cell(cell))
    for row_start, row_stop, column_index, _ in worksheet.merged_cells:
        sheet.fill_merged_rows(row_start + 1, row_stop, column_index)
    return sheet


def _list_ods_sheets(archive: zipfile.ZipFile) -> Iterator[SheetHandle]:
    document = ElementTree.fromstring(archive.read("content.xml"))
    hidden_styles = {
        style.get(f"{_STYLE}name")
        for style in document.iter(f"{_STYLE}style")
        if any(properties.get(f"{_TABLE}display") == "false" for properties in style)
    }
    for table in document.iter(f"{_TABLE}table"):
        is_visible = table.get(f"{_TABLE}style-name", "") not in hidden_styles
        yield SheetHandle(table.get(f"{_TABLE}name", ""), is_visible, partial(_read_ods_sheet, table))


def _read_ods_sheet(table: Element) -> Sheet:
    sheet, row_number, merged_ranges = Sheet(table.get(f"{_TABLE}name", "")), 1, []
    for row in table.iter(f"{_TABLE}table-row"):
        row_count, column_index = int(row.get(f"{_TABLE}number-rows-repeated", 1)), 0
        for element in row:
            column_count = int(element.get(f"{_TABLE}number-columns-repeated", 1))
            if (cell := _convert_ods_cell(element)) != EMPTY_CELL:
                for row_offset in range(row_count):
                    for column_offset in range(column_count):
                        sheet.set_cell(row_number + row_offset, column_index + column_offset, cell)
                last_row = row_number + int(element.get(f"{_TABLE}number-rows-spanned", 1)) - 1
                merged_ranges += [(row_number, last_row, column_index)] * (last_row > row_number)
            column_index += column_count
        row_number += row_count
    for merged_range in merged_ranges:
        sheet.fill_merged_rows(*merged_range)
    return sheet


def _convert_ods_cell(element: Element) -> Cell:
    """An OpenDocument cell stores both its value and its displayed text."""
    for space in (*element.iter(f"{_TEXT}s"), *element.iter(f"{_TEXT}tab"), *element.iter(f"{_TEXT}line-break")):
        space.text = " "
    paragraphs = element.findall(f"{_TEXT}p")
    displayed_text = " ".join("".join(paragraph.itertext()) for paragraph in paragraphs)
    value_type = element.get(f"{_OFFICE}value-type")
    if f"{_TABLE}formula" in element.attrib:
        if _ODS_ERROR.fullmatch(displayed_text):
            return create_error_cell(displayed_text)
        if not paragraphs and not value_type:
            return create_error_cell(None)
    if value_type in ("float", "percentage", "currency"):
        value = float(element.get(f"{_OFFICE}value", ""))
        return create_number_cell(value, displayed_text) if displayed_text else create_cell(value)
    if value_type == "date":
        return create_cell(datetime.fromisoformat(element.get(f"{_OFFICE}date-value", "")))
    if value_type == "time" and (duration := _ODS_DURATION.fullmatch(element.get(f"{_OFFICE}time-value", ""))):
        if re.fullmatch(r"\d+:\d\d", displayed_text):
            return Cell(displayed_text, None)
        return create_cell(timedelta(hours=int(duration[1]), minutes=int(duration[2]), seconds=float(duration[3])))
    return create_text_cell(displayed_text or element.get(f"{_OFFICE}string-value", ""))
