"""Redirection of a flat network's kernel calls while its own, unchanged `forward` runs.

Modules and functional calls end in the same few functions, so one `TorchFunctionMode` sees both.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from icoterra.errors import InputError
from icoterra.nn.conversion.calls import NO_PADDING, PARSERS, KernelCall, Padding, add_padding, parse_padding
from icoterra.nn.conversion.levels import Pair, find_tensor_level


class KernelInput(NamedTuple):
    """The activations that a kernel's input holds, inside any explicit padding."""

    level: int
    padding: Padding = NO_PADDING


class KernelInterceptor(TorchFunctionMode):
    """Redirects the flat kernel calls of one forward pass.

    Args:
        layout_shapes: The (rows, columns) of activations at each level.
        identify_input: Returns what a kernel's input holds, or None if it holds no cells and the call stays flat.
        run_kernel: Takes the call, the activations without padding, and the weight and bias if the call has them.
    """

    def __init__(
        self,
        layout_shapes: Sequence[Pair],
        identify_input: Callable[[Tensor], KernelInput | None],
        run_kernel: Callable[[KernelCall, Tensor, tuple[Tensor | None, ...]], Tensor],
    ) -> None:
        super().__init__()
        self.layout_shapes = layout_shapes
        self.identify_input = identify_input
        self.run_kernel = run_kernel
        # Without gradients there is no backward pass, and a compiled one runs no Python code of the model.
        is_unchecked = torch.compiler.is_compiling() or not torch.is_grad_enabled()
        self.autograd_context = None if is_unchecked else _get_autograd_context()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.pad:
            return self.pad(*args, **kwargs)
        if func not in PARSERS:
            return func(*args, **kwargs)
        x = args[0] if args else kwargs["input"]
        if x.ndim != 4 or (kernel_input := self.identify_input(x)) is None:
            return func(*args, **kwargs)
        self._check_autograd_context()
        call, tensors = PARSERS[func](self.layout_shapes, *args, **kwargs)
        call = call._replace(level=kernel_input.level, padding=add_padding(kernel_input.padding, call.padding))
        if kernel_input.padding != NO_PADDING:
            x = self.remove_padding(x, kernel_input.padding)
        return self.run_kernel(call, x, tensors)

    def pad(self, input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
        """Pad as the flat network does. The halo replaces this border, so only its size matters.

        `torch.compile` does not pass `functional.pad` to a mode, so nothing else may depend on this method.
        """
        if find_tensor_level(input, self.layout_shapes) is not None and parse_padding(pad) is not None:
            return functional.pad(input, pad)  # other modes fail on activations that are one column wide
        return functional.pad(input, pad, mode, value)

    def remove_padding(self, x: Tensor, padding: Padding) -> Tensor:
        left, right, top, bottom = padding
        return x[:, :, top : x.shape[2] - bottom, left : x.shape[3] - right]

    def _check_autograd_context(self) -> None:
        """Code that the backward pass runs again is outside this mode, so it would apply the flat kernels."""
        if self.autograd_context is not None and _get_autograd_context() != self.autograd_context:
            raise InputError(
                "A kernel runs under torch.utils.checkpoint or in a custom autograd.Function, whose backward pass "
                "would use the flat kernel. Switch that off inside the model."
            )


def _get_autograd_context() -> tuple[Any, bool]:
    """Checkpointing installs hooks for saved tensors, and `autograd.Function` disables forward-mode gradients."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True), torch._C._is_fwd_grad_enabled()
