"""One file a model, named after its class. The file's docstring is the line that `kgzoo list` shows.

The files are read and not imported, so that listing the models needs no torch.
"""

import re
from pathlib import Path

from kgzoo.importing import lazy_attributes


def _find_models() -> dict[str, tuple[str, str, str]]:
    """Each class's file, its task and the line about it."""
    found = {}
    for path in sorted(Path(__file__).parent.glob("[!_]*.py")):
        source = path.read_text(encoding="utf-8")
        if declared := re.search(rf"^class ({path.stem})\((\w+)\):", source, re.MULTILINE | re.IGNORECASE):
            found[declared[1]] = path.stem, declared[2], source.split('"""')[1].removesuffix(".")

    def task(base: str) -> str:
        return task(found[base][1]) if base in found else "link" if base.startswith("Link") else "recommendation"

    models = {name: (file, task(base), about) for name, (file, base, about) in found.items()}
    return dict(sorted(models.items(), key=lambda model: model[1][1] == "link"))


MODELS = _find_models()
DEFAULT_MODELS = {"recommendation": "PathRanker", "link": "PathPredictor"}
__all__ = list(MODELS)
__getattr__ = lazy_attributes(__name__, {name: file for name, (file, _, _) in MODELS.items()})
