"""Counting, on any device, the operators for which a GPU's host would have to wait."""

import traceback
from collections import Counter

import torch
from torch.utils._python_dispatch import TorchDispatchMode

READ_BACK = {"_local_scalar_dense", "nonzero", "masked_select", "bincount", "isin", "equal", "lift_fresh"}


class Waits(TorchDispatchMode):
    """`places` counts them by the line of kgzoo that calls. `lift_fresh` is a copy from the host."""

    def __init__(self):
        super().__init__()
        self.places = Counter()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.__name__.partition(".")[0]
        by_mask = name.startswith("index") and isinstance(args[1], list | tuple)
        if (
            name in READ_BACK
            or "unique" in name
            or (name == "repeat_interleave" and (kwargs or {}).get("output_size") is None)
            or (name == "stack" and args[0][0].dtype == torch.long and not args[0][0].dim())  # Sizes, for `tolist`.
            or (by_mask and any(index is not None and index.dtype == torch.bool for index in args[1]))
        ):
            own = [frame for frame in traceback.extract_stack() if "kgzoo" in frame.filename]
            self.places[" < ".join(f"{frame.name}:{frame.lineno}" for frame in own[:-3:-1]), name] += 1
        return function(*args, **(kwargs or {}))
