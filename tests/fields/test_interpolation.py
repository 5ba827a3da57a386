"""Bilinear sampling, vectors, Dask, and values from other grids and from points."""

from unittest.mock import Mock

import healpy
import numpy as np
import pytest
import torch
import xarray as xr
from scipy.interpolate import RegularGridInterpolator

import icoterra
from icoterra import Grid, InputError, to_grid, to_latlon
from icoterra.fields.block_regridder import BlockRegridder
from icoterra.grid import NAMES
from icoterra.grid.harmonics import evaluate_real_harmonics
from icoterra.grid.interpolation import compute_cell_taps
from icoterra.grid.sphere import generate_fibonacci_points, to_lonlat, to_vectors, view_frames
from icoterra.nn import FromEquirectangular, FromPoints, ToEquirectangular, ToPoints

AXES = {"lat": np.arange(89.0, -90, -2), "lon": np.arange(-179.0, 180, 2)}
LON, LAT = np.meshgrid(AXES["lon"], AXES["lat"])
GRID = Grid("isea", 4)


def evaluate_smooth_field(lon, lat):
    harmonics = evaluate_real_harmonics(to_vectors(lon, lat).reshape(-1, 3), 8)
    return (np.random.default_rng(0).normal(size=81) / 9 @ harmonics).reshape(np.shape(lon))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("level", [0, 3])
def test_weights_are_barycentric_everywhere_and_exact_at_the_centres(name, level):
    grid = Grid(name, level)
    points = np.vstack([generate_fibonacci_points(5000), grid.corners.reshape(-1, 2), [[0, 90], [0, -90]]])
    sources, weights = compute_cell_taps(grid, *points.T)
    assert weights.min() >= 0
    np.testing.assert_allclose(weights.sum(axis=1), 1)
    mean = to_lonlat((grid.centre_vectors[sources] * weights[..., None]).sum(axis=1))
    tolerance = 0.25 / 4**level if name == "latlon" else 1e-7  # latlon is linear in lon and lat, not in vectors
    np.testing.assert_allclose(to_vectors(*mean.T), to_vectors(*points.T), atol=tolerance)
    np.testing.assert_allclose(compute_cell_taps(grid, *grid.centres.T).to_matrix(len(grid)).diagonal(), 1, atol=1e-6)


def test_round_trip_error_is_below_that_of_healpy():
    grid = Grid("healpix", 4)
    image = torch.tensor(evaluate_smooth_field(LON, LAT)).float()[None, None].requires_grad_()
    cells = FromEquirectangular(grid, 90, 180)(image)
    round_trip = ToEquirectangular(grid, 90, 180)(cells)
    healpy_round_trip = healpy.get_interp_val(
        cells.detach().numpy()[0, 0].astype(float), LON, LAT, nest=True, lonlat=True
    )
    errors = [
        (np.square(result - evaluate_smooth_field(LON, LAT)) * np.cos(np.radians(LAT))).mean()
        for result in (round_trip.detach().numpy(), healpy_round_trip)
    ]
    assert errors[0] < errors[1]
    round_trip.sum().backward()
    assert image.grad.sum() == pytest.approx(90 * 180, rel=1e-4)


def test_image_sampling_matches_scipy_and_can_antialias():
    values = np.random.default_rng(0).normal(size=(90, 180))
    field = xr.DataArray(values, AXES)
    is_interior = (np.abs(GRID.centres) < [179, 89]).all(axis=1)
    expected = RegularGridInterpolator(tuple(AXES.values()), values)(GRID.centres[is_interior, ::-1])
    sampled = FromEquirectangular(GRID, 90, 180)(torch.tensor(values))
    np.testing.assert_allclose(sampled[is_interior], expected, atol=1e-5)
    for layout in (field, field.assign_coords(lon=field["lon"] % 360).sortby(["lon", "lat"])):
        np.testing.assert_allclose(to_grid(layout, GRID, method="bilinear"), sampled, atol=1e-5)
    assert FromEquirectangular(Grid("isea", 2), 90, 180, antialias=True)(torch.tensor(values)[None, None]).std() < 0.15


def test_bilinear_regridding_does_not_extrapolate_beyond_a_region():
    field = xr.DataArray(evaluate_smooth_field(LON, LAT), AXES).sel(lat=slice(60, 0), lon=slice(-30, 40))
    cells = to_grid(field, GRID, method="bilinear")
    lon, lat = GRID.centres.T
    np.testing.assert_array_equal(cells.notnull(), (lon >= -30) & (lon <= 40) & (lat >= 0) & (lat <= 60))
    assert np.nanmax(np.abs(cells - evaluate_smooth_field(lon, lat))) < 0.15
    assert np.abs(to_latlon(cells, GRID, field, method="bilinear") - field).mean() < 0.04
    with pytest.raises(InputError, match="only the conservative method"):
        to_grid(field, GRID, "amount", method="bilinear")


@pytest.mark.parametrize("south", [-90, 30])
def test_interpolation_from_and_to_scattered_points(south):
    points = to_lonlat(np.random.default_rng(0).normal(size=(20_000, 3)))
    lon, lat = points[points[:, 1] > south].T
    cells = FromPoints(GRID, lon, lat)(torch.tensor(evaluate_smooth_field(lon, lat))).numpy()
    assert np.isnan(cells[GRID.centres[:, 1] < south]).all()
    covered = GRID.centres[:, 1] > south + 5 * (south > -90)
    np.testing.assert_allclose(cells[covered], evaluate_smooth_field(*GRID.centres[covered].T), atol=0.1)
    restored = ToPoints(GRID, lon, lat)(torch.tensor(evaluate_smooth_field(*GRID.centres.T)))
    np.testing.assert_allclose(restored, evaluate_smooth_field(lon, lat), atol=0.12)


def evaluate_wind(lon, lat):
    """Return the wind of a solid-body rotation about the x axis, which crosses both poles."""
    return np.einsum("...ak,...k->a...", view_frames(lon, lat)[..., :2, :], np.cross([1, 0, 0], to_vectors(lon, lat)))


@pytest.mark.parametrize("method", ["conservative", "bilinear"])
@pytest.mark.parametrize("names", [("u10", "v10"), ("a", "b")])
def test_wind_is_regridded_as_a_vector_across_the_poles(method, names):
    data = xr.Dataset(
        {name: (list(AXES), component) for name, component in zip(names, evaluate_wind(LON, LAT), strict=True)}, AXES
    )
    if names == ("a", "b"):
        data["a"].attrs["standard_name"] = "eastward_wind"
        data["b"].attrs["standard_name"] = "northward_wind"
    cells = to_grid(data, GRID, method=method)
    np.testing.assert_allclose([cells[name] for name in names], evaluate_wind(*GRID.centres.T), atol=0.004)
    restored, as_scalars = (to_latlon(cells, GRID, data, method=method, vectors=vectors) for vectors in (None, []))
    assert np.abs((restored - data).to_dataarray()).max() < 0.05
    assert np.abs((as_scalars - data).to_dataarray()).max() > 0.2


@pytest.mark.parametrize("method", ["conservative", "bilinear"])
def test_dask_arrays_stay_lazy_and_match_eager_results(method):
    import dask

    values = np.random.default_rng(0).normal(size=(2, 5, 90, 180))
    values[:, 3, 10:30] = np.nan
    data = xr.Dataset(
        {name: (("time", *AXES), component) for name, component in zip("uv", values, strict=True)},
        AXES | {"time": range(5)},
    )
    chunked = data.chunk(time=2, lat=45)
    eager = to_grid(data, GRID, method=method)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("the Dask graph was computed")):
        lazy = to_grid(chunked, GRID, method=method)
        restored = to_latlon(lazy, GRID, chunked, method=method)
        single = to_grid(chunked["u"], GRID, method=method)
    assert lazy["u"].chunks == ((2, 2, 1), (2560,))
    xr.testing.assert_allclose(lazy, eager)
    xr.testing.assert_allclose(restored, to_latlon(eager, GRID, data, method=method))
    xr.testing.assert_allclose(single, to_grid(data["u"], GRID, method=method))


def test_between_grids_preserves_a_smooth_field_and_averages_noise():
    fine, coarse = Grid("healpix", 6), Grid("cubed-sphere", 4)
    noise = np.random.default_rng(0).normal(size=len(fine))
    field = xr.DataArray([evaluate_smooth_field(*fine.centres.T), noise], dims=("part", "cell"))
    signal, averaged_noise = icoterra.between_grids(field, fine, coarse)
    np.testing.assert_allclose(signal, evaluate_smooth_field(*coarse.centres.T), atol=0.06)
    assert averaged_noise.std() < 0.25
    np.testing.assert_allclose(icoterra.between_grids(field, fine, fine), field, atol=1e-5)


def test_between_grids_shares_one_regridder_among_chunks_with_different_masks(monkeypatch):
    source, target = Grid("isea", 3), Grid("healpix", 2)
    rng = np.random.default_rng(0)
    values = rng.normal(size=(2, 24, len(source)))
    values[:, rng.random(values.shape[1:]) < 0.4] = np.nan
    data = xr.Dataset({"u": (("time", "cell"), values[0]), "v": (("time", "cell"), values[1])})
    expected = icoterra.between_grids(data, source, target)

    constructor = Mock(wraps=BlockRegridder)
    monkeypatch.setattr("icoterra.fields.cells.BlockRegridder", constructor)
    result = icoterra.between_grids(data.chunk(time=1), source, target)
    assert result["u"].chunks == ((1,) * 24, (len(target),))
    xr.testing.assert_identical(result.compute(scheduler="threads", num_workers=4), expected)
    assert constructor.call_count == len(data)


@pytest.mark.parametrize(
    ("pair", "message"), [(("u",), "two names"), (("u", "w"), "among u, v; got"), (("u", "v"), "same sizes")]
)
def test_invalid_vector_pairs_are_rejected(pair, message):
    field = xr.DataArray(LON, AXES)
    with pytest.raises(InputError, match=message):
        to_grid(xr.Dataset({"u": field, "v": field.expand_dims(time=2)}), GRID, vectors=[pair])


def test_bin_points_matches_healpy_and_can_be_plotted(tmp_path):
    grid = Grid("healpix", 2)
    lon, lat = generate_fibonacci_points(300).T
    pixels = healpy.ang2pix(4, lon, lat, nest=True, lonlat=True)
    counts = np.bincount(pixels, minlength=192)
    np.testing.assert_array_equal(icoterra.bin_points(lon, lat, 1, grid, "count"), counts)
    means = icoterra.bin_points(lon, lat, lat, grid)
    np.testing.assert_allclose(means, np.bincount(pixels, lat, 192) / np.where(counts, counts, np.nan))
    image = icoterra.plot_map(means, grid, tmp_path / "map.png").axes[0].images[0].get_array()
    assert image[20].mean() > 50 > -50 > image[-20].mean()
    assert (tmp_path / "map.png").exists()
    with pytest.raises(InputError, match="192"):
        icoterra.plot_map(np.zeros(5), grid)
