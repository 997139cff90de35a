"""When two spellings mean the same value of an attribute."""

from collections.abc import Callable, Iterable

_YES_OR_NO = dict.fromkeys(("yes", "true", "y", "t", "1"), "yes") | dict.fromkeys(("no", "false", "n", "f", "0"), "no")


def normaliser(values: Iterable[str]) -> Callable[[str], str]:
    """For a column with these values. Letter case never matters, and nor does the word for yes or no."""
    if all(value.casefold() in _YES_OR_NO for value in values):
        return lambda text: _YES_OR_NO.get(text.casefold(), text.casefold())
    return str.casefold
