"""The models as their papers write them, with a vector for each edge. They read the weights of kgzoo's modules."""

import torch
from torch import Tensor
from torch.nn import functional as F
from torch_geometric.utils import softmax

from kgzoo.models import KGAT
from kgzoo.nn import KBGATConv, KBGATEncoder
from kgzoo.training.ranking import TrainingRows

SLOPE = 0.2


class PlainKGAT:
    """A COO matrix, whole layers, attention for each edge and a W_r for each sampled triple."""

    def __init__(self, model: KGAT) -> None:
        self.model, edges = model, model.graph.collaborative()
        self.heads, self.tails, self.relations = edges.adjacency.targets, edges.adjacency.sources, edges.edge_type
        self.embedding, self.transr = model.network.inputs.weight, model.network.transr
        self.of_relation = [(self.relations == r).nonzero().flatten() for r in range(edges.num_relations)]

    @torch.no_grad()
    def refresh_attention(self) -> Tensor:
        logits = self.embedding.new_empty(len(self.heads))
        for edges, weight, translation in zip(
            self.of_relation, self.transr.projection, self.transr.relation, strict=True
        ):
            head, tail = self.embedding[self.heads[edges]] @ weight.T, self.embedding[self.tails[edges]] @ weight.T
            logits[edges] = (tail * torch.tanh(head + translation)).sum(1)
        # A column for each edge, so that parallel edges keep their own logits.
        by_edge = torch.stack([self.heads, torch.arange(len(logits), device=logits.device)])
        alpha = torch.sparse.softmax(torch.sparse_coo_tensor(by_edge, logits, check_invariants=False), 1).values()
        size = (len(self.embedding),) * 2
        ends = torch.stack([self.heads, self.tails])
        self.matrix = torch.sparse_coo_tensor(ends, alpha, size, check_invariants=False).coalesce()
        return alpha

    def loss(self, rows: Tensor) -> dict[str, Tensor]:
        model, x = self.model, self.embedding
        users, items = model.graph.interactions[rows].T
        negatives = model.graph.once(TrainingRows).negatives(users)[0]
        layers = [x]
        for conv in model.network.convs:
            n = torch.sparse.mm(self.matrix, x)
            x = F.leaky_relu(conv.lin(x + n), SLOPE) + F.leaky_relu(conv.lin_product(x * n), SLOPE)
            x = F.dropout(x, conv.dropout, model.training)
            layers.append(F.normalize(x))
        final = torch.cat(layers, 1)
        user, item, negative = (
            final[users],
            final[items + model.graph.num_users],
            final[negatives + model.graph.num_users],
        )
        penalty = sum(part.square().sum(1).mean() / 2 for part in (user, item, negative))
        return {"ranking": F.softplus((user * (negative - item)).sum(1)).mean(), "l2": model.settings.l2 * penalty}

    def transr_loss(self) -> dict[str, Tensor]:
        size, device = (self.model.transr_batch_size,), self.model.device
        picked, false_tails = (torch.randint(len(of), size, device=device) for of in (self.heads, self.embedding))
        relations = self.relations[picked]
        weights = self.transr.projection[relations]
        head, tail, false_tail = (
            torch.bmm(weights, self.embedding[nodes][:, :, None])[:, :, 0]
            for nodes in (self.heads[picked], self.tails[picked], false_tails)
        )
        moved = head + self.transr.relation[relations]
        return {"transr": F.softplus((moved - tail).square().sum(1) - (moved - false_tail).square().sum(1)).mean()}


def kbgat_conv(conv: KBGATConv, x: Tensor, relations: Tensor, edges: Tensor, types: Tensor) -> Tensor:
    """[h_i ‖ h_j ‖ g_k] and c are made once for each edge. The layer's own readable path makes them twice."""
    joined = torch.cat([x.index_select(0, edges[1]), x.index_select(0, edges[0]), relations.index_select(0, types)], 1)
    c = joined @ torch.cat([conv.target_weight, conv.source_weight, conv.relation_weight], 1).T
    c = c.view(len(c), conv.heads, -1)
    alpha = softmax(F.leaky_relu((c * conv.att).sum(2), SLOPE), edges[1], num_nodes=len(x))
    total = c.new_zeros(len(x), *c.shape[1:]).index_add(0, edges[1], alpha[:, :, None] * c)
    return F.elu(total.flatten(1) if conv.concat else total.mean(1))


def kbgat_encoder(encoder: KBGATEncoder, entities: Tensor, relations: Tensor, edges: Tensor, types: Tensor) -> Tensor:
    x = entities = F.normalize(entities)
    for conv, table in zip(encoder.convs, (relations, relations @ encoder.relation_weight.T), strict=True):
        x = kbgat_conv(conv, x, table, edges, types)
    return F.normalize(entities @ encoder.entity_weight.T + x)
