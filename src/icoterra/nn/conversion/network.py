"""`convert_to_spherical` and the network that it returns."""

import math
from itertools import chain
from numbers import Integral

import torch
from torch import Tensor, nn

from icoterra.errors import InputError
from icoterra.grid import Grid
from icoterra.nn.conversion.calls import CONVOLUTIONS, NO_PADDING, KernelCall
from icoterra.nn.conversion.dry_run import copy_module, preserve_random_state
from icoterra.nn.conversion.interception import KernelInput, KernelInterceptor
from icoterra.nn.conversion.levels import get_layout_shapes
from icoterra.nn.conversion.quadrilateral_layers import FaceConvolution, FacePooling, FaceResampling
from icoterra.nn.conversion.ring_layers import RingConvolution, build_ring_resampling, get_ring_kernel_shape
from icoterra.nn.conversion.tracing import Trace, trace_network, unwrap_output
from icoterra.nn.faces import GridLayer, ToCells, ToFaces

_UNKNOWN_CALL = (
    "The model made a call that it did not make when it was converted: {}. If you changed its layers, convert it "
    "again. On hexagons and triangles, a padding must not be computed from the shape of a weight."
)


def convert_to_spherical(
    model: nn.Module, grid: Grid, in_channels: int, *, reinitialize: bool = False
) -> "ConvertedNetwork":
    """Return a copy of a flat 2-D network that runs on a grid.

    The copy maps (batch, in_channels, cells) to (batch, out, cells), or to (batch, out) if `model` pools globally. Its
    convolutions, poolings and interpolations, as modules or as functional calls, read across the seams between faces.
    A layer that cannot be converted raises `InputError` with its name, and with the lowest level that fits if the
    level is the cause.

    Args:
        model: Takes one (batch, in_channels, height, width) tensor, and returns one tensor. It is not changed.
        grid: That of the input. Each stride of 2 goes to the next coarser level.
        in_channels: The number of input channels.
        reinitialize: Whether to draw new weights. Hexagons and triangles require it, because their kernels have other
            shapes. Otherwise the weights are kept.

    Example:
        >>> convert_to_spherical(nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU()), grid, in_channels=3)
    """
    _check_arguments(model, grid, in_channels, reinitialize)
    trace = trace_network(model, grid, in_channels, reinitialize)
    network = ConvertedNetwork(copy_module(model), grid, in_channels, trace)
    if reinitialize:
        _reinitialize_weights(network, trace)
    return network


def _check_arguments(model: nn.Module, grid: Grid, in_channels: int, reinitialize: bool) -> None:
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be an nn.Module; got {type(model).__name__}.")
    if not isinstance(grid, Grid):
        raise InputError(f"grid must be a Grid, such as Grid('healpix', 5); got {grid!r}.")
    if isinstance(in_channels, bool) or not isinstance(in_channels, Integral) or in_channels < 1:
        raise InputError(f"in_channels must be a positive integer; got {in_channels!r}.")
    if grid.walls != 4 and not reinitialize:
        raise InputError(
            f"The kernels of {grid.name} have other shapes than flat ones, so the weights cannot be kept. Pass "
            "reinitialize=True to convert the architecture with new weights, or use four-sided cells."
        )
    for name, layer in model.named_modules():
        description = f"layer {name!r} ({type(layer).__name__})" if name else type(layer).__name__
        if isinstance(layer, GridLayer):
            raise InputError(f"Cannot convert {description}: it is already spherical.")
        if isinstance(layer, torch.jit.ScriptModule) or hasattr(layer, "_orig_mod"):
            raise InputError(f"Cannot convert {description}: it is compiled. Convert the original module instead.")
        if any(map(nn.parameter.is_lazy, layer.parameters(recurse=False))):
            raise InputError(f"Cannot convert {description}: it has no weights yet. Run the model on an image first.")


class ConvertedNetwork(GridLayer):
    """The result of `convert_to_spherical`: a flat network whose kernel calls are redirected to spherical layers.

    Attributes:
        model: The copy of the flat network, which holds all weights. Called on its own, it is not spherical.
        output_level: The level of the output's cells, or None if the output is (batch, out).
    """

    def __init__(self, model: nn.Module, grid: Grid, in_channels: int, trace: Trace) -> None:
        super().__init__(grid)
        self.training = model.training
        self.in_channels = in_channels
        self.output_level = trace.output_level
        self.needs_contiguous = trace.needs_contiguous
        self.layout_shapes = get_layout_shapes(grid)
        self.inputs_by_size = trace.inputs_by_size
        self.has_ring_kernels = grid.walls != 4
        self.model = model
        self.to_faces = ToFaces(grid)
        self.to_cells = None if trace.output_level is None else ToCells(grid.at_level(trace.output_level))
        self.kernels = nn.ModuleList()
        self.kernel_indices: dict[KernelCall, int] = {}
        with preserve_random_state():  # `SphereConv` draws weights that are not used
            for call in trace.calls:
                self._add_kernel(call)
        if (example := next(chain(model.parameters(), model.buffers()), None)) is not None:
            for layer in self.children():
                if layer is not model:
                    layer.to(example.device)

    def _add_kernel(self, call: KernelCall) -> None:
        layer = _build_kernel(self.grid.at_level(call.level), call)
        if isinstance(layer, RingConvolution):
            call = call._replace(kernel=get_ring_kernel_shape(self.grid, call))
        self.kernel_indices[self._get_key(call)] = len(self.kernels)
        self.kernels.append(layer)

    def _get_key(self, call: KernelCall) -> KernelCall:
        """A ring kernel is always centred, and a padding that is computed from its new shape has no meaning."""
        if self.has_ring_kernels and call.kind in CONVOLUTIONS:
            return call._replace(padding=NO_PADDING, output_padding=(0, 0))
        return call

    def forward(self, x: Tensor) -> Tensor:
        cell_count = math.prod(self.layout_shape)
        if x.ndim != 3 or x.shape[1] != self.in_channels or x.shape[2] != cell_count:
            raise InputError(f"Expected the shape (batch, {self.in_channels}, {cell_count}); got {tuple(x.shape)}.")
        faces = self._match_memory_format(self.to_faces(x))
        with KernelInterceptor(self.layout_shapes, self._identify_input, self._run_kernel):
            output = unwrap_output(self.model(faces))
        if self.to_cells is not None:
            return self.to_cells(output)
        return output.flatten(1) if output.ndim == 4 else output

    def _identify_input(self, x: Tensor) -> KernelInput | None:
        for (rows, columns), kernel_input in self.inputs_by_size.items():
            if x.shape[2] == rows and x.shape[3] == columns:
                return kernel_input
        raise InputError(_UNKNOWN_CALL.format(f"a kernel on the shape {tuple(x.shape)}"))

    def _run_kernel(self, call: KernelCall, x: Tensor, tensors: tuple[Tensor | None, ...]) -> Tensor:
        index = self.kernel_indices.get(self._get_key(call))
        if index is None:
            raise InputError(_UNKNOWN_CALL.format(call))
        return self._match_memory_format(self.kernels[index](x, *tensors))

    def _match_memory_format(self, x: Tensor) -> Tensor:
        return x.contiguous() if self.needs_contiguous else x


class _GlobalPooling(nn.Module):
    def __init__(self, mode: str) -> None:
        super().__init__()
        self.mode = mode

    def forward(self, x: Tensor) -> Tensor:
        return x.amax(dim=(2, 3), keepdim=True) if self.mode == "max" else x.mean(dim=(2, 3), keepdim=True)


def _build_kernel(grid: Grid, call: KernelCall) -> nn.Module:
    if call.kind == "global pooling":
        return _GlobalPooling(call.mode)
    if call.kind in CONVOLUTIONS:
        return FaceConvolution(grid, call) if grid.walls == 4 else RingConvolution(grid, call)
    if grid.walls != 4:
        return build_ring_resampling(grid, call)
    return FacePooling(grid, call) if call.kind == "pooling" else FaceResampling(grid, call)


def _reinitialize_weights(network: ConvertedNetwork, trace: Trace) -> None:
    """Give ring kernels their shapes, and draw new weights as PyTorch does by default. Frozen layers are kept."""
    for name, call in trace.kernel_weights.items():
        weight = network.model.get_parameter(name)
        if network.has_ring_kernels:  # in place, so that modules that share the weight still do
            weight.data = weight.new_empty(*weight.shape[:2], *get_ring_kernel_shape(network.grid, call))
        weight.grad = None
        nn.init.kaiming_uniform_(weight, a=math.sqrt(5))
    for layer in network.model.modules():
        # `MultiheadAttention` has the private name.
        reset_parameters = getattr(layer, "reset_parameters", None) or getattr(layer, "_reset_parameters", None)
        if reset_parameters and all(parameter.requires_grad for parameter in layer.parameters(recurse=False)):
            reset_parameters()
