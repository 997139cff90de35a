"""Checks on settings, so that a slip is named before any training."""

from typing import Any, get_args

from kgzoo.errors import KgzooError, unknown_name


def require_positive(**settings: float | None) -> None:
    for name, value in settings.items():
        if value is not None and not value > 0:
            raise KgzooError(f"{name} must be above 0, not {value}.")


def require_not_negative(**settings: float | None) -> None:
    for name, value in settings.items():
        if value is not None and not value >= 0:
            raise KgzooError(f"{name} must be at least 0, not {value}.")


def require_share(**settings: float) -> None:
    for name, value in settings.items():
        if not 0 <= value < 1:
            raise KgzooError(f"{name} must be at least 0 and below 1, not {value}.")


def require_memory(needed: float, job: str, fix: str) -> None:
    """`needed` is in bytes."""
    import psutil

    if needed > (total := psutil.virtual_memory().total):
        raise KgzooError(f"{job} takes about {needed / 1e9:,.0f} GB, and this machine has {total / 1e9:,.0f}. {fix}")


def require_choice(literal: Any, **settings: str) -> None:
    for name, value in settings.items():
        if value not in get_args(literal):
            raise unknown_name(name, str(value), get_args(literal))
