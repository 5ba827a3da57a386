import json

import numpy as np
import pytest
import shapely
import xarray as xr
from ruamel.yaml import YAML
from scipy.spatial.transform import Rotation

from icoterra import Grid, Orientation
from icoterra.experiments.analysis.orientation import RegionQuality
from icoterra.fields.regions import sample_mask_points, sample_polygon_points
from icoterra.grid.metrics import compute_raw_metrics
from icoterra.grid.sphere import generate_fibonacci_points


def test_an_orientation_round_trips_through_its_matrix():
    for matrix in Rotation.random(50, np.random.default_rng(0)).as_matrix():
        np.testing.assert_allclose(Orientation.from_matrix(matrix).to_matrix(), matrix, atol=1e-12)


def test_polygons_and_masks_are_sampled_by_area():
    lat, lon = np.arange(89.0, -90, -2), np.arange(1.0, 360, 2)
    mask = xr.DataArray((lat[:, None] > 0) & (lon < 40), {"lat": lat, "lon": lon})
    for points in (sample_mask_points(mask, 20_000), sample_polygon_points([shapely.box(0, 0, 40, 90)] * 2, 20_000)):
        assert ((points >= 0) & (points <= [40, 90])).all()
        assert (points[:, 1] < 30).mean() == pytest.approx(0.5, abs=0.01)


def test_quality_matches_the_rotated_grids_cells_in_the_region():
    grid = Grid("isea", 4, (30, 10, 50))
    points = generate_fibonacci_points(100_000)
    quality = RegionQuality(grid)
    northern_points = points[points[:, 1] > 40]
    np.testing.assert_allclose(quality.evaluate_orientation(grid.orientation, points), [1, 1, 1, 1, 1, 2], atol=0.02)
    cwm = compute_raw_metrics(grid)["cwm"]
    assert quality.evaluate_orientation(grid.orientation, northern_points)["cwm"] == pytest.approx(
        cwm[grid.locate(*northern_points.T)].std() / cwm.std()
    )


@pytest.mark.slow
def test_the_best_orientation_has_no_seam_in_a_polar_region(cli, tmp_path):
    feature = {"type": "Feature", "geometry": shapely.geometry.mapping(shapely.box(-180, 68, 180, 90))}
    (tmp_path / "arctic.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": [feature]}))
    status, stdout, _ = cli("orient", tmp_path / "arctic.geojson", "--level", 4, "--plot", tmp_path / "map.png")
    rotated_grid = Grid("fuller", 4, Orientation(**YAML(typ="safe").load(stdout)["orientation"]))
    seam_counts = [
        grid.shape.find_seam_walls()[grid.centres[:, 1] > 68].sum() for grid in (Grid("fuller", 4), rotated_grid)
    ]
    assert status == 0
    assert seam_counts[0] > 40
    assert seam_counts[1] == 0
    assert (tmp_path / "map.png").stat().st_size > 10_000


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[1, 2]", "not GeoJSON"),
        ('{"type": "Point", "coordinates": [1, 2]}', "no polygon"),
        (shapely.to_geojson(shapely.box(4e5, 5e6, 5e5, 6e6)), "not longitude and latitude"),
    ],
)
def test_invalid_regions_are_rejected_with_the_file_name(cli, tmp_path, text, message):
    (tmp_path / "region.geojson").write_text(text)
    status, _, stderr = cli("orient", tmp_path / "region.geojson")
    assert status == 1
    assert "region.geojson" in stderr
    assert message in stderr
