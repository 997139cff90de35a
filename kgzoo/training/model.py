"""The LightningModule that every model is. It wires a network to its stages of training and to its evaluator."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule
from pytorch_lightning.plugins.environments import SLURMEnvironment
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy
from torch import Tensor, nn

from kgzoo.data import storage
from kgzoo.data.dataset import Dataset
from kgzoo.errors import KgzooError
from kgzoo.evaluation.base import ALONE, Evaluator, HeldOut, Processes
from kgzoo.nn.networks import Table
from kgzoo.ops.adam import TableAdamW
from kgzoo.ops.dispatch import fits_kernels
from kgzoo.predictors.base import to_numpy
from kgzoo.training import migration, sharing
from kgzoo.training.carrying import carry_weights
from kgzoo.training.datamodule import KGDataModule
from kgzoo.training.schedule import Schedule
from kgzoo.training.search_space import SearchSpace
from kgzoo.training.stage import Losses, Network, Stage

NO_MPS = "Apple's MPS lacks sparse operators that the models need."
_UPDATE_SHARE, _UPDATE_LR = 6, 0.5
_MOST_ROWS_IN_CHECKPOINT = 2**23


class Model(LightningModule):
    """A model's constructor takes settings only. Its sizes come from the data, in `build`.

    A subclass for a task gives `graph_of`, `make_evaluator`, `stages`, `make_predictor` and `predict_step`.

    Gather rows that need a gradient with `index_select` or `embedding`. The backward pass of `x[index]` adds in
    thread order, so a seeded run would not repeat exactly.
    """

    kind: ClassVar[Literal["recommendation", "link"]]
    reads_log = False
    """Whether it reads the data's events, which its checkpoints then hold too."""
    updates_without_training = False
    """Whether `for_data` alone gives a model that knows the new rows."""
    search_space: ClassVar[SearchSpace] = {}
    """The settings that `kgzoo tune` varies."""
    monitor: str
    """The validation figure to maximise."""
    network: Any
    evaluator: Evaluator

    def __init__(self, settings: Any) -> None:
        super().__init__()
        self.save_hyperparameters(ignore="settings")
        self.save_hyperparameters(asdict(settings) | dict(self.hparams))
        self.settings, self.schedule, self.processes = settings, Schedule(), ALONE
        self.data: Any = None
        self._graph: Any = None
        self._epoch_graph: Any = None
        self._kept: dict[str, Any] = {}
        self._further_epochs: int | None = None

    def build(self, graph: Any) -> None:
        """Make the weights for the ids of `graph`, usually as `self.network`."""
        raise NotImplementedError

    def forward(self, graph: Any, query: Any) -> Any:
        return self.network(graph, query)

    def graph_of(self, data: Any) -> Any:
        """The training part of `data`, as the network takes it."""
        raise NotImplementedError

    def make_evaluator(self, data: Any) -> Evaluator:
        raise NotImplementedError

    def stages(self) -> list[Stage]:
        raise NotImplementedError

    def make_predictor(self, network: Network, graph: Any) -> Any:
        """Called without dropout or gradients. Weights that the predictor keeps must be a `snapshot`."""
        raise NotImplementedError

    def parameter_groups(self) -> list[dict[str, Any]]:
        """The optimiser's groups. A group's `lr_scale` and `decay_scale` multiply the stage's rate and weight decay."""
        return [{"params": list(self.parameters())}]

    def with_other_parameters(self, groups: list[dict[str, Any]], **options: float) -> list[dict[str, Any]]:
        """`groups`, and a last one for all parameters that they lack."""
        grouped = {parameter for group in groups for parameter in group["params"]}
        return [*groups, {"params": [each for each in self.parameters() if each not in grouped], **options}]

    def check_memory(self, data: Any) -> None:
        """Refuse data that this machine has too little memory to train on."""

    def early_network(self) -> nn.Module | None:
        """A large network that only earlier stages train. The later ones then send none of its gradients."""
        return None

    def finish_training(self) -> None:
        """Called once after the last stage, with its best weights."""

    def adopt_choices(self, held_out: Any) -> None:
        """Before a refit, which has no validation data, take over what validation chose for the model `held_out`."""

    def sized_settings(self) -> dict[str, Any]:
        """The values that the data has given to settings which were left open. A refit and `for_data` keep them."""
        return {}

    def keep_sizes(self, other: Model) -> Self:
        """Build from now on with the `sized_settings` of another model. Each is an attribute of the same name."""
        vars(self).update(sizes := other.sized_settings())
        self.hparams.update(sizes)
        return self

    def describe_choices(self) -> list[str]:
        """Notes on what the model has chosen for its data, for the log and the report."""
        return []

    def attention(self) -> dict[str, np.ndarray] | None:
        """What `attention_arrays` makes of each edge's attention, or None if the model has none to explain with."""
        return None

    def attach(self, data: Dataset) -> Self:
        """Build the model for `data`, as `Trainer.fit` does. The model then stands in its last stage."""
        self.data, self.evaluator, self._graph = data, self.make_evaluator(data), self.graph_of(data)
        self.build(self._graph)
        self.schedule.plan(self.stages())
        self.forget()
        return self

    def for_data(self, data: KGDataModule | Dataset) -> Self:
        """A copy of the model on other data. Each id that both have keeps its weights, and new ids start at random."""
        twin = self.snapshot(self).keep_sizes(self)
        twin.schedule = Schedule()
        twin.attach(data.dataset(self.kind) if isinstance(data, KGDataModule) else data)
        carry_weights(self, twin.to(self.device, self.dtype))
        return twin.train()

    def go_on(self, earlier: Model, epochs: int | None = None) -> Self:
        """Make the next fit a short one: the last stage alone, from the present weights, with the `earlier` choices."""
        self._further_epochs = epochs or -(-self.stage.epochs // _UPDATE_SHARE)
        self.adopt_choices(earlier)
        return self

    def _planned_stages(self) -> list[Stage]:
        stages, epochs, self._further_epochs = self.stages(), self._further_epochs, None
        if epochs is None:
            return stages
        return [replace(stages[-1], epochs=epochs, lr=stages[-1].lr * _UPDATE_LR, start=None, check_every=0)]

    @property
    def graph(self) -> Any:
        """The graph of the training data, on the model's device. It is neither saved with the weights nor broadcast."""
        self._graph = self._graph.to(self.device)
        return self._graph

    @property
    def stage(self) -> Stage:
        return self.schedule.stage

    @property
    def prepared_graph(self) -> Any:
        """Kept, so that an epoch shares it with the validation before it."""
        return self.keep("graph", partial(self.stage.prepare, self.graph)) if self.stage.prepare else self.graph

    @property
    def predictor(self) -> Any:
        """The scores of the present weights. Further training changes no predictor that has been handed out."""
        return self.keep("predictor", lambda: self.make_predictor(self.stage.network or self, self.prepared_graph))

    def evaluate(self, split: HeldOut) -> dict[str, float]:
        return self.evaluator.evaluate(self.predictor, split).figures

    def loss(self, rows: Tensor) -> Losses:
        """The stage's loss on these training rows."""
        stage = self.stage
        assert stage.objective is not None
        return stage.objective.loss(stage.network or self, self._epoch_graph or self.graph, rows, self.processes)

    def keep[T](self, name: str, compute: Callable[[], T]) -> T:
        """`compute()` without dropout or gradients, kept until the weights, their device or the data change."""
        if (key := f"{name} {self.device} {self.dtype}") not in self._kept:
            with _evaluating(self), torch.no_grad(), torch.autocast(self.device.type, enabled=False):
                self._kept[key] = compute()
        return self._kept[key]

    def forget(self) -> None:
        """Drop what was kept. Call it after changing weights by hand."""
        self._kept.clear()

    def free_graphs(self) -> None:
        """Drop all that was derived from the graph too. It is made again when it is needed."""
        self.forget()
        self._epoch_graph = None
        self._graph.forget()

    def snapshot[T](self, part: T) -> T:
        """A copy of a part of the model, with weights of its own. It shares the data."""
        shared = self.data, self._graph, self.evaluator, self.schedule
        return copy.deepcopy(part, {id(each): each for each in shared})

    def detached(self) -> Self:
        """A `snapshot` of the whole model that keeps the present predictor."""
        twin = self.snapshot(self)
        twin._kept = dict(self._kept)
        return twin

    def overrides(self, base: type, *methods: str) -> bool:
        return any(getattr(type(self), name) is not getattr(base, name) for name in methods)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_kept": {}, "_epoch_graph": None}

    def load_state_dict(self, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        self.forget()
        return super().load_state_dict(migration.renamed(state_dict, self.state_dict()), *args, **kwargs)

    def setup(self, stage: str) -> None:
        trainer, datamodule = self.trainer, getattr(self.trainer, "datamodule", None)
        self._check_trainer()
        if isinstance(datamodule, KGDataModule):
            data = datamodule.dataset(self.kind)
            if stage == "fit":
                self.check_memory(data)
            self._take(data)
        elif stage != "predict" or self.data is None:
            raise KgzooError("Pass the data as a kgzoo.KGDataModule: Trainer().fit(model, KGDataModule(source)).")
        self.processes = Processes.of(trainer)
        self.forget()
        if stage == "fit":
            self.schedule.plan(self._planned_stages())
            self.schedule.restart(trainer.max_epochs)
            # The processes share out one order of the rows, even if nobody has seeded them alike.
            self.schedule.seed = trainer.strategy.broadcast(self.schedule.seed)
        if isinstance(trainer.strategy, DDPStrategy):
            # Stages and alternating losses leave some parameters without a gradient. No public name sets this.
            trainer.strategy._ddp_kwargs.setdefault("find_unused_parameters", True)
            trainer.strategy._ddp_kwargs.setdefault("broadcast_buffers", False)
            if (early := self.early_network()) is not None:
                sharing.keep_from_ddp(self, early)

    def on_fit_start(self) -> None:
        if self.processes.size > 1 and (early := self.early_network()) is not None:
            sharing.take_first_weights(early)

    def on_after_backward(self) -> None:
        if self.processes.size > 1 and (early := self.early_network()) is not None:
            sharing.average_gradients(early)

    def teardown(self, stage: str) -> None:
        self.processes, self._epoch_graph = ALONE, None
        self._allow_sparse_gradients(False)

    def _take(self, data: Dataset) -> None:
        if self.data is None:
            self.attach(data)
        elif data is not self.data:
            if len({storage.digest(each, held_out=False, log=self.reads_log) for each in (data, self.data)}) > 1:
                raise KgzooError("This model was built for other training data. Use a new model, or its for_data.")
            self.data, self.evaluator = data, self.make_evaluator(data)

    def _check_trainer(self) -> None:
        if self.trainer.strategy.root_device.type == "mps":
            raise KgzooError(f"{NO_MPS} Use Trainer(accelerator='cpu').")
        cluster = self.trainer._accelerator_connector.cluster_environment  # No public name has it on one device.
        if isinstance(cluster, SLURMEnvironment) and Path(self.trainer.default_root_dir).resolve() == Path.cwd():
            cluster.auto_requeue = False  # Its checkpoint would be taken up by every later job in this folder.

    def configure_callbacks(self) -> list[Callback]:
        if self.trainer.state.fn == "fit":
            if self.trainer.check_val_every_n_epoch not in (1, None):
                raise KgzooError("Each stage decides when to validate. Set the model's check_every, not the Trainer's.")
            # With 1, EarlyStopping would look for a figure after every epoch, and not after each validation.
            self.trainer.check_val_every_n_epoch = None
        return [] if self.schedule in self.trainer.callbacks else [self.schedule]  # type: ignore[attr-defined]

    def configure_optimizers(self) -> Any:
        """The present stage's optimiser. The schedule asks again as each stage begins."""
        stage, groups = self.stage, [group for group in self.parameter_groups() if group["params"]]
        if not groups:
            return None
        for group in groups:
            group["lr"] = stage.lr * group.get("lr_scale", 1.0)
            group["weight_decay"] = stage.weight_decay * group.get("decay_scale", 1.0)
        fused = not self.trainer.gradient_clip_val
        # Neither clipping nor sharing among processes takes a sparse gradient.
        sparse = fused and isinstance(self.trainer.strategy, SingleDeviceStrategy) and fits_kernels(*self.parameters())
        self._allow_sparse_gradients(sparse)
        optimizer = (TableAdamW if sparse else torch.optim.AdamW)(groups, betas=self.settings.betas, fused=fused)
        return [optimizer], [torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, stage.epochs)] * stage.lr_decay

    def _allow_sparse_gradients(self, allowed: bool) -> None:
        for module in self.modules():
            if isinstance(module, Table):
                module.sparse = allowed

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """The data gives the weights their sizes and ids, and the stage that trained them says how they score."""
        is_small = len(self.data.splits.train) <= _MOST_ROWS_IN_CHECKPOINT
        files = storage.pack(self.data, self.reads_log).items() if is_small else ()
        checkpoint["data"] = {name: torch.frombuffer(bytearray(content), dtype=torch.uint8) for name, content in files}
        checkpoint["stage"] = (self.schedule.trained_in or self.stage).name

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.data is None:  # As in `load_from_checkpoint`.
            if not checkpoint.get("data"):
                raise KgzooError("This checkpoint holds no data. Pass it to the Trainer as ckpt_path.")
            files = checkpoint["data"]
            self.attach(storage.unpack(lambda name: to_numpy(files[name]).tobytes(), storage.EVENTS in files))
            self.schedule.index = [stage.name for stage in self.schedule.stages].index(checkpoint["stage"])
            return
        path = Path(self.trainer.ckpt_path or "").resolve()
        # Under SLURM, Lightning loads such a file unasked, and has no switch against it.
        if SLURMEnvironment.detect() and path.parent == Path.cwd() and path.name.startswith("hpc_ckpt_"):
            raise KgzooError(
                f"Lightning would load {path}, which any job in this folder may have left. Give the Trainer a "
                "default_root_dir of its own. To go on from that file, move it there."
            )
        if "data" not in checkpoint:
            migration.add_scheduler(checkpoint, self.schedule)

    def on_train_epoch_start(self) -> None:
        self._epoch_graph = self.prepared_graph

    def training_step(self, step: Callable[[], Losses], _index: int) -> Tensor:
        self.forget()
        parts = step()
        total = torch.stack(list(parts.values())).sum()
        self.schedule.record({"loss": total} | {f"{name}_loss": part for name, part in parts.items()})
        return total

    def validation_step(self, _batch: Any, _index: int) -> None:
        if self.trainer.state.fn != "fit":
            self._log_figures("valid")
        elif len(self.data.splits.valid) and not self.trainer.sanity_checking:
            with torch.autocast(self.device.type, enabled=False):
                figure = self.evaluator.monitored(self.predictor, self.processes)
            self.log(f"val/{self.monitor}", figure, batch_size=1, prog_bar=True)
            self.schedule.judge(self, figure)

    def test_step(self, _batch: Any, _index: int) -> None:
        self._log_figures("test")

    def _log_figures(self, split: HeldOut) -> None:
        if len(getattr(self.data.splits, split)):
            with torch.autocast(self.device.type, enabled=False):
                evaluation = self.evaluator.evaluate(self.predictor, split, self.processes)
            self.log_dict(evaluation.prefixed(split), batch_size=1)


def attention_arrays(edges: tuple[Tensor, ...], depth: int, entities: Tensor | None = None) -> dict[str, np.ndarray]:
    """Each edge's source, target, relation and weight, how many hops a score reads, and any graph's `entities`."""
    arrays = dict(zip(("sources", "targets", "relations", "weights"), map(to_numpy, edges), strict=True))
    return arrays | {"depth": np.array([depth]), "entities": to_numpy(edges[0][:0] if entities is None else entities)}


@contextmanager
def _evaluating(root: nn.Module) -> Iterator[None]:
    """No dropout meanwhile. Each module gets its own mode back."""
    modes = {module: module.training for module in root.modules()}
    root.eval()
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training
