"""An ordinary flat ResNet (He et al. 2016), lifted onto the sphere."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Self, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from icoterra.errors import InputError
from icoterra.grid import Grid
from icoterra.nn.faces import require_quadrilateral_cells
from icoterra.nn.networks.base import GridNetwork, check_stage_blocks
from icoterra.nn.networks.flat_weights import FlatWeights
from icoterra.nn.networks.unfolding import Unfolding
from icoterra.nn.networks.windows import ActiveCells, WindowGather, Windows

_STEM_KERNEL_SIZE = 5
_IMAGENET_MEAN = (0.485, 0.456, 0.406)  # of red, green and blue
_IMAGENET_STD = (0.229, 0.224, 0.225)


def _build_conv_norm(in_channels: int, out_channels: int, kernel_size: int = 1) -> nn.Sequential:
    """Build a convolution of gathered windows, and its batch norm."""
    convolution = nn.Linear(kernel_size**2 * in_channels, out_channels, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm1d(out_channels))


class ResidualBlock(nn.Module):
    def __init__(self, in_channels: int, width: int, bottleneck: bool, downsample: bool) -> None:
        super().__init__()
        self.bottleneck = bottleneck
        self.downsample = downsample
        self.out_channels = 4 * width if bottleneck else width
        if bottleneck:
            shapes = [(in_channels, width, 1), (width, width, 3), (width, self.out_channels, 1)]
        else:
            shapes = [(in_channels, width, 3), (width, width, 3)]
        self.units = nn.ModuleList(_build_conv_norm(*shape) for shape in shapes)
        nn.init.zeros_(self.get_parameter(f"units.{len(self.units) - 1}.1.weight"))
        needs_projection = downsample or in_channels != self.out_channels
        self.shortcut = _build_conv_norm(in_channels, self.out_channels) if needs_projection else nn.Sequential()

    def forward(self, x: Tensor, input_windows: WindowGather, output_windows: WindowGather) -> Tensor:
        """`input_windows` are the windows over `x`, and `output_windows` those over the level of the result."""
        if self.bottleneck:
            hidden = self.units[0](x).relu_()
            hidden = self.units[1](input_windows(hidden).flatten(1)).relu_()
        else:
            hidden = self.units[0](input_windows(x).flatten(1)).relu_()
            hidden = output_windows(hidden).flatten(1)
        residual = self.units[-1](hidden)
        shortcut = self.shortcut(input_windows.select_centres(x) if self.downsample else x)
        return residual.add_(shortcut).relu_()


class LiftedResNet(GridNetwork):
    """Maps (batch, 3, cells) colours in [0, 1] to (batch, classes) logits, by a flat ResNet that can be pretrained.

    Cells that are NaN lie outside the image. They are not computed, and act as a flat network's zero padding. So the
    sizes of its tensors depend on the input, and each pass reads them from the device once.

    Args:
        grid: The grid of the input.
        classes: The number of classes.
        width: The channels of the first stage, which is one level coarser than `grid`. Each later stage is another
            level coarser, with twice the channels.
        blocks: The number of blocks in each stage.
        bottleneck: Whether the blocks are those of a ResNet-50, rather than of a ResNet-18.
        unfold: Whether kernels keep their direction across the seams near an image's centre.

    Example:
        >>> LiftedResNet(grid, classes=21, width=32, blocks=(2, 2))
    """

    kind = "lifted network"
    masked = True
    is_pretrained = False
    input_mean: Tensor
    input_std: Tensor

    def __init__(
        self,
        grid: Grid,
        classes: int,
        width: int = 64,
        blocks: Sequence[int] = (2, 2, 2),
        bottleneck: bool = False,
        unfold: bool = False,
    ) -> None:
        super().__init__(grid, classes=classes, width=width, blocks=list(blocks), bottleneck=bottleneck, unfold=unfold)
        check_stage_blocks(blocks, grid)
        require_quadrilateral_cells(grid, "The lifted network")
        if grid.name == "latlon":
            raise InputError("The lifted network needs a grid whose faces lie flat beside each other; got latlon.")
        self.stem_windows = Windows(grid, _STEM_KERNEL_SIZE, rotatable=unfold)
        self.stem = _build_conv_norm(3, width, _STEM_KERNEL_SIZE)
        grids = [grid.at_level(grid.level - stage) for stage in range(len(blocks) + 1)]
        self.strided_windows = nn.ModuleList(Windows(fine, 3, downsample=True, rotatable=unfold) for fine in grids[:-1])
        self.stage_windows = nn.ModuleList(Windows(coarse, 3, rotatable=unfold) for coarse in grids[1:])
        self.register_geometry_buffers(
            input_mean=torch.tensor(_IMAGENET_MEAN, dtype=torch.float32),
            input_std=torch.tensor(_IMAGENET_STD, dtype=torch.float32),
        )
        self.unfolding = Unfolding(grid) if unfold else None
        self.stages = nn.ModuleList()
        channels = width
        for stage_index, block_count in enumerate(blocks):
            stage = nn.Sequential()
            for block_index in range(block_count):
                downsample = stage_index > 0 and block_index == 0
                block = ResidualBlock(channels, width * 2**stage_index, bottleneck, downsample)
                stage.append(block)
                channels = block.out_channels
            self.stages.append(stage)
        self.classifier = nn.Linear(channels, classes)

    @classmethod
    def pretrained(
        cls,
        weights: str | Path | FlatWeights,
        grid: Grid,
        classes: int,
        blocks: Sequence[int] | None = None,
        unfold: bool = False,
    ) -> Self:
        """Build a network from a Hugging Face name or a safetensors file, with a new classifier.

        `blocks` is the number of blocks to keep in each stage: by default, all of those in the first three stages.
        """
        flat = weights if isinstance(weights, FlatWeights) else FlatWeights.load(weights)
        network = cls(grid, classes, flat.width, blocks or flat.blocks[:3], flat.bottleneck, unfold)
        state = network._convert_flat_state(flat)
        try:
            network.load_state_dict(state, strict=False)
        except RuntimeError as error:
            raise InputError(f"{flat.source} is not a plain ResNet: {str(error).splitlines()[1].strip()}") from error
        network.is_pretrained = True
        return network

    def _convert_flat_state(self, flat: FlatWeights) -> dict[str, Tensor]:
        stem_state = flat.get_conv_norm_state("conv1", "bn1")
        state = _convert_conv_norm_state("stem", stem_state | {"kernel": fold_stem_kernel(stem_state["kernel"])})
        for stage_index, stage in enumerate(self.stages):
            for block_index, block in enumerate(stage.children()):
                target = f"stages.{stage_index}.{block_index}"
                source = f"layer{stage_index + 1}.{block_index}"
                for index in range(3 if flat.bottleneck else 2):
                    unit_state = flat.get_conv_norm_state(f"{source}.conv{index + 1}", f"{source}.bn{index + 1}")
                    state |= _convert_conv_norm_state(f"{target}.units.{index}", unit_state)
                if len(cast(ResidualBlock, block).shortcut):
                    shortcut_state = flat.get_conv_norm_state(f"{source}.downsample.0", f"{source}.downsample.1")
                    state |= _convert_conv_norm_state(f"{target}.shortcut", shortcut_state)
        return state

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[1:] != (3, len(self.grid)):
            raise InputError(f"Expected the shape (batch, 3, {len(self.grid)}), not {tuple(x.shape)}.")
        mask = ~x[:, 0].isnan()
        passes = self.unfolding(mask) if self.unfolding else mask.new_zeros(1, len(x), self.grid.faces).long()
        features = torch.stack([self._compute_features(x, mask, rotations) for rotations in passes])
        return self.classifier(features.mean(dim=0))

    def _find_active_cells(self, mask: Tensor, rotations: Tensor) -> list[ActiveCells]:
        """Return the active cells of the input and of each stage."""
        masks = [mask]
        for windows in self.strided_windows:
            masks.append(cast(Windows, windows).compute_output_mask(masks[-1], rotations))
        # This is the only host synchronisation of a pass.
        counts = torch.stack([level_mask.sum(dim=1) for level_mask in masks]).tolist()
        if min(map(min, counts)) == 0:
            raise InputError("An image covers no cell of some stage. Use fewer stages, or a wider field of view.")
        totals = map(sum, counts)
        return [ActiveCells.from_mask(level_mask, total) for level_mask, total in zip(masks, totals, strict=True)]

    def _compute_features(self, x: Tensor, mask: Tensor, rotations: Tensor) -> Tensor:
        """Return the (batch, channels) mean of the last stage over each image."""
        levels = self._find_active_cells(mask, rotations)
        colours = (x.mT[levels[0].samples, levels[0].cells] - self.input_mean) / self.input_std
        stem_windows = self.stem_windows(levels[0], levels[0], rotations)
        rows = self.stem(stem_windows(colours).flatten(1)).relu_()
        for index, (stage, (fine, coarse)) in enumerate(zip(self.stages, pairwise(levels), strict=True)):
            strided_windows = self.strided_windows[index](fine, coarse, rotations)
            stage_windows = self.stage_windows[index](coarse, coarse, rotations)
            if index == 0:
                rows = _compute_window_maxima(strided_windows(rows))
            for block in stage.children():
                rows = block(rows, strided_windows if block.downsample else stage_windows, stage_windows)
        sums = colours.new_zeros(len(x), rows.shape[1]).index_add(0, levels[-1].samples, rows.to(colours))
        return sums / levels[-1].mask.sum(dim=1, keepdim=True)


def build(
    grid: Grid,
    in_channels: int,
    out_channels: int,
    width: int = 16,
    blocks: Sequence[int] = (1, 1),
    unfold: bool = False,
    pretrained: FlatWeights | None = None,
) -> LiftedResNet:
    """Build the registry's network `lifted`."""
    if pretrained is None:
        return LiftedResNet(grid, out_channels, width, blocks, unfold=unfold)
    if width != pretrained.width:
        raise InputError(f"The weights of {pretrained.source} need train.width: {pretrained.width}; got {width}.")
    return LiftedResNet.pretrained(pretrained, grid, out_channels, blocks, unfold)


def _compute_window_maxima(windows: Tensor) -> Tensor:
    """Reduce (rows, taps, channels) to (rows, channels), by the operator that is fastest at it."""
    if not windows.requires_grad:
        return windows.amax(dim=1)
    return functional.max_pool2d(windows[:, None].permute(0, 3, 1, 2), (1, windows.shape[1])).flatten(1)


def _convert_conv_norm_state(prefix: str, flat_state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    norm_state = {f"{prefix}.1.{key}": values for key, values in flat_state.items() if key != "kernel"}
    return norm_state | {f"{prefix}.0.weight": flat_state["kernel"].permute(0, 2, 3, 1).flatten(1)}


def fold_stem_kernel(kernel: Tensor) -> Tensor:
    """Map (out_channels, 3, 7, 7) to 5 × 5 kernels: twofold bicubic upsampling, then `kernel` with stride 2, in one.

    An image covers few cells, so the stem must not halve their resolution as it does a photograph's.
    """
    size = _STEM_KERNEL_SIZE
    identity = torch.eye(size, dtype=kernel.dtype)[None, None]
    upsampling = functional.interpolate(identity, (2 * size - 1, size), mode="bicubic", align_corners=True)[0, 0, 1:-1]
    return upsampling.T @ kernel @ upsampling
