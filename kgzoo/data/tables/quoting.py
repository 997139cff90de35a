"""Rewriting the quote marks that files really have as the standard ones that the parsers take."""

import csv
import re

import pyarrow as pa
import pyarrow.compute as pc

# What makes a spreadsheet quote a cell of a tab-separated file.
_NEEDS_QUOTES = re.compile(rb'[,;"\n]')
_ESCAPE = re.compile(rb'\\(["\\])')


def with_standard_quotes(text: bytes, delimiter: str, literal_quotes: bool) -> bytes:
    """Text in which a quote mark at the start of a cell always opens it, and one inside it is doubled."""
    if b'"' not in text:
        return text
    if not literal_quotes and b'\\"' in text and _escapes_with_backslashes(text, delimiter):
        text = _ESCAPE.sub(lambda found: b'""' if found[1] == b'"' else b"\\", text)
    ends = re.escape(delimiter).encode() + rb"\n"
    if literal_quotes:
        whole, literal = rb'((?:[^"\t]|"")*+)"', rb"[^\t\n]*"
    elif _has_text_after_quotes(text, delimiter):
        whole, literal = rb'((?:[^"]|"")*+)" *', rb'[^"\n]*"[^%b]*' % ends
    else:
        return text

    def standard(cell: re.Match[bytes]) -> bytes:
        if cell[1] is not None and (not literal_quotes or _NEEDS_QUOTES.search(cell[1])):
            return cell[0]
        return b'"%b"' % cell[0].replace(b'"', b'""')

    return re.sub(rb'"(?<![^%b]")(?:%b(?![^%b])|%b)' % (ends, whole, ends, literal), standard, text)


def _escapes_with_backslashes(text: bytes, delimiter: str) -> bool:
    """A cell may also end in a backslash, but then its line is standard CSV as it stands."""
    lines = (line.decode() for line in text.split(b"\n") if b'\\"' in line)
    return any(not _parses(line, delimiter, None) and _parses(line, delimiter, "\\") for line in lines)


def _parses(line: str, delimiter: str, escape: str | None) -> bool:
    try:
        next(csv.reader([line], delimiter=delimiter, escapechar=escape, strict=True))
    except csv.Error:
        return False
    return True


def _has_text_after_quotes(text: bytes, delimiter: str) -> bool:
    """Whether a cell may be like `"Weird Al" Yankovic`. Arrow's search is many times faster than the rewriting."""
    ends = rf"\x{ord(delimiter):02x}\n"
    # Often only the header has quote marks, so the search ends with the last line that has one.
    end = text.find(b"\n", text.rfind(b'"'))
    bounds = pa.array([0, end if end >= 0 else len(text)], pa.int64()).buffers()[1]
    whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, bounds, pa.py_buffer(text)])
    return pc.match_substring_regex(whole, rf'(^|[{ends}])"[^"\n]*" *[^" {ends}]')[0].as_py()
