"""Command-line flags, before any parser has read them."""

from collections.abc import Iterator

_SWITCHES = ("--refit", "--wandb_artifact")


def paired(flags: list[str]) -> Iterator[tuple[str, str | None]]:
    """Each flag with its value. A switch written alone, as in `--refit`, gets the value true."""
    waiting = list(flags)
    while waiting:
        flag, equals, value = waiting.pop(0).partition("=")
        if equals:
            yield flag, value
        elif (flag.startswith("--") or flag == "-c") and waiting and not waiting[0].startswith("--"):
            yield flag, waiting.pop(0)
        else:
            yield flag, "true" if flag in _SWITCHES else None


def joined(flag: str, value: str | None) -> str:
    return flag if value is None else f"{flag}={value}"
