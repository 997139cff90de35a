"""A run reloads as the very class that was fitted, and loading imports nothing."""

import importlib
import json
import runpy
import sys

import pytest

import kgzoo
from kgzoo import KgzooError
from tests.graphs import clubs

SOURCE = """
from kgzoo.models import popularity

class {name}(popularity.Popularity):
    def score_items(self, users):
        return super().score_items(users) + {shift}
"""


@pytest.fixture
def define(monkeypatch, tmp_path):
    """Writes and imports a module with a model that adds `shift` to each score."""
    monkeypatch.syspath_prepend(tmp_path)
    modules = []

    def in_module(module, name, shift):
        (tmp_path / f"{module}.py").write_text(SOURCE.format(name=name, shift=shift))
        importlib.invalidate_caches()
        modules.append(module)
        return getattr(importlib.import_module(module), name)

    yield in_module
    for module in modules:
        sys.modules.pop(module, None)


def shift_of(path):
    return kgzoo.load(path).recommend("u1", k=1).score[0] // 1000 * 1000


@pytest.mark.parametrize("name", ["Popularity", "Shifted"])
@pytest.mark.parametrize("version", [1, 2])
def test_classes_of_one_name_are_told_apart(fit, define, name, version):
    kinds = {1000: define("shop_a", name, 1000), 2000: define("shop_b", name, 2000), 0: "Popularity"}
    for shift, kind in kinds.items():
        path = fit(kind, clubs()).path
        if version == 1:
            manifest = json.loads((path / "run.json").read_text()) | {"format": 1}
            del manifest["class"]
            (path / "run.json").write_text(json.dumps(manifest))
        assert shift_of(path) == shift


def test_a_class_that_is_not_imported_is_asked_for_and_never_replaced(fit, define):
    path = fit(define("shop_a", "Popularity", 1000), clubs()).path
    define("shop_b", "Popularity", 2000)
    del sys.modules["shop_a"]
    with pytest.raises(KgzooError, match=r"shop_a\.Popularity, is not part of kgzoo\. Import.*shop_b\.Popularity"):
        shift_of(path)
    assert "shop_a" not in sys.modules


def test_a_scripts_class_is_found_once_the_script_is_imported(define, tmp_path):
    define("nightly", "Shifted", 3000)
    script = (tmp_path / "nightly.py").read_text() + "kgzoo.fit(Shifted, data, out, wandb='disabled', quiet=True)"
    (tmp_path / "nightly.py").write_text(script)
    runpy.run_path(str(tmp_path / "nightly.py"), {"kgzoo": kgzoo, "data": clubs(), "out": tmp_path / "run"}, "__main__")
    assert shift_of(tmp_path / "run") == 3000


def test_a_class_that_its_name_no_longer_leads_to_is_refused(fit, define):
    earlier = define("shop_a", "Shifted", 1000)
    importlib.reload(sys.modules["shop_a"])
    with pytest.raises(KgzooError, match="does not lead to this class"):
        fit(earlier, clubs())
