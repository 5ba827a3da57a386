import numpy as np
import pytest
import torch

from icoterra import Grid
from icoterra.grid.sphere import view_frames
from icoterra.nn import ImageProjection


def build_frames(*arguments):
    return torch.tensor(view_frames(*arguments))


@pytest.mark.parametrize("fov", [40, 100, 140])
@pytest.mark.parametrize("name", ["gnomonic", "isea"])
def test_white_image_covers_the_solid_angle_of_its_square(name, fov):
    grid = Grid(name, 4)
    lon, lat = np.random.default_rng(0).uniform([-180, -90], [180, 90], (6, 2)).T
    cells = ImageProjection(grid, fov)(torch.ones(6, 1, 50, 50), build_frames(lon, lat))[:, 0].numpy()
    area = grid.metrics()["area"].to_numpy()
    expected = 4 * np.arcsin(np.sin(np.radians(fov / 2)) ** 2)
    np.testing.assert_allclose(4 * np.pi * cells @ area / area.sum(), expected, rtol=0.015)


def test_image_is_north_up_east_right_and_gnomonic():
    grid = Grid("fuller", 5)
    ramp = (torch.arange(200) + 0.5) / 100 - 1
    image = torch.stack([ramp.expand(200, 200), -ramp[:, None].expand(200, 200)])[None]
    right, up = ImageProjection(grid, 100)(image, build_frames(30, 0))[0].numpy() * np.tan(np.radians(50))
    lon, lat = np.radians(grid.centres - [30, 0]).T
    inner = (np.abs(lon) < 0.6) & (np.abs(lat) < 0.6)
    np.testing.assert_allclose(right[inner], np.tan(lon[inner]), atol=3e-3)
    np.testing.assert_allclose(up[inner], np.tan(lat[inner]) / np.cos(lon[inner]), atol=3e-3)


@pytest.mark.parametrize("cycles", [40, 53, 64, 90, 128])
def test_stripes_finer_than_the_cells_do_not_alias(cycles):
    grid = Grid("fuller", 4)  # about 34 cells across the image, so 17 cycles at most
    stripes = torch.cos(2 * torch.pi * cycles * torch.arange(256) / 256).expand(1, 1, 256, 256)
    projection = ImageProjection(grid)
    view = build_frames(20, 35)
    inside = projection(torch.ones(1, 1, 8, 8), view) > 0.999
    assert inside.sum() > 400
    assert projection(stripes, view)[inside].abs().max() < 0.1  # picking one pixel per cell gives about 1


def test_shared_view_matches_separate_views():
    projection = ImageProjection(Grid("isea", 3))
    images = torch.rand(4, 3, 20, 30)
    view = build_frames(-170, -80, 25)
    torch.testing.assert_close(projection(images, view), projection(images, view.expand(4, 3, 3)))
