import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
from PIL import Image

import icoterra
from icoterra.climate.data.classes import CLASSES
from icoterra.climate.types.classifier import SHIPPED_CLASSIFIER, Classifier

SEASONAL_CYCLE = -np.cos(np.arange(12) * np.pi / 6)
# Synthetic (temperature, precipitation) for textbook climates, under names that need escaping.
STATION_NORMALS = {
    "=1+1": (27 + 0 * SEASONAL_CYCLE, 220 + 20 * SEASONAL_CYCLE),
    "<script>$x$": (24 + 10 * SEASONAL_CYCLE, 1 + 0 * SEASONAL_CYCLE),
    "[red]Ice": (-25 + 15 * SEASONAL_CYCLE, 30 + 0 * SEASONAL_CYCLE),
}


@pytest.fixture
def stations_path(tmp_path):
    tables = [
        pd.DataFrame({"station": name, "month": range(1, 13), "tmp": temperature, "pre": precipitation})
        for name, (temperature, precipitation) in STATION_NORMALS.items()
    ]
    pd.concat(tables).to_csv(tmp_path / "stations.csv", index=False)
    return tmp_path / "stations.csv"


def test_the_shipped_model_is_small_not_synthetic_and_classifies_textbook_climates(stations_path):
    assert SHIPPED_CLASSIFIER.stat().st_size < 5e6
    assert Classifier.load().card["synthetic"] is False
    result = icoterra.classify(stations_path)
    assert result["koppen"].tolist() == ["Af", "BWh", "EF"]
    assert result["land_cover"].tolist() == ["evergreen_broadleaf_forest", "barren", "snow_and_ice"]
    np.testing.assert_allclose(result[list(CLASSES)].sum(axis=1), 1, atol=1e-5)
    assert result["climate_name"].tolist() == ["Tropical rainforest", "Hot desert", "Ice cap"]
    assert (result["confidence"] > 0.9).all()
    assert not result["novel"].any()


@pytest.mark.parametrize("scheme", [12, 26])
def test_an_ice_sheet_is_ice_and_an_unearthly_climate_is_novel(cases, scheme):
    ice, novel = (
        icoterra.classify(cases / f"{name}.csv", types=scheme).iloc[0] for name in ("ice-sheet", "nowhere-on-earth")
    )
    assert (ice["climate_type"], ice["land_cover"], ice["novel"]) == (scheme, "snow_and_ice", False)
    assert novel["novel"]
    assert novel["climate_name"].startswith("Tropical")
    assert novel[["land_cover", *CLASSES]].isna().all()


def test_the_explain_and_biomes_options(cli, stations_path):
    assert cli("classify", stations_path, "--explain")[1].count("The runner-up is") == 3
    assert "Evergreen broadleaf forest" in cli("classify", stations_path, "--types", "Biomes")[1]


def test_printing_preserves_names_and_warns_that_pet_is_estimated(cli, stations_path):
    status, stdout, stderr = cli("classify", stations_path)
    assert status == 0
    assert all(name in stdout for name in STATION_NORMALS)
    assert "PET was estimated" in stderr


def test_station_results_are_written_as_csv_netcdf_and_png(cli, stations_path, tmp_path):
    assert (
        cli("classify", stations_path, "--out", tmp_path / "a.CSV", "--plot", tmp_path / "a.png", "--types", 26)[0] == 0
    )
    assert cli("classify", stations_path, "--out", tmp_path / "a.nc", "--types", 26)[0] == 0
    table = pd.read_csv(tmp_path / "a.CSV")
    assert list(table)[:19] == ["station", "koppen", "climate_type", "climate_name", "land_cover", *CLASSES]
    assert table["station"][0] == "'=1+1"
    assert xr.load_dataset(tmp_path / "a.nc")["climate_type"].to_numpy().tolist() == table["climate_type"].tolist()
    assert Image.open(tmp_path / "a.png").width > 500


def test_a_map_from_a_custom_model_matches_its_predictions(cli, classifier, planet, tmp_path):
    normals_path, model_path = tmp_path / "normals.nc", tmp_path / "custom.safetensors"
    classifier.save(model_path)
    planet[0].isel(period=0).sel(lat=slice(0, 50), lon=slice(-60, 30)).to_netcdf(normals_path)
    for output_name in ("map.nc", "map.csv"):
        assert (
            cli(
                "classify",
                normals_path,
                "--model",
                model_path,
                "--out",
                tmp_path / output_name,
                "--plot",
                tmp_path / "map.pdf",
            )[0]
            == 0
        )
    maps, table = xr.load_dataset(tmp_path / "map.nc"), pd.read_csv(tmp_path / "map.csv")
    cells = planet[0].isel(period=0).sel(lon=table["lon"].to_xarray(), lat=table["lat"].to_xarray())
    expected = classifier.predict(cells.to_dataarray().transpose("index", ...).to_numpy()).types + 1
    assert len(table) == maps["climate_type"].count() > 100
    np.testing.assert_array_equal(table["climate_type"], expected)
    np.testing.assert_array_equal(maps["climate_type"].sel(lon=cells["lon"], lat=cells["lat"]), expected)


def test_errors_are_one_line_and_leave_the_input_unchanged(cli, stations_path, tmp_path):
    original_bytes = stations_path.read_bytes()
    for arguments, message in (
        ([stations_path, "--out", stations_path], "is the input"),
        ([stations_path, "--out", tmp_path / "a.xls"], "must end in"),
        ([stations_path, "--model", stations_path], "cannot be read as safetensors"),
        ([stations_path, "--types", 7], "12 or 26 types"),
        ([tmp_path / "none.nc"], "none.nc does not exist"),
    ):
        status, _, stderr = cli("classify", *arguments)
        assert (status, stderr.count("\n")) == (1, 0)
        assert message in stderr
    assert stations_path.read_bytes() == original_bytes


def test_real_normals_without_pet_are_classified(real_data):
    maps = icoterra.classify(real_data / "climate/normals_cru-cl1.0_1961-1990.nc")
    assert (maps.cells_refused, maps.cells_with_estimated_pet) == (1, maps.cells_classified)
    for lon, lat, code in ((-67, -2, "TRF"), (10, 25, "HDE"), (-40, 72, "ICE"), (85, 39, "CAR")):
        assert maps["climate_code"].sel(type=maps["climate_type"].sel(lon=lon, lat=lat, method="nearest")) == code


@pytest.mark.parametrize("west", [-20, 170])
@pytest.mark.slow
def test_raster_outputs_are_georeferenced(cli, tmp_path, west):
    axes = {"month": range(1, 13), "lat": [50.0, 30, 10], "lon": west + 5.0 * np.arange(5)}
    rng = np.random.default_rng(0)
    fields = {
        "tmp": rng.uniform(-5, 27, (3, 5)) + 5 * SEASONAL_CYCLE[:, None, None],
        "pre": rng.uniform(20, 200, (12, 3, 5)),
    }
    normals = xr.Dataset({name: (list(axes), values) for name, values in fields.items()}, axes)
    normals["tmp"].attrs["units"], normals["pre"].attrs["units"] = "degC", "mm/month"
    normals.to_netcdf(tmp_path / "in.nc")
    for name in ("map.tif", "map.nc"):
        assert cli("classify", tmp_path / "in.nc", "--out", tmp_path / name, "--plot", tmp_path / "map.png")[0] == 0
    lon, lat = (values.ravel() for values in np.meshgrid(axes["lon"], axes["lat"]))
    expected = icoterra.classify(tmp_path / "in.nc", at=(lon, lat))["climate_type"]
    assert expected.nunique() > 2
    climate_types = Classifier.load().get_scheme().types
    with rasterio.open(tmp_path / "map.tif") as raster:
        assert (raster.crs.to_epsg(), raster.shape) == (4326, (3, 5))
        assert [value.item() for value in raster.sample(zip(lon, lat, strict=True))] == expected.tolist()
        assert "#" + bytes(raster.colormap(1)[1][:3]).hex() == climate_types[0].colour
        assert climate_types[0].name in raster.tags(1)["CLASS_01"]
    with rasterio.open(f"netcdf:{tmp_path / 'map.nc'}:climate_type") as raster:
        assert raster.crs.is_geographic
