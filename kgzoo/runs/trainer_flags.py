"""The `--trainer.*` flags that a fit cannot honour, each with its reason."""

from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy

from kgzoo.errors import KgzooError
from kgzoo.training.model import NO_MPS

_PATIENCE = "Each stage stops by itself. Use --model.patience."
_CHECK_EVERY = "Each stage decides when to validate. Use --model.check_every."
_SHORT_FIT = "For a quick trial, use --trainer.max_epochs 1 --trainer.limit_train_batches 1."


def refuse_flags(given: Any) -> None:
    train_batches, clip = given.limit_train_batches, given.gradient_clip_val
    reasons = {
        "accelerator": (given.accelerator == "mps", f"{NO_MPS} Use cpu."),
        "fast_dev_run": (given.fast_dev_run, f"It would save an untrained model as a run. {_SHORT_FIT}"),
        "overfit_batches": (given.overfit_batches, f"Batches are drawn anew in each epoch. {_SHORT_FIT}"),
        "max_epochs": (given.max_epochs == 0, "A model must train for at least 1 epoch."),
        "max_steps": (given.max_steps == 0, "A model must train for at least 1 step."),
        "min_epochs": (given.min_epochs, _PATIENCE),
        "min_steps": (given.min_steps, _PATIENCE),
        "val_check_interval": (given.val_check_interval is not None, _CHECK_EVERY),
        "check_val_every_n_epoch": (given.check_val_every_n_epoch != 1, _CHECK_EVERY),
        "num_sanity_val_steps": (given.num_sanity_val_steps, f"Validation is one step over a split. {_SHORT_FIT}"),
        "limit_train_batches": (
            _limits(train_batches) and (isinstance(train_batches, float) or train_batches < 1),
            "Stages differ in length, so give a whole number of batches, at least 1.",
        ),
        "limit_val_batches": (
            _limits(given.limit_val_batches) and given.limit_val_batches != 0,
            "Validation is one step, on a fixed sample of a large split. Use --model.check_every, or 0 for none.",
        ),
        "limit_test_batches": (
            _limits(given.limit_test_batches),
            "The figures cover the whole test split. For a smaller one, use --data.test_fraction.",
        ),
        "limit_predict_batches": (_limits(given.limit_predict_batches), "A fit has no batches to predict."),
        "accumulate_grad_batches": (given.accumulate_grad_batches < 1, "A step takes at least 1 batch."),
        "gradient_clip_val": (clip is not None and not clip >= 0, "Give a size above 0."),
        "gradient_clip_algorithm": (
            given.gradient_clip_algorithm and not clip,
            "Give --trainer.gradient_clip_val too.",
        ),
        "log_every_n_steps": (
            given.log_every_n_steps is not None and given.logger is False,
            "A fit logs once an epoch. The flag serves only a --trainer.logger of your own.",
        ),
        "use_distributed_sampler": (given.use_distributed_sampler, "Models divide each batch among the processes."),
        "reload_dataloaders_every_n_epochs": (
            given.reload_dataloaders_every_n_epochs,
            "The data is read once, and batches are drawn anew in each epoch.",
        ),
        "barebones": (
            given.barebones,
            "A fit needs its callbacks. Set --trainer.enable_progress_bar and --trainer.enable_checkpointing to false.",
        ),
        "model_registry": (given.model_registry, "The model goes into the run folder. Use --wandb_artifact."),
    }
    for flag, (refused, reason) in reasons.items():
        if refused:
            raise KgzooError(f"--trainer.{flag} cannot be {given[flag]}. {reason}")


def _limits(batches: int | float | None) -> bool:
    """To Lightning, 1 is one batch and 1.0 is all of them."""
    return batches is not None and not (isinstance(batches, float) and batches == 1)


def refuse_trainer(trainer: Trainer, arguments: dict[str, Any]) -> None:
    """What shows only once Lightning has resolved the names, and the objects that may stand for them."""
    strategy, device = trainer.strategy, trainer.strategy.root_device.type
    if device not in ("cpu", "cuda"):
        reason = NO_MPS if device == "mps" else "The models run on CPUs and CUDA GPUs."
        raise KgzooError(f"{reason} Use --trainer.accelerator cpu.")
    if isinstance(strategy, DeepSpeedStrategy) or not isinstance(strategy, SingleDeviceStrategy | DDPStrategy):
        raise KgzooError("Each process needs the whole model for its pass over the graph. Use the strategy ddp.")
    several = arguments["devices"] != 1 or arguments["num_nodes"] != 1
    if isinstance(strategy, SingleDeviceStrategy) and arguments["strategy"] != "auto" and several:
        raise KgzooError("A single-device strategy ignores the devices and nodes. Leave out --trainer.strategy.")
    # DDPStrategy has no public way to read these two of its arguments.
    if getattr(strategy, "_start_method", "popen") != "popen":
        raise KgzooError(
            "Spawned or forked processes, as a notebook uses, hand back only weights. "
            "Train on several devices from a script or the command line, with the strategy ddp."
        )
    if getattr(strategy, "_ddp_kwargs", {}).get("find_unused_parameters") is False:
        raise KgzooError("Stages and alternating losses leave some parameters unused. Use the plain strategy ddp.")
    if trainer.precision in ("16-true", "bf16-true"):
        raise KgzooError(f"The weights need full precision. Use --trainer.precision {trainer.precision[:-4]}mixed.")
    if trainer.precision == "bf16-mixed" and str(arguments["precision"]).startswith("16"):
        raise KgzooError("A CPU has no mixed precision with float16. Use --trainer.precision bf16-mixed.")
