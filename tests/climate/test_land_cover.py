from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from PIL import Image, TiffImagePlugin
from pyhdf.SD import SD, SDC

from icoterra import InputError
from icoterra.climate.data.classes import CLASSES, aggregate_igbp_fractions
from icoterra.climate.data.gridded import read_normals
from icoterra.climate.data.land_cover import match_files_to_periods, read_land_cover
from icoterra.climate.data.samples import assign_block_folds, build_samples

NORMALS = xr.Dataset(coords={"period": [2020], "lat": np.arange(-75.0, 90, 30), "lon": np.arange(-165.0, 180, 30)})
CODES = np.random.default_rng(0).integers(17, size=(18, 36)).astype(np.uint8)  # 10° pixels, north first
CODES[:3, :3], CODES[0, 4] = [0, 13, 0], 255
PERCENT = np.where(CODES[..., None] == 255, 255, 100 * (CODES[..., None] == np.arange(17))).astype(np.uint8)
LAT, LON = np.arange(85.0, -90, -10), np.arange(-175.0, 180, 10)


def write_hdf(path):
    file = SD(str(path), SDC.WRITE | SDC.CREATE)
    file.create("Land_Cover_Type_1_Percent", SDC.UINT8, PERCENT.shape)[:] = PERCENT
    file.end()


def write_geotiff(path, codes=CODES):
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    tags[33550], tags[33922] = (10.0, 10.0, 0.0), (0.0, 0.0, 0.0, -180.0, 90.0, 0.0)
    tags[34735] = (1, 1, 0, 2, 1024, 0, 1, 2, 1025, 0, 1, 1)
    Image.fromarray(codes).save(path, tiffinfo=tags)


def write_netcdf(path):
    field = xr.DataArray(PERCENT, {"lat": LAT, "lon": LON % 360, "igbp": range(17)}, attrs={"units": "percent"})
    field.where(field < 255).sortby(["lon", "lat"]).to_netcdf(path)


def compute_expected_cover():
    """Average the pixels by area in a plain loop."""
    fractions = np.zeros((6, 12, 17))
    for (row, column), code in np.ndenumerate(CODES):
        if code != 255:
            fractions[5 - row // 3, column // 3, code] += np.cos(np.radians(LAT[row]))
    return aggregate_igbp_fractions(fractions)


@pytest.mark.parametrize(
    ("name", "write"),
    [("MCD12C1.A2021001.061.2022217040006.hdf", write_hdf), ("a.TIF", write_geotiff), ("a.nc", write_netcdf)],
)
def test_each_format_is_averaged_by_area(tmp_path, name, write):
    write(tmp_path / name)
    cover = read_land_cover([tmp_path], NORMALS)["cover"].sel(period=2020)
    np.testing.assert_allclose(cover, compute_expected_cover(), atol=1e-5)
    assert cover.sel(lat=75, lon=-165).isnull().all()


def test_17_classes_aggregate_to_14():
    fractions = np.zeros(17)
    fractions[[0, 13, 12, 14, 16]] = 0.4, 0.1, 0.1, 0.2, 0.2
    fraction_by_class = dict(zip(CLASSES, aggregate_igbp_fractions(fractions), strict=True))
    assert (fraction_by_class["cropland"], fraction_by_class["barren"], len(fraction_by_class)) == pytest.approx(
        (0.6, 0.4, 14)
    )


def test_invalid_codes_and_truncated_files_are_rejected(tmp_path):
    write_geotiff(tmp_path / "esa.tif", CODES // 2 + 10)
    (tmp_path / "truncated.hdf").write_bytes(b"\x0e\x03\x13\x01" + bytes(40))
    for name, message in (("esa.tif", "not an IGBP class"), ("truncated.hdf", "not a complete HDF4")):
        with pytest.raises(InputError, match=f"{name}.*{message}"):
            read_land_cover([tmp_path / name], NORMALS)


def test_a_period_is_matched_to_the_cover_of_the_next_year():
    files = [Path(f"MCD12C1.A{year}001.061.2022217040006.hdf") for year in (2001, 2002, 2003)]
    assert match_files_to_periods(files, [2000, 2002]) == {2000: files[0], 2002: files[2]}
    with pytest.raises(InputError, match="2004 is missing"):
        match_files_to_periods(files, [2003])


def test_block_folds_partition_the_cells(samples):
    assert assign_block_folds(np.array([-179.9, -165, 5]), np.array([-89.9, -75, 45])).tolist() == [0, 3, 4]
    for fold in range(5):
        training, validation, test = (set(assign_block_folds(part.lon, part.lat)) for part in samples.split(fold))
        assert (test, validation, len(training | validation | test)) == ({fold}, {(fold + 1) % 5}, 5)
        assert sum(map(len, samples.split(fold))) == len(samples)


@pytest.mark.slow
def test_real_normals_and_land_cover_are_aligned(real_data):
    normals = read_normals([real_data / "climate/normals_chelsa-terraclimate_1981-2010.nc"], [2018])
    fractions, majority = (
        read_land_cover([real_data / "landcover" / name], normals)
        for name in ("fractions_2019.nc", "MCD12C1.A2019001.006.majority.tif")
    )
    assert len(build_samples(normals, fractions)) == 62_384
    assert abs(fractions["cover"] - majority["cover"]).max() < 0.02
    for lon, lat, name in ((10, 25, "barren"), (-65, -4, "evergreen_broadleaf_forest"), (-40, 72, "snow_and_ice")):
        assert majority["cover"].sel(lon=lon, lat=lat, method="nearest").sel({"class": name}) > 0.9
