"""A band that is tagged as alpha is read as data or as a mask, according to its values."""

import numpy as np
import pytest
import rasterio

from icoterra.io.geotiff import open_geotiff

BANDS = np.random.default_rng(0).integers(256, size=(4, 18, 36), dtype=np.uint8)
IS_MASKED = np.indices((18, 36))[1] >= 24


def write_geotiff(path, bands, mask=None, **options):
    profile = {"height": 18, "width": 36, "crs": "EPSG:4326", "transform": rasterio.Affine(10, 0, -180, 0, -10, 90)}
    with rasterio.open(path, "w", count=len(bands), dtype=bands.dtype, blockysize=2, **profile, **options) as file:
        file.write(bands)
        if mask is not None:
            file.write_mask(mask)
    with rasterio.open(path) as file:
        assert file.colorinterp[-1].name == "alpha"
    return path


@pytest.mark.parametrize("band_4", [BANDS[3], BANDS[3] % 5, 7 * IS_MASKED], ids=["random", "codes", "constant"])
def test_four_byte_bands_of_data_are_all_read_unmasked(tmp_path, band_4):
    bands = np.uint8([*BANDS[:3], band_4])
    assert (bands[3] == 0).any()
    values = open_geotiff(write_geotiff(tmp_path / "data.tif", bands))["values"]
    np.testing.assert_array_equal(values[3, 2:9, ::2], bands[3, 2:9, ::2])
    np.testing.assert_array_equal(values, bands)


@pytest.mark.filterwarnings("error::rasterio.errors.NodataShadowWarning")
@pytest.mark.parametrize("marker", ["nodata", "mask"])
def test_four_data_bands_keep_their_other_masks(tmp_path, marker):
    options, is_missing = {"nodata": ({"nodata": 9}, BANDS == 9), "mask": ({"mask": ~IS_MASKED}, IS_MASKED)}[marker]
    assert is_missing.any()
    values = open_geotiff(write_geotiff(tmp_path / "data.tif", BANDS, **options))["values"]
    np.testing.assert_array_equal(values, np.where(is_missing, np.nan, BANDS))


def test_an_opacity_band_masks_the_other_bands(tmp_path):
    opacity = np.where(IS_MASKED, 0, 255)
    opacity[:2, :24] = 128  # a feathered edge, which fills the first block of the file
    values = open_geotiff(write_geotiff(tmp_path / "rgba.tif", np.uint8([*BANDS[:3], opacity])))["values"]
    np.testing.assert_array_equal(values, np.where(IS_MASKED, np.nan, BANDS[:3]))


def test_an_alpha_tag_that_is_not_the_default_is_trusted(tmp_path):
    path = write_geotiff(tmp_path / "grey.tif", np.uint8([BANDS[0], np.where(IS_MASKED, 0, 100)]), alpha="yes")
    np.testing.assert_array_equal(open_geotiff(path)["values"], np.where(IS_MASKED, np.nan, BANDS[:1]))
