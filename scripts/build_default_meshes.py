"""Rebuild grid/default_meshes.npz, after a change to the optimiser: python scripts/build_default_meshes.py"""

import numpy as np

from icoterra.grid.default_meshes import DEFAULT_MAX_AREA_RATIO, MAX_STORED_LEVEL, MESHES_FILE
from icoterra.grid.optimise import build_base_mesh, refine_mesh
from icoterra.grid.weighting import PAPER_WEIGHTS, normalise_weights

if __name__ == "__main__":
    meshes = [build_base_mesh()]
    for _ in range(MAX_STORED_LEVEL):
        meshes.append(refine_mesh(meshes[-1], normalise_weights(PAPER_WEIGHTS), DEFAULT_MAX_AREA_RATIO))
    corners_by_level = {str(level): mesh.corners for level, mesh in enumerate(meshes)}
    np.savez_compressed(MESHES_FILE, allow_pickle=False, **corners_by_level)
