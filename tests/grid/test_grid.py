import numpy as np
import pandas as pd
import pytest
from scipy.spatial import cKDTree

from icoterra import Grid, InputError, Orientation
from icoterra.grid import NAMES
from icoterra.grid.sphere import compute_arc_length, compute_dot_product, to_lonlat, to_vectors

QUADRILATERAL_NAMES = [name for name in NAMES if Grid(name, 0).walls == 4 and name != "latlon"]
TILTED = Orientation(lon=11.25, lat=58.3, turn=20)


def convert_to_vectors(lonlat):
    return to_vectors(lonlat[..., 0], lonlat[..., 1])


@pytest.mark.parametrize("name", ["fuller", "isea"])
@pytest.mark.parametrize("level", [2, 4])
def test_centres_and_corners_match_dggrid(real_data, name, level):
    reference = pd.read_csv(real_data / "grids" / f"{name}_level{level}.csv", index_col="seqnum")
    grid = Grid(name, level)
    face, i, j = grid.indices.T
    expected = reference.loc[1 + face * grid.side**2 + i * grid.side + j].to_numpy().reshape(-1, 5, 2)
    actual = np.concatenate([grid.centres[:, None], grid.corners], axis=1)
    assert np.degrees(compute_arc_length(convert_to_vectors(actual), convert_to_vectors(expected))).max() < 1e-7


def test_cell_indices_interleave_the_bits_of_i_and_j():
    grid = Grid("isea", 3)
    for cell, (face, i, j) in enumerate(grid.indices):
        bits = "".join(a + b for a, b in zip(f"{i:03b}", f"{j:03b}", strict=True))
        assert cell == face * 64 + int(bits, 2) == grid.raster[face, i, j]


def test_gnomonic_walls_are_great_circles():
    outline = Grid("gnomonic", 2).outlines(np.arange(160), 2)
    normals = np.cross(outline[:, ::2], np.roll(outline[:, ::2], -1, axis=1))
    assert np.abs(compute_dot_product(normals, outline[:, 1::2])).max() < 1e-15


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("orientation", [Orientation(), TILTED])
@pytest.mark.parametrize("level", [0, 3, 8])
def test_locate_finds_points_just_inside_a_cell(name, orientation, level):
    grid = Grid(name, min(level, 5) if name in ("optimised", "hexagons", "disdyakis") else level, orientation)
    rng = np.random.default_rng(level)
    cells = rng.integers(len(grid), size=500)
    along = rng.uniform(0, grid.walls, 12)
    radial_fraction = np.append(rng.uniform(size=8), [0, 2 / 3, 1 - 1e-6, 1 - 1e-6])
    lon, lat = np.moveaxis(
        to_lonlat(grid.oriented(grid.shape.interpolate_to_walls(cells, along, radial_fraction))), -1, 0
    )
    assert (grid.locate(lon, lat) == cells[:, None]).all()


@pytest.mark.parametrize("name", NAMES)
def test_a_corner_is_located_in_an_adjacent_cell(name):
    grid = Grid(name, 3)
    cells = grid.locate(grid.corners[..., 0], grid.corners[..., 1])
    assert (
        compute_arc_length(convert_to_vectors(grid.corners[cells]), convert_to_vectors(grid.corners)[:, :, None])
        .min(axis=-1)
        .max()
        < 1e-12
    )
    assert grid.locate(370.0, 5) == grid.locate(10, 5)


@pytest.mark.parametrize("name", sorted(set(NAMES) - {"hexagons"}))
def test_a_parent_contains_its_children(name):
    grid = Grid(name, 4)
    assert (grid.at_level(3).locate(*grid.centres.T) == grid.parents).all()


@pytest.mark.parametrize("level", [0, 1, 2, 4])
@pytest.mark.parametrize(
    ("name", "count_with_7", "count_with_9"),
    [("fuller", 30, 10), ("optimised", 30, 10), ("healpix", 24, 0), ("cubed-sphere", 24, 0)],
)
def test_neighbours_are_the_cells_that_share_a_corner(name, count_with_7, count_with_9, level):
    grid = Grid(name, level)
    corners = convert_to_vectors(grid.corners).reshape(-1, 3)
    coincident = cKDTree(corners).query_ball_point(corners, 1e-9).reshape(-1, 4)
    for cell, row in enumerate(grid.neighbours):
        assert sorted(row[row >= 0]) == sorted({k // 4 for matches in coincident[cell] for k in matches} - {cell})
    if level:
        counts = np.bincount((grid.neighbours >= 0).sum(axis=1), minlength=10)
        assert counts[7:].tolist() == [count_with_7, len(grid) - count_with_7 - count_with_9, count_with_9]


@pytest.mark.parametrize("name", QUADRILATERAL_NAMES)
def test_neighbour_columns_determine_the_shared_corners(name):
    grid = Grid(name, 2)
    corners = convert_to_vectors(grid.corners)
    for column, shared_corners in enumerate([{0}, {0, 3}, {3}, {0, 1}, {2, 3}, {1}, {1, 2}, {2}]):
        cells = np.flatnonzero(grid.neighbours[:, column] >= 0)
        distances = compute_arc_length(corners[cells, :, None], corners[grid.neighbours[cells, column], None]).min(
            axis=-1
        )
        assert ((distances < 1e-9) == [k in shared_corners for k in range(4)]).all()


def test_orientation_moves_the_pole_and_rotates_the_grid():
    assert Grid("fuller", 0, TILTED).corners[0, 3] == pytest.approx([11.25, 58.3])
    rotated = Grid("fuller", 2, (50, 90, 10))
    unrotated = Grid("fuller", 2)
    assert (
        compute_arc_length(rotated.centre_vectors, convert_to_vectors(unrotated.centres + np.array([10, 0]))).max()
        < 1e-12
    )


@pytest.mark.parametrize(("name", "symmetry_order"), [("isea", 5), ("optimised", 5), ("healpix", 4)])
def test_twins_differ_by_rotations_about_the_poles(name, symmetry_order):
    grid = Grid(name, 3)
    rotated_back = grid.centres - np.outer(360 / symmetry_order * (grid.indices[:, 0] % symmetry_order), [1, 0])
    assert compute_arc_length(convert_to_vectors(rotated_back), grid.centre_vectors[grid.twins]).max() < 1e-12


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("mercator", 2), "no grid named 'mercator'"),
        (("isea", 11), "level.*not 11"),
        (("isea", -1), "level.*not -1"),
        (("isea", 2.5), r"level.*not 2\.5"),
        (("isea", 2, (0, 91, 0)), r"orientation\.lat.*got 91"),
        (("isea", 2, (0, 90, np.inf)), "orientation.*turn=inf"),
    ],
)
def test_invalid_grid_arguments_are_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        Grid(*arguments)


@pytest.mark.parametrize(
    ("point", "message"), [((0, [0, 91]), "lat.*got 91"), ((np.nan, 0), "lon.*got nan"), ((0, np.nan), "lat.*got nan")]
)
def test_invalid_coordinates_are_rejected(point, message):
    with pytest.raises(InputError, match=message):
        Grid("isea", 2).locate(*point)


def test_cached_arrays_are_read_only():
    with pytest.raises(ValueError, match="read-only"):
        Grid("isea", 1).centres[0] = 0
