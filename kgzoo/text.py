"""Users' text on its way out: it stays text in a terminal and in a spreadsheet."""

import re
import sys
from collections.abc import Callable

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def for_terminal(text: str) -> str:
    """Spell out the control characters, which a terminal would obey."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def say(message: str) -> None:
    """Print a note on standard error."""
    print("\n".join(map(for_terminal, message.split("\n"))), file=sys.stderr)


def speaker(quiet: bool) -> Callable[[str], None]:
    return (lambda _message: None) if quiet else say


def for_spreadsheet(text: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
