"""What the tables hold: each model and ablation on each data set, and the figures that others have published."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from kgzoo.data.catalogue import CATALOGUE
from kgzoo.recipes import all_recipes

# Folders beside the catalogue's. docs/results.md says what they are.
DERIVED = ("ml-100k-fixed", "ml-1m-dbpedia", "last-fm-part")
RECOMMENDATION = ("ml-100k", "music", *DERIVED, "amazon-book", "last-fm", "yelp2018")
LINK = ("umls", "kinship", "fb15k-237", "wn18rr", "nell-995")

# The first figure of each table: AUC on music, and else MRR. docs/results.md names the sources.
PUBLISHED = {
    ("music", "kgcn/music-paper"): "0.794",
    ("music", "kgcn/music"): "0.794",
    ("fb15k-237", "kbgat/fb15k-237-paper"): "0.518 with a leak, 0.157 without",
    ("fb15k-237", "kbgat/fb15k-237-complex"): "0.355 (CompGCN)",
    ("fb15k-237", "ComplEx"): "0.37",
    ("fb15k-237", "TransE"): "0.294",
    ("wn18rr", "kbgat/wn18rr-complex"): "0.479 (CompGCN)",
    ("wn18rr", "ComplEx"): "0.49",
    ("wn18rr", "TransE"): "0.243",
    ("umls", "kbgat/umls"): "0.94 (ConvE)",
    ("kinship", "kbgat/kinship"): "0.83 (ConvE)",
}

_PATHS = {"embeddings": False}
_ABLATIONS: dict[str, dict[str, dict[str, Any]]] = {
    "PathRanker": {"no KG": {"graph": "interactions"}, "no vectors": {"vector_epochs": 0}},
    "KGAT": {"no KG": {"graph": "interactions"}, "no attention": {"attention": "gcn"}},
    "PathPredictor": {"paths alone": _PATHS, "paths alone, no attention": _PATHS | {"attention": False}},
    "KBGAT": {"no attention": {"attention": False}, "no encoder": {"layers": 0}},
}
_CLOSED_FORMS = ("EASE", "RP3beta", "Bestsellers", "Favourites", "Popularity")
_RECOMMENDERS = (
    "PathRanker",
    "KGAT",
    "KGCN",
    "KGNNLS",
    "RippleNet",
    "CKE",
    "FM",
    "NGCF",
    "LightGCN",
    "MF",
    *_CLOSED_FORMS,
)
_LINK_PREDICTORS = ("PathPredictor", "KBGAT", "ComplEx", "DistMult", "RotatE", "TransE")


@dataclass(frozen=True)
class Row:
    """A recipe, or else a model's defaults, perhaps with an ablation's settings on top."""

    data: str
    model: str
    recipe: str | None = None
    ablation: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return ", ".join(filter(None, (self.recipe or self.model, self.ablation)))

    @property
    def name(self) -> str:
        return f"{self.data}: {self.label}"

    @property
    def is_random(self) -> bool:
        return self.model not in _CLOSED_FORMS


def source_of(data: str) -> str | None:
    """What `fit` takes for a data set, or None if its files are not at hand."""
    if data in CATALOGUE:
        return data if CATALOGUE[data].on_disk else None
    folder = CATALOGUE["ml-100k"].folder.parent / data
    return str(folder) if folder.is_dir() else None


def rows_of(data: str) -> Iterator[Row]:
    for model in _LINK_PREDICTORS if data in LINK else _RECOMMENDERS:
        own = f"{model.lower()}/{data}"
        variants = [f"{own}-complex", own, f"{own}-paper", f"{own}-light"]
        recipes: list[str | None] = [name for name in variants if name in all_recipes()] or [None]
        yield Row(data, model, recipes[0])
        for ablation, settings in _ABLATIONS.get(model, {}).items():
            yield Row(data, model, recipes[0], ablation, settings)
        yield from (Row(data, model, recipe) for recipe in recipes[1:])
        if model == "KBGAT":  # Its recipes are tuned for each graph, so show what a new graph would get.
            yield Row(data, model)
