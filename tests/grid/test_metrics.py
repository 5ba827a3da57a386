import numpy as np
import pytest

from icoterra import Grid
from icoterra.grid import NAMES
from icoterra.grid.sphere import EARTH_RADIUS_KM, to_vectors

SPHERE_KM2 = 4 * np.pi * EARTH_RADIUS_KM**2


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("level", range(7))
def test_metrics_are_finite_and_areas_cover_the_sphere(name, level):
    metrics = Grid(name, level).metrics()
    assert np.isfinite(metrics.to_numpy()).all()
    assert metrics["area"].sum() == pytest.approx(SPHERE_KM2, rel=1e-8)
    assert metrics.filter(like="_mmr").min().min() >= 1
    assert metrics["cwm_mmr"].max() < 1e6


@pytest.mark.parametrize("level", [0, 2, 5, 7])
@pytest.mark.parametrize("name", ["isea", "healpix"])
def test_equal_area_grids_have_equal_areas(name, level):
    grid = Grid(name, level)
    np.testing.assert_allclose(grid.metrics()["area"], SPHERE_KM2 / len(grid), rtol=1e-7)


def test_walls_without_an_offset_are_excluded_from_the_ratio():
    # At level 0, a diamond's two equatorial walls have no offset, and its two polar walls have equal offsets.
    np.testing.assert_allclose(Grid("gnomonic", 0).metrics()["cwm_mmr"], 1)


@pytest.mark.parametrize(
    ("name", "ratio_std", "mean"), [("fuller", 259.1, 0.00647), ("isea", 71.5, 0.00942), ("gnomonic", 18.7, 0.00726)]
)
def test_whole_sphere_cwm_at_level_5(name, ratio_std, mean):
    metrics = Grid(name, 5).metrics()
    assert metrics["cwm_mmr"].std() == pytest.approx(ratio_std, abs=0.05)
    assert metrics["cwm"].mean() == pytest.approx(mean, abs=5e-6)


def test_distances_and_angles_match_navigation_formulas_on_a_tilted_grid():
    grid = Grid("fuller", 2, (30, 40, 50))
    metrics = grid.metrics()
    lon, lat = np.radians(grid.centres.T)
    for cell, row in enumerate(grid.neighbours):
        neighbours = row[row >= 0]
        distances_km = EARTH_RADIUS_KM * np.arccos(
            to_vectors(*grid.centres[neighbours].T) @ to_vectors(*grid.centres[cell])
        )
        lon_difference = lon[neighbours] - lon[cell]
        northward = np.cos(lat[cell]) * np.tan(lat[neighbours]) - np.sin(lat[cell]) * np.cos(lon_difference)
        bearings = np.sort(np.arctan2(np.sin(lon_difference), northward))
        gaps = np.diff(bearings, append=bearings[0] + 2 * np.pi)
        expected = [distances_km.mean(), distances_km.max() / distances_km.min(), gaps.mean(), gaps.max() / gaps.min()]
        assert metrics.loc[cell, ["dis", "dis_mmr", "angle", "angle_mmr"]].tolist() == pytest.approx(expected)
