import numpy as np
import pandas as pd
import pytest

from icoterra import Grid, InputError
from icoterra.grid import NAMES
from icoterra.grid.features import (
    FEATURES,
    METRICS,
    compute_footprint_normals,
    compute_view_features,
    compute_view_statistics,
)


def test_all_14_features_match_the_authors_table(real_data):
    table = pd.read_csv(real_data / "paper" / "exp_data.csv")
    table.columns = table.columns.str.replace("maxmin", "mmr")
    grid = Grid("fuller", 5)
    features = compute_view_features(grid, fov=95, shift=1 / 64).loc[grid.raster[0].ravel()[:-1]]
    np.testing.assert_allclose(features[list(FEATURES)], table[list(FEATURES)], rtol=1e-4)


@pytest.mark.parametrize(("orientation", "fov"), [((0, 90, 0), 100), ((0, 90, 7), 41), ((20, 35, 5), 150)])
def test_features_match_a_brute_force_computation(orientation, fov):
    grid = Grid("isea", 4, orientation)
    features = compute_view_features(grid, fov)
    metrics = grid.metrics()[list(METRICS)]
    points = grid.centre_vectors
    assert tuple(features) == FEATURES
    for cell in np.random.default_rng(0).integers(len(grid), size=60):
        east = np.cross([0, 0, 1], points[cell])
        east /= np.linalg.norm(east)
        half_width = np.tan(np.radians(fov / 2)) * (points @ points[cell])
        visible = metrics[
            (abs(points @ east) <= half_width) & (abs(points @ np.cross(points[cell], east)) <= half_width)
        ]
        expected = np.stack([visible.mean(), visible.std()], axis=1).ravel()
        np.testing.assert_allclose(features.loc[cell], expected, rtol=1e-8, atol=1e-12)


@pytest.mark.parametrize("name", NAMES)
def test_symmetry_shortcut_matches_computing_every_view(name):
    grid = Grid(name, 2)
    metrics = grid.metrics()[list(METRICS)]
    normals = compute_footprint_normals(grid.centres, 100)
    asymmetric = pd.DataFrame({"lat": grid.centres[:, 1] + 100})  # not preserved by reflection in the equator
    for values in (metrics, asymmetric):
        expected = compute_view_statistics(normals, grid.centre_vectors, values)
        np.testing.assert_allclose(compute_view_features(grid, 100, values), expected, rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize("fov", [0, 1, 180, np.nan])
def test_invalid_fov_is_rejected(fov):
    with pytest.raises(InputError, match="fov"):
        compute_view_features(Grid("isea", 2), fov)
