"""Running a user's network for inspection, without side effects."""

import copy
import random
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


def copy_module(module: nn.Module) -> nn.Module:
    """Return a deep copy of `module`. Attributes that cannot be copied, such as locks and open files, are shared."""
    try:
        return copy.deepcopy(module)
    except (TypeError, RuntimeError):
        memo: dict[int, Any] = {}
    for layer in module.modules():
        for name, value in vars(layer).items():
            if isinstance(value, Tensor) and not value.is_leaf:  # such as the weight that `weight_norm` computes
                memo[id(value)] = value.detach().clone()
            elif name != "_modules" and not _is_copyable(value):
                memo[id(value)] = value
    return copy.deepcopy(module, memo)


def _is_copyable(value: Any) -> bool:
    try:
        copy.deepcopy(value)
    except (TypeError, RuntimeError):
        return False
    return True


@contextmanager
def preserve_random_state() -> Iterator[None]:
    """Restore the global random number generators of Python, NumPy and PyTorch on exit."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()  # noqa: NPY002 (a user's network may draw from the legacy generator)
    # Reading the state of an unused CUDA device would allocate a context on it.
    is_cuda_idle = torch.cuda.is_available() and not torch.cuda.is_initialized()
    device_count = 0 if is_cuda_idle else torch.accelerator.device_count()
    try:
        with torch.random.fork_rng(devices=range(device_count)):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002


class LayerStack:
    """The modules of `network` whose `forward` is running. It adds permanent hooks, so `network` must be a copy."""

    def __init__(self, network: nn.Module) -> None:
        self.layers: list[tuple[str, nn.Module]] = [("", network)]
        for name, layer in network.named_modules():
            if name and not isinstance(layer, torch.jit.ScriptModule):
                layer.register_forward_pre_hook(partial(self._push, name), prepend=True)
                layer.register_forward_hook(self._pop)

    def _push(self, name: str, layer: nn.Module, _: Any) -> None:
        self.layers.append((name, layer))

    def _pop(self, *_: Any) -> None:
        self.layers.pop()

    def describe_current_layer(self) -> str:
        """Return the innermost running module, which after an exception is the one that raised it."""
        name, layer = self.layers[-1]
        class_name = type(layer).__name__
        return f"layer {name!r} ({class_name})" if name else f"{class_name}.forward"


def bind_operator_arguments(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of a call to an ATen `operator` by their names in its schema, with defaults filled in."""
    parameters = operator._schema.arguments
    defaults = {parameter.name: parameter.default_value for parameter in parameters}
    return defaults | dict(zip(defaults, args, strict=False)) | kwargs
