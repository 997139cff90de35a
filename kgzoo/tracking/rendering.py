"""The templates of the report and the picture. Whatever goes into one stays text."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from kgzoo.text import for_terminal

_NON_CHARACTERS = {0xFFFE: "\ufffd", 0xFFFF: "\ufffd"}


def _printable(value: Any) -> Any:
    """XML forbids most control characters, even escaped, and some of the others reverse the text round them."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return for_terminal(value).translate(_NON_CHARACTERS)
    return value


TEMPLATES = Environment(
    loader=PackageLoader("kgzoo.tracking"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_printable,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
