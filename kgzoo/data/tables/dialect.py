"""How a text file separates and quotes its cells."""

import contextlib
import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from kgzoo.data.options import flag
from kgzoo.errors import KgzooError

SAMPLE_ROWS = 100
SAMPLE_BYTES = 1 << 20
# The parsers take one character, so this stands in for a longer separator such as MovieLens's "::".
STAND_IN = "\x1f"
SEPARATORS = ("\t", ",", ";", "|", "::", " ")
SPELLED = {"\\t": "\t", "tab": "\t", "space": " "}
# What makes a spreadsheet quote a cell of a tab-separated file.
_NEEDS_QUOTES = re.compile(rb'[,;"\n]')
_ESCAPE = re.compile(rb'\\(["\\])')


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Dialect:
    separator: str
    quoted: bool
    literal_quotes: bool = False
    """Quote marks belong to the name, unless they enclose a cell that a spreadsheet would have quoted."""

    @property
    def delimiter(self) -> str:
        return self.separator if len(self.separator.encode()) == 1 else STAND_IN

    def prepared(self, text: bytes) -> bytes:
        """Text as the parsers take it, with a delimiter of one character and standard quote marks."""
        if self.delimiter != self.separator:
            text = text.replace(self.separator.encode(), STAND_IN.encode())
        if not self.quoted or b'"' not in text:
            return text
        return _with_standard_quotes(text, self.delimiter, self.literal_quotes)

    def rows(self, text: bytes, origin: str) -> Iterator[Row]:
        """The rows of prepared text that are not blank, each with the line on which it starts."""
        lines = io.TextIOWrapper(io.BytesIO(text), encoding="utf-8", errors="ignore", newline="\n")
        quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        reader = csv.reader(lines, delimiter=self.delimiter, quoting=quoting, skipinitialspace=not self.literal_quotes)
        line = 1
        try:
            for cells in reader:
                if any(stripped := [cell.strip() for cell in cells]):
                    yield Row(line, stripped)
                line = reader.line_num + 1
        except csv.Error as error:
            raise KgzooError(
                f"{origin}, line {line}: a cell is longer than {csv.field_size_limit():,} characters. "
                "Close the quote mark that opens it, or shorten it."
            ) from error

    def sample(self, text: bytes, origin: str) -> Iterator[Row]:
        end = text.find(b"\n", SAMPLE_BYTES)
        return islice(self.rows(self.prepared(text if end < 0 else text[:end]), origin), SAMPLE_ROWS)


def usual_width(rows: list[Row]) -> tuple[int, int]:
    """The commonest number of cells, of those above 1, and how many rows have it."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(widths.items(), key=lambda pair: (pair[1], pair[0]), default=(1, 0))


def find_dialect(text: bytes, origin: str, separator: str | None, is_header: Callable[[list[str]], bool]) -> Dialect:
    """The dialect under which the first lines make the most regular table."""
    if separator == "":
        raise KgzooError(f"{flag('separator')} is empty. Give a character, or the word tab or space.")
    # Most tab-separated files have no quoting, so their quote marks belong to the names, unless every cell has them.
    all_quoted = re.match(rb'\s*"[^"\t\n]*"(\t("[^"\t\n]*"|[\d.]+))+\n', text) is not None
    separators = SEPARATORS if separator is None else (SPELLED.get(separator, separator),)
    dialects = [
        Dialect(each, quoted=all_quoted or each not in ("::", " "), literal_quotes=each == "\t" and not all_quoted)
        for each in separators
    ]

    def score(dialect: Dialect) -> tuple[bool, bool, bool, float, bool, int]:
        rows: list[Row] = []
        # Under the wrong separator, a quote mark may seem never to close. The rows before it still count.
        with contextlib.suppress(KgzooError):
            rows.extend(dialect.sample(text, origin))
        width, agreeing = usual_width(rows)
        share = agreeing / max(len(rows), 1)
        # Names hold spaces, so a space separates only where nothing else does.
        marked = dialect.separator != " "
        headed = any(len(row.cells) > 1 and is_header(row.cells) for row in rows[:10])
        return headed and marked, share >= 0.5 and marked, share >= 0.5, share, dialect.separator == "\t", width

    return max(dialects, key=score)


def _with_standard_quotes(text: bytes, delimiter: str, literal_quotes: bool) -> bytes:
    """Text in which a quote mark at the start of a cell always opens it, and one inside it is doubled."""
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
    searched = pa.scalar(text if end < 0 else text[:end], pa.large_binary())
    return pc.match_substring_regex(searched, rf'(^|[{ends}])"[^"\n]*" *[^" {ends}]').as_py()
