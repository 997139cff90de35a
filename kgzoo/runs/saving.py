"""A trained model's weights, to and from a run folder."""

from safetensors.numpy import save as save_arrays
from safetensors.torch import load_file, save

from kgzoo.data import storage
from kgzoo.data.dataset import Dataset
from kgzoo.errors import KgzooError
from kgzoo.files import write_bytes
from kgzoo.runs.classes import saved_class
from kgzoo.runs.final_arrays import final_arrays
from kgzoo.runs.folder import MANIFEST, WEIGHTS, RunFolder
from kgzoo.tasks.base import Task


def save_model(model: Task, folder: RunFolder) -> None:
    storage.save(model.data, folder.model)
    weights = {name: value.cpu().contiguous().clone() for name, value in model.state_dict().items()}
    # Not save_file, which lets only the owner read the file and hides a full disk behind an error of its own.
    write_bytes(folder.model / WEIGHTS, save(weights))
    for name, arrays in final_arrays(model):
        write_bytes(folder.model / name, save_arrays(arrays))


def restore_model(folder: RunFolder, data: Dataset) -> Task:
    folder.verify([WEIGHTS])
    kind, weights = saved_class(folder), load_file(folder.model / WEIGHTS)
    try:
        model = kind(**folder.manifest["settings"])
        model.attach(data).load_state_dict(weights)
    except (TypeError, ValueError, RuntimeError, LookupError, AttributeError, ArithmeticError) as error:
        raise KgzooError(
            f"The settings in {folder.path / MANIFEST} do not give a {kind.__name__} that takes the saved weights "
            f"({' '.join(str(error).split()):.200}). Restore that file if it was edited, or else upgrade kgzoo."
        ) from error
    return model.eval().requires_grad_(False)
