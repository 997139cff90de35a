"""The LightningModule that every model is."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule
from pytorch_lightning.plugins.environments import SLURMEnvironment
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy
from torch import Tensor

from kgzoo.data.dataset import Dataset
from kgzoo.data.storage import digest
from kgzoo.errors import KgzooError
from kgzoo.ops.adam import TableAdamW
from kgzoo.ops.adjacency import move
from kgzoo.ops.dispatch import fits_kernels
from kgzoo.tasks.schedule import Schedule, Stage

HeldOut = Literal["valid", "test"]
NO_MPS = "Apple's MPS lacks sparse operators that the models need."


@contextmanager
def evaluating(root: torch.nn.Module) -> Iterator[None]:
    """No dropout meanwhile. Each module gets its own mode back."""
    modes = {module: module.training for module in root.modules()}
    root.eval()
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training


class Task(LightningModule):
    """A model's constructor takes hyperparameters only. Its sizes come from the data, in `build`.

    A subclass gives `build`, `stages`, `batches`, `loss` and `evaluate`, and `encode` if scoring needs a pass over
    the graph. Graphs and index tensors are plain attributes: they follow the model to its device, but are neither
    saved with the weights nor broadcast between processes.

    Gather rows that need a gradient with `index_select` or `embedding`. The backward pass of `x[index]` adds in
    thread order, so a seeded run would not repeat exactly.
    """

    kind: ClassVar[Literal["recommendation", "link"]]
    monitor: str
    """The key of `evaluate` to maximise."""
    adam_betas: tuple[float, float] = (0.9, 0.999)

    def __init__(self) -> None:
        super().__init__()
        self.data: Any = None
        self.schedule = Schedule()
        self.kept: dict[str, Any] = {}

    def build(self, data: Any) -> None:
        """Make the parameters and graphs from the training part of `data`."""
        raise NotImplementedError

    def stages(self) -> list[Stage]:
        """The stages of training, in order. Called after `build`, so their lengths may follow the data."""
        return [Stage("fit", epochs=1, lr=0.0, check_every=0)]

    def parameter_groups(self) -> list[dict[str, Any]]:
        """The optimiser's groups. A group's `lr_scale` and `decay_scale` multiply the stage's rate and weight decay."""
        return [{"params": list(self.parameters())}]

    def begin_stage(self) -> None:
        """Called once as `self.stage` starts, with the best weights of the stage before it. A closed form fits here."""

    def finish_training(self) -> None:
        """Called once after the last stage, with its best weights."""

    def adopt_choices(self, held_out: Any) -> None:
        """Before a refit, which has no validation data, take over what validation chose for the model `held_out`."""

    def batches(self, generator: torch.Generator) -> Iterator[Any]:
        """One epoch of batches. Lightning reads one ahead, so draw only on `generator` and leave weights alone."""
        return iter(())

    def first_batches(self, generator: torch.Generator, count: int) -> Iterator[Any]:
        """An epoch under `limit_train_batches`. A model whose epochs close with steps of another kind keeps those."""
        return islice(self.batches(generator), count)

    def loss(self, batch: Any) -> Tensor | dict[str, Tensor]:
        """The loss, or its named parts, which are logged and summed."""
        raise NotImplementedError

    def encode(self) -> Any:
        """What scoring needs from the weights and the graph. `encoded` keeps it."""
        raise NotImplementedError

    def evaluate(self, split: HeldOut, quick: bool = False) -> dict[str, float]:
        """Figures on a split that has rows. `quick` asks for `monitor` only, on a fixed sample of a large split."""
        raise NotImplementedError

    def breakdown(self, split: HeldOut) -> list[dict[str, Any]]:
        """Figures for each group of queries, such as a relation, as records that start with "group" and "count"."""
        return []

    @property
    def stage(self) -> Stage:
        return self.schedule.stage

    @property
    def encoded(self) -> Any:
        return self.keep("encoded", self.encode)

    def keep(self, name: str, compute: Callable[[], Any]) -> Any:
        """`compute()` without dropout or gradients, kept until the weights or the data change."""
        if name not in self.kept:
            with evaluating(self), torch.no_grad(), torch.autocast(self.device.type, enabled=False):
                self.kept[name] = compute()
        return self.kept[name]

    def attach(self, data: Dataset) -> Self:
        """Build the model for `data`, as `Trainer.fit` does. The model then stands in its last stage."""
        self.data = data
        self.build(data)
        self.schedule.plan(self.stages())
        return self

    def shuffled(
        self, count: int, batch_size: int, generator: torch.Generator, whole: bool = False
    ) -> Iterator[Tensor]:
        """Batches of nearly equal size from a random order of `count` rows: this process's share, unless `whole`."""
        rank, processes = (0, 1) if whole else self.place
        order = torch.randperm(count, generator=generator, device=generator.device)
        for rows in order.tensor_split(-(-count // batch_size)) if count else ():
            yield rows[rank % len(rows) :: processes]

    @property
    def place(self) -> tuple[int, int]:
        """This process's rank, and the number of processes that work together just now."""
        if self._trainer is None or not self.trainer.state.stage:
            return 0, 1
        return self.trainer.global_rank, self.trainer.world_size

    def map_shared(self, function: Callable[[np.ndarray], np.ndarray], queries: np.ndarray) -> np.ndarray:
        """`function(queries)`, one result a query, with the queries divided among the processes and none repeated."""
        rank, processes = self.place
        if processes == 1 or len(queries) < processes:
            return function(queries)
        parts: list[Any] = [None] * processes
        torch.distributed.all_gather_object(parts, function(np.array_split(queries, processes)[rank]))
        return np.concatenate(parts)

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, device=self.device)

    def setup(self, stage: str) -> None:
        datamodule = getattr(self.trainer, "datamodule", None)
        if not hasattr(datamodule, "dataset"):
            raise KgzooError("Pass the data as a kgzoo.KGDataModule: Trainer().fit(model, KGDataModule(source)).")
        self._check_trainer(stage)
        data = datamodule.dataset(self.kind)  # type: ignore[union-attr]
        if self.data is None:
            self.attach(data)
        elif data is not self.data and digest(data, held_out=False) != digest(self.data, held_out=False):
            raise KgzooError("This model was built for other training data. Make a new model for the new data.")
        self.data = data
        self.kept.clear()
        if stage == "fit":
            self.schedule.plan(self.stages())
            self.schedule.restart(self.trainer.max_epochs)
            # The processes share out one order of the rows, even if nobody has seeded them alike.
            self.schedule.seed = self.trainer.strategy.broadcast(self.schedule.seed)
        if isinstance(self.trainer.strategy, DDPStrategy):
            # Stages and alternating losses each leave some parameters without a gradient.
            self.trainer.strategy._ddp_kwargs.setdefault("find_unused_parameters", True)
            self.trainer.strategy._ddp_kwargs.setdefault("broadcast_buffers", False)

    def _check_trainer(self, stage: str) -> None:
        if self.trainer.strategy.root_device.type == "mps":
            raise KgzooError(f"{NO_MPS} Use Trainer(accelerator='cpu').")
        if stage == "fit" and self.trainer.check_val_every_n_epoch not in (1, None):
            raise KgzooError("Each stage decides when to validate. Set the model's check_every, not the Trainer's.")
        cluster = self.trainer._accelerator_connector.cluster_environment
        if isinstance(cluster, SLURMEnvironment) and Path(self.trainer.default_root_dir).resolve() == Path.cwd():
            cluster.auto_requeue = False  # Its checkpoint would be taken up by every later job in this folder.

    def configure_callbacks(self) -> list[Callback]:
        return [] if self.schedule in self.trainer.callbacks else [self.schedule]  # type: ignore[attr-defined]

    def configure_optimizers(self) -> Any:
        # The schedule sets the rate and the decay of each stage.
        groups = [group for group in self.parameter_groups() if group["params"]]
        fused = not self.trainer.gradient_clip_val
        # Neither clipping nor sharing among processes takes a sparse gradient.
        alone = fused and isinstance(self.trainer.strategy, SingleDeviceStrategy)
        kind = TableAdamW if alone and fits_kernels(*self.parameters()) else torch.optim.AdamW
        return kind(groups, betas=self.adam_betas, fused=fused) if groups else None

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        path = Path(self.trainer.ckpt_path or "").resolve()
        # Under SLURM, Lightning loads such a file unasked, and has no switch against it.
        if SLURMEnvironment.detect() and path.parent == Path.cwd() and path.name.startswith("hpc_ckpt_"):
            raise KgzooError(
                f"Lightning would load {path}, which any job in this folder may have left. Give the Trainer a "
                "default_root_dir of its own. To go on from that file, move it there."
            )
        # A checkpoint of an earlier kgzoo may hold the empty groups that `configure_optimizers` leaves out.
        for state in checkpoint.get("optimizer_states", ()):
            state["param_groups"] = [group for group in state["param_groups"] if group["params"]]

    @property
    def takes_sparse_gradients(self) -> bool:
        """Whether a step may gather from a table with `embedding(sparse=True)`, which spares a pass over all of it."""
        trainer = self._trainer
        return trainer is not None and trainer.training and any(type(one) is TableAdamW for one in trainer.optimizers)

    def training_step(self, batch: Any, _index: int) -> Tensor:
        self.kept.clear()
        parts = self.loss(batch)
        if isinstance(parts, Tensor):
            self.schedule.record({"loss": parts})
            return parts
        total = torch.stack(list(parts.values())).sum()
        self.schedule.record({"loss": total} | {f"{name}_loss": part for name, part in parts.items()})
        return total

    def validation_step(self, _batch: Any, _index: int) -> None:
        fitting = self.trainer.state.fn == "fit"
        if self.trainer.sanity_checking or (fitting and not self.schedule.validation_is_due):
            return
        figures = self._log_figures("val", "valid", quick=fitting)
        if fitting and figures:
            self.schedule.judge(self, figures[self.monitor])

    def test_step(self, _batch: Any, _index: int) -> None:
        self._log_figures("test", "test", quick=False)

    def _log_figures(self, prefix: str, split: HeldOut, quick: bool) -> dict[str, float]:
        if not len(getattr(self.data.splits, split)):
            return {}
        with torch.autocast(self.device.type, enabled=False):
            figures = self.evaluate(split, quick)
        self.log_dict({f"{prefix}/{name}": value for name, value in figures.items()}, batch_size=1, prog_bar=quick)
        return figures

    @classmethod
    def load_from_checkpoint(cls, *args: Any, **kwargs: Any) -> Any:
        raise KgzooError(
            "A checkpoint lacks the data that gives a model its sizes. Open a run folder with kgzoo.load, or pass "
            "ckpt_path to the Trainer, with the model and its KGDataModule."
        )

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        self.kept.clear()
        return super().load_state_dict(*args, **kwargs)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        before = vars(self).get("_placed_on", torch.device("cpu"))
        self._placed_on = fn(torch.empty(0, device=before)).device
        if self._placed_on != before:
            vars(self).update({name: move(value, self._placed_on) for name, value in vars(self).items()})
        self.kept.clear()
        return super()._apply(fn, recurse)
