"""Importing on first use, so that each command loads only the libraries that it needs."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from kgzoo.errors import KgzooError


def lazy_attributes(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """A `__getattr__` for `package`, which takes each name from its module in `homes`."""

    def attribute(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{homes[name]}"), name)

    return attribute


@contextmanager
def require_extra(name: str) -> Iterator[None]:
    """Round the imports that only an extra of kgzoo installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise KgzooError(f"This needs {error.name}, which comes with the extra kgzoo[{name}]. Install that.") from error
