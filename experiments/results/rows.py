"""What the tables hold: each model and ablation on each task."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from kgzoo.data.catalogue import CATALOGUE
from kgzoo.recipes import all_recipes


@dataclass(frozen=True)
class Task:
    """A data set as it is read. It gets the `main` models, the `usual` ones and their ablations, or `all`."""

    data: str
    models: str = "usual"
    options: dict[str, Any] = field(default_factory=dict)


_MONTHS = {"valid_from": "2011-10-12", "test_from": "2011-11-11"}
RECOMMENDATION = {
    "last-fm-part": Task("last-fm-part"),
    "ml-1m-dbpedia": Task("ml-1m-dbpedia"),
    "ml-100k-fixed": Task("ml-100k-fixed", "all"),
    "ml-100k": Task("ml-100k", "main"),
    "online-retail": Task("online-retail", options=_MONTHS),
    "online-retail, repeats": Task("online-retail", "main", _MONTHS | {"repeats": True}),
    "amazon-book-no-kg": Task("amazon-book-no-kg", "main", {"valid_fraction": 0}),
    "music, ranking": Task("music", "main", {"split": "random"}),
    "music": Task("music", "all"),
    **{name: Task(name, "main") for name in ("amazon-book", "last-fm", "yelp2018")},
}
LINK = {
    "umls": Task("umls", "all"),
    "kinship": Task("kinship", "all"),
    **{name: Task(name, "main") for name in ("wn18rr", "fb15k-237", "nell-995", "hetionet-sample")},
    "hetionet-sample, CtD": Task("hetionet-sample", "main", {"target_relations": ["CtD"]}),
}
TASKS = RECOMMENDATION | LINK

_NO_GRAPH = {"no graph": {"graph": "interactions"}}
_ABLATIONS: dict[str, dict[str, dict[str, Any]]] = {
    "PathRanker": _NO_GRAPH | {"no vectors": {"vector_epochs": 0}},
    "KGAT": _NO_GRAPH | {"no attention": {"attention": "gcn"}},
    "PathPredictor": {"paths alone, no attention": {"embeddings": False, "attention": False}},
    "KBGAT": {"no attention": {"attention": False}, "no encoder": {"layers": 0}},
}
_CLOSED_FORMS = ("EASE", "RP3beta", "Bestsellers", "Favourites", "Popularity")
_MAIN = ("PathRanker", "KGAT", *_CLOSED_FORMS), ("PathPredictor", "KBGAT", "ComplEx")
_USUAL = ("KGCN", "KGNNLS", "LightGCN", "MF"), ()
_OTHERS = ("RippleNet", "CKE", "FM", "NGCF"), ("DistMult", "RotatE", "TransE")
_MODELS = {"main": [_MAIN], "usual": [_MAIN, _USUAL], "all": [_MAIN, _USUAL, _OTHERS]}


@dataclass(frozen=True)
class Row:
    """A recipe, or else a model's defaults, perhaps with an ablation's settings on top."""

    task: str
    model: str
    recipe: str | None = None
    ablation: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def label(self) -> str:
        variant = self.recipe.removeprefix(f"{self.model.lower()}/{self.task}").strip("-") if self.recipe else ""
        return ", ".join(filter(None, (self.model, variant and f"{variant} recipe", self.ablation)))

    @property
    def name(self) -> str:
        return f"{self.task}: {self.label}"

    @property
    def is_random(self) -> bool:
        return self.model not in _CLOSED_FORMS


def source_of(task: str) -> str | None:
    """What `fit` takes for a task's data, or None if its files are not at hand."""
    if (data := TASKS[task].data) in CATALOGUE:
        return data if CATALOGUE[data].on_disk else None
    folder = CATALOGUE["ml-100k"].folder.parent / data
    return str(folder) if folder.is_dir() else None


def rows_of(task: str) -> Iterator[Row]:
    chosen = TASKS[task].models
    for model in (name for group in _MODELS[chosen] for name in group[task in LINK]):
        if model == "Favourites" and not TASKS[task].options.get("repeats"):
            continue
        own = f"{model.lower()}/{task}"
        yield Row(task, model, recipe := own if own in all_recipes() else None)
        for ablation, settings in _ABLATIONS.get(model, {}).items() if chosen != "main" else ():
            yield Row(task, model, recipe, ablation, settings)
        if model == "EASE" and "valid_from" in TASKS[task].options:
            yield Row(task, model, None, "with decay", {"half_life": "auto"})
        if model == "KBGAT" and chosen == "all":  # Its recipes are tuned for each graph, so show what a new one gets.
            yield Row(task, model, None, "no recipe")
        variants = (f"{own}-{name}" for name in ("complex", *("paper", "light") * (chosen == "all")))
        yield from (Row(task, model, name) for name in variants if name in all_recipes())
