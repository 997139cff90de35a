import pytest
import torch
from torch.nn.functional import embedding
from torch.testing import assert_close

from kgzoo.ops.adam import TableAdamW
from kgzoo.ops.cpu import adam
from kgzoo.training.model import Model
from tests.kernels import kernel_or_torch
from tests.ops.support import assert_same_on_two_threads


@pytest.mark.parametrize("weight_decay", [0.0, 0.3])
def test_sparse_gradients_move_a_table_as_dense_ones_do(weight_decay):
    def trained(kind, sparse):
        torch.manual_seed(0)
        table, scale = torch.randn(2500, 7, requires_grad=True), torch.ones(7, requires_grad=True)
        optimizer = kind([table, scale], lr=0.1, betas=(0.8, 0.95), weight_decay=weight_decay, fused=True)
        reads = [torch.arange(5, 2500, 3), torch.randint(2500, (900,)), torch.arange(0), torch.tensor([0, 2499])]
        for step, rows in enumerate(reads * 2):
            optimizer.zero_grad()
            (embedding(rows, table, sparse=sparse and step != 5).sin() * scale).sum().backward()
            optimizer.step()
            optimizer.load_state_dict(optimizer.state_dict())
        return table, scale, optimizer.state_dict()["state"]

    for use_kernel in (True, False):
        with kernel_or_torch("adam", use_kernel):
            got = trained(TableAdamW, sparse=True)
        assert_close(got, trained(torch.optim.AdamW, sparse=False), atol=1e-4, rtol=1e-4)
    assert_same_on_two_threads(lambda: trained(TableAdamW, sparse=True))


@pytest.mark.parametrize("trainer", [{"accumulate_grad_batches": 3}, {"precision": "bf16-mixed"}], ids=str)
def test_a_fit_with_sparse_gradients_ends_where_a_dense_one_does(fit, monkeypatch, trainer):
    def table():
        settings = {"loss": "soft-margin", "negatives": 2, "batch_size": 32, "width": 8, "epochs": 1}
        run = fit("ComplEx", "demo-graph", refit=False, trainer=trainer | {"limit_train_batches": 7}, **settings)
        return run.model.network.entity_embeddings.weight

    steps, step = [], adam.step
    monkeypatch.setattr(adam, "step", lambda *inputs: steps.append(step(*inputs)))
    sparse = table()
    monkeypatch.setattr(Model, "_allow_sparse_gradients", lambda *_: None)
    assert_close(sparse, table(), atol=1e-4, rtol=1e-4)
    assert len(steps) == (3 if "accumulate_grad_batches" in trainer else 7)
