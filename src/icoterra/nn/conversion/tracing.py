"""The dry run that finds a flat network's kernel calls and their levels, or the reason why it cannot be converted.

Activations are on the meta device and no geometry is built, so the cost does not depend on the level.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from icoterra.errors import InputError
from icoterra.grid import Grid
from icoterra.nn.conversion.calls import CONVOLUTIONS, KernelCall, Padding, add_padding, parse_padding
from icoterra.nn.conversion.cell_tracker import CellTracker
from icoterra.nn.conversion.dry_run import LayerStack, copy_module, preserve_random_state
from icoterra.nn.conversion.interception import KernelInput, KernelInterceptor
from icoterra.nn.conversion.levels import Pair, get_layout_shapes, get_topology_name
from icoterra.nn.conversion.validation import LevelTooLowError, get_output_level, validate_call

_BATCH_SIZE = 2  # batch normalisation of pooled features needs more than one sample


@dataclass
class Trace:
    calls: dict[KernelCall, None] = field(default_factory=dict)  # an ordered set
    inputs_by_size: dict[Pair, KernelInput | None] = field(default_factory=dict)
    kernel_weights: dict[str, KernelCall] = field(default_factory=dict)  # by the parameter's name
    output_level: int | None = None  # None if the output has no cells
    needs_contiguous: bool = False  # whether the network calls `view`, which channels-last memory can break


def trace_network(model: nn.Module, grid: Grid, in_channels: int, reinitialize: bool) -> Trace:
    """Return the trace of `model` in both modes. Raise `InputError`, with a layer's name, if it is not convertible."""
    try:
        trace = _trace_on_grid(model, grid, in_channels, reinitialize, grid.name)
        if grid.walls == 6:  # their activations are one column, on which an operation along rows alone looks global
            _trace_on_grid(model, Grid("triangles", grid.level), in_channels, reinitialize, grid.name)
        return trace
    except LevelTooLowError as error:
        raise InputError(f"{error} {_suggest_level(model, grid, in_channels, reinitialize)}") from None


def _suggest_level(model: nn.Module, grid: Grid, in_channels: int, reinitialize: bool) -> str:
    for level in range(grid.level + 1, len(get_layout_shapes(grid))):
        try:
            _trace_on_grid(model, Grid(get_topology_name(grid), level), in_channels, reinitialize, grid.name)
        except LevelTooLowError:
            continue
        except InputError as error:
            return f"At level {level} another obstacle remains: {error}"
        return f"The lowest level that fits this network is {level}; got level {grid.level}."
    return f"No level of {grid.name} fits this network."


def _trace_on_grid(model: nn.Module, grid: Grid, in_channels: int, reinitialize: bool, grid_name: str) -> Trace:
    trace = Trace()
    with preserve_random_state(), torch.inference_mode(False):
        model = copy_module(model)
        stack = LayerStack(model)
        dtype = next((tensor.dtype for tensor in model.parameters() if tensor.is_floating_point()), None)
        try:
            for is_training in (False, True):
                with torch.set_grad_enabled(is_training):
                    _Tracer(model.train(is_training), grid, reinitialize, trace).run(in_channels, dtype)
        except Exception as error:
            location = f"Cannot convert {stack.describe_current_layer()} to {grid_name}."
            if isinstance(error, InputError):
                raise type(error)(f"{location} {error}") from None
            reason = f"{type(error).__name__}: {error}"
            raise InputError(f"{location} With in_channels={in_channels}, its dry run raised {reason}") from error
    return trace


def unwrap_output(output: Any) -> Any:
    """Return the only tensor in a tuple, list or mapping, such as `{"out": x}`. Return anything else unchanged."""
    values = list(output.values()) if isinstance(output, Mapping) else output
    return values[0] if isinstance(values, tuple | list) and len(values) == 1 else output


class _Tracer(KernelInterceptor):
    """One pass of the dry run, which adds to `trace`."""

    def __init__(self, model: nn.Module, grid: Grid, reinitialize: bool, trace: Trace) -> None:
        super().__init__(get_layout_shapes(grid), self._identify_input, self._record_kernel)
        self._model = model
        self._grid = grid
        self._reinitialize = reinitialize
        self._trace = trace
        self._tracker = CellTracker(self.layout_shapes)
        self._parameter_names = {id(parameter): name for name, parameter in model.named_parameters()}
        self._padded_inputs: dict[int, KernelInput] = {}  # by the id of a padded tensor, which the tracker keeps alive

    def run(self, in_channels: int, dtype: torch.dtype | None) -> None:
        x = torch.empty(_BATCH_SIZE, in_channels, *self.layout_shapes[self._grid.level], dtype=dtype, device="meta")
        self._tracker.mark_activation(x)
        with self._tracker, self:
            output = unwrap_output(self._model(x))
        output_level = self._find_output_level(output)
        if self._model.training and output_level != self._trace.output_level:
            raise InputError("Its output must be on the same level in training and in evaluation mode.")
        self._trace.output_level = output_level

    def _find_output_level(self, output: Any) -> int | None:
        if not isinstance(output, Tensor):
            raise InputError(
                f"It must return one tensor; got a {type(output).__name__}. Wrap it in a module that selects one."
            )
        self._tracker.check_use(output, "The output")
        if output.shape[:1] == (_BATCH_SIZE,):
            if output.ndim == 4 and self._tracker.is_activation(output):
                return self.layout_shapes.index((output.shape[2], output.shape[3]))
            if not self._tracker.get_axes(output) and output.shape[2:] in ((), (1, 1)):
                return None
        raise InputError(
            "It must return (batch, channels, height, width), or (batch, channels) after pooling over all cells; got "
            f"{tuple(output.shape)} for a batch of {_BATCH_SIZE} with {len(self._grid)} cells."
        )

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.view, Tensor.view_as) and self._tracker.get_axes(args[0]):
            self._trace.needs_contiguous = True
        output = super().__torch_function__(func, types, args, kwargs)
        if func is functional.interpolate and args and args[0].shape[2:] == (1, 1):
            self._tracker.mark_activation(output)  # pooled features, copied to every cell
        return output

    def pad(self, input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
        widths = parse_padding(pad)
        if widths is None or input.ndim != 4 or (source := self._identify_input(input)) is None:
            return functional.pad(input, pad, mode, value)
        with self._tracker.suspend_tracking():
            padded = functional.pad(input, pad)
        self._padded_inputs[id(padded)] = KernelInput(source.level, add_padding(source.padding, widths))
        self._tracker.forbid_use(padded, "an explicitly padded tensor, which only a convolution or a pooling may read")
        return padded

    def remove_padding(self, x: Tensor, padding: Padding) -> Tensor:
        with self._tracker.suspend_tracking():
            return super().remove_padding(x, padding)

    def _identify_input(self, x: Tensor) -> KernelInput | None:
        """Identify `x` by its history, and record it by its size, which is all that a real pass knows."""
        size = (x.shape[2], x.shape[3])
        kernel_input = self._padded_inputs.get(id(x))
        if self._tracker.is_activation(x):
            kernel_input = KernelInput(self.layout_shapes.index(size))
        is_ambiguous = kernel_input is None and size in self.layout_shapes
        if is_ambiguous or self._trace.inputs_by_size.setdefault(size, kernel_input) != kernel_input:
            raise InputError(
                f"Its input of size {size} cannot be told from another tensor of that size, which holds other cells "
                "or is padded on other sides."
            )
        return kernel_input

    def _record_kernel(self, call: KernelCall, x: Tensor, tensors: tuple[Tensor | None, ...]) -> Tensor:
        if not self._tracker.is_activation(x) and call.kind not in ("convolution", "pooling"):
            raise InputError(f"Explicit padding must be followed by a convolution or a pooling; got {call.kind}.")
        if any(self._tracker.get_axes(tensor) for tensor in tensors if tensor is not None):
            raise InputError(f"The weights of this {call.kind} are cells.")
        validate_call(call, self._grid, self._reinitialize)
        self._trace.calls[call] = None
        if call.kind in CONVOLUTIONS:
            self._record_weight(call, tensors[0])
        channels = _count_output_channels(call, x.shape[1])
        size = (1, 1) if call.kind == "global pooling" else self.layout_shapes[get_output_level(call)]
        with self._tracker.suspend_tracking():
            output = x.new_empty(x.shape[0], channels, *size)
        self._tracker.mark_activation(output)
        return output

    def _record_weight(self, call: KernelCall, weight: Tensor | None) -> None:
        if weight is not None and weight.requires_grad and (name := self._parameter_names.get(id(weight))):
            self._trace.kernel_weights[name] = call
        elif self._grid.walls != 4 and call.kernel != (1, 1):
            raise InputError(
                f"Its {call.kernel[0]} × {call.kernel[1]} kernel is fixed or computed, and not a trainable parameter "
                "that can be replaced by one of another shape. Use four-sided cells."
            )


def _count_output_channels(call: KernelCall, channels: int) -> int:
    if call.kind == "pixel shuffle":
        return round(channels / call.scale[0] ** 2)
    if call.kind not in CONVOLUTIONS:
        return channels
    inputs, outputs = call.channels[1] * call.groups, call.channels[0]
    if call.kind == "transposed convolution":
        inputs, outputs = outputs, inputs
    if channels != inputs:
        raise InputError(f"It takes {inputs} channels; got {channels}. Check in_channels.")
    return outputs
