"""Regions as people save or type them, and the maps of a region."""

import json

import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
import xarray as xr
from pyproj import Transformer

import icoterra
from icoterra import InputError
from icoterra.climate.countries import find_country
from icoterra.climate.regions import load_region

SHELL = [[7.0, 46.2], [9.0, 46.2], [9.0, 47.2], [7.0, 47.2], [7.0, 46.2]]
HOLE = [[7.5, 46.5], [7.5, 46.8], [8.0, 46.8], [7.5, 46.5]]
POLYGON = {"type": "Polygon", "coordinates": [SHELL, HOLE]}


def build_polygon(*rings, **members):
    return {"type": "Polygon", "coordinates": rings, **members}


def build_collection(*geometries, **members):
    features = [{"type": "Feature", "properties": {"name": "Zürich"}, "geometry": item} for item in geometries]
    return {"type": "FeatureCollection", "features": features, **members}


def project_polygon(code, crs_name):
    transformer = Transformer.from_crs(4326, code, always_xy=True)
    polygon = shapely.transform(
        shapely.Polygon(SHELL, [HOLE]).segmentize(0.02), transformer.transform, interleaved=False
    )
    return build_collection(polygon.__geo_interface__, crs={"type": "name", "properties": {"name": crs_name}})


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (POLYGON, "utf-8-sig"),
        (build_collection(POLYGON)["features"][0], "utf-16"),
        (build_collection(POLYGON)["features"], "windows-1252"),
        (build_collection(None, POLYGON, POLYGON, {"type": "Point", "coordinates": [0, 0]}), "utf-8"),
        (
            {"type": "GeometryCollection", "geometries": [{"type": "MultiPolygon", "coordinates": [[SHELL, HOLE]]}]},
            "utf-8",
        ),
        (build_polygon(SHELL[:0:-1], [[*point, 500] for point in HOLE]), "utf-8"),  # clockwise, open, and 3-D
        (project_polygon(2056, "urn:ogc:def:crs:EPSG::2056"), "utf-8"),
        (project_polygon(3857, "EPSG:3857"), "utf-8"),
        (project_polygon(4326, "urn:ogc:def:crs:OGC:1.3:CRS84"), "utf-8"),
        (project_polygon(4258, "urn:ogc:def:crs:EPSG::4258"), "utf-8"),
    ],
)
def test_saved_variants_give_the_same_border(tmp_path, content, encoding):
    path = tmp_path / "border.geojson"
    path.write_text(json.dumps(content, ensure_ascii=False), encoding)
    assert load_region(path).border.symmetric_difference(shapely.Polygon(SHELL, [HOLE])).area < 1e-4


@pytest.mark.parametrize(
    "geometry",
    [
        shapely.box(177, -19, 182, -16),
        shapely.box(-183, -19, -178, -16),
        shapely.box(177, -19, -178, -16),
        shapely.box(177, -19, -178, -16, ccw=False),
    ],
)
def test_every_way_across_the_antimeridian_gives_the_same_border(geometry):
    region = load_region(geometry)
    assert region.border.equals(shapely.box(177, -19, 180, -16) | shapely.box(-180, -19, -178, -16))
    assert region.bounds == (177, -19, 182, -16)


@pytest.mark.parametrize("bounds", [(-180, 60, 180, 61), (-170, -24, 170, 24), (-100, 40, 100, 41)])
def test_a_wide_box_is_not_taken_across_the_antimeridian(bounds):
    assert load_region(shapely.box(*bounds)).border.equals(shapely.box(*bounds))


def test_a_projected_ring_around_a_pole_encloses_it():
    square = shapely.box(-2e5, -2e5, 2e5, 2e5).__geo_interface__
    region = load_region({**square, "crs": {"type": "EPSG", "properties": {"code": 6932}}})  # equal-area
    assert region.get_area(sea=True) == pytest.approx(400**2, rel=0.01)  # the ellipsoid is flatter at the poles


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("<kml/>", "not GeoJSON"),
        ('{"type": "Topology"}', "got the type 'Topology'"),
        (json.dumps({"type": "LineString", "coordinates": SHELL}), "no polygon"),
        (shapely.to_geojson(shapely.box(2.5e6, 1.1e6, 2.6e6, 1.2e6)), "must state its crs"),
        (json.dumps(POLYGON | {"crs": {"type": "name", "properties": {"name": "EPSG:1"}}}), "cannot be converted"),
        (json.dumps(POLYGON | {"crs": {"type": "name", "properties": {"name": "local"}}}), "EPSG or ESRI code"),
        (shapely.to_geojson(shapely.box(-40, 20, -30, 30)), "has no land"),
    ],
)
def test_an_unusable_file_is_named_with_the_cause(tmp_path, content, message):
    (tmp_path / "border.geojson").write_text(content)
    with pytest.raises(InputError, match=f"border.*{message}"):
        load_region(str(tmp_path / "border.geojson"))


@pytest.mark.parametrize(
    ("name", "lon", "lat"),
    [
        (" kenya", 36.8, -1.3),
        ("CHE", 7.4, 46.9),
        ("NA", 17.1, -22.6),
        ("U.S.A.", -105, 39.7),
        ("the Netherlands", 5.1, 52.1),
        ("Cote d'Ivoire", -5.3, 6.8),
        ("Turkey", 32.9, 39.9),
        ("Bosnia & Herzegovina", 18.4, 43.9),
        ("Russia", -175, 67),
        ("French Guiana", -53, 4),
    ],
)
def test_a_name_or_code_finds_the_country_of_a_known_location(name, lon, lat):
    assert shapely.contains_xy(find_country(name).border, lon, lat)


@pytest.mark.parametrize(("name", "message"), [("Congo", "ambiguous.*Democratic"), ("Keyna", "Similar names: Kenya")])
def test_an_unclear_name_lists_candidates(name, message):
    with pytest.raises(InputError, match=message):
        load_region(name)


def test_a_region_of_the_shipped_map_equals_its_look_ups():
    maps = icoterra.classify(region=["Switzerland", "LI"])
    np.testing.assert_allclose([np.diff(maps["lat"]).mean(), np.diff(maps["lon"]).mean()], 1 / 12)
    cells = maps[["climate_type", "km2"]].to_dataframe().dropna().reset_index()
    look_ups = icoterra.classify(at=(cells["lon"].to_numpy(), cells["lat"].to_numpy()))
    np.testing.assert_array_equal(cells["climate_type"], look_ups["climate_type"])
    areas = icoterra.tabulate_areas(maps).query("km2 > 0").set_index("name")["km2"]
    expected = cells["km2"].groupby(look_ups["climate_name"]).sum()
    assert areas.to_dict() == pytest.approx(expected[expected > 0].to_dict(), rel=1e-5)
    assert areas.sum() == pytest.approx(39_997 + 160, rel=0.01)


def test_every_export_across_the_antimeridian_has_the_same_cells(cli, tmp_path):
    for suffix in ("nc", "csv", "tif"):
        status, stdout, _ = cli("classify", "--region", "Fiji", "--out", tmp_path / f"fiji.{suffix}")
        assert status == 0
    maps = xr.load_dataset(tmp_path / "fiji.nc")
    table = pd.read_csv(tmp_path / "fiji.csv")
    assert 174 < maps["lon"].min() < 180 < maps["lon"].max() < 183
    assert len(table) == maps["climate_type"].count()
    with rasterio.open(tmp_path / "fiji.tif") as file:
        np.testing.assert_array_equal(file.read(1)[::-1], maps["climate_type"].fillna(0))
        assert file.xy(0, 0) == pytest.approx((maps["lon"][0].item(), maps["lat"][-1].item()), abs=1e-4)
    printed_km2 = sum(float(line.split()[-1].replace(",", "")) for line in stdout.splitlines()[1:])
    assert [printed_km2, table["km2"].sum()] == pytest.approx(
        [icoterra.tabulate_areas(maps)["km2"].sum()] * 2, rel=1e-3
    )


@pytest.fixture
def normals():
    """Normals that change with latitude and longitude, on falling latitudes and longitudes from 0° to 360°."""
    axes = {"month": range(1, 13), "latitude": np.arange(49.0, 24, -2), "longitude": np.arange(1.0, 360, 2)}
    month, lat, lon = xr.broadcast(*(xr.DataArray(list(values), {name: values}) for name, values in axes.items()))
    tmp = 45 - 0.8 * lat - 8 * np.cos(month * np.pi / 6)
    pre = 60 + 40 * np.sin(np.radians(20 * lon))
    return xr.Dataset({"tmp": tmp.assign_attrs(units="degC"), "pre": pre.assign_attrs(units="mm/month")})


def test_a_region_of_gridded_normals_is_part_of_their_whole_map(normals, monkeypatch, capsys):
    whole = icoterra.classify(normals)
    monkeypatch.setattr("icoterra.climate.data.gridded._MAX_TILE_CELLS", 50)
    spain = icoterra.classify(normals, region="Spain")
    assert spain["longitude"].size < 20
    expected = whole["koppen"].reindex_like(spain["koppen"]).where(spain["km2"] > 0)
    xr.testing.assert_equal(spain["koppen"], expected)
    assert spain["koppen"].sel(latitude=39, longitude=351).isnull()  # Portugal
    assert icoterra.tabulate_areas(spain, "koppen")["km2"].sum() == pytest.approx(498_980, rel=0.02)
    assert "no values" not in capsys.readouterr().err
    icoterra.classify(normals.sel(latitude=slice(None, 40)), region="Spain")
    assert "There are no values for 2" in capsys.readouterr().err


def test_options_that_cannot_apply_to_a_region_are_rejected(normals, cases):
    for options, message in (
        ({"file": normals, "region": "Kenya"}, "does not overlap the region Kenya"),
        ({"file": cases / "base.csv", "region": "Kenya"}, "holds stations"),
        ({"at": (36.8, -1.3), "region": "Kenya"}, "cannot be combined"),
        ({"years": (1991, 2020), "region": "Kenya"}, "need gridded files"),
        ({"at": (36.8, -1.3), "sea": True}, "--sea applies"),
    ):
        with pytest.raises(InputError, match=message):
            icoterra.classify(**options)
