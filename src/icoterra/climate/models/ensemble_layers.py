"""Layers that evaluate all members of an ensemble at once.

Activations have the shape (members, units, batch), so each linear layer is one batched matrix product.
"""

import torch
from torch import Tensor, nn


class MemberInputs(nn.Module):
    """Selects a fixed random subset of the features for each member, which decorrelates their errors.

    Maps (batch, in_features) to (members, out_features, batch).
    """

    chosen: Tensor  # (members, out_features) feature indices; a state-dict key

    def __init__(self, in_features: int, member_count: int, fraction: float) -> None:
        super().__init__()
        self.out_features = max(1, round(fraction * in_features))
        permutations = torch.rand(member_count, in_features).argsort(dim=1)
        self.register_buffer("chosen", permutations[:, : self.out_features].contiguous())

    def forward(self, x: Tensor) -> Tensor:
        return x.T.contiguous().index_select(0, self.chosen.ravel()).view(*self.chosen.shape, len(x))


class MemberLinear(nn.Module):
    """An independent linear layer for each member."""

    def __init__(self, member_count: int, in_features: int, out_features: int) -> None:
        super().__init__()
        weight = torch.empty(member_count, out_features, in_features).uniform_(-1, 1) / in_features**0.5
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(torch.zeros(member_count, out_features, 1))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, self.weight, x)


class MemberNorm(nn.BatchNorm1d):
    """Batch normalisation of each member's units. `num_features` is members × units."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.view(1, -1, x.shape[2])).view(x.shape)
