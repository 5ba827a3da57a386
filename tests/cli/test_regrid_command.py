import shutil
import subprocess

import numpy as np
import pytest
import uxarray
import xarray as xr

from icoterra import Grid, to_grid, to_latlon


@pytest.fixture
def source_path(tmp_path):
    rng = np.random.default_rng(0)
    axes = ("time", "latitude", "longitude")
    rain = np.where(rng.random((45, 90)) < 0.6, rng.random((2, 45, 90)), np.nan)
    coords = {"latitude": np.arange(88.0, -90, -4), "longitude": np.arange(2.0, 360, 4)}
    coords["time"] = ("time", [15, 45], {"units": "days since 2000-01-01", "bounds": "time_bnds"})
    variables = {"rain": (axes, rain, {"units": "mm"}), "people": (axes[1:], rng.integers(9, size=(45, 90)))}
    variables |= {
        "soil": (axes[1:], 10 * rng.integers(3, size=(45, 90))),
        "time_bnds": (("time", "nv"), [[0, 31], [31, 60]]),
    }
    packed = {"rain": {"dtype": "int16", "scale_factor": 1e-4, "_FillValue": -1}}
    xr.Dataset(variables, coords, {"license": "CC BY"}).to_netcdf(tmp_path / "in.nc", encoding=packed)
    return tmp_path / "in.nc"


@pytest.mark.parametrize("name", ["fuller", "optimised", "healpix", "cubed-sphere"])
def test_the_result_opens_in_uxarray_and_round_trips(cli, source_path, tmp_path, name):
    mesh_path, restored_path = tmp_path / "out.nc", tmp_path / "back.nc"
    original = xr.load_dataset(source_path)
    options = ["--amount", "people", "--class", "soil", "--orientation", 20, 50, 5]
    assert cli("regrid", source_path, "--grid", name, "--level", 3, "--out", mesh_path, *options) == (0, "", "")
    ugrid_dataset = uxarray.open_dataset(mesh_path, mesh_path)
    mesh = ugrid_dataset.uxgrid
    assert mesh.n_node - mesh.n_edge + mesh.n_face == 2
    assert ugrid_dataset["rain"].dims == ("time", "n_face")
    # uxarray treats each wall as a great-circle arc.
    np.testing.assert_allclose(mesh.face_areas.values * 6371.0**2, ugrid_dataset["cell_area"].values, rtol=0.1)
    assert ugrid_dataset["people"].values.sum() == pytest.approx(original["people"].sum())
    assert set(ugrid_dataset["soil"].values) == {0, 10, 20}

    assert cli("regrid", mesh_path, "--like", source_path, "--out", restored_path)[0] == 0
    restored = xr.load_dataset(restored_path)
    assert set(restored) == set(original)
    assert restored.attrs == original.attrs
    assert (restored["time"] == original["time"]).all()
    np.testing.assert_array_equal(restored["rain"].isnull(), original["rain"].isnull())
    assert restored["people"].sum() == pytest.approx(original["people"].sum())
    assert set(restored["soil"].values.ravel()) == {0, 10, 20}


def test_errors_name_the_file_and_write_nothing(cli, source_path, tmp_path):
    original_bytes = source_path.read_bytes()
    grid_options = ["--grid", "isea", "--level", 2, "--out"]
    assert "is the input" in cli("regrid", source_path, *grid_options, source_path)[2]
    assert (
        "in.nc: it has no field absent"
        in cli("regrid", source_path, *grid_options, tmp_path / "o.nc", "--amount", "absent")[2]
    )
    assert (
        "in.nc: it was not written by"
        in cli("regrid", source_path, "--like", source_path, "--out", tmp_path / "o.nc")[2]
    )
    assert source_path.read_bytes() == original_bytes
    assert not (tmp_path / "o.nc").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--grid isea", "Give --grid and --level"),
        ("--like like.nc --level 0", "cannot be combined with --level"),
        ("--grid isea --level 1 --mean rain --class rain", "got --mean and --class for rain"),
    ],
)
def test_incompatible_options_are_named(cli, source_path, tmp_path, options, message):
    assert message in cli("regrid", source_path, "--out", tmp_path / "out.nc", *options.split())[2]


def regrid_to_healpix(cli, path, tmp_path, *options):
    status, _, stderr = cli("regrid", path, "--grid", "healpix", "--level", 3, "--out", tmp_path / "out.nc", *options)
    return (xr.load_dataset(tmp_path / "out.nc") if status == 0 else None), stderr


@pytest.mark.parametrize(
    ("name", "variable", "value", "coverage"),
    [
        ("latitude-gap", "v", 0.8, 1 - np.sin(np.radians(50))),
        ("stretched-longitudes", "v", 1, 1),
        ("valid-range", "v", 15, 0.959),
        ("axes-named-apart", "sst", 15, 1),
    ],
)
def test_irregular_edges_and_missing_values(cli, cases, tmp_path, name, variable, value, coverage):
    result, stderr = regrid_to_healpix(cli, cases / f"{name}.nc", tmp_path)
    np.testing.assert_allclose(result[variable].dropna("cell"), value, rtol=1e-6)
    assert np.mean(result.get(f"{variable}_coverage", 1)) == pytest.approx(coverage, abs=5e-4)
    assert stderr.startswith("80 values of v lie outside") == (name == "valid-range")


def test_variable_kinds_and_a_rotated_pole(cli, cases, tmp_path):
    assert regrid_to_healpix(cli, cases / "sum-over-lat-lon.nc", tmp_path)[0]["people"].sum() == pytest.approx(648)
    assert "--mean, --amount or --class basin" in regrid_to_healpix(cli, cases / "integer-codes.nc", tmp_path)[1]
    classes, _ = regrid_to_healpix(cli, cases / "integer-codes.nc", tmp_path, "--class", "basin")
    assert set(classes["basin"].values) == {1, 2, 10}
    assert "rotated pole" in regrid_to_healpix(cli, cases / "rotated-pole.nc", tmp_path)[1]


def test_streaming_matches_regridding_in_memory(cli, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    dims = ("member", "lon", "time", "lat")
    values = rng.random((2, 12, 3, 6))
    values[1, :4, 1] = np.nan
    data = xr.Dataset({"v": (dims, values)}, {"lat": np.arange(-75.0, 90, 30), "lon": np.arange(15.0, 360, 30)})
    data.to_netcdf(tmp_path / "in.nc")
    grid = Grid("healpix", 3)
    expected_on_grid = to_grid(data, grid)
    expected_on_lattice = to_latlon(expected_on_grid, grid, data)
    monkeypatch.setattr("icoterra.fields.regridder._VALUES_PER_BLOCK", 1)
    result, _ = regrid_to_healpix(cli, tmp_path / "in.nc", tmp_path)
    xr.testing.assert_allclose(result[["v", "v_coverage"]], expected_on_grid)
    assert cli("regrid", tmp_path / "out.nc", "--like", tmp_path / "in.nc", "--out", tmp_path / "back.nc")[0] == 0
    xr.testing.assert_allclose(xr.load_dataset(tmp_path / "back.nc"), expected_on_lattice)
    assert (expected_on_lattice["v"].isnull() == data["v"].isnull()).all()


@pytest.mark.skipif(not shutil.which("cdo"), reason="cdo is not on PATH")
def test_cdo_remaps_the_result(cli, cases, tmp_path):
    regrid_to_healpix(cli, cases / "axes-named-apart.nc", tmp_path)
    subprocess.run(["cdo", "-s", "remapcon,r36x18", tmp_path / "out.nc", tmp_path / "cdo.nc"], check=True)
    np.testing.assert_allclose(xr.load_dataset(tmp_path / "cdo.nc")["sst"], 15, rtol=1e-6)
