import numpy as np
import pandas as pd
import pytest

from icoterra import Grid, InputError
from icoterra.grid.export import build_cell_table
from icoterra.io.images import ImageSet
from icoterra.pipeline.stages.check_climate import check_land_cover, check_normals
from icoterra.pipeline.stages.check_grids import check_grid
from icoterra.pipeline.stages.check_images import check_images
from icoterra.pipeline.stages.check_sweeps import check_sweep


@pytest.fixture
def climate(planet):
    normals, cover = (data.isel(period=0).sel(lat=slice(0, 30)).copy(deep=True) for data in planet)
    row, column = np.argwhere(cover["cover"].notnull().all("class").to_numpy())[0]
    return normals, cover, {"lat": cover["lat"][row].item(), "lon": cover["lon"][column].item()}


def test_water_and_urban_cells_are_counted_and_excluded(climate):
    normals, cover, location = climate
    before = check_land_cover(cover, normals)["counts"]
    cover["cover"].loc[location] = np.nan
    after = check_land_cover(cover, normals)["counts"]
    assert [after[name] - before[name] for name in before] == [-1, 1, 0]


@pytest.mark.parametrize(
    ("fractions", "message"),
    [
        ([0.1] * 14, "The shares of the 14 classes must add up to 1: 1 of .*{location}: 1.4"),
        ([1.5, -0.5] + [0] * 12, "between 0 and 1: 2 of .*{location}, evergreen_broadleaf_forest: -0.5"),
        ([np.nan, 1] + [0] * 12, "between 0 and 1: 1 of .*{location}, evergreen_needleleaf_forest: no value"),
    ],
)
def test_invalid_cover_fractions_are_rejected(climate, fractions, message):
    normals, cover, location = climate
    cover["cover"].loc[location] = fractions
    with pytest.raises(InputError, match=message.format(location=f"lon {location['lon']:g}, lat {location['lat']:g}")):
        check_land_cover(cover, normals)


def test_a_missing_cover_class_is_rejected(climate):
    with pytest.raises(InputError, match="its classes must be"):
        check_land_cover(climate[1].isel({"class": slice(13)}), climate[0])


def test_invalid_normals_are_rejected(climate):
    normals, _, location = climate
    assert check_normals(normals)["counts"]["cells that lack a value"] == 0
    with pytest.raises(InputError, match=r"pet=mm/day.*normals.units"):
        check_normals(normals.assign(pet=normals["pet"] / 30))
    with pytest.raises(InputError, match="pre adds up to under"):
        check_normals(normals.assign(pre=normals["pre"] / 30))
    normals["pre"].loc[location | {"month": 4}] = -999
    with pytest.raises(
        InputError,
        match=f"between 0 and 5,000 mm: 1 of .* lon {location['lon']:g}.*month 4: -999",
    ):
        check_normals(normals)


def test_invalid_grid_metrics_are_rejected():
    cells = build_cell_table(Grid("isea", 2), include_metrics=True)
    assert check_grid("isea", cells)["rows"] == 160
    cells.loc[[7, 9], ["zsc", "cwm_mmr", "area"]] = 1.2, np.inf, 1
    with pytest.raises(
        InputError,
        match=r"(?s)zsc.*2 of 160 .* cell 7: 1.2; cell 9.*cell 7, cwm_mmr: inf.*areas must add up",
    ):
        check_grid("isea", cells)


def test_invalid_sweep_values_are_rejected():
    sweep = pd.DataFrame({"cell": [3, 7], "error": [np.nan, 0.1], "accuracy": 0.9, "probability": 0.5})
    assert check_sweep("isea", sweep)["rows"] == 2
    with pytest.raises(InputError, match=r"(?s)listed twice: 2 of 2 .*not negative: 1 of 2 .* cell 3: -1"):
        check_sweep("isea", sweep.assign(cell=3, error=[-1, 0]))
    sweep = sweep.assign(accuracy=[0.9, 89.0], probability=[np.nan, 0.5])
    with pytest.raises(InputError, match=r"cell 3, probability: no value; cell 7, accuracy: 89"):
        check_sweep("isea", sweep)


def test_duplicates_in_different_folds_are_rejected():
    pixels = np.random.default_rng(0).integers(256, size=(4, 8, 8, 3), dtype=np.uint8)
    images = ImageSet(pixels, np.array([0, 1, 0, 1]), np.array(["a", "b"]), np.array(["a/1", "b/1", "a/2", "b/2"]))
    with pytest.raises(InputError, match=r"must all lie in one fold.*2 of 4 values fail, such as a/1: 2; a/2"):
        check_images(images, pd.DataFrame({"group": [0, 1, 0, 2], "fold": [-1, -1, 0, 0]}))


def test_uniform_images_and_a_class_that_a_fold_lacks_are_rejected():
    pixels = np.random.default_rng(0).integers(256, size=(20, 8, 8, 3), dtype=np.uint8)
    images = ImageSet(pixels, np.arange(20) % 2, np.array(["a", "b"]), np.arange(20).astype(str))
    split = pd.DataFrame({"group": range(20), "fold": np.arange(20) // 10 - 1})
    pixels[:2] = 0
    assert not any("_" in sentence for sentence in check_images(images, split)["expectations"])
    with pytest.raises(InputError, match="Each class must occur in all 2 parts of the split"):
        check_images(images, split.assign(fold=images.labels - 1))
    pixels[2] = 0
    with pytest.raises(InputError, match="more than one colour: 3 of 20"):
        check_images(images, split)


def test_too_few_cells_with_land_cover_are_rejected(climate):
    normals, cover, _ = climate
    cover["cover"][:] = np.nan
    with pytest.raises(InputError, match=r"At least 50 cells must have both normals and land cover: got 0$"):
        check_land_cover(cover, normals)


def test_a_variable_that_is_nearly_all_missing_is_rejected(climate):
    normals, _, _ = climate
    with pytest.raises(InputError, match="a tenth of the months must have a value of potential evapotranspiration"):
        check_normals(normals.assign(pet=normals["pet"].where(normals["month"] == 1)))
