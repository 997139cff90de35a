"""Input widths as PyG's layers take them: one or a pair, each a number or -1 for that of the first input."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import UninitializedParameter, is_lazy

from kgzoo.errors import KgzooError

Widths = int | tuple[int, int]


class _Unsized(UninitializedParameter):
    """A lazy parameter that `state_dict` accepts in any module, and not only in torch's lazy ones."""

    def detach(self) -> Tensor:
        return UninitializedParameter()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self), (self.requires_grad, self.device, self.dtype)


class LazyWidths(nn.Module):
    """A module that makes its parameters in `_build`, and calls `_set_widths` at the end of its constructor."""

    in_channels: Widths

    @property
    def widths(self) -> tuple[int, int]:
        return (self.in_channels, self.in_channels) if isinstance(self.in_channels, int) else self.in_channels

    def reset_parameters(self) -> None:
        if -1 not in self.widths:
            self._initialise()

    def _build(self, *widths: int) -> None:
        raise NotImplementedError

    def _initialise(self) -> None:
        raise NotImplementedError

    def _saved_widths(self, columns: Callable[[str], int]) -> tuple[int, int]:
        """The widths that saved weights were built for, given the number of columns of each by its name."""
        raise NotImplementedError

    def _set_widths(self, in_channels: Widths) -> None:
        self.in_channels = in_channels if isinstance(in_channels, tuple | list) else int(in_channels)
        if len(self.widths) != 2 or any(width < 1 and width != -1 for width in self.widths):
            raise KgzooError(f"in_channels must be at least 1, or -1, or a pair of those, not {in_channels}.")
        self._build(*map(abs, self.widths))
        if -1 in self.widths:
            for module in self.modules():
                for name, _ in list(module.named_parameters(recurse=False)):
                    setattr(module, name, _Unsized())
            self.register_load_state_dict_pre_hook(LazyWidths._before_loading)
        self.reset_parameters()

    def _check_features(self, *pair: Tensor) -> None:
        """Hold two tables to `widths`, and take from them the widths that are still unknown."""
        found: list[int] = []
        for features, width in zip(pair, self.widths, strict=True):
            width = found[0] if found and isinstance(self.in_channels, int) else width
            if not isinstance(features, Tensor) or features.dim() != 2 or width not in (-1, features.size(1)):
                shape = list(features.shape) if isinstance(features, Tensor) else features
                raise KgzooError(f"x must have the shape [nodes, {width}], not {shape}.")
            found.append(features.size(1))
        if -1 in self.widths:
            self._materialise(*found)

    def _before_loading(self, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
        saved = [state.get(prefix + name) for name, value in self.named_parameters() if isinstance(value, _Unsized)]
        if saved and not any(value is None or is_lazy(value) for value in saved):
            self._materialise(*self._saved_widths(lambda name: state[prefix + name].size(1)))

    @torch.inference_mode(False)
    def _materialise(self, *widths: int) -> None:
        """Build anew, and move the values into the parameters that were there, which an optimiser may hold."""
        kept = [*self.named_children(), *self.named_parameters(recurse=False)]
        unsized = {name: value for name, value in self.named_parameters() if isinstance(value, _Unsized)}
        self.in_channels = widths[0] if isinstance(self.in_channels, int) else (widths[0], widths[1])
        self._build(*widths)
        self._initialise()
        for name, parameter in unsized.items():
            parameter.materialize(self.get_parameter(name).shape)
            parameter.data.copy_(self.get_parameter(name).data)
        for name, part in kept:
            setattr(self, name, part)
            if type(part) is nn.Linear:
                part.in_features = part.weight.size(1)
