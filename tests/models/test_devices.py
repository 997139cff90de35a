"""The code that a GPU runs. It is checked on the CPU always, and on CUDA where there is one."""

import copy

import pytest
import torch
from torch.overrides import TorchFunctionMode

import kgzoo
from kgzoo import models
from kgzoo.data.loading import load
from kgzoo.models import MODELS
from kgzoo.ops.dispatch import portable
from tests.kernels import reaching
from tests.waits import Waits

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]
TRAINED = [name for name in MODELS if name not in ("Popularity", "Bestsellers", "Favourites", "RP3beta", "EASE")]
SCORING_KERNELS = {
    "KGAT": ["bi_interaction", "transr_attention"],
    "KGCN": ["mixture"],
    "KBGAT": ["convkb_walk"],
    "PathPredictor": ["frontier", "node_update", "path_messages", "row_products"],
    "TransE": ["convkb_walk"],
}


@pytest.fixture(scope="module")
def demos():
    return {"recommendation": load("demo-films"), "link": load("demo-graph")}


def built(name, demos):
    torch.manual_seed(0)
    return getattr(models, name)().attach(demos[MODELS[name][1]])


def first_batch(model):
    """After one step, which derives from the graph what all steps need."""
    model.on_train_epoch_start()
    rows = model.stage.objective.batches(model.graph, torch.Generator(model.device).manual_seed(0))[0]
    model.loss(rows)
    return rows


def scores(model):
    rows = torch.tensor(model.data.splits.train[:64], device=model.device)
    if model.kind == "recommendation":
        return model.score_items(rows[:, 0]).cpu()
    entities, relations = model.score_entities(rows[:, 0], rows[:, 1], "tail"), model.score_relations(*rows.T[::2])
    return torch.cat([entities, relations], 1).cpu()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", TRAINED)
def test_scores_match_those_of_the_cpu_kernels(name, device, demos):
    model = built(name, demos)
    moved = copy.deepcopy(model).to(device)
    with portable():
        got = scores(moved)
    with reaching(*SCORING_KERNELS.get(name, ())):
        torch.testing.assert_close(got, scores(model), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("attention", "kernel"), [("end-to-end", "edge_dot"), ("refreshed", "bi_interaction")])
def test_kgats_gradients_match_those_of_the_cpu_kernels(device, attention, kernel, demos):
    torch.manual_seed(0)
    model, gradients = models.KGAT(attention=attention).attach(demos["recommendation"]), []
    for each, path in ((copy.deepcopy(model).to(device), portable()), (model, reaching(kernel, "softmax_loss"))):
        with path:
            each.loss(torch.arange(500, device=each.device))["ranking"].backward()
        gradients.append([parameter.grad.cpu() for parameter in each.parameters() if parameter.grad is not None])
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", TRAINED)
def test_a_step_reads_only_sizes_back_to_the_host(name, device, demos):
    read = []

    class Watch(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ in ("cpu", "numpy", "tolist", "__array__"):
                read.append(args[0].numel() if args[0].dtype == torch.long else torch.inf)
            return function(*args, **(kwargs or {}))

    model = built(name, demos).to(device)
    batch = first_batch(model)
    with portable(), Watch():
        sum(model.loss(batch).values()).backward()
        torch.arange(1).tolist()  # Shows that the watch sees reads.
    assert 0 < max(read) <= 2 * len(model.data.relations) + 2


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("name", "most"), [("PathPredictor", 3 * 3 + 5), ("PathRanker", 27)])
def test_a_path_models_step_seldom_waits_for_the_device(name, most, device, demos):
    model = built(name, demos).to(device)
    batch = first_batch(model)
    with portable(), Waits() as waits:
        sum(model.loss(batch).values()).backward()
    assert 0 < waits.places.total() <= most, waits.places


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", MODELS)
def test_bf16_mixed_trains_and_the_run_opens_on_the_cpu(name, device, demos, fit):
    # A product of three small vectors starts flat, so link models need more steps before their loss falls.
    settings = {"epochs": 6 if MODELS[name][1] == "link" else 2} if name in TRAINED else {}
    source, figure = ("demo-graph", "mrr") if MODELS[name][1] == "link" else ("demo-films", "ndcg@20")
    trainer = {"accelerator": device, "precision": "bf16-mixed", "limit_train_batches": 4}
    with portable():
        run = fit(name, source, trainer=trainer, **settings)
    assert kgzoo.load(run.path).test()[f"test/{figure}"] == pytest.approx(run.metrics[f"test/{figure}"], abs=0.01)
    history = [row for row in run.details["history"] if "train/loss" in row]
    # PathRanker's stages have losses of different scales.
    losses = [row["train/loss"] for row in history if name != "PathRanker" or row["stage"] == "early vectors"]
    assert name not in TRAINED or losses[-1] < losses[0]


@pytest.mark.parametrize("name", TRAINED)
def test_graphs_follow_the_model_and_are_not_among_its_buffers(name, demos):
    model = built(name, demos).to("meta")
    holders = [model.graph, *model.modules()]
    held = [value for holder in holders for value in vars(holder).values() if isinstance(value, torch.Tensor)]
    assert {tensor.device.type for tensor in [*held, *model.parameters(), *model.buffers()]} == {"meta"}
    # A row for each item, or a matrix over the network's inputs, holds no edge.
    assert sum(len(buffer) for buffer in model.buffers() if buffer.dim()) < len(model.data.splits.train) / 2
