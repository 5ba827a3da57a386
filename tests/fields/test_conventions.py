"""Box edges, missing values and kinds, as the netCDF conventions define them."""

import json

import netCDF4
import numpy as np
import pytest
import xarray as xr

from icoterra import Grid, InputError, to_grid
from icoterra.fields.kinds import resolve_kind
from icoterra.fields.lattice import Axis
from icoterra.io.axes import find_lattice_fields
from icoterra.io.blocks import FieldReader
from icoterra.io.datasets import open_dataset

LAT, LON = np.arange(-75.0, 90, 30), np.arange(15.0, 360, 30)


def build_ones(lat=LAT, lon=LON, dtype=float, **attributes):
    return xr.DataArray(np.ones((len(lat), len(lon)), dtype), {"lat": lat, "lon": lon}, name="v", attrs=attributes)


def measure_total_width(centres, is_longitude=True):
    return np.diff(Axis.from_centres(centres, is_longitude).edges).sum()


@pytest.mark.parametrize("seed", range(20))
def test_rows_removed_from_a_lattice_remain_gaps(seed):
    rng = np.random.default_rng(seed)
    for centres, is_longitude in ((np.arange(1.0, 360, 2), True), (np.arange(-89.5, 90), False)):
        is_kept = np.ones(180, bool)
        for start in rng.choice(np.arange(5, 160, 20), 3, replace=False):
            is_kept[start : start + rng.integers(1, 15)] = False
        assert measure_total_width(rng.permutation(centres[is_kept]), is_longitude) == pytest.approx(
            is_kept.sum() * (1 + is_longitude)
        )


@pytest.mark.parametrize("seed", range(20))
def test_uneven_spacing_is_not_a_gap(seed):
    rng = np.random.default_rng(seed)
    for steps in (rng.uniform(1, 3, 150), np.repeat(rng.choice([0.25, 0.5, 1, 4], 10), 12)):
        assert measure_total_width(np.cumsum(steps) * 360 / steps.sum()) == pytest.approx(360)


@pytest.mark.parametrize("first_lon", [0, -180, 0.1, -179.9, 20.05])
def test_a_repeated_meridian_counts_once_in_single_precision(first_lon):
    lon = (first_lon + np.arange(601) * 0.6).astype(np.float32)
    assert to_grid(build_ones(lon=lon), Grid("healpix", 1), "amount").sum() == pytest.approx(6 * 600)
    assert measure_total_width(lon) == pytest.approx(360)


def test_bounds_are_read_in_any_order_and_convention():
    bounds = np.column_stack([(LON - 25) % 360, (LON + 5) % 360])[:, ::-1]
    data = xr.Dataset({"v": build_ones(), "edges": (("nv", "lon"), bounds.T)})
    data["lon"].attrs["bounds"] = "edges"
    axis = Axis.from_centres(find_lattice_fields(data)["v"]["lon"], True)
    np.testing.assert_allclose(axis.edges, axis.centres[:, None] + [-25, 5])
    with pytest.raises(InputError, match="do not enclose"):
        to_grid(data.assign(edges=data["edges"] + 40), Grid("healpix", 1))


def test_rotated_pole_axes_are_rejected():
    pole = xr.DataArray(0, attrs={"grid_mapping_name": "rotated_latitude_longitude", "grid_north_pole_latitude": 39})
    in_degrees = build_ones().assign_coords(lat=("lat", LAT, {"units": "degrees_north"}))
    for data in (
        xr.Dataset({"v": in_degrees.assign_attrs(grid_mapping="crs"), "crs": pole}),
        xr.Dataset({"v": in_degrees, "crs": pole}),
        xr.Dataset({"v": build_ones().rename(lat="rlat", lon="rlon"), "crs": pole}),
        in_degrees.rename(lat="rlat"),
        build_ones(grid_mapping="rotated_pole"),
        build_ones().assign_coords(lat=("lat", LAT, {"standard_name": "grid_latitude"})),
    ):
        with pytest.raises(InputError, match="rotated pole"):
            to_grid(data, Grid("healpix", 1))


@pytest.mark.parametrize(
    ("dtype", "attributes"),
    [
        ("f4", {}),
        ("f8", {"missing_value": 3.0}),
        ("i2", {}),
        ("i4", {"valid_min": np.int32(2)}),
        ("f4", {"valid_max": np.float32(7)}),
        ("i2", {"scale_factor": np.float32(0.1), "add_offset": np.float32(270), "valid_range": np.int16([2, 7])}),
        ("i2", {"scale_factor": -2.0, "valid_range": np.int16([2, 7])}),
    ],
)
def test_missing_values_match_the_netcdf_library(tmp_path, dtype, attributes):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("x", 12)
        variable = file.createVariable("v", dtype, "x")
        variable[:10] = np.arange(10)  # the last two are never written
        variable.setncatts(attributes)
    with netCDF4.Dataset(tmp_path / "a.nc") as file, open_dataset(tmp_path / "a.nc") as dataset:
        expected = file["v"][:].astype(float).filled(np.nan)
        np.testing.assert_allclose(FieldReader(dataset["v"]).read({}, ["x"]), expected, rtol=1e-6)
    assert np.isnan(expected[-2:]).all()


def test_a_float_valid_range_applies_to_unpacked_values(tmp_path):
    field = (build_ones() * np.linspace(100, 320, 12)).assign_attrs(valid_range=np.float32([150, 400]))
    field.to_netcdf(
        tmp_path / "a.nc", encoding={"v": {"dtype": "i2", "scale_factor": 0.01, "add_offset": 300, "_FillValue": 32766}}
    )
    with open_dataset(tmp_path / "a.nc") as dataset:
        assert (np.isnan(FieldReader(dataset["v"]).read({}, field.dims)) == (field < 150)).all()


def test_a_valid_range_that_excludes_all_values_is_an_error():
    with pytest.raises(InputError, match="every value of v lies outside"):
        to_grid(build_ones(valid_range=[150, 400]), Grid("healpix", 1))


@pytest.mark.parametrize(
    ("methods", "kind"),
    [
        *((text, "amount") for text in ("area: sum", "area:sum", "time: area: sum", "area: time: sum")),
        *((text, "amount") for text in ("lon: lat: sum", "lat: sum lon: sum", "latitude: longitude: sum")),
        ("time: mean (interval: 1 day) area: sum where land", "amount"),
        ("area: mean time: sum", "mean"),
        ("area: mean where land (comment: area: sum over the basin) time: sum", "mean"),
        ("area: sum_of_squares", "mean"),
    ],
)
def test_kind_is_inferred_from_cell_methods(methods, kind):
    assert resolve_kind(build_ones(cell_methods=methods)) == kind


def test_integers_are_averaged_only_if_packed_or_in_a_physical_unit():
    packed = build_ones()
    packed.encoding = {"dtype": np.dtype("i2"), "scale_factor": 0.1}
    assert {resolve_kind(packed), *(resolve_kind(build_ones(dtype=int, units=unit)) for unit in ("m", "%", "K"))} == {
        "mean"
    }
    masked = build_ones()
    masked.encoding = {"dtype": np.dtype("i1"), "_FillValue": -1}
    for field in (
        masked,
        build_ones(cell_methods="lon: sum"),
        *(build_ones(dtype=int, units=unit) for unit in ("", "1", "class", "count")),
    ):
        with pytest.raises(InputError, match="--class v"):
            resolve_kind(field)


def test_a_pickled_zarr_store_is_not_opened(tmp_path):
    build_ones().to_zarr(tmp_path / "a.zarr", zarr_format=2, consolidated=False)
    metadata = tmp_path / "a.zarr/lat/.zarray"
    metadata.write_text(
        json.dumps(
            json.loads(metadata.read_text())
            | {"dtype": "|O", "fill_value": None, "filters": [{"id": "vlen-utf8"}, {"id": "pickle"}]}
        )
    )
    with pytest.raises(InputError, match="lat is pickled"), open_dataset(tmp_path / "a.zarr"):
        pass
