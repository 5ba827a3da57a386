"""Which kernel calls have a spherical counterpart, and the level of their output."""

import math

from icoterra.errors import InputError
from icoterra.grid import Grid
from icoterra.nn.conversion.calls import CONVOLUTIONS, KernelCall
from icoterra.nn.conversion.levels import Pair, get_layout_shapes, get_topology_name

_UPSAMPLING_MODES = ("nearest", "nearest-exact", "area", "bilinear", "bicubic")
_DOWNSAMPLING_MODES = ("nearest", "nearest-exact", "area", "bilinear")  # these read only within a block


class LevelTooLowError(InputError):
    """A kernel call that a grid of a higher level might fit."""


def get_span(call: KernelCall) -> Pair:
    """Return the rows and columns that the dilated kernel covers."""
    return call.dilation[0] * (call.kernel[0] - 1) + 1, call.dilation[1] * (call.kernel[1] - 1) + 1


def get_window_margins(call: KernelCall) -> tuple[int, int, int, int]:
    """Return how many cells beyond a face the windows read: left, right, top and bottom. Each may be negative."""
    left, _, top, _ = call.padding
    rows, columns = get_span(call)
    return left, columns - call.stride[1] - left, top, rows - call.stride[0] - top


def get_halo_width(call: KernelCall, grid: Grid) -> int:
    """Return how many cells beyond a face `call` reads, on the level that its kernel runs on."""
    if call.kind in CONVOLUTIONS and grid.walls != 4:
        return call.dilation[0] * (call.kernel[0] // 2)
    if call.kind == "transposed convolution":
        left, _, top, _ = call.padding
        rows, columns = get_span(call)
        step = call.stride[0]
        return max(0, max(rows - 1 - top, columns - 1 - left) // step, math.ceil(max(left, top) / step))
    if call.kind == "interpolation":
        return {"bilinear": 1, "bicubic": 2}.get(call.mode, 0) if call.scale[0] > 1 else 0
    return max(0, *get_window_margins(call))


def get_output_level(call: KernelCall) -> int:
    """Return the level of the output of a valid `call` other than a global pooling."""
    stride_levels = round(math.log2(call.stride[0]))
    if call.kind == "transposed convolution":
        return call.level + stride_levels
    return call.level - stride_levels + round(math.log2(call.scale[0]))


def validate_call(call: KernelCall, grid: Grid, reinitialize: bool) -> None:
    """Raise `InputError` unless `call` can be converted for a network whose input is on `grid`."""
    # New weights do not depend on where the flat interpolation put its samples.
    if call.option == "align_corners" and not reinitialize:
        raise InputError(
            "align_corners=True shifts the samples by their distance from an image's corners, which a sphere lacks. "
            "Set align_corners=False, or pass reinitialize=True to train new weights with centred samples."
        )
    if call.option not in ("", "align_corners"):
        raise InputError(f"The argument {call.option} of this {call.kind} is not supported. Leave it at its default.")
    if call.kind == "global pooling":
        return
    if call.kind in (*CONVOLUTIONS, "pooling"):
        _validate_window(call)
    else:
        _validate_scale(call)
    if grid.walls != 4:
        _validate_ring_kernel(call, grid)
    _validate_levels(call, grid)


def _is_power_of_two(factors: tuple[float, float]) -> bool:
    return factors[0] == factors[1] and factors[0] > 0 and math.log2(factors[0]).is_integer()


def _validate_window(call: KernelCall) -> None:
    if not _is_power_of_two(call.stride):
        raise InputError(f"stride must be one power of two for both axes; got {call.stride}.")
    left, right, top, bottom = call.padding
    step = call.stride[0]
    for span, padding, extra in zip(get_span(call), (top + bottom, left + right), call.output_padding, strict=True):
        if call.kind == "transposed convolution":
            is_valid = span - padding + extra == step
        elif call.ceil_mode:
            is_valid = step <= span - padding < 2 * step
        else:
            is_valid = 0 < span - padding <= step
        if not is_valid:
            operation = "multiplied" if call.kind == "transposed convolution" else "divided"
            raise InputError(
                f"A sphere has no border to lose or gain, so padding must make the output size the input size "
                f"{operation} by the stride; got padding (left, right, top, bottom)={call.padding} with "
                f"kernel_size={call.kernel}, stride={step} and dilation={call.dilation}."
            )


def _validate_scale(call: KernelCall) -> None:
    if call.kind == "adaptive pooling" and not (_is_power_of_two(call.scale) and call.scale[0] <= 1):
        raise InputError(
            "output_size must be 1, or the size of a coarser activation; a sphere has no fixed rows and columns of "
            "bins. Pool globally with output_size=1."
        )
    if not _is_power_of_two(call.scale):
        raise InputError(
            f"The scale factor must be one power of two for both axes, or size that of another activation; got a "
            f"factor of {call.scale[0]:.3g} × {call.scale[1]:.3g}."
        )
    modes = _UPSAMPLING_MODES if call.scale[0] >= 1 else _DOWNSAMPLING_MODES
    if call.kind == "interpolation" and call.mode not in modes:
        raise InputError(f"mode must be one of {', '.join(modes)} for a factor of {call.scale[0]}; got {call.mode!r}.")


def _validate_ring_kernel(call: KernelCall, grid: Grid) -> None:
    if call.kernel[0] != call.kernel[1] or call.dilation[0] != call.dilation[1]:
        raise InputError(
            f"On {grid.name}, kernel_size and dilation must be square; got {call.kernel} and {call.dilation}."
        )
    if call.kind == "pooling" and call.dilation != (1, 1):
        raise InputError(f"On {grid.name}, a pooling's dilation must be 1; got {call.dilation}.")
    if call.kind == "pixel shuffle" or call.mode == "bicubic":
        raise InputError(f"{call.mode or 'A'} {call.kind} needs four-sided cells; got {grid.name}.")


def _validate_levels(call: KernelCall, grid: Grid) -> None:
    output_level = get_output_level(call)
    max_level = grid.level if grid.mesh else len(get_layout_shapes(grid)) - 1
    if output_level < 0:
        raise LevelTooLowError(f"It would go from level {call.level} to level {output_level}.")
    if output_level > max_level:
        raise InputError(f"It would go to level {output_level}, and this {grid.name} grid ends at level {max_level}.")
    side = Grid(get_topology_name(grid), call.level).side
    output_side = Grid(get_topology_name(grid), output_level).side
    if output_side != side * 2.0 ** (output_level - call.level):
        raise LevelTooLowError(
            f"The cells of {grid.name} at levels {call.level} and {output_level} do not nest in square blocks."
        )
    # On hexagons and triangles, a transposed convolution runs after the upsampling.
    max_width = max(side, output_side) if grid.walls != 4 else side
    if (width := get_halo_width(call, grid)) > max_width:
        raise LevelTooLowError(
            f"Its kernel reads {width} cells beyond a face, and a face at level {call.level} is {side} wide."
        )
