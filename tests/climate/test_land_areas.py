"""Areas of land and of polygons in the boxes of a lattice, against slow oracles and published figures."""

import numpy as np
import pytest
import rasterio
import shapely
from pyproj import Geod

from icoterra.climate.countries import find_country
from icoterra.climate.land import compute_land_areas, read_mask_rows
from icoterra.climate.regions import load_region
from icoterra.fields.coverage import compute_coverage, extract_segments
from icoterra.fields.lattice import Axis, compute_box_areas

SPHERE = Geod(a=6371007.18, f=0)


def measure_km2(geometry):
    polygons = [part for part in shapely.get_parts(shapely.orient_polygons(geometry)) if part.area]
    return sum(SPHERE.geometry_area_perimeter(polygon.segmentize(0.002))[0] for polygon in polygons) / 1e6


def generate_star_with_hole(rng, centre):
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    star = shapely.Polygon(centre + rng.uniform(0.3, 1, (12, 1)) * np.column_stack([np.cos(angles), np.sin(angles)]))
    return star.difference(shapely.Point(centre).buffer(0.2, 3))


def pair_edges(edges):
    return np.column_stack([edges[:-1], edges[1:]])


@pytest.mark.parametrize("seed", range(3))
def test_areas_inside_a_border_match_clipped_polygons(seed):
    rng = np.random.default_rng(seed)
    lon, lat = rng.uniform([-170, -75], [170, 75])
    border = generate_star_with_hole(rng, [lon, lat])
    lat_edges, lon_edges = (pair_edges(centre + np.sort(rng.uniform(-1.1, 1.1, 6))) for centre in (lat, lon))
    boxes = shapely.box(lon_edges[:, 0], lat_edges[:, :1], lon_edges[:, 1], lat_edges[:, 1:])
    expected = np.vectorize(measure_km2, [float])(shapely.intersection(boxes, border))
    assert expected.sum() > 100
    np.testing.assert_allclose(compute_land_areas(lat_edges, lon_edges, border).total, expected, rtol=1e-4, atol=0.01)


def test_a_border_along_box_edges_covers_no_neighbour():
    edges = np.arange(5.0)
    expected = np.zeros((4, 4))
    expected[1:3, :2] = 1
    np.testing.assert_array_equal(compute_coverage(extract_segments(shapely.box(-3, 1, 2, 3)), edges, edges), expected)


def test_land_matches_sampled_pixels_on_an_irregular_lattice_across_the_antimeridian():
    rng = np.random.default_rng(0)
    lat_edges = pair_edges(np.array([63.013, 64.2, 66.777, 69.5]))
    lon_edges = pair_edges(np.array([174.31, 178.02, 181.777, 188.4]))
    sin_lat = rng.uniform(*np.sin(np.radians(lat_edges.T))[:, :, None, None], (3, 3, 40_000))
    lon = rng.uniform(*lon_edges.T[:, None, :, None], (3, 3, 40_000))
    rows = ((np.degrees(np.arcsin(sin_lat)) + 90) * 20).astype(int)
    expected = read_mask_rows("land", slice(None))[rows, ((lon + 180) % 360 * 20).astype(int)].mean(axis=2)
    assert ((expected > 0.1) & (expected < 0.9)).sum() > 3
    total, land = compute_land_areas(lat_edges, lon_edges)
    np.testing.assert_allclose(land / total, expected, atol=0.01)


def test_the_land_of_a_window_does_not_depend_on_the_lattice_or_on_an_enclosing_border():
    totals = []
    for step in (4, 0.5, 1 / 12, 0.01):
        lat = Axis.from_centres(np.arange(60 + step / 2, 68, step))
        lon = Axis.from_centres(np.arange(332 + step / 2, 348, step), is_longitude=True)
        for border in (None, shapely.box(-40, 50, 0, 70)):
            total, land = compute_land_areas(lat.edges, lon.edges, border)
            np.testing.assert_allclose(total, compute_box_areas(lat.centres, lon.centres), rtol=1e-3)
            totals.append(land.sum())
    assert totals == pytest.approx([totals[0]] * 8, rel=1e-5)
    assert totals[0] == pytest.approx(100_250, rel=0.01)  # Iceland


@pytest.mark.parametrize(
    ("name", "land_km2"),
    [("Iceland", 100_250), ("Switzerland", 39_997), ("Kenya", 569_140), ("Fiji", 18_274), ("Malta", 316)],
)
def test_countries_have_their_published_land_area(name, land_km2):
    assert load_region(name).get_area(sea=False) == pytest.approx(land_km2, rel=0.04)


def test_lakes_count_only_with_the_sea():
    uganda = load_region("Uganda")
    assert uganda.get_area(sea=True) == pytest.approx(measure_km2(find_country("Uganda").border), rel=1e-4)
    assert uganda.get_area(sea=False) == pytest.approx(197_100, rel=0.05)


def test_the_mask_is_that_of_modis(real_data):
    with rasterio.open(real_data / "landcover/MCD12C1.A2019001.006.majority.tif") as file:
        expected = file.read(1)[::-1] != 0
    north_of_86_south = slice(80, None)
    np.testing.assert_array_equal(read_mask_rows("land", north_of_86_south), expected[north_of_86_south])
