"""Decode the text files that users supply."""

import codecs
from pathlib import Path

from tellapart.errors import UsageError

_UTF16_BYTE_ORDER_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def read_text(path: Path, encoding: str | None = None, *, max_megabytes: int, unicode_format: str = "UTF-8") -> str:
    """Return the file's text with newlines normalized. Raise `ValueError` with the cause and the remedies.

    The encoding is that of the byte order mark, or else `encoding`, or else UTF-8. It is never guessed: legacy code
    pages decode each other's bytes without an error. `unicode_format` is the "Save as" choice that the error suggests.
    """
    if path.stat().st_size > max_megabytes * 1e6:
        raise ValueError(f"it exceeds the limit of {max_megabytes} MB")
    content = path.read_bytes()
    if content.startswith(_UTF16_BYTE_ORDER_MARKS):
        encoding = "UTF-16"
    elif content.startswith(codecs.BOM_UTF8) or not encoding:
        encoding = "UTF-8"
    remedies = (
        f"Save it as {unicode_format}, or pass its encoding with --encoding, such as cp1252 (Western European), "
        "cp1250 (Central European), cp1251 (Cyrillic), gbk (Chinese) or cp932 (Japanese Shift-JIS)"
    )
    try:
        text = content.decode(encoding)
    except LookupError:
        raise UsageError(f"encoding must be the name of a text encoding, such as cp1252, got {encoding!r}.") from None
    except UnicodeError as error:
        line_number = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise ValueError(f"its encoding is not {encoding} (see line {line_number}). {remedies}") from None
    if "\0" in text:
        raise ValueError(f"it is not text, or it is UTF-16 without a byte order mark. Save it as {unicode_format}")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
