"""The base class of the built-in networks, which saves, loads and freezes them."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

from torch import nn
from torch.nn.utils import fuse_conv_bn_eval, fuse_linear_bn_eval

from icoterra.errors import InputError
from icoterra.grid import Grid
from icoterra.io.tensors import load_tensors, save_tensors
from icoterra.nn.convolution import SphereConv
from icoterra.nn.faces import check_one_grid, is_traced
from icoterra.nn.geometry import GeometryModule

FORMAT_VERSION = 3
USAGE_KEY = "usage"  # the header key and tensor prefix of what a task stores beside the network


class GridNetwork(GeometryModule):
    """The base class of the built-in networks, such as `SphereResNet` and `SphereUNet`."""

    kind: ClassVar[str]  # identifies the class in its files
    format_1_defaults: ClassVar[dict[str, Any]] = {}  # settings that files of format 1 lack
    masked: ClassVar[bool] = False  # whether it takes NaN, rather than 0, for cells outside an image

    def __init__(self, grid: Grid, **settings: Any) -> None:
        super().__init__()
        self.grid = grid
        self.settings = settings  # the constructor's other arguments, which are saved to rebuild the network
        self.register_forward_pre_hook(_check_layer_grids)

    def frozen(self) -> Self:
        """Return a faster copy for inference, with each batch norm folded into the convolution just before it."""
        network = copy.deepcopy(self).eval().requires_grad_(False)
        for layers in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
            _fold_batch_norms(layers)
        for module in network.modules():
            if isinstance(module, SphereConv):
                module.freeze()
        return network.requires_grad_(False)

    def save(self, path: Path | str) -> None:
        """Write the weights, the grid and the settings to a safetensors file."""
        header = {"grid": self.grid.settings(), **self.settings}
        save_tensors(Path(path), self.kind, self.state_dict(), header, FORMAT_VERSION)

    @classmethod
    def load(cls, path: Path | str) -> Self:
        """Return a saved network with its grid, on the CPU and in evaluation mode."""
        tensors, settings = load_tensors(Path(path), cls.kind, FORMAT_VERSION)
        weights = {name: values for name, values in tensors.items() if not name.startswith(f"{USAGE_KEY}.")}
        settings.pop(USAGE_KEY, None)
        grid = Grid.from_settings(settings.pop("grid"))
        network = cls(grid, **cls.format_1_defaults | settings)
        if set(weights) == set(network.state_dict()):
            network.load_state_dict(weights)
            return network.eval()
        network = network.frozen()  # it was saved with its norms folded in
        network.load_state_dict(weights)
        return network.frozen()


def _fold_batch_norms(layers: nn.Sequential) -> None:
    for index in reversed(range(1, len(layers))):
        previous, norm = layers[index - 1], layers[index]
        if isinstance(previous, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
            layers[index - 1] = fuse_conv_bn_eval(previous, norm)
            del layers[index]
        elif isinstance(previous, nn.Linear) and isinstance(norm, nn.BatchNorm1d):
            layers[index - 1] = fuse_linear_bn_eval(previous, norm)
            del layers[index]


def _check_layer_grids(network: GridNetwork, _: Any) -> None:
    if not is_traced():
        check_one_grid(network, network.grid)


def check_stage_blocks(blocks: Sequence[int], grid: Grid, min_block_count: int = 1) -> None:
    """Validate the `blocks` of a network in which each stage is one level coarser than the last."""
    if not blocks or min(blocks) < min_block_count:
        raise InputError(f"blocks must list one or more counts of at least {min_block_count}; got {list(blocks)}.")
    if len(blocks) > grid.level:
        raise InputError(
            f"blocks has {len(blocks)} stages, so the grid's level must be at least {len(blocks)}; got {grid.level}."
        )


def is_built_in_network(network: nn.Module) -> bool:
    """Only built-in networks are known to be rebuilt from their settings, and to have the symmetry of their grid."""
    return isinstance(network, GridNetwork) and type(network).__module__.startswith("icoterra.")


def prepare_for_inference(network: nn.Module) -> nn.Module:
    """Return a frozen copy of a `GridNetwork`, or any other network itself in evaluation mode."""
    return network.frozen() if isinstance(network, GridNetwork) else network.eval()
