"""Trains each model on two processes under a plain Trainer, and tests it on both and on one. Prints JSON."""

import json
from dataclasses import replace

import numpy as np
import torch
from pytorch_lightning import Trainer

from kgzoo import KGDataModule, models
from kgzoo.data.loading import load
from tests.graphs import clubs

SETTINGS = {"KGAT": {"warm_start_epochs": 1}, "KBGAT": {"transe_epochs": 1, "encoder_epochs": 1, "width": 16}}
SETTINGS["PathPredictor"] = {"queries": 256, "embedding_training": {"epochs": 1}}
SETTINGS["PathRanker"] = {"steps": 4, "vector_epochs": 3}
sources = {"recommendation": load(clubs(), task="recommendation"), "link": load("demo-graph")}
results = {}
for name, (_, task, _) in models.MODELS.items():
    if name in ("Popularity", "Bestsellers", "Favourites", "RP3beta", "EASE"):
        continue
    torch.manual_seed(0)
    model, data = getattr(models, name)(epochs=1, **SETTINGS.get(name, {})), sources[task]
    trainer = Trainer(accelerator="cpu", devices=2, logger=False, enable_checkpointing=False, enable_progress_bar=False)
    trainer.fit(model, KGDataModule(data))
    weights = trainer.strategy.all_gather(torch.cat([value.detach().flatten() for value in model.parameters()]))
    for askers in (1, 5, 1000):
        test = data.splits.test
        fewer = replace(
            data, splits=data.splits._replace(test=test[np.isin(test[:, 0], np.unique(test[:, 0])[:askers])])
        )
        (together,) = trainer.test(model, KGDataModule(fewer), verbose=False)
        alone = {f"test/{figure}": value for figure, value in model.evaluate("test").items()}
        results[f"{name} {askers}"] = {"together": together, "alone": alone, "same weights": torch.equal(*weights)}
if trainer.is_global_zero:
    print(json.dumps(results))
