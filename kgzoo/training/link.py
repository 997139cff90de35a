"""The batches and losses of link predictors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from kgzoo.checks import require_choice, require_not_negative, require_positive, require_share
from kgzoo.errors import KgzooError
from kgzoo.evaluation.base import ALONE, Processes
from kgzoo.nn.networks import Graph, TripleVectors
from kgzoo.nn.networks.graphs import with_inverses
from kgzoo.nn.sampling import NegativeSampler
from kgzoo.nn.triple_scorer import Part
from kgzoo.ops import Adjacency
from kgzoo.training.stage import Losses, Network, shuffled

Loss = Literal["softmax", "margin", "soft-margin"]
_MOST_WALKS = 32


@dataclass(frozen=True)
class LinkSettings:
    """How a link predictor is trained.

    Args:
        loss: `softmax` over the entities, or against uniform negatives `margin`, a hinge, or `soft-margin`, a logistic
            loss. The last two never draw a training triple as a negative.
        epochs: The most epochs to train.
        lr: Adam's learning rate.
        beta2: Adam's β₂. Runs are a few hundred steps long, so the usual 0.999 would never forget the first ones.
        lr_decay: Lower the rate along half a cosine.
        batch_size: Queries a step, over all processes. A triple makes two. By default it follows the size of the data.
        weight_decay: AdamW's decoupled weight decay of the entity embeddings. Where they are normalised, it keeps
            their growth from lowering the effective learning rate.
        relation_lr: The learning rate of the relation embeddings, as a multiple of `lr`.
        inverse_relations: Give each relation an inverse with a vector of its own, and predict a head as its tail.
        relation_loss: Weight of the softmax over relations, which trains (head, ?, tail).
        predict_inverses: That softmax also covers the inverse triples and the inverse relations.
        n3: Weight of the penalty Σ |h|³ + |g|³ + |t|³ on each training triple.
        negatives: Negatives for each head and each tail. The softmax draws them from the model's own distribution over
            the pool, with importance weights. A score that is a dot product uses the whole pool instead.
        pool: Each query's softmax covers all entities up to this many, and else a new sample of this many each step.
        walks: Random walks from each end of a query. What they reach is likely to score high, so the softmax takes it
            as hard negatives and does not leave it to the pool.
        members: Split the width into this many equal pieces and give each a loss of its own. The score is their mean,
            so the model is an ensemble, and overfits less than one piece of the whole width. By default ConvKB's and
            TransE's pieces are 64 wide if the width allows it, and other scorers have one piece.
        margin: The hinge's margin.
        patience: Validations without a gain that stop training.
        check_every: Epochs between validations. By default a fifth of `epochs`.
    """

    loss: Loss = "softmax"
    epochs: int = 30
    lr: float = 0.03
    lr_decay: bool = True
    batch_size: int | None = None
    weight_decay: float = 0.3
    relation_lr: float = 0.3
    inverse_relations: bool = True
    relation_loss: float = 0.25
    negatives: int = 6
    pool: int = 4096
    members: int | None = None
    margin: float = 1.0
    patience: int = 5
    check_every: int | None = None
    n3: float = 0.0
    predict_inverses: bool = False
    walks: int = 0
    beta2: float = 0.99

    def __post_init__(self) -> None:
        require_choice(Loss, loss=self.loss)
        require_positive(epochs=self.epochs, lr=self.lr, batch_size=self.batch_size, negatives=self.negatives)
        require_positive(pool=self.pool, margin=self.margin, members=self.members)
        require_positive(patience=self.patience, check_every=self.check_every)
        require_not_negative(relation_loss=self.relation_loss, relation_lr=self.relation_lr)
        require_not_negative(weight_decay=self.weight_decay, n3=self.n3)
        require_share(beta2=self.beta2)
        if not 0 <= self.walks <= _MOST_WALKS:
            raise KgzooError(f"walks must be from 0 to {_MOST_WALKS}, not {self.walks}.")

    @property
    def betas(self) -> tuple[float, float]:
        return 0.9, self.beta2


class _Batch(NamedTuple):
    """Training queries. Entities are positions in `entities`, or if that is `None`, in the whole table."""

    rows: Tensor
    anchors: Tensor
    relations: Tensor
    answers: Tensor
    negatives: Tensor
    """[rows, k]: the softmax's hard negatives, or else uniform ones."""
    are_false: Tensor | None
    """Whether each uniform negative is one."""
    entities: Tensor | None = None

    def narrowed(self, *others: Tensor) -> _Batch:
        """The same queries over a table of just their own entities and `others`."""
        own = torch.cat([self.anchors, self.answers, self.negatives.flatten()])
        entities, positions = torch.cat([own, *others]).unique(return_inverse=True)
        anchors, answers, negatives = positions[: len(own)].tensor_split([len(self.rows), 2 * len(self.rows)])
        negatives = negatives.view_as(self.negatives)
        return self._replace(anchors=anchors, answers=answers, negatives=negatives, entities=entities)


@dataclass(frozen=True)
class LinkRanking:
    """Trains a network that answers with `TripleVectors`. A row is a query: a triple, or after those its inverse.

    Attributes:
        largest_batch: Limits the default batch size.
        samples_entities: Ask the network only for a batch's own entities and `pool` random ones.
    """

    settings: LinkSettings
    largest_batch: int = 2**13
    samples_entities: bool = False

    def batches(self, graph: Graph, generator: torch.Generator) -> Sequence[Tensor]:
        """A triple's two queries mostly land in different steps, which doubles its updates."""
        count = 2 * len(graph.triples)
        return shuffled(count, self.settings.batch_size or min(max(64, count // 20), self.largest_batch), generator)

    def loss(self, network: Network, graph: Graph, rows: Tensor, processes: Processes = ALONE) -> Losses:
        """The mean loss of the members."""
        batch = self._batch(graph, rows[processes.rank % len(rows) :: processes.size])
        vectors = network(graph.hiding(batch.rows % len(graph.triples)), batch.entities)
        scorer, count = vectors.scorer, self.settings.members or vectors.scorer.usual_parts()
        if count == 1:
            return self._member_loss(graph, vectors, batch)
        members = map(
            TripleVectors, *(scorer.pieces(table, count) for table in vectors[:2]), scorer.parts(count), strict=True
        )
        losses = [self._member_loss(graph, member, batch) for member in members]
        return {name: torch.stack([parts[name] for parts in losses]).mean() for name in losses[0]}

    def _batch(self, graph: Graph, rows: Tensor) -> _Batch:
        settings = self.settings
        if not settings.inverse_relations:  # Tails first, so that `_entity_loss` can split the two sides.
            rows = rows.sort().values
        anchors, relations, answers = graph.once(_queries)[rows].unbind(1)
        if settings.loss == "softmax":
            batch = _Batch(rows, anchors, relations, answers, nearby(graph, rows, settings.walks), None)
            if self.samples_entities:
                return batch.narrowed(torch.randint(graph.num_entities, (settings.pool,), device=rows.device))
            return batch
        keys, sampler = graph.once(_sampler)
        negatives, are_false = sampler(keys[rows, None].expand(-1, settings.negatives).contiguous())
        batch = _Batch(rows, anchors, relations, answers, negatives, are_false)
        # Reading few rows spares passes over the whole table.
        return batch.narrowed() if len(rows) * (settings.negatives + 2) < graph.num_entities else batch

    def _member_loss(self, graph: Graph, vectors: TripleVectors, batch: _Batch) -> Losses:
        settings, scorer = self.settings, vectors.scorer
        trains_relations = bool(settings.relation_loss and graph.num_relations > 1)
        # One gather for all terms, since each gather's gradient is a whole table.
        both, has_few = torch.cat([batch.anchors, batch.answers]), len(vectors.entities) < 2 * len(batch.rows)
        with_answers = trains_relations or bool(settings.n3 and not has_few)
        ends = vectors.entities.index_select(0, both if with_answers else batch.anchors)
        anchor, answer = ends.chunk(2) if with_answers else (ends, ends)
        parts = {"entity": self._entity_loss(graph, vectors, anchor, batch)}
        if trains_relations:
            parts["relation"] = settings.relation_loss * self._relation_loss(graph, vectors, anchor, answer, batch)
        if settings.n3:
            middle = scorer.cubed_norm(vectors.relations).index_select(0, batch.relations % len(vectors.relations))
            outer = scorer.cubed_norm(vectors.entities).index_select(0, both) if has_few else scorer.cubed_norm(ends)
            parts["n3"] = settings.n3 * (2 * outer.mean() + middle.mean())
        return parts

    def _entity_loss(self, graph: Graph, vectors: TripleVectors, anchor: Tensor, batch: _Batch) -> Tensor:
        settings, scorer = self.settings, vectors.scorer
        relation = vectors.relations.index_select(0, batch.relations % len(vectors.relations))
        chosen = torch.cat([batch.answers[:, None], batch.negatives], 1)

        def of_part(part: Part, anchor: Tensor, relation: Tensor, chosen: Tensor) -> Tensor:
            first, second = (anchor, relation) if part == "tail" else (relation, anchor)
            query = part, first, second, vectors.entities
            if settings.loss == "softmax":
                return scorer.softmax_loss(*query, chosen[:, 0], settings.negatives, settings.pool, chosen[:, 1:])
            return scorer.score_chosen(*query, chosen)

        if settings.inverse_relations:
            found = of_part("tail", anchor, relation, chosen)
        else:
            tails = int((batch.rows < len(graph.triples)).sum())
            halves = (part.split([tails, len(chosen) - tails]) for part in (anchor, relation, chosen))
            found = torch.cat(list(map(of_part, ("tail", "head"), *halves, strict=True)))
        if batch.are_false is None:
            return found.mean()
        own, others = found.split([1, found.size(1) - 1], 1)
        if settings.loss == "margin":
            return ((others - own + settings.margin).relu() * batch.are_false).mean()
        return (softplus(-own).mean() + (softplus(others) * batch.are_false).mean()) / 2

    def _relation_loss(self, graph: Graph, vectors: TripleVectors, head: Tensor, tail: Tensor, batch: _Batch) -> Tensor:
        relations, candidates, share = batch.relations, vectors.relations, 1.0
        if not (self.settings.predict_inverses and self.settings.inverse_relations):
            forward = (relations < graph.num_relations).nonzero().flatten()
            head, tail, relations = (part.index_select(0, forward) for part in (head, tail, relations))
            candidates, share = candidates[: graph.num_relations], 0.5
        negatives = (self.settings.negatives + 1) // 2
        losses = vectors.scorer.softmax_loss("relation", head, tail, candidates, relations, negatives)
        return losses.sum() / (share * len(batch.rows))


def nearby(graph: Graph, rows: Tensor, walks: int) -> Tensor:
    """Each query's anchor, then what `walks` random walks of two steps reach from its anchor and from its answer."""
    queries = graph.once(_queries)[rows]
    found, ends = [queries[:, :1]], queries[:, ::2].repeat(1, walks)
    for _ in range(2 if walks else 0):
        neighbours = graph.once(_neighbours)
        ends = neighbours.sources[neighbours.edges_into(ends.flatten(), limit=1)[1]].view_as(ends)
        found.append(ends)
    return torch.cat(found, 1)


def _queries(graph: Graph) -> Tensor:
    """(anchor, relation, answer) rows."""
    return with_inverses(graph.triples, graph.num_relations)


def _sampler(graph: Graph) -> tuple[Tensor, NegativeSampler]:
    anchors, relations, answers = graph.once(_queries).T
    distinct, keys = (relations * graph.num_entities + anchors).unique(return_inverse=True)
    return keys, NegativeSampler(keys, answers, len(distinct), graph.num_entities)


def _neighbours(graph: Graph) -> Adjacency:
    anchors, _, answers = graph.once(_queries).T
    return Adjacency.sort(answers, anchors, graph.num_entities, graph.num_entities)[0]
