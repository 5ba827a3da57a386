"""Kernels that keep their direction across seams: each face's are rotated to align with an image's central face."""

import numpy as np
import torch
from torch import Tensor

from icoterra.grid import Grid
from icoterra.grid.topology import compute_unfolding_rotations
from icoterra.nn.geometry import GeometryModule, Tables


class Unfolding(GeometryModule):
    """Maps a (batch, cells) mask to (passes, batch, faces) quarter turns. The central face holds most of the mask.

    A diamond that is rotated by a quarter turn is sheared the other way, and near a pole an image lies on both kinds.
    So training adds a rotation to all the faces of each image, in one pass, and evaluation makes a pass for each shear.
    """

    rotations: Tensor  # (central faces, faces) quarter turns
    votes: Tensor  # (faces, cells of a face)

    def __init__(self, grid: Grid) -> None:
        super().__init__()
        self.register_shared_geometry(_compute_unfolding_tables, grid)

    def forward(self, mask: Tensor) -> Tensor:
        central_faces = (mask.view(-1, *self.votes.shape) * self.votes).sum(dim=2).argmax(dim=1)
        if self.training:
            extra_rotations = torch.arange(len(mask), device=mask.device).view(1, -1, 1)
        else:
            extra_rotations = torch.arange(2, device=mask.device).view(2, 1, 1)
        return (self.rotations[central_faces] + extra_rotations) % 4


def _compute_unfolding_tables(grid: Grid) -> Tables:
    # Slightly unequal votes break a tie in the same way in all the views that the grid's symmetry relates.
    votes = 2**20 + np.random.default_rng(0).integers(2**10, size=len(grid))[grid.twins]
    return {
        "votes": votes.reshape(grid.faces, -1),
        "rotations": compute_unfolding_rotations(grid.shape.tiling.vertices),
    }
