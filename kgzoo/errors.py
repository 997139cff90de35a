"""The error that reports a user's mistake."""

import difflib
from collections.abc import Iterable


class KgzooError(ValueError):
    """A mistake that the user can fix. The message names the cause and the fix, and the CLI prints it alone."""


class DivergedError(KgzooError):
    """A loss or a score is not finite."""


class SkippedWarning(UserWarning):
    """A batch had ids that the run does not know, and the rest of it was answered."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> KgzooError:
    """The error for a name that is not among `known`, with the nearest ones."""
    by_folded = {other.casefold(): other for other in known}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=5, cutoff=0.5)
    if nearest:
        return KgzooError(f"Unknown {kind} {name!r}. Nearest: {', '.join(repr(by_folded[n]) for n in nearest)}.")
    examples = ", ".join(repr(other) for other in list(by_folded.values())[:12])
    return KgzooError(f"Unknown {kind} {name!r}. Known ones include {examples}.")
