"""A trained model's weights, predictor and attention, to and from a run folder."""

from dataclasses import replace
from typing import Any

from safetensors.torch import load, save

from kgzoo.data import storage
from kgzoo.data.dataset import Dataset
from kgzoo.errors import KgzooError
from kgzoo.files import write_bytes
from kgzoo.predictors.base import to_numpy
from kgzoo.runs.classes import class_name, saved_class
from kgzoo.runs.folder import ATTENTION, MANIFEST, WEIGHTS, RunFolder
from kgzoo.training.model import Model
from kgzoo.training.seeding import seeded

# Each row of the data takes 56 bytes of attention.
_MOST_ROWS_WITH_ATTENTION = 2**22


def save_model(model: Model, folder: RunFolder) -> None:
    storage.save(model.data, folder.model)
    weights = {name: value.cpu().contiguous().clone() for name, value in model.state_dict().items()}
    # Not save_file, which lets only the owner read the file and hides a full disk behind an error of its own.
    write_bytes(folder.model / WEIGHTS, save(weights))
    predictor = model.predictor
    for part in (predictor, getattr(predictor, "new_user", None)):
        if (file := getattr(part, "file", None)) is not None:
            arrays = {name: to_numpy(values) for name, values in part.arrays().items()}  # type: ignore[union-attr]
            write_bytes(folder.model / file, *storage.safetensors_pieces(arrays))
    rows = len(model.data.splits.train) + len(getattr(model.data, "triples", ()))
    if rows <= _MOST_ROWS_WITH_ATTENTION and (attention := model.attention()):
        write_bytes(folder.model / ATTENTION, *storage.safetensors_pieces(attention))


def about_model(model: Model) -> dict[str, Any]:
    """For the manifest. A query can then refuse an explanation without loading the model."""
    return {"class": class_name(type(model)), "may_attend": model.overrides(Model, "attention")}


def restore_model(folder: RunFolder, data: Dataset) -> Model:
    kind, weights = saved_class(folder), load(folder.read(WEIGHTS))
    try:
        with seeded(0):  # Building a model draws weights, which must not use up the program's random numbers.
            model = kind(**folder.manifest["settings"])
            if model.reads_log and folder.has(storage.EVENTS):
                data = replace(data, events=storage.read_table(folder.read(storage.EVENTS)))
            model.attach(data)
        model.load_state_dict(weights)
    except (TypeError, ValueError, RuntimeError, LookupError, AttributeError, ArithmeticError) as error:
        raise KgzooError(
            f"The settings in {folder.path / MANIFEST} do not give a {kind.__name__} that takes the saved weights "
            f"({' '.join(str(error).split()):.200}). Restore that file if it was edited, or else upgrade kgzoo."
        ) from error
    return model.eval()
