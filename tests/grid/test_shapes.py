"""Hexagons, triangles and latitude–longitude: their invariants, and comparisons with other programs."""

from typing import get_args

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.spatial import KDTree

from icoterra import Grid, InputError, to_grid
from icoterra.fields.ugrid import attach_mesh
from icoterra.grid import NAMES
from icoterra.grid.sphere import (
    EARTH_RADIUS_KM,
    compute_arc_length,
    compute_triangle_area,
    normalise_vectors,
    to_lonlat,
    to_vectors,
)
from icoterra.pipeline.params import GridName

BASE_CELL_COUNTS = {"hexagons": 10, "triangles": 20, "qtm": 8, "disdyakis": 120, "triacontahedron": 30}
TESTED_NAMES = [*BASE_CELL_COUNTS, "latlon"]
SPHERE_KM2 = 4 * np.pi * EARTH_RADIUS_KM**2


def test_params_accept_every_grid_name():
    assert get_args(GridName) == NAMES


@pytest.mark.parametrize("level", [0, 1, 3])
@pytest.mark.parametrize("name", TESTED_NAMES)
def test_cells_cover_the_sphere_once_and_neighbours_are_mutual(name, level):
    grid = Grid(name, level, (20, 50, 10))
    assert name == "latlon" or len(grid) == BASE_CELL_COUNTS[name] * 4**level + 2 * (name == "hexagons")
    metrics = grid.metrics()
    assert metrics["area"].sum() == pytest.approx(SPHERE_KM2, rel=1e-6)
    assert (grid.locate(*grid.centres.T) == np.arange(len(grid))).all()
    assert sorted(grid.layout.ravel()) == list(range(len(grid)))
    pairs = {(cell, other) for cell, row in enumerate(grid.neighbours) for other in row if other >= 0}
    assert pairs == {(other, cell) for cell, other in pairs}
    assert np.isfinite(metrics).all(axis=None)
    polar_component = grid.centre_vectors @ grid.orientation.to_matrix()[2]
    np.testing.assert_allclose(polar_component, polar_component[grid.twins], atol=1e-12)
    assert metrics["zsc"].between(0, 1).all()


@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize("name", BASE_CELL_COUNTS)
def test_neighbours_are_the_cells_that_share_a_corner(name, level):
    grid = Grid(name, level)
    corners = to_vectors(*grid.corners.reshape(-1, 2).T)
    coincident = KDTree(corners).query_ball_point(corners, 1e-9).reshape(len(grid), -1)
    for cell, row in enumerate(grid.neighbours):
        assert sorted(row[row >= 0]) == sorted(
            {k // grid.walls for matches in coincident[cell] for k in matches} - {cell}
        )


@pytest.mark.parametrize("name", ["isea", "healpix", "hexagons", "triangles", "disdyakis", "triacontahedron"])
def test_equal_area_grids_have_equal_areas(name):
    grid = Grid(name, 3)
    fractions = grid.shape.wall_counts / grid.shape.wall_counts.sum()
    np.testing.assert_allclose(grid.metrics()["area"], SPHERE_KM2 * fractions, rtol=2e-6)
    np.testing.assert_allclose(grid.areas, SPHERE_KM2 * fractions, rtol=2e-6)
    assert (grid.shape.wall_counts < grid.walls).sum() == 12 * (name == "hexagons")


@pytest.mark.parametrize("name", TESTED_NAMES)
def test_random_points_agree_with_cell_areas_and_parent_fractions(name):
    grid, coarse = Grid(name, 2), Grid(name, 1)
    lon, lat = to_lonlat(np.random.default_rng(0).normal(size=(400_000, 3))).T
    cells = grid.locate(lon, lat)
    expected = 400_000 * grid.areas / SPHERE_KM2
    assert (np.abs(np.bincount(cells) - expected) < 5 * np.sqrt(expected)).all()
    fractions = grid.shape.compute_parent_fractions(coarse.shape).toarray()
    np.testing.assert_allclose(fractions.sum(axis=0), 1)
    assert (fractions[grid.parents, np.arange(len(grid))] > 0).all()
    assert fractions[coarse.locate(lon, lat), cells].all()


@pytest.mark.parametrize("name", TESTED_NAMES)
def test_samples_lie_in_their_cell_and_around_its_centre(name):
    grid = Grid(name, 2)
    samples = grid.samples(4)
    assert (grid.locate(*np.moveaxis(to_lonlat(samples), -1, 0)) == np.arange(len(grid))[:, None]).all()
    assert compute_arc_length(normalise_vectors(samples.mean(axis=1)), grid.centre_vectors).max() < 0.1 * np.sqrt(
        4 * np.pi / len(grid)
    )


def test_latlon_matches_a_regular_lattice():
    grid = Grid("latlon", 4)
    lat, lon = np.arange(87.5, -90, -5), np.arange(-177.5, 180, 5)
    field = xr.DataArray(np.random.default_rng(0).normal(size=(36, 72)), {"lat": lat, "lon": lon})
    np.testing.assert_allclose(to_grid(field, grid).values.reshape(36, 72), field, atol=1e-6)
    assert grid.centres[grid.neighbours[0, 1]].tolist() == pytest.approx([2.5, 87.5])  # across the pole


def test_qtm_rows_are_even_steps_of_latitude():
    assert np.unique(Grid("qtm", 2).corners[..., 1].round(9)).tolist() == np.arange(-90, 91, 22.5).tolist()


@pytest.mark.parametrize(("name", "seam_count"), [("triangles", 10), ("qtm", 8)])
def test_the_kernel_rotates_only_on_the_seams_that_meet_at_the_poles(name, seam_count):
    assert Grid(name, 3).shape.find_seam_walls().sum() == 2 * 8 * seam_count


@pytest.mark.parametrize("name", TESTED_NAMES)
def test_uxarray_reads_the_mesh_and_finds_its_areas(name, tmp_path):
    import uxarray

    grid = Grid(name, 3)
    attach_mesh(xr.Dataset(), grid).to_netcdf(tmp_path / "mesh.nc")
    mesh = uxarray.open_grid(tmp_path / "mesh.nc")
    assert mesh.n_node - mesh.n_edge + mesh.n_face == 2
    corners = grid.outlines(np.arange(len(grid)), 1)  # uxarray's walls are great circles
    great_circle_areas = compute_triangle_area(grid.centre_vectors[:, None], corners, np.roll(corners, -1, axis=1)).sum(
        axis=1
    )
    np.testing.assert_allclose(mesh.face_areas, great_circle_areas, rtol=1e-4)
    assert np.median(np.abs(great_circle_areas * EARTH_RADIUS_KM**2 / grid.areas - 1)) < 0.05
    assert mesh.face_areas.sum() == pytest.approx(4 * np.pi, rel=1e-4)


def test_triangle_corners_and_hexagon_centres_match_dggrid_isea_corners(real_data):
    reference = pd.read_csv(real_data / "grids/isea_level4.csv", index_col="seqnum").to_numpy().reshape(-1, 5, 2)
    expected = to_vectors(*reference[:, 1:].reshape(-1, 2).T)
    for lonlat in (Grid("hexagons", 4).centres, Grid("triangles", 4).corners.reshape(-1, 2)):
        actual = to_vectors(*lonlat.T)
        assert (
            np.degrees([KDTree(a).query(b)[0].max() for a, b in ((actual, expected), (expected, actual))]).max() < 1e-7
        )


def test_too_many_cells_are_rejected_on_construction():
    with pytest.raises(InputError, match="125,829,120"):
        Grid("disdyakis", 10)
