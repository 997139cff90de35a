"""Layers and triple scorers: tensors in, tensors out. Importing them loads neither Lightning nor wandb."""

from typing import TYPE_CHECKING

from kgzoo.importing import lazy_attributes

if TYPE_CHECKING:
    from kgzoo.nn.complex import ComplExScorer as ComplExScorer
    from kgzoo.nn.convkb import ConvKB as ConvKB, TransEScorer as TransEScorer
    from kgzoo.nn.dot_product_scorer import DotProductScorer as DotProductScorer
    from kgzoo.nn.frontier import Budget as Budget, Frontier as Frontier, Hop as Hop
    from kgzoo.nn.graph import PreparedGraph as PreparedGraph
    from kgzoo.nn.kbgat_conv import KBGATConv as KBGATConv
    from kgzoo.nn.kbgat_encoder import KBGATEncoder as KBGATEncoder
    from kgzoo.nn.kgat_conv import KGATConv as KGATConv
    from kgzoo.nn.kgcn_conv import KGCNConv as KGCNConv
    from kgzoo.nn.path_conv import PathConv as PathConv
    from kgzoo.nn.relation_summary import RelationSummary as RelationSummary
    from kgzoo.nn.transr import TransR as TransR
    from kgzoo.nn.triple_scorer import Part as Part, TripleScorer as TripleScorer

# Imported on first use, so that a model without a MessagePassing layer loads no PyG.
_HOMES = {
    "Budget": "frontier",
    "ComplExScorer": "complex",
    "ConvKB": "convkb",
    "DotProductScorer": "dot_product_scorer",
    "Frontier": "frontier",
    "Hop": "frontier",
    "KBGATConv": "kbgat_conv",
    "KBGATEncoder": "kbgat_encoder",
    "KGATConv": "kgat_conv",
    "KGCNConv": "kgcn_conv",
    "Part": "triple_scorer",
    "PathConv": "path_conv",
    "PreparedGraph": "graph",
    "RelationSummary": "relation_summary",
    "TransEScorer": "convkb",
    "TransR": "transr",
    "TripleScorer": "triple_scorer",
}
__all__ = list(_HOMES)
__getattr__ = lazy_attributes(__name__, _HOMES)
__dir__ = __all__.copy
