"""An input's declared masks, cell order, directions and units are applied, and its coordinates are preserved."""

import healpy
import numpy as np
import pandas as pd
import pytest
import rasterio
import uxarray
import xarray as xr

import icoterra
from icoterra import Grid, InputError, between_grids, bin_points, to_grid, to_latlon
from icoterra.grid.grid import NAMES
from icoterra.grid.sphere import to_lonlat

AXES = {"lat": np.arange(-87.5, 90, 5), "lon": np.arange(2.5, 360, 5)}
LATTICE = xr.DataArray(np.zeros((36, 72)), AXES)
ISEA, HEALPIX = Grid("isea", 3), Grid("healpix", 3)


def test_a_mask_band_marks_missing_values(cases, cli, tmp_path):
    maps = icoterra.classify(cases / "mask-band")
    assert (maps.cells_classified, int(maps["koppen"].isnull().sum())) == (6, 3)
    assert cli("regrid", cases / "mask-band.tif", "--grid", "isea", "--level", 3, "--out", tmp_path / "a.nc")[0] == 0
    values = xr.load_dataset(tmp_path / "a.nc")["values"].dropna("cell")
    assert len(values)
    np.testing.assert_allclose(values, 20)


@pytest.mark.parametrize("marker", ["alpha", "rounded no-data"])
def test_geotiff_alpha_and_rounded_nodata_mark_missing_values(cli, tmp_path, marker):
    layout = {"crs": "EPSG:4326", "transform": rasterio.Affine(10, 0, 0, 0, -10, 40), "width": 2, "height": 2}
    if marker == "alpha":
        bands = np.uint8([[[20, 0]] * 2, [[255, 0]] * 2])
        options = {"alpha": "yes"}
    else:
        bands = np.float32([[[20, np.finfo(np.float32).min]] * 2])
        options = {"nodata": -3.402823e38}
    with rasterio.open(tmp_path / "a.tif", "w", count=len(bands), dtype=bands.dtype, **layout, **options) as file:
        file.write(bands)
    arguments = "--grid", "isea", "--level", 3, "--mean", "values", "--out", tmp_path / "a.nc"
    assert cli("regrid", tmp_path / "a.tif", *arguments)[0] == 0
    assert np.unique(xr.load_dataset(tmp_path / "a.nc")["values"].round(4).squeeze().dropna("cell")).tolist() == [20]


def test_a_fill_value_and_a_scale_in_the_attributes_are_applied():
    raw = LATTICE.copy(data=np.full((36, 72), 200, np.int16)).where(LATTICE["lat"] > 0, -999).astype(np.int16)
    result = to_grid(raw.assign_attrs(_FillValue=-999, scale_factor=0.1, units="K"), ISEA)
    np.testing.assert_allclose(result.dropna("cell"), 20, rtol=1e-6)
    assert result.attrs == {"units": "K"}


def measure_angle_from_north(degrees):
    return np.abs((degrees + 180) % 360 - 180)


def test_directions_are_averaged_on_the_circle(cases):
    dataset = xr.load_dataset(cases / "wind-direction.nc")
    on_grid = to_grid(dataset, ISEA)
    results = on_grid, to_latlon(on_grid, ISEA, dataset), between_grids(on_grid, ISEA, HEALPIX)
    for result, tolerance in zip(results, (5, 10, 10), strict=True):
        assert measure_angle_from_north(result["wdir"]).max() <= tolerance
    points = xr.DataArray([355.0, 5], attrs=dataset["wdir"].attrs)
    assert measure_angle_from_north(bin_points([0, 0], [10, 10], points, ISEA)).max() < 1e-9


def evaluate_rotation_field(lon, lat):
    """Return the eastward and northward components of a rotation about the x axis."""
    lon, lat = np.radians(lon), np.radians(lat)
    return -np.cos(lon) * np.sin(lat), np.sin(lon) + 0 * lat


def test_a_direction_rotates_like_its_vector():
    east, north = evaluate_rotation_field(LATTICE["lon"], LATTICE["lat"])
    direction = np.arctan2(east, north).rename("mwd").assign_attrs(units="radians")
    expected = np.arctan2(*evaluate_rotation_field(*ISEA.centres.T))
    is_polar = np.abs(ISEA.centres[:, 1]) > 70
    assert measure_angle_from_north(np.degrees(to_grid(direction, ISEA) - expected))[is_polar].max() < 1


@pytest.mark.parametrize("units", [("m s-1", "m/s"), ("m s**-1", "meters per second"), ("m/s", "")])
def test_components_are_one_vector_however_their_unit_is_spelled(units):
    east, north = evaluate_rotation_field(LATTICE["lon"], LATTICE["lat"])
    wind = xr.Dataset({"u10": east.assign_attrs(units=units[0]), "v10": north.T.assign_attrs(units=units[1])})
    on_grid = to_grid(wind, ISEA)
    for result, grid in ((on_grid, ISEA), (between_grids(on_grid, ISEA, HEALPIX), HEALPIX)):
        np.testing.assert_allclose([result["u10"], result["v10"]], evaluate_rotation_field(*grid.centres.T), atol=0.03)
    with pytest.raises(InputError, match="one vector, but are in"):
        to_grid(wind.assign(v10=north.assign_attrs(units="km/h")), ISEA)


@pytest.mark.parametrize("name", ["hexagons", "latlon"])
def test_uxarray_areas_of_the_written_mesh_sum_to_the_sphere(cases, cli, tmp_path, name):
    assert cli("regrid", cases / "mask-band.tif", "--grid", name, "--level", 3, "--out", tmp_path / "a.nc")[0] == 0
    assert uxarray.open_grid(tmp_path / "a.nc").face_areas.sum().item() == pytest.approx(4 * np.pi, rel=1e-3)


def build_healpix_field(convention, order):
    pixels = np.arange(len(HEALPIX))
    pixels = np.random.default_rng(0).permutation(pixels) if convention == "shuffled xdggs" else pixels
    lat = healpy.pix2ang(8, pixels, nest=order != "ring", lonlat=True)[1]
    if "xdggs" in convention:
        return xr.DataArray(lat, {"cell_ids": ("cells", pixels, {"indexing_scheme": order})}, "cells", "height")
    field = xr.DataArray(lat, dims="cell", name="height", attrs={"grid_mapping": "crs"})
    mapping = xr.DataArray(0, attrs={"grid_mapping_name": "healpix", "healpix_order": order})
    return (
        field.assign_coords(crs=mapping)
        if convention == "coordinate"
        else xr.Dataset({"height": field, "crs": mapping})
    )


@pytest.mark.parametrize("order", ["ring", "nested", "nest"])
@pytest.mark.parametrize("convention", ["xdggs", "shuffled xdggs", "coordinate", "variable"])
def test_a_declared_healpix_order_is_applied(convention, order):
    data = build_healpix_field(convention, order)
    for result in (to_latlon(data, HEALPIX, LATTICE), between_grids(data, HEALPIX, ISEA)):
        assert "crs" not in {*result.coords, *getattr(result, "data_vars", ())}
        height = result["height"] if isinstance(result, xr.Dataset) else result
        assert np.abs(height - height["lat"]).max() < 5


def test_a_missing_or_unknown_healpix_order_is_rejected():
    for data, message in (
        (build_healpix_field("variable", "ring")["height"], "does not include it"),
        (build_healpix_field("xdggs", "nuniq"), "must be nested or ring"),
    ):
        with pytest.raises(InputError, match=message):
            to_latlon(data, HEALPIX, LATTICE)


def test_points_keep_their_masks_and_are_not_broadcast_against_each_other():
    masked = np.ma.masked_equal([10, -9999], -9999)
    for values in (masked, pd.Series([10, None], dtype="Int64")):
        assert bin_points([0, 0], [10, 10], values, ISEA).dropna("cell").to_numpy().tolist() == [10]
    table = pd.DataFrame({"lon": [0, 90, 180], "lat": 10, "v": [1, 2, 30]})
    for lon in (table["lon"], table[["lon"]]):
        binned = bin_points(lon, table["lat"], table[["v"]], ISEA)
        assert binned[ISEA.locate(table["lon"], table["lat"])].to_numpy().tolist() == [1, 2, 30]
    with pytest.raises(InputError, match="matching shapes"):
        bin_points(table["lon"], table["lat"], table, ISEA)
    with pytest.raises(InputError, match="must be finite"):
        ISEA.locate(masked, [0, 0])


def test_to_grid_rejects_data_without_a_lattice():
    on_cells = to_grid(LATTICE.rename("zero"), ISEA)
    for data in (on_cells, on_cells.to_dataset(), LATTICE.to_numpy()):
        with pytest.raises(InputError):
            to_grid(data, HEALPIX)


@pytest.mark.parametrize("name", NAMES)
def test_points_within_rounding_of_a_corner_lie_in_a_cell_that_touches_it(name):
    grid = Grid(name, 2)
    corners = np.vstack([grid.corners.reshape(-1, 2), [[108, 26.56505117707799]]])
    steps = np.random.default_rng(0).integers(-2, 3, (12, *corners.shape))
    lon, lat = (corners + steps * np.spacing(corners)).reshape(-1, 2).T
    lon, lat = np.append(lon, 107.99999999999999), np.append(lat.clip(-90, 90), 26.56505117707799)
    centres = grid.centre_vectors[grid.locate(lon, lat)]
    distances = healpy.rotator.angdist(to_lonlat(centres).T, np.stack([lon, lat]), lonlat=True)
    assert distances.max() < 3 * np.sqrt(4 * np.pi / len(grid))


@pytest.fixture
def gaussian_normals():
    """Normals from north to south and from 0° to 360°, under ERA5's axis names."""
    lat = np.degrees(np.arcsin(np.polynomial.legendre.leggauss(48)[0]))[40:28:-1]
    axes = {"month": np.arange(1, 13), "latitude": lat, "longitude": np.arange(0, 360, 360 / 14)}
    zeros = xr.DataArray(np.zeros([len(axis) for axis in axes.values()]), axes)
    tmp = zeros + 35 - zeros["latitude"] / 2 - 8 * np.cos(zeros["month"] * np.pi / 6)
    pre = zeros + 20 + zeros["longitude"] / 3
    return xr.Dataset({"tmp": tmp.assign_attrs(units="degC"), "pre": pre.assign_attrs(units="mm/month")})


def to_single_precision(dataset):
    return dataset.assign_coords({name: dataset[name].astype(np.float32) for name in ("latitude", "longitude")})


def test_classify_keeps_the_names_values_and_order_of_the_axes(cli, gaussian_normals, tmp_path, monkeypatch):
    normals = to_single_precision(gaussian_normals)
    normals.to_netcdf(tmp_path / "in.nc")
    monkeypatch.setattr("icoterra.climate.data.gridded._MAX_TILE_CELLS", 70)
    assert cli("classify", tmp_path / "in.nc", "--out", tmp_path / "out.nc")[0] == 0
    shuffled = normals.isel(latitude=np.random.default_rng(0).permutation(12))
    for source, maps in ((normals, xr.load_dataset(tmp_path / "out.nc")), (shuffled, icoterra.classify(shuffled))):
        xr.align(source, maps, join="exact")
        assert maps["latitude"].dtype == np.float32
        boxes = source.stack(box=["latitude", "longitude"]).reset_index("box").drop_vars(["latitude", "longitude"])
        table = boxes.rename(box="station").to_dataframe().reset_index()
        stations = icoterra.classify(table, units={"tmp": "degC", "pre": "mm"})
        assert maps["climate_type"].to_numpy().ravel().tolist() == stations["climate_type"].tolist()


def test_change_aligns_axes_of_different_precision(gaussian_normals):
    warmer = gaussian_normals.assign(tmp=gaussian_normals["tmp"].copy(data=gaussian_normals["tmp"] + 3))
    result = icoterra.change(gaussian_normals, to_single_precision(warmer), onto=gaussian_normals, sea=True)
    xr.align(gaussian_normals, result.maps, result.projected, join="exact")
    np.testing.assert_allclose(result.projected["tmp"], warmer["tmp"], atol=1e-4)


@pytest.mark.parametrize("fill_value", [-999, -9999.9, 1e20])
def test_an_unmarked_fill_value_is_never_averaged(fill_value):
    filled = (LATTICE + LATTICE["lat"]).where(LATTICE["lon"] > 20, fill_value)
    on_cells = to_grid(LATTICE, ISEA).where(ISEA.centres[:, 0] > 20, fill_value)
    for regrid in (
        lambda: to_grid(filled, ISEA),
        lambda: to_latlon(on_cells, ISEA, LATTICE),
        lambda: between_grids(on_cells, ISEA, HEALPIX),
        lambda: bin_points([0, 0], [0, 0], [10, fill_value], ISEA),
    ):
        with pytest.raises(InputError, match="not marked as missing"):
            regrid()


def test_a_valid_value_equal_to_a_common_fill_value_is_kept():
    depths = LATTICE + np.linspace(-999, 0, 72)
    assert to_grid(depths, ISEA).min() < -900
