"""All that RecBole 1.2.1 needs in order to run without DGL and Ray, on a current torch and NumPy."""

import os
import sys
from types import SimpleNamespace

import numpy as np
import scipy.sparse
import torch
from recbole.config import Config
from recbole.data.dataset import KnowledgeBasedDataset
from recbole.model.knowledge_aware_recommender.kgat import KGAT


def first_adjacency(model: KGAT) -> torch.Tensor:
    """The sum over relations of each one's row-normalised adjacency, which attention replaces after an epoch."""
    heads, tails, relations = (part.numpy() for part in (model.all_hs, model.all_ts, model.all_rs))
    _, group, sizes = np.unique(heads * model.n_relations + relations, return_inverse=True, return_counts=True)
    matrix = scipy.sparse.csr_matrix((1 / sizes[group], (heads, tails)), tuple(model.matrix_size)).tocoo()
    return torch.sparse_coo_tensor(np.stack([matrix.row, matrix.col]), matrix.data, model.matrix_size).float()


def apply_patches() -> None:
    # Its own list of NumPy's old names uses some that NumPy 2 has dropped.
    Config.compatibility_settings = lambda _: vars(np).update(float=float, int=int)
    KGAT.init_graph = first_adjacency
    KnowledgeBasedDataset._create_ckg_graph = lambda *_: None  # The DGL graph, which only init_graph reads.
    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # Its checkpoints hold pickled settings.
    sys.modules["ray"] = SimpleNamespace(tune=None)  # quick_start imports it, and uses it only for tuning.
