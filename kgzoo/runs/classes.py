"""Which class a run's model is. Only imported classes are looked at, so a run folder cannot make us run anything."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from kgzoo import models
from kgzoo.errors import KgzooError
from kgzoo.runs.folder import CONFIG, MANIFEST, RunFolder
from kgzoo.training.model import Model

_BUNDLED = "kgzoo.models."


def import_path(kind: type) -> str:
    """The name under which a config finds this class, and no other."""
    path = f"{kind.__module__}.{kind.__qualname__}"
    if not _is_current(kind):
        raise KgzooError(f"{path} does not lead to this class. Define it at the top of a module, under its own name.")
    return path


def class_name(kind: type) -> str:
    """The class with its module. A script goes by the name that it would be imported under."""
    if kind.__module__.startswith(_BUNDLED):
        return _BUNDLED + kind.__name__
    module = kind.__module__
    if module == "__main__":
        script = vars(sys.modules[module])
        module = script["__spec__"].name if script.get("__spec__") else Path(script.get("__file__", module)).stem
    return f"{module}.{kind.__qualname__}"


def saved_class(folder: RunFolder) -> Any:
    name, is_first_format = folder.manifest["model"], folder.manifest["format"] == 1
    path = _configured_class(folder) if is_first_format else folder.manifest["class"]
    if path.rpartition(".")[2] != name:
        raise folder.damaged(MANIFEST, f"the model {name!r} is not of the class {path!r}")
    is_ours = path.startswith(_BUNDLED)
    if is_ours and name in models.MODELS:
        return getattr(models, name)
    named = {kind: class_name(kind) for kind in _subclasses(Model) if kind.__name__ == name and _is_current(kind)}
    named = {kind: own for kind, own in named.items() if own.startswith(_BUNDLED) == is_ours}
    found = [kind for kind, own in named.items() if own == path]
    # The same file may be imported as part of its package. Format 1 has no name for a script's module.
    found = found or [kind for kind, own in named.items() if own.endswith(f".{path}") or is_first_format]
    if len({named[kind] for kind in found}) == 1:
        return found[0]
    if is_ours:
        raise KgzooError(f"{folder.path / MANIFEST} names a model, {name}, that this kgzoo lacks. Upgrade kgzoo.")
    others = ", ".join(sorted(set(named.values())))
    where = f"class_path in {CONFIG}" if is_first_format else f'"class" in {MANIFEST}'
    moved = f" If it is now one of these, write that as the {where}: {others}." if others else ""
    raise KgzooError(
        f"This run's model, {path}, is not part of kgzoo. Import its class before calling kgzoo.load, or give the "
        f"command --model {path}.{moved}"
    )


def _configured_class(folder: RunFolder) -> str:
    """In format 1 the manifest has a bare name, and only the config says whose class that is."""
    name = folder.manifest["model"]
    with suppress(OSError, yaml.YAMLError, LookupError, TypeError):
        return str(yaml.safe_load((folder.path / CONFIG).read_bytes())["model"]["class_path"])
    return _BUNDLED + name if name in models.MODELS else name


def _subclasses(kind: Any) -> Iterator[type]:
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def _is_current(kind: type) -> bool:
    """False for a class that was defined in a function, or has since been defined again, as happens in a notebook."""
    return getattr(sys.modules.get(kind.__module__), "__dict__", {}).get(kind.__qualname__) is kind
