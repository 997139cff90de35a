"""kgzoo's layers and their edge-wise forms, on the same generated graphs and weights."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, cached_property, partial

import numpy as np
import torch
from torch import Tensor

from kgzoo import keep_freed_memory
from kgzoo.models import KGAT
from kgzoo.nn import KBGATConv, KBGATEncoder, KGATConv, KGCNConv, PreparedGraph

from .. import generated, settings
from ..floors import adam_traffic, floor
from ..measure import Figures, added_by, seconds
from ..rows import OURS
from ..worker import Job
from . import edge_wise
from .agreement import settle

_SMALL = 1 / 16
_BATCH, _WIDTH = 1024, 64
_FB15K_ENTITIES, _FB15K_RELATIONS, _FB15K_TRIPLES = 14_541, 237, 272_115
_amazon_sized = cache(generated.amazon_sized)


class Subject:
    def __init__(self, job: Job) -> None:
        self.job, self.ours = job, job.side == OURS
        self.scale = _SMALL if job.row.input == "small" else 1

    def step(self) -> Figures:
        form, count = self._kgat_form, len(self._kgat.graph.interactions)
        self._refresh_attention()
        rows = partial(torch.randint, count, (_BATCH,), device=self.job.device)
        return self._training("step", lambda: sum(form.loss(rows()).values()))

    def transr_step(self) -> Figures:
        figures = self._training("transr", lambda: self._kgat_form.transr_loss()["transr"])
        table = self._kgat.network.inputs.weight
        return figures | {"floor": floor(traffic=adam_traffic(table), device=self.job.device)}

    def attention(self) -> Figures:
        return self._measured("attention", lambda: [self._refresh_attention()], self._refresh_attention, in_fit=True)

    def _refresh_attention(self) -> Tensor:
        if isinstance(form := self._kgat_form, edge_wise.PlainKGAT):
            return form.refresh_attention()
        form.forget()
        form.on_train_epoch_start()
        return form.prepared_graph.attention[1].adjacency.weight

    def forward_backward(self) -> Figures:
        torch.manual_seed(0)
        layer, inputs, forward = self._kbgat() if self.job.row.model.startswith("KBGAT") else self._recommender_conv()

        def work() -> list[Tensor]:
            out = forward()
            direction = torch.linspace(-1, 2, out.size(1), device=out.device).expand_as(out).contiguous()
            return [
                out.detach(),
                torch.autograd.grad(out, [*inputs, *layer.parameters()], direction, allow_unused=True)[0],
            ]

        return self._measured("layer", work, work)

    def _recommender_conv(self) -> tuple[torch.nn.Module, list[Tensor], Callable[[], Tensor]]:
        """Over the knowledge graph alone, without inverses: the edge-wise form of all 6.4M edges needs over 20 GB."""
        data = _amazon_sized(self.scale)
        triples = torch.from_numpy(data.triples).to(self.job.device)
        graph = PreparedGraph(triples[:, [2, 0]].T, triples[:, 1], len(data.entities), len(data.relations))
        kind = KGATConv if self.job.row.model == "KGATConv" else KGCNConv
        conv, x = (
            kind(_WIDTH, _WIDTH, len(data.relations)).to(self.job.device),
            self._features(len(data.entities), _WIDTH),
        )
        user = {"user": self._features(1, _WIDTH)[0].detach()} if kind is KGCNConv else {}
        conv.fuse = self.ours
        return conv, [x], lambda: conv(x, graph, **user)

    def _kbgat(self) -> tuple[torch.nn.Module, list[Tensor], Callable[[], Tensor]]:
        """At the paper's widths."""
        random, nodes, count = (
            np.random.default_rng(0),
            round(_FB15K_ENTITIES * self.scale),
            round(_FB15K_TRIPLES * self.scale),
        )
        edges = torch.from_numpy(generated.skewed(random, nodes, 2 * count, 0.6)).view(2, -1).to(self.job.device)
        types = torch.from_numpy(generated.skewed(random, _FB15K_RELATIONS, count, 1.0)).to(self.job.device)
        graph, whole = PreparedGraph(edges, types, nodes), self.job.row.model == "KBGATEncoder"
        layer = (KBGATEncoder(100, 200, layers=2, heads=2) if whole else KBGATConv(100, 100, 100, heads=2)).to(
            self.job.device
        )
        x, relations = self._features(nodes, 100), self._features(_FB15K_RELATIONS, 100)

        def forward() -> Tensor:
            if not self.ours:
                return (edge_wise.kbgat_encoder if whole else edge_wise.kbgat_conv)(layer, x, relations, edges, types)
            return layer(x, relations, graph).entities if whole else layer(x, graph, relation_embeddings=relations)

        return layer, [x, relations], forward

    def _features(self, rows: int, width: int) -> Tensor:
        return (torch.randn(rows, width) * 0.3).to(self.job.device).requires_grad_()

    @cached_property
    def _kgat(self) -> KGAT:
        """The paper's model."""
        torch.manual_seed(0)
        model = KGAT(layers=(64, 32, 16), **settings.PLAIN_RECOMMENDER, **settings.PLAIN_KGAT)
        return model.attach(_amazon_sized(self.scale)).to(self.job.device)

    @cached_property
    def _kgat_form(self) -> KGAT | edge_wise.PlainKGAT:
        return self._kgat if self.ours else edge_wise.PlainKGAT(self._kgat)

    def _training(self, name: str, loss: Callable[[], Tensor]) -> Figures:
        model = self._kgat
        optimizer = torch.optim.Adam(model.parameters(), 0.0, fused=self.ours)  # The weights stay as on the other side.

        def without_dropout() -> list[Tensor]:
            torch.manual_seed(1)
            model.eval()
            value = loss()
            model.train()
            return [value.detach(), *torch.autograd.grad(value, model.network.inputs.weight)]

        def step() -> None:
            loss().backward()
            optimizer.step()
            optimizer.zero_grad()

        return self._measured(name, without_dropout, step, in_fit=True)

    def _measured(
        self, name: str, values: Callable[[], list[Tensor]], work: Callable[[], object], in_fit: bool = False
    ) -> Figures:
        """`in_fit` gives the allocator the setting of `kgzoo fit`."""
        settle(self.job, name, values())
        with keep_freed_memory() if in_fit and self.ours else nullcontext():
            return added_by(lambda: seconds(work, self.job.budget, warm_up=self.ours))
