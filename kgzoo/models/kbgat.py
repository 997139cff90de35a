"""Attention over an entity's triples, with a ConvKB decoder."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np
import torch

from kgzoo.checks import require_choice, require_not_negative, require_positive, require_share
from kgzoo.errors import KgzooError
from kgzoo.nn import ComplExScorer, ConvKB, KBGATEncoder, TransEScorer, TripleScorer
from kgzoo.nn.networks import Graph
from kgzoo.nn.networks.embeddings import EmbeddingNetwork
from kgzoo.nn.networks.kbgat import KBGATNetwork
from kgzoo.training.link import LinkRanking
from kgzoo.training.link_predictor import LinkPredictor
from kgzoo.training.model import attention_arrays
from kgzoo.training.search_space import Range, SearchSpace
from kgzoo.training.stage import Stage

Decoder = Literal["convkb", "complex", "transe"]
_TRANSE_LR = 0.01
_DENSE = 30
# A step passes over the graph whatever its batch, so an epoch should have few steps at any size.
_LARGEST_BATCH = 2**17


class KBGAT(LinkPredictor):
    """Nathani et al., "Learning Attention-based Embeddings for Relation Prediction in Knowledge Graphs" (ACL 2019).

    By default the encoder and the decoder train together. `transe_epochs` and `encoder_epochs` add the paper's stages.

    Args:
        width: Width of the encoder's layers and of the vectors that the decoder scores.
        embedding_width: Width of the embeddings that the encoder reads. By default `width`.
        layers: Attention layers. With 0 there is no encoder, and the decoder scores the embeddings themselves.
        heads: Attention heads in each layer.
        attention: With false, all of an entity's edges weigh the same.
        two_hop: The most two-hop edges into each entity.
        encoder_dropout: Dropout of the attention weights, and of the features between layers.
        smoothing: The encoder starts as an entity plus this multiple of its neighbours' mean, or with null at random.
        hide_batch: Keep a batch's own edges from the encoder, with their inverses and the two-hop edges through them.
        neighbours: For graphs too large to encode whole. A step then encodes only its own entities and `pool` random
            ones, each from at most this many random edges.
        decoder: The triple scorer.
        filters: ConvKB's filters.
        reflected: The share of ConvKB's coordinates that start as |h − g + t| and not as |h + g − t|. With null, its
            filters start at random.
        tolerance: What those distances forgive in each coordinate, as a multiple of a coordinate's typical size.
        sharpness: The decoder sees vectors of length sharpness / √width, so this is an inverse temperature that means
            the same at any width. Lower values regularise. With null the length is 1.
        normalise: With false, entity vectors have no fixed length and `sharpness` plays no part. Use `n3` with it.
        encoder_lr: The encoder's learning rate, as a multiple of `lr`.
        decoder_lr: ConvKB's learning rate, as a multiple of `lr`. By default 1 on a graph with at least 30 triples an
            entity, and 0.005 on a sparser one, where free filters soon sharpen and memorise.
        warm_start_epochs: Epochs of a first stage that leaves out the attention layers, and so takes cheaper steps.
        warm_start_lr: The learning rate of that stage.
        warm_start_batch_size: Its queries a step.
        transe_epochs: Epochs of a first stage, which trains the embeddings as TransE with the hinge loss.
        encoder_epochs: Steps of a stage that trains the encoder alone, with the hinge loss on all triples at once. The
            last stage then trains the decoder on the encoder's output, which it tunes further as a table.
    """

    search_space: ClassVar[SearchSpace] = LinkPredictor.search_space | {
        "width": (128, 192, 256),
        "sharpness": Range(8.0, 28.0),
        "encoder_lr": Range(0.003, 0.3),
        "dropout": (0.0, 0.1, 0.2),
    }

    def __init__(
        self,
        width: int = 192,
        embedding_width: int | None = None,
        layers: int = 1,
        heads: int = 1,
        two_hop: int = 0,
        encoder_dropout: float = 0.0,
        smoothing: float | None = 0.25,
        hide_batch: bool = False,
        neighbours: int | None = None,
        decoder: Decoder = "convkb",
        filters: int = 8,
        reflected: float | None = 0.34,
        tolerance: float = 0.3,
        sharpness: float | None = 14.0,
        encoder_lr: float = 0.03,
        decoder_lr: float | None = None,
        warm_start_epochs: int = 0,
        warm_start_lr: float = 0.02,
        warm_start_batch_size: int = 8192,
        transe_epochs: int = 0,
        encoder_epochs: int = 0,
        attention: bool = True,
        normalise: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(width, **kwargs)
        require_choice(Decoder, decoder=decoder)
        require_positive(embedding_width=embedding_width, sharpness=sharpness, neighbours=neighbours)
        require_positive(warm_start_batch_size=warm_start_batch_size)
        require_share(encoder_dropout=encoder_dropout)
        require_not_negative(layers=layers, two_hop=two_hop, transe_epochs=transe_epochs, encoder_epochs=encoder_epochs)
        require_not_negative(encoder_lr=encoder_lr, decoder_lr=decoder_lr, tolerance=tolerance)
        require_not_negative(warm_start_epochs=warm_start_epochs, warm_start_lr=warm_start_lr)
        if (warm_start_epochs or not layers) and embedding_width not in (None, width):
            raise KgzooError("With a warm start or without layers, embedding_width must equal width.")
        if not layers and (neighbours or encoder_epochs):
            raise KgzooError("neighbours and encoder_epochs need an encoder, so layers must be at least 1.")
        if neighbours and (self.settings.loss != "softmax" or encoder_epochs):
            raise KgzooError("neighbours needs the softmax loss, with the encoder and the decoder trained together.")
        self.embedding_width, self.learns_attention = embedding_width or width, attention
        self.two_hop, self.hide_batch, self.neighbours = two_hop, hide_batch, neighbours
        self.transe_epochs, self.encoder_epochs = transe_epochs, encoder_epochs
        self.warm_start = warm_start_epochs, warm_start_lr, warm_start_batch_size
        self.encoder_lr, self.decoder_lr = encoder_lr, decoder_lr
        self.length = None if not normalise else 1.0 if sharpness is None else sharpness / width**0.5
        sizes = self.embedding_width, width, layers, heads
        # Made here, so that a slip in its sizes is named before the data is read.
        encoder = KBGATEncoder(*sizes, encoder_dropout, smoothing, normalise) if layers else None
        self.new_encoder = partial(_reset, encoder) if encoder else None
        self.decoder, self.filters, self.reflected, self.tolerance = decoder, filters, reflected, tolerance

    def make_scorer(self) -> TripleScorer:
        if self.decoder != "convkb":
            return (ComplExScorer if self.decoder == "complex" else TransEScorer)(self.width, self.dropout)
        tolerance = self.tolerance * (self.length or 1) / self.width**0.5
        return ConvKB(self.width, self.filters, self.dropout, self.reflected, tolerance)

    def build(self, graph: Graph) -> None:
        encoder, scorer = self.new_encoder() if self.new_encoder else None, self.new_scorer()
        tables = self.new_tables(graph, self.embedding_width)
        self.distance = TransEScorer(self.embedding_width)
        if encoder is None:
            self.network = EmbeddingNetwork(*tables, scorer, self.length)
            return
        for conv in () if self.learns_attention else encoder.convs:
            conv.get_parameter("att").requires_grad_(False).zero_()
        if self.encoder_epochs:  # The encoder trains alone under TransE's score, and the decoder then tunes its output.
            self.encoding = KBGATNetwork(*tables, TransEScorer(self.width), None, encoder, self.two_hop)
            self.network = EmbeddingNetwork(*self.new_tables(graph, self.width), scorer)
        else:
            self.network = KBGATNetwork(
                *tables, scorer, self.length, encoder, self.two_hop, self.hide_batch, self.neighbours
            )

    @property
    def first_network(self) -> Any:
        """The network that has the embeddings, and the encoder if there is one."""
        return self.encoding if self.encoder_epochs else self.network

    def stages(self) -> list[Stage]:
        (usual,), settings, first = super().stages(), self.settings, self.first_network
        plain = partial(EmbeddingNetwork, first.entity_embeddings, first.relation_embeddings)
        epochs, lr, batch_size = self.warm_start
        objective = LinkRanking(replace(settings, batch_size=batch_size))
        network = plain(self.network.scorer, self.length)
        warm_start = replace(usual, objective=objective, network=network, epochs=epochs, lr=lr, check_every=epochs)

        hinge = replace(settings, loss="margin", negatives=1, members=1, relation_loss=0.0, n3=0.0)
        objective, network = LinkRanking(hinge, _LARGEST_BATCH), plain(self.distance, 1.0)
        transe = Stage("transe", objective, self.transe_epochs, _TRANSE_LR, 0.0, True, check_every=0, network=network)

        objective = LinkRanking(replace(hinge, batch_size=2 * len(self.graph.triples)))
        encoder = replace(usual, objective=objective, network=first, epochs=self.encoder_epochs, check_every=0)

        last = replace(usual, objective=LinkRanking(settings, _LARGEST_BATCH, samples_entities=bool(self.neighbours)))
        if self.encoder_epochs:
            last = replace(last, name="decoder", start=self._hand_over)
        return [replace(warm_start, name="warm start"), transe, replace(encoder, name="encoder"), last]

    @torch.no_grad()
    def _hand_over(self) -> None:
        entities, relations, _ = self.keep("encoded", lambda: self.encoding(self.graph))
        self.network.entity_embeddings.weight.copy_(entities * (self.length or 1))
        self.network.relation_embeddings.weight.copy_(relations * (self.length or 1))
        self.forget()

    def parameter_groups(self) -> list[dict[str, Any]]:
        first, last, decoder_lr = self.first_network, self.network, self.decoder_lr
        if decoder_lr is None:
            decoder_lr = 1.0 if len(self.graph.triples) >= _DENSE * self.graph.num_entities else 0.005
        groups: list[dict[str, Any]] = [
            *self.embedding_groups(first),
            {"params": [] if first is last else [last.entity_embeddings.weight, last.relation_embeddings.weight]},
            {"params": list(first.encoder.parameters()) if self.new_encoder else [], "lr_scale": self.encoder_lr},
        ]
        return self.with_other_parameters(groups, lr_scale=decoder_lr, decay_scale=0.0)

    def attention(self) -> dict[str, np.ndarray] | None:
        if self.new_encoder is None:
            return None
        edges = self.keep("attention", lambda: self.first_network.attention(self.graph))
        return attention_arrays(edges, len(self.first_network.encoder.convs))


def _reset(encoder: KBGATEncoder) -> KBGATEncoder:
    encoder.reset_parameters()
    return encoder
