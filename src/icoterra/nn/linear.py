"""Fixed linear maps whose backward pass applies the transposed map.

Autograd differentiates a gather by a scatter, which is slow, hard to fuse, and nondeterministic on a GPU. With a
table for the transpose, the backward pass is a gather too.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

LinearMap = Callable[[Tensor], Tensor]


def apply_linear_map(x: Tensor, linear_map: LinearMap, transposed_map: LinearMap) -> Tensor:
    """Return `linear_map(x)`, with `transposed_map` as its backward pass.

    Neither map may depend on a parameter. Under `torch.func`, autograd differentiates `linear_map` itself.
    """
    if torch._C._are_functorch_transforms_active():
        return linear_map(x)
    if torch.compiler.is_compiling():
        return _CompiledLinearFunction.apply(x, linear_map, transposed_map)
    return _EagerLinearFunction.apply(x, linear_map, transposed_map)


class _CompiledLinearFunction(torch.autograd.Function):
    """`torch.compile` cannot trace a function that defines `jvp`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, linear_map: LinearMap, transposed_map: LinearMap) -> Tensor:
        ctx.transposed_map = transposed_map
        return linear_map(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.transposed_map(gradient), None, None


class _EagerLinearFunction(torch.autograd.Function):
    """Supports forward-mode and higher-order derivatives."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, linear_map: LinearMap, transposed_map: LinearMap) -> Tensor:
        ctx.linear_map = linear_map
        ctx.transposed_map = transposed_map
        return linear_map(x)

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Tensor:
        return apply_linear_map(tangent, ctx.linear_map, ctx.transposed_map)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return apply_linear_map(gradient, ctx.transposed_map, ctx.linear_map), None, None
