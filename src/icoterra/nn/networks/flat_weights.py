"""The weights of a flat ResNet, under the names that timm and torchvision give them."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from icoterra.errors import InputError
from icoterra.io.hub import download_hub_weights


@dataclass(frozen=True)
class FlatWeights:
    source: str  # the file or the Hugging Face name, for error messages
    tensors: dict[str, Tensor]

    @classmethod
    def load(cls, source: str | Path) -> "FlatWeights":
        """Load a safetensors file, or a Hugging Face name such as `timm/resnet50.a1_in1k`."""
        is_file = isinstance(source, Path) or source.lower().endswith(".safetensors") or Path(source).exists()
        try:
            weights = cls(str(source), load_file(source if is_file else download_hub_weights(str(source))))
        except (SafetensorError, OSError) as error:
            raise InputError(f"{source} cannot be read as safetensors, the only supported format: {error}") from error
        stem_shape = tuple(weights.get_tensor("conv1.weight").shape[1:])
        if stem_shape != (3, 7, 7):
            raise InputError(f"{source} is not a plain ResNet: its stem's kernels must be (3, 7, 7); got {stem_shape}.")
        if any(".se." in name for name in weights.tensors):
            raise InputError(f"{source} is not a plain ResNet: it has squeeze-and-excitation blocks.")
        return weights

    @property
    def width(self) -> int:
        return len(self.get_tensor("conv1.weight"))

    @property
    def bottleneck(self) -> bool:
        return "layer1.0.conv3.weight" in self.tensors

    @property
    def blocks(self) -> list[int]:
        """The number of blocks in each stage."""
        matches = (re.fullmatch(r"layer(\d)\.\d+\.conv1\.weight", name) for name in sorted(self.tensors))
        return list(Counter(match[1] for match in matches if match).values())

    def get_tensor(self, name: str) -> Tensor:
        if name in self.tensors:
            return self.tensors[name].float()
        reason = f"has blocks {self.blocks}" if self.blocks else "is not a ResNet with timm's or torchvision's names"
        raise InputError(f"{self.source} holds no {name}: it {reason}.")

    def get_conv_norm_state(self, convolution: str, norm: str) -> dict[str, Tensor]:
        """Return the state of the batch norm `norm`, and the weight of `convolution` as `kernel`."""
        state = {key: self.get_tensor(f"{norm}.{key}") for key in ("weight", "bias", "running_mean", "running_var")}
        return state | {"kernel": self.get_tensor(f"{convolution}.weight")}
