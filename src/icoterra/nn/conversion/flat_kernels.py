"""Detection of flat kernels that read across the stacked faces of `ToFaces`."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from icoterra.errors import InputError
from icoterra.grid import Grid
from icoterra.nn.conversion.dry_run import LayerStack, bind_operator_arguments, copy_module, preserve_random_state
from icoterra.nn.conversion.levels import get_layout_shapes
from icoterra.nn.faces import GridLayer

_KERNEL_OPERATORS = {  # by the start of an ATen operator's name
    "convolution": ("convolution", "_convolution", "im2col"),
    "pooling": ("max_pool", "avg_pool"),
    "adaptive pooling": ("adaptive_", "_adaptive_", "fractional_max_pool"),
    "interpolation": ("upsample_", "_upsample_"),
}
_REPLACEMENTS = {
    "convolution": "SphereConv",
    "pooling": "SphereMaxPool or SphereAvgPool",
    "adaptive pooling": "GlobalMeanPool",
    "interpolation": "SphereUpsample",
}


def check_flat_kernels(network: nn.Module, example_inputs: Tensor | Sequence[Tensor]) -> None:
    """Raise `InputError` if a flat convolution, pooling or interpolation reads across the stacked faces.

    A copy of `network` runs once in training and once in evaluation mode. Neither `network`, `example_inputs` nor a
    random number generator changes. A network without icoterra's layers has no stacked faces, and is not run.

    Args:
        network: Any module.
        example_inputs: The argument of `network`, or a sequence of its positional arguments, with a batch axis.
    """
    if not any(isinstance(layer, GridLayer) for layer in network.modules()):
        return
    inputs = [example_inputs] if isinstance(example_inputs, Tensor) else list(example_inputs)
    # Batch normalisation of pooled features needs two samples in training mode.
    repeat_count = 2 if all(tensor.shape[:1] == (1,) for tensor in inputs) else 1
    with preserve_random_state(), torch.no_grad():
        network = copy_module(network)
        detector = _FlatKernelDetector(network)
        for is_training in (True, False):
            copies = [torch.cat([tensor] * repeat_count) if tensor.ndim else tensor.clone() for tensor in inputs]
            with detector:
                network.train(is_training)(*copies)


def _is_built_in(layer: nn.Module) -> bool:
    return isinstance(layer, GridLayer) and type(layer).forward.__module__.startswith("icoterra.")


class _FlatKernelDetector(TorchDispatchMode):
    """Follows the tensors that derive from stacked faces, outside icoterra's own layers."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self._stack = LayerStack(network)
        self._grids = WeakIdKeyDictionary()  # tensor → the grid, at any level, whose stacked faces it derives from
        for layer in filter(_is_built_in, network.modules()):
            layer.register_forward_hook(self._mark_output)

    def _mark_output(self, layer: Any, _: Any, output: Any) -> None:
        if isinstance(output, Tensor) and output.ndim == 4 and output.shape[2:] in get_layout_shapes(layer.grid):
            self._grids[output] = layer.grid

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        if any(_is_built_in(layer) for _, layer in self._stack.layers):
            return output
        sources = [value for value in tree_leaves((args, kwargs)) if isinstance(value, Tensor) and value in self._grids]
        if not sources:
            return output
        grid = self._grids[sources[0]]
        outputs = [value for value in tree_leaves(output) if isinstance(value, Tensor)]
        for kind, prefixes in _KERNEL_OPERATORS.items():
            if func.__name__.startswith(prefixes) and sources[0] is args[0]:
                arguments = bind_operator_arguments(func, args, kwargs or {})
                if _is_stacked(args[0], grid) and not _is_valid(kind, func, arguments, args[0], outputs[0], grid):
                    raise InputError(self._describe_error(kind, args[0], grid))
        for tensor in outputs:
            self._grids[tensor] = grid
        return output

    def _describe_error(self, kind: str, x: Tensor, grid: Grid) -> str:
        halo_remedy = ", or put it between SphereHalo and JoinFaces" if grid.walls == 4 else ""
        return (
            f"The flat {kind} in {self._stack.describe_current_layer()} reads across the stacked faces of {grid.name} "
            f"(input shape {tuple(x.shape)}), so its values are wrong at the seams. Convert the flat network with "
            f"icoterra.nn.convert_to_spherical, or replace this operation with {_REPLACEMENTS[kind]}{halo_remedy}."
        )


def _is_stacked(x: Tensor, grid: Grid) -> bool:
    """Return whether `x` is the faces of some level one below another, possibly padded, cropped or transposed."""
    if x.ndim < 4:
        return False
    rows, columns = x.shape[-2:]
    return rows > columns or (columns, rows) in get_layout_shapes(grid)


def _is_valid(kind: str, operator: Any, arguments: dict[str, Any], x: Tensor, output: Tensor, grid: Grid) -> bool:
    """Return whether each output reads one cell, one block of cells that is a coarser cell, or the whole sphere."""
    input_shape = tuple(x.shape[-2:])
    output_shape = tuple(output.shape[-2:])
    has_window = kind in ("convolution", "pooling")
    if has_window:
        kernel = arguments["weight"].shape[2:] if "weight" in arguments else arguments["kernel_size"]
        kernel = _to_pair(kernel)
        stride = _to_pair(arguments["stride"] or kernel)
        dilation = _to_pair(arguments.get("dilation", 1))
        span = tuple(spacing * (size - 1) + 1 for spacing, size in zip(dilation, kernel, strict=True))
        if any(_to_pair(arguments["padding"])):
            return False
        if span == stride == (1, 1) or span == input_shape:
            return True
        if span[0] > stride[0] or span[1] > stride[1]:
            return False
    elif output_shape == input_shape or (kind == "adaptive pooling" and output_shape == (1, 1)):
        return True
    elif kind == "interpolation" and "nearest" not in operator.__name__:
        is_block_local = output_shape < input_shape and operator.__name__.startswith("upsample_bilinear")
        if not is_block_local or arguments["align_corners"]:
            return False
    if grid.walls != 4 or input_shape[0] != grid.faces * input_shape[1]:
        return False
    if has_window:
        return bool(arguments.get("transposed")) or all(input_shape[1] % step == 0 for step in stride)
    is_multiple = math.lcm(input_shape[1], output_shape[1]) in (input_shape[1], output_shape[1])
    return is_multiple and output_shape[0] == grid.faces * output_shape[1]


def _to_pair(value: int | Sequence[int]) -> tuple[int, int]:
    """Return the sizes along the last two axes of an ATen size argument."""
    values = [value] if isinstance(value, int) else list(value)
    return values[-2] if len(values) > 1 else values[0], values[-1]
