"""The optimised meshes of the default settings, which `scripts/build_default_meshes.py` computes in advance."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from icoterra.grid.mesh import Mesh
from icoterra.grid.weighting import PAPER_WEIGHTS

MESHES_FILE = Path(__file__).parent / "default_meshes.npz"
MAX_STORED_LEVEL = 7  # level 8 would take 3 MB
DEFAULT_MAX_AREA_RATIO = 1.5


def load_default_mesh(level: int, weights: Mapping[str, float], max_area_ratio: float) -> Mesh | None:
    """Return the stored result of `optimise` for the normalised `weights`, or None if there is none."""
    has_default_weights = all(math.isclose(weights[name], weight) for name, weight in PAPER_WEIGHTS.items())
    if not has_default_weights or max_area_ratio != DEFAULT_MAX_AREA_RATIO or level not in range(MAX_STORED_LEVEL + 1):
        return None
    with np.load(MESHES_FILE, allow_pickle=False) as corners_by_level:
        return Mesh(corners_by_level[str(level)])
