"""The processes of one fit: where each runs, and what they must agree on."""

import os
import re
import signal
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.plugins import ClusterEnvironment
from pytorch_lightning.plugins.environments import LightningEnvironment, MPIEnvironment, SLURMEnvironment

from kgzoo.errors import KgzooError

# Lightning leaves a job of this name alone. It is that of `srun --pty bash`, where one person types commands.
_SHELL = "bash"
_SLURM_ROOT = "kgzoo_logs"


class SlurmTasks(SLURMEnvironment):
    """The tasks of one `srun`. Lightning's own class reads the size of the whole job, and refuses `--ntasks`."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.auto_requeue, self.requeue_signal = False, signal.SIGUSR1
        # Such as "2(x3),1" for four nodes.
        layout = os.environ.get("SLURM_STEP_TASKS_PER_NODE") or os.environ.get("SLURM_NTASKS_PER_NODE", str(count))
        nodes = [
            int(tasks) for tasks, times in re.findall(r"(\d+)(?:\(x(\d+)\))?", layout) for _ in range(int(times or 1))
        ]
        self.nodes = nodes if sum(nodes) == count else nodes[:1] * -(-count // nodes[0])
        # With `--gpus-per-task 1`, a task sees only its own.
        self.has_own_gpu = False

    @staticmethod
    def started() -> int:
        """A batch script knows the job's number of tasks too, but is one process, and is in no step."""
        if os.environ.get("SLURM_JOB_NAME") == _SHELL or "SLURM_PROCID" not in os.environ:
            return 1
        if "SLURM_STEP_NUM_TASKS" in os.environ:
            return int(os.environ["SLURM_STEP_NUM_TASKS"])
        # A container may be handed just the variables that Lightning reads.
        handed = SLURMEnvironment.detect() and "SLURM_NTASKS_PER_NODE" in os.environ
        return int(os.environ["SLURM_NTASKS"]) if handed and os.environ.get("ENVIRONMENT") != "BATCH" else 1

    @property
    def main_address(self) -> str:
        nodes = os.environ.get("SLURM_STEP_NODELIST") or os.environ.get("SLURM_NODELIST", "127.0.0.1")
        return os.environ.get("MASTER_ADDR") or self.resolve_root_node_address(nodes)

    @property
    def main_port(self) -> int:
        # Steps of one job may run side by side on a node.
        job, step = (int(os.environ.get(name, 0)) for name in ("SLURM_JOB_ID", "SLURM_STEP_ID"))
        return int(os.environ.get("MASTER_PORT") or 15000 + (job + 997 * step) % 10000)

    def world_size(self) -> int:
        return self.count

    def local_rank(self) -> int:
        return 0 if self.has_own_gpu else super().local_rank()

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        """`with_cluster` has compared them with the step. Lightning would compare them with the job."""


def with_cluster(arguments: dict[str, Any]) -> dict[str, Any]:
    """A Trainer's arguments, with what `auto` means here and the processes that torchrun or srun has started."""
    arguments = dict(arguments)
    # Lightning would also pick Apple's MPS.
    if arguments["accelerator"] == "auto" and not torch.cuda.is_available():
        arguments["accelerator"] = "cpu"
    clusters = [*arguments["plugins"], getattr(arguments["strategy"], "cluster_environment", None)]
    if any(isinstance(one, SLURMEnvironment) and one.auto_requeue for one in clusters):
        raise KgzooError("A requeued fit would not find its run. Leave out the SLURMEnvironment, and use --resume.")
    if SLURMEnvironment.detect():
        # Lightning would resume from an `hpc_ckpt` file that any job has left in the root folder.
        arguments["default_root_dir"] = f"{arguments['default_root_dir'] or '.'}/{_SLURM_ROOT}"
    if "TORCHELASTIC_RUN_ID" in os.environ:
        local = int(os.environ["LOCAL_WORLD_SIZE"])
        return arguments | _started(arguments, "torchrun", local, int(os.environ["WORLD_SIZE"]) // local)
    # Lightning's own SLURMEnvironment, which writes `hpc_ckpt` files and requeues, is replaced.
    is_chosen = any(isinstance(one, ClusterEnvironment) for one in clusters)
    cluster: ClusterEnvironment
    if (count := SlurmTasks.started()) > 1:
        cluster = tasks = SlurmTasks(count)
        arguments |= _started(arguments, "srun", tasks.nodes[tasks.node_rank()], len(tasks.nodes))
        if not is_chosen and arguments["accelerator"] != "cpu" and torch.cuda.device_count() == 1:
            tasks.has_own_gpu, arguments["devices"] = True, 1
    elif SLURMEnvironment.detect():
        cluster = MPIEnvironment() if MPIEnvironment.detect() else LightningEnvironment()
    else:
        return arguments
    return arguments if is_chosen else arguments | {"plugins": [*arguments["plugins"], cluster]}


def _started(given: dict[str, Any], launcher: str, local: int, nodes: int) -> dict[str, Any]:
    """The flags for `local` processes on each of the `nodes`. A list of devices still chooses among a node's."""
    devices = local if given["devices"] in (1, -1, "1", "-1", "auto") else given["devices"]
    listed = devices.strip(",").split(",") if isinstance(devices, str) and "," in devices else devices
    if (len(listed) if isinstance(listed, list) else int(listed)) != local or given["num_nodes"] not in (1, nodes):
        raise KgzooError(
            f"{launcher} has started {local} process(es) on this node, and uses {nodes} node(s). "
            "Start one process for each device, and leave out --trainer.devices and --trainer.num_nodes."
        )
    several = {"strategy": "ddp"} if given["strategy"] == "auto" and local * nodes > 1 else {}
    return {"devices": devices, "num_nodes": nodes} | several


def alone_on(device: torch.device) -> dict[str, Any]:
    """The Trainer's arguments for one process on that device."""
    devices = [device.index] if device.type == "cuda" else 1
    return {"accelerator": device.type, "devices": devices, "num_nodes": 1, "strategy": "auto"}


def first_seed(trainer: Trainer, fixed: dict[str, Any], is_drawn: bool) -> int:
    """Meet the other processes, check that they are here for the same fit, and return the first one's seed."""
    if trainer.world_size == 1 or trainer.strategy.launcher is None:
        return fixed["seed_everything"]
    trainer.strategy.launcher.launch(trainer.strategy.setup_environment)
    everyone: list[Any] = [None] * trainer.world_size
    torch.distributed.all_gather_object(everyone, fixed | ({"seed_everything": None} if is_drawn else {}))
    for name in (name for name in fixed if any(other[name] != everyone[0][name] for other in everyone)):
        what = "data" if name == "data" else f"--{name}"
        raise KgzooError(
            f"The {trainer.world_size} processes of this fit differ in their {what}. "
            "Give all the same, or start each fit on its own, as with `srun --ntasks 1`."
        )
    return trainer.strategy.broadcast(fixed["seed_everything"])
