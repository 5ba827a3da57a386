"""One description for all of PyTorch's flat kernel functions, and the parsers of their arguments.

The parsers have the signatures of the functions that they stand for. They run in every forward pass, also under
`torch.compile`, so they do not validate: `validation.py` does, once.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from icoterra.nn.conversion.levels import Pair, find_level

Padding = tuple[int, int, int, int]  # left, right, top, bottom
NO_PADDING = (0, 0, 0, 0)
CONVOLUTIONS = ("convolution", "transposed convolution")


class KernelCall(NamedTuple):
    """The arguments of a call on the activations of one level, without its tensors."""

    kind: str
    level: int = 0
    kernel: Pair = (1, 1)
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    padding: Padding = NO_PADDING
    output_padding: Pair = (0, 0)
    channels: Pair = (0, 0)  # the first two axes of the weight
    groups: int = 1
    ceil_mode: bool = False
    scale: tuple[float, float] = (1.0, 1.0)  # of an interpolation or adaptive pooling: output size / input size
    mode: str = ""
    option: str = ""  # an argument that changes the result in a way that may not be convertible


ParsedCall = tuple[KernelCall, tuple[Tensor | None, ...]]  # with the weight and bias, if the function has them
Size = int | Sequence[int]
Shapes = Sequence[Pair]


def _to_pair(value: Any) -> tuple[Any, Any]:
    return (value[0], value[-1]) if isinstance(value, tuple | list) else (value, value)


def _to_padding(value: Size) -> Padding:
    rows, columns = _to_pair(value)
    return columns, columns, rows, rows


def _parse_convolution(
    _: Shapes,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> ParsedCall:
    kernel = (weight.shape[2], weight.shape[3])
    dilation = _to_pair(dilation)
    if padding == "same":
        rows, columns = dilation[0] * (kernel[0] - 1), dilation[1] * (kernel[1] - 1)
        widths = (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2)
    else:
        widths = NO_PADDING if isinstance(padding, str) else _to_padding(padding)
    channels = (weight.shape[0], weight.shape[1])
    call = KernelCall("convolution", 0, kernel, _to_pair(stride), dilation, widths, channels=channels, groups=groups)
    return call, (weight, bias)


def _parse_transposed_convolution(
    shapes: Shapes,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size = 0,
    output_padding: Size = 0,
    groups: int = 1,
    dilation: Size = 1,
) -> ParsedCall:
    call, tensors = _parse_convolution(shapes, input, weight, bias, stride, padding, dilation, groups)
    return call._replace(kind="transposed convolution", output_padding=_to_pair(output_padding)), tensors


def _parse_max_pooling(
    _: Shapes,
    input: Tensor,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> ParsedCall:
    kernel = _to_pair(kernel_size)
    # `pool(x, x.shape[2:])` and `pool(x, x.shape[2])` are the usual ways to write a global pooling.
    if kernel[0] == input.shape[2] and kernel[1] in (input.shape[2], input.shape[3]) and _to_pair(padding) == (0, 0):
        return KernelCall("global pooling", mode="max"), ()
    stride = _to_pair(stride) if stride else kernel
    widths = _to_padding(padding)
    return KernelCall("pooling", 0, kernel, stride, _to_pair(dilation), widths, ceil_mode=ceil_mode, mode="max"), ()


def _parse_average_pooling(
    shapes: Shapes,
    input: Tensor,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> ParsedCall:
    call, _ = _parse_max_pooling(shapes, input, kernel_size, stride, padding, 1, ceil_mode)
    return call._replace(mode="average", option="" if divisor_override is None else "divisor_override"), ()


def _compute_scale(shapes: Shapes, x: Tensor, size: Any) -> tuple[float, float]:
    size = _to_pair(size)
    level = find_level(x.shape[2:], shapes)
    output_level = find_level(size, shapes)
    if level is None or output_level is None:
        return size[0] / x.shape[2], size[1] / x.shape[3]
    return _to_pair(2.0 ** (output_level - level))  # the size of another activation: on hexagons, no multiple of x's


def _parse_adaptive_pooling(
    mode: str, shapes: Shapes, input: Tensor, output_size: Any, return_indices: bool = False
) -> ParsedCall:
    rows, columns = _to_pair(output_size)
    if rows == 1 and columns == 1:
        return KernelCall("global pooling", mode=mode), ()
    size = (rows or input.shape[2], columns or input.shape[3])
    return KernelCall("adaptive pooling", scale=_compute_scale(shapes, input, size), mode=mode), ()


def _parse_interpolation(
    shapes: Shapes,
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> ParsedCall:
    scale = _to_pair(scale_factor) if size is None else _compute_scale(shapes, input, size)
    option = "antialias" if antialias else "align_corners" if align_corners else ""
    return KernelCall("interpolation", scale=(float(scale[0]), float(scale[1])), mode=mode, option=option), ()


def _parse_pixel_shuffle(_: Shapes, input: Tensor, upscale_factor: int) -> ParsedCall:
    return KernelCall("pixel shuffle", scale=_to_pair(float(upscale_factor))), ()


def _parse_pixel_unshuffle(_: Shapes, input: Tensor, downscale_factor: int) -> ParsedCall:
    return KernelCall("pixel shuffle", scale=_to_pair(1 / downscale_factor)), ()


PARSERS: dict[Callable[..., Any], Callable[..., ParsedCall]] = {
    functional.conv2d: _parse_convolution,
    functional.conv_transpose2d: _parse_transposed_convolution,
    functional.max_pool2d: _parse_max_pooling,
    torch.max_pool2d: _parse_max_pooling,
    functional.avg_pool2d: _parse_average_pooling,
    functional.adaptive_max_pool2d: partial(_parse_adaptive_pooling, "max"),
    functional.adaptive_avg_pool2d: partial(_parse_adaptive_pooling, "average"),
    functional.interpolate: _parse_interpolation,
    functional.pixel_shuffle: _parse_pixel_shuffle,
    functional.pixel_unshuffle: _parse_pixel_unshuffle,
}


def parse_padding(pad: Sequence[int]) -> Padding | None:
    """Return the widths in `functional.pad`'s argument `pad` if it only adds rows and columns, or else None."""
    widths = (*pad, 0, 0)
    if any(widths[4:]) or min(widths) < 0 or max(widths) == 0:
        return None
    return widths[0], widths[1], widths[2], widths[3]


def add_padding(first: Padding, second: Padding) -> Padding:
    return first[0] + second[0], first[1] + second[1], first[2] + second[2], first[3] + second[3]
