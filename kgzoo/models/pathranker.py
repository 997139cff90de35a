"""The default for interactions: attention over the paths from each user. It serves new users and new items."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

import torch
from torch import Tensor

from kgzoo.checks import require_choice, require_memory, require_not_negative, require_positive
from kgzoo.data.dataset import InteractionData
from kgzoo.errors import KgzooError
from kgzoo.models.kgat import KGAT
from kgzoo.nn.ranker.graph import PATH_KINDS, PathKind
from kgzoo.nn.ranker.histories import EventGraph
from kgzoo.nn.ranker.network import RankerNetwork
from kgzoo.nn.ranker.queries import Users
from kgzoo.predictors.ranker import PathItemPredictor
from kgzoo.training.event_graphs import event_graph
from kgzoo.training.fold_graphs import FoldGraphs, ItemVectors
from kgzoo.training.folds import Fold, Hiding, folds, usual_hiding
from kgzoo.training.path_ranking import FoldRanking, RankerSettings
from kgzoo.training.recommenders import Recommender
from kgzoo.training.search_space import Range, SearchSpace
from kgzoo.training.stage import Network, Stage
from kgzoo.training.vector_stages import VectorStages

_NEW_ITEM_BIASES = (2.0, 1.0, 0.0, -1.0, -2.0)
_MOST_FOR_NEW_ITEMS = 0.01
_TASTE_WEIGHTS, _USUAL_TASTE_WEIGHT = (0.0, 2.0, 4.0), 1.0
_PUBLISHED = KGAT()
_ASKED = {"calendar": "each period's rows", "time": "each user's latest rows", "random": "random rows"}
_CALIBRATING_USERS = 512
_BYTES_A_ROW, _BYTES_AN_ITEM = 400, 6000
# The time of the vectors, and of the search for their neighbours, grows with the squares of these.
_VECTOR_EPOCHS, _MOST_ROWS_WITH_VECTORS, _MOST_ITEMS_WITH_VECTORS = 20, 4_000_000, 150_000


class PathRanker(Recommender):
    """Cheap walks and KGAT's vectors propose candidates, and attention over the paths to each one ranks them.

    Args:
        graph: With `interactions`, it reads no triple, word or attribute of a user.
        paths: The kinds of path. By default all that the data has.
        candidates: Items that are proposed for each user.
        width: Width of the network that turns the paths into a score.
        vector_epochs: Epochs of KGAT, which trains first. By default 20, and none on very large data.
        hiding: Which training rows it learns to predict from the others: the next period of the `calendar`, each
            user's latest in `time`, or some at `random`. By default as the validation rows were held out.
        period: What recent means, in days. By default the time that the latest eighth of
            the rows took.
        marks: What it reads of each row. By default all that varies.
        new_item_bias: Added to the score of an item that nobody has chosen. By default the highest that costs
            validation little.
    """

    reads_log = updates_without_training = True

    search_space: ClassVar[SearchSpace] = {
        "lr": Range(0.003, 0.02),
        "weight_decay": Range(0.05, 2.0),
        "candidates": (128, 192, 256, 384),
        "width": (16, 32, 64),
        "vector_epochs": (0, 10, 20, 30),
    }

    def __init__(
        self,
        graph: Literal["collaborative", "interactions"] = "collaborative",
        paths: Sequence[PathKind] | None = None,
        candidates: int = 192,
        width: int = 32,
        vector_epochs: int | None = None,
        hiding: Hiding | None = None,
        period: float | None = None,
        marks: Sequence[str] | None = None,
        new_item_bias: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(RankerSettings(**kwargs))
        require_choice(Literal["collaborative", "interactions"], graph=graph)
        require_choice(Hiding, hiding=hiding or "random")
        for kind in paths or ():
            require_choice(PathKind, paths=kind)
        require_positive(candidates=candidates, width=width, period=period)
        if width < 2:
            raise KgzooError(f"width must be at least 2, not {width}.")
        require_not_negative(vector_epochs=vector_epochs)
        self.min_triples = None if graph == "interactions" else 2
        self.paths, self.hiding, self.period, self.marks = paths, hiding, period, marks
        self.candidates, self.width, self.vector_epochs = candidates, width, vector_epochs
        self.new_item_bias = new_item_bias

    def check_memory(self, data: InteractionData) -> None:
        rows, items = len(data.splits.train), len(data.items)
        job = f"PathRanker on {rows:,} interactions with {items:,} items"
        require_memory(_BYTES_A_ROW * rows + _BYTES_AN_ITEM * items, job, "Use the latest rows only, or RP3beta.")

    def graph_of(self, data: InteractionData) -> EventGraph:
        events = data.training_events
        hiding = self.hiding or usual_hiding(data, events)
        period = self.period or (None if events.times is None else events.period)
        marks = ["positive", *(name for name in self.marks or events.marks if name != "positive")]
        self._sizes: dict[str, Any] = {"hiding": hiding, "period": period, "marks": marks}
        is_small = len(data.splits.train) <= _MOST_ROWS_WITH_VECTORS and len(data.items) <= _MOST_ITEMS_WITH_VECTORS
        usual = _VECTOR_EPOCHS if is_small or "vectors" in (self.paths or ()) else 0
        self._sizes["vector_epochs"] = usual if self.vector_epochs is None else self.vector_epochs
        graph = event_graph(super().graph_of(data.impersonal()), data, events, period, marks)
        graph = replace(graph, follows_calendar=hiding == "calendar")
        if self.min_triples is not None and data.item_words is not None:
            graph = replace(graph, words=torch.tensor(data.item_words))
        if self.min_triples is not None and data.user_facts is not None:
            graph = replace(graph, user_facts=torch.tensor(data.user_facts))
            graph.num_user_relations, graph.num_user_values = (
                len(data.user_relations or ()),
                len(data.user_values or ()),
            )
        return graph

    def build(self, graph: EventGraph) -> None:
        has = {
            "next": graph.is_dated,
            "vectors": self._sizes["vector_epochs"] > 0,
            "attributes": len(graph.triples) + len(graph.words) > 0,
            "own": graph.repeats or not graph.marks[:, 0].all(),
            "user": len(graph.user_facts) > 0,
        }
        kinds = [kind for kind in PATH_KINDS if (has.get(kind, True) if self.paths is None else kind in self.paths)]
        self.network = RankerNetwork(graph, kinds, graph.marks.size(1), graph.is_dated, self.width, self.candidates)
        self.kgat: Any = _PUBLISHED.new_network(graph) if "vectors" in kinds else None
        self.vectors = ItemVectors(graph.num_items, sum(_PUBLISHED.widths) if self.kgat else 1)
        self._graphs: FoldGraphs | None = None
        self._adopted: tuple[float, float] | None = None

    def stages(self) -> list[Stage]:
        objective = FoldRanking(self.settings, self.network, self._folds, self.processes)
        paths = replace(Stage.of(objective, self.settings), name="paths", start=self._start_paths)
        paths = replace(paths, prepare=self._ranker_graphs)
        return [paths] if self.kgat is None else [*self._vector_stages.stages(self._sizes["vector_epochs"]), paths]

    def early_network(self) -> Any:
        return self.kgat

    def parameter_groups(self) -> list[dict[str, Any]]:
        groups: list[dict[str, Any]] = self.network.parameter_groups()
        if self.kgat is None:
            return groups
        groups.append({"params": [self.kgat.inputs.weight], "betas": _PUBLISHED.settings.betas})
        return self.with_other_parameters(groups, lr_scale=_PUBLISHED.layer_lr)

    def make_predictor(self, network: Network, graph: Any) -> PathItemPredictor:
        graphs = graph if isinstance(graph, FoldGraphs) else self._ranker_graphs(self.graph)
        return PathItemPredictor(self.snapshot(self.network), graphs.whole)

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        if self.stage.network is None:
            self._ranker_graphs(self.graph).share(self.processes)

    def finish_training(self) -> None:
        if self._graphs is not None:
            self._graphs.forget_folds()
        network, validates = self.network, len(self.data.splits.valid) > 0
        weight, bias = self._adopted or (None, self.new_item_bias)
        if weight is None and validates and self.kgat is not None:
            weight = self._first_good(network.taste_weight, _TASTE_WEIGHTS, 0.0)
        elif weight is None and self.kgat is not None and self._sizes["hiding"] == "random":
            weight = _USUAL_TASTE_WEIGHT
        network.taste_weight.fill_(weight or 0)
        # Only being shown can tell how good a new item is, so those may cost a little.
        if bias is None and validates and (share := float((self.data.popularity == 0).mean())):
            bias = self._first_good(network.new_item_bias, _NEW_ITEM_BIASES, min(share / 10, _MOST_FOR_NEW_ITEMS))
        network.new_item_bias.fill_(bias or 0)
        self.forget()

    def _first_good(self, setting: Tensor, values: Sequence[float], affordable: float) -> float:
        """The first value that loses no more than this share of the best validation figure. That has one peak."""
        figures: list[float] = []
        for value in values:
            setting.fill_(value)
            self.forget()
            figures.append(self.evaluator.monitored(super(Recommender, self).predictor, self.processes))
            if len(figures) > 1 and figures[-1] <= figures[-2]:
                break
        return next(value for value, figure in zip(values, figures) if figure >= (1 - affordable) * max(figures))  # noqa: B905

    def adopt_choices(self, held_out: Self) -> None:
        self._adopted = float(held_out.network.taste_weight), float(held_out.network.new_item_bias)

    def describe_choices(self) -> list[str]:
        notes = [f"PathRanker learned to predict {_ASKED[self._sizes['hiding']]} from the other training rows."]
        if not self.data.popularity.all():
            notes.append(f"An item that nobody has chosen gets {float(self.network.new_item_bias):+g} on its score.")
        return notes

    def sized_settings(self) -> dict[str, Any]:
        return self._sizes | {"paths": list(self.network.paths)}

    def free_graphs(self) -> None:
        super().free_graphs()
        self._graphs = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_graphs": None}

    def _folds(self, graph: EventGraph) -> list[Fold]:
        return graph.once(folds, self._sizes["hiding"])

    @property
    def _vector_stages(self) -> VectorStages:
        return VectorStages(self, _PUBLISHED, self._sizes["hiding"])

    def _ranker_graphs(self, graph: EventGraph) -> FoldGraphs:
        if self._graphs is None or not self._graphs.fits(graph, self.vectors):
            self._graphs = FoldGraphs(graph, self._sizes["hiding"], self.network.paths, self.vectors)
        return self._graphs

    def _start_paths(self) -> None:
        if self.kgat is not None:
            self._vector_stages.keep_vectors()
        self.network.taste_weight.zero_()
        self.network.new_item_bias.zero_()
        self.forget()
        self._ranker_graphs(self.graph).share(self.processes)
        graph, users = self._ranker_graphs(self.graph).fold(0), self._folds(self.graph)[0].users
        users = users[:: 1 + len(users) // _CALIBRATING_USERS]
        with torch.autocast(self.device.type, enabled=False):
            self.network.calibrate(graph, Users.of(graph, users, self.network.is_dated))
