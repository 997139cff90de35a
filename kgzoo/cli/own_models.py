"""Importing the model class that a command names."""

import re
import sys
from importlib import import_module
from pathlib import Path

from kgzoo.errors import KgzooError


def is_import_path(text: str) -> bool:
    return bool(re.fullmatch(r"\w+(\.\w+)+", text)) and not text.endswith((".yaml", ".yml", ".json"))


def import_model(path: str) -> None:
    """Import MODULE.CLASS. The working folder is searched last, and only meanwhile."""
    module, _, name = path.rpartition(".")
    if not is_import_path(path):
        raise KgzooError(f"--model takes your class with its module, such as my_models.DistMult, not {path!r}.")
    sys.path.append(str(Path.cwd()))
    added = len(sys.path) - 1
    try:
        if not hasattr(import_module(module), name):
            raise KgzooError(f"The module {module} has no class {name}.")
    except ModuleNotFoundError as error:
        raise KgzooError(f"Cannot import {path}: {error}. Run kgzoo in its folder, or set PYTHONPATH.") from error
    finally:
        del sys.path[sys.path.index(str(Path.cwd()), added)]
