import healpy
import numpy as np
import pytest

from icoterra import Grid
from icoterra.grid.sphere import compute_arc_length, to_lonlat


@pytest.mark.parametrize("level", [0, 1, 5])
def test_healpix_matches_healpy_in_nested_order(level):
    grid = Grid("healpix", level)
    cells = np.arange(len(grid))
    assert (
        compute_arc_length(grid.centre_vectors, np.transpose(healpy.pix2vec(grid.side, cells, nest=True))).max() < 1e-13
    )
    lon, lat = to_lonlat(np.random.default_rng(0).normal(size=(5000, 3))).T
    assert (grid.locate(lon, lat) == healpy.ang2pix(grid.side, lon, lat, nest=True, lonlat=True)).all()
    if level:
        expected = healpy.get_all_neighbours(grid.side, cells, nest=True).T
        assert (np.sort(grid.neighbours[:, :8]) == np.sort(expected)).all()


def test_the_cube_is_equiangular():
    grid = Grid("cubed-sphere", 3)
    x, y, z = np.moveaxis(grid.centre_vectors[grid.raster[0]], -1, 0)
    angles = np.meshgrid(*[(np.arange(8) + 0.5) * 90 / 8 - 45] * 2, indexing="ij")
    np.testing.assert_allclose(np.degrees(np.arctan2([y, z], x)), angles, atol=1e-12)
