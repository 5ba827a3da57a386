"""The planar equivalent of a spherical ResNet."""

import copy
from collections.abc import Callable

import torch
from torch import nn

from icoterra.nn import SphereConv, SphereMaxPool


def _build_conv2d(layer: SphereConv) -> nn.Module:
    convolution = nn.Conv2d(layer.in_channels, layer.out_channels, 3, padding=1)
    convolution.weight = layer.weight
    convolution.bias = layer.bias
    return convolution.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def build_flat_network(
    network: nn.Module, build_convolution: Callable[[SphereConv], nn.Module] = _build_conv2d
) -> nn.Module:
    """Copy `network` for 2D images. `build_convolution` replaces each `SphereConv`; by default, with zero padding."""

    def convert_layer(layer: nn.Module) -> nn.Module:
        if isinstance(layer, SphereConv):
            return build_convolution(layer)
        if isinstance(layer, SphereMaxPool):
            return nn.MaxPool2d(2)
        for name, child in list(layer.named_children()):
            setattr(layer, name, convert_layer(child))
        return layer

    flat_network = convert_layer(copy.deepcopy(network))
    flat_network.to_faces = nn.Identity()
    flat_network.pool = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return flat_network
