import numpy as np
import pytest
import xarray as xr

from icoterra import Grid, InputError, to_grid, to_latlon
from icoterra.fields.lattice import compute_box_areas
from icoterra.fields.overlap import compute_overlap_areas
from icoterra.grid import NAMES
from icoterra.grid.sphere import generate_fibonacci_points, to_vectors

LAT, LON = np.arange(-89.0, 90, 2), np.arange(-179.0, 180, 2)
AREAS = compute_box_areas(LAT, LON)
GRID = Grid("fuller", 4)
# Default; poles inside cells; poles on walls.
ORIENTATIONS = [(0, 90, 0), (40, 21, 5), (0, 70, 0)]


def evaluate_smooth_field(vectors):
    x, y, z = np.moveaxis(vectors, -1, 0)
    return 2 + x * y + z**3 + 0.5 * x


def build_smooth_field(lat=LAT, lon=LON):
    return xr.DataArray(
        evaluate_smooth_field(to_vectors(lon, lat[:, None])), {"lat": lat, "lon": lon}, name="f", attrs={"units": "K"}
    )


def build_masked_field(seed=0):
    rng = np.random.default_rng(seed)
    return build_smooth_field().copy(
        data=np.where(build_smooth_field() + rng.normal(0, 0.1, AREAS.shape) > 2, rng.random(AREAS.shape), np.nan)
    )


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("level", "orientation"), list(zip([3, 0, 2], ORIENTATIONS, strict=True)))
def test_overlaps_sum_to_cell_areas_and_box_areas(name, level, orientation):
    grid = Grid(name, level, orientation)
    overlaps, areas = compute_overlap_areas(grid, LAT, LON)
    np.testing.assert_allclose([overlaps.sum(axis=1), areas], [grid.areas] * 2, rtol=3e-5)
    np.testing.assert_allclose(overlaps.sum(axis=0), AREAS.ravel(), rtol=1e-3)


@pytest.mark.parametrize("name", ["isea", "healpix", "cubed-sphere"])
def test_overlaps_match_point_counts(name):
    grid = Grid(name, 1, ORIENTATIONS[1])
    lon, lat = generate_fibonacci_points(400_000).T
    counts = np.zeros((len(grid), 72))
    np.add.at(counts, (grid.locate(lon, lat), ((lat + 90) // 30 * 12 + lon % 360 // 30).astype(int)), 1)
    overlaps, areas = compute_overlap_areas(grid, np.arange(-75.0, 90, 30), np.arange(15.0, 360, 30))
    np.testing.assert_allclose(overlaps.toarray() / areas.sum() * len(lon), counts, atol=25)


@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_a_smooth_field_is_preserved_including_poles_and_antimeridian(orientation):
    grid = Grid("isea", 5, orientation)
    on_grid = to_grid(build_smooth_field(), grid)
    np.testing.assert_allclose(on_grid, evaluate_smooth_field(grid.centre_vectors), atol=0.01)
    np.testing.assert_allclose(to_latlon(on_grid, grid, build_smooth_field()), build_smooth_field(), atol=0.03)
    assert on_grid.attrs == {"units": "K"}


@pytest.mark.parametrize("level", [2, 6])
def test_means_and_amounts_are_conserved_both_ways_and_the_mask_is_kept(level):
    grid = Grid("healpix", level)
    original = build_masked_field()
    on_grid = to_grid(original, grid)
    restored = to_latlon(on_grid, grid, original)
    totals = [(on_grid * on_grid["coverage"] * grid.areas).sum(), (restored * AREAS).sum()]
    np.testing.assert_allclose(totals, (original * AREAS).sum(), rtol=1e-5)
    amounts = to_grid(original.assign_attrs(cell_methods="time: mean area: sum"), grid)
    restored_amounts = to_latlon(amounts, grid, original)
    np.testing.assert_allclose([amounts.sum(), restored_amounts.sum()], original.sum(), rtol=1e-12)
    assert (restored.isnull() == original.isnull()).all()
    assert (restored_amounts.isnull() == original.isnull()).all()


def test_missing_boxes_do_not_affect_partially_covered_cells():
    on_grid = to_grid(build_masked_field() * 0 + 7, GRID)
    assert ((on_grid["coverage"] > 0) & (on_grid["coverage"] < 0.9)).sum() > 100
    np.testing.assert_allclose(on_grid, np.where(on_grid["coverage"] > 0, 7, np.nan))


def test_all_axis_conventions_give_the_same_result():
    expected = to_grid(build_masked_field(), GRID)
    eastern = build_masked_field().assign_coords(lon=LON % 360).sortby("lon")
    repeated = xr.concat([eastern, eastern[:, :1].assign_coords(lon=[361.0])], "lon")
    for other in (eastern, repeated, build_masked_field()[::-1, ::-1].T.rename(lat="Latitude", lon="LONGITUDE")):
        xr.testing.assert_allclose(to_grid(other, GRID), expected)
    restored = to_latlon(expected, GRID, repeated)
    np.testing.assert_allclose(restored[:, :-1], to_latlon(expected, GRID, build_masked_field()).roll(lon=90))
    np.testing.assert_array_equal(restored[:, -1], restored[:, 0])


@pytest.mark.parametrize(
    "lat", [np.linspace(-90, 90, 73), np.degrees(np.arcsin(np.polynomial.legendre.leggauss(64)[0]))]
)
def test_pole_centred_and_gaussian_lattices_cover_the_sphere(lat):
    np.testing.assert_allclose(to_grid(build_smooth_field(lat, np.arange(0, 360, 2.5)), GRID)["coverage"], 1, atol=1e-5)


def test_a_region_across_the_antimeridian_keeps_its_area_and_location():
    lat, lon = np.arange(11.0, 40, 2), np.arange(171.0, 200, 2)
    on_grid = to_grid(build_smooth_field(lat, lon), GRID)
    assert (on_grid["coverage"] * GRID.areas).sum() == pytest.approx(compute_box_areas(lat, lon).sum(), rel=1e-5)
    assert np.abs(on_grid.dropna("cell")["lon"]).min() > 155


@pytest.mark.parametrize("values_per_block", [1, 2**23])
def test_each_slice_is_regridded_with_its_own_mask(monkeypatch, values_per_block):
    monkeypatch.setattr("icoterra.fields.regridder._VALUES_PER_BLOCK", values_per_block)
    series = xr.concat([build_masked_field(seed) for seed in (0, 0, 1)], xr.DataArray([5, 6, 7], dims="time"))
    series = series.expand_dims(z=2, axis=3)
    on_grid = to_grid(series, GRID)
    assert on_grid.dims == ("time", "z", "cell")
    for step in range(3):
        xr.testing.assert_allclose(on_grid[step, 1], to_grid(series[step, ..., 1], GRID))
    assert (to_latlon(on_grid, GRID, series).isnull() == series.isnull()).all()


def test_threads_give_the_same_series_in_both_directions(monkeypatch):
    series = xr.concat([build_masked_field(seed // 2) for seed in range(8)], xr.DataArray(range(8), dims="time"))
    expected = to_grid(series, GRID)
    expected_restored = to_latlon(expected, GRID, series)
    monkeypatch.setattr("icoterra.fields.regridder._VALUES_PER_BLOCK", max(series[0].size, len(GRID)))
    monkeypatch.setattr("icoterra.threads._count_threads", lambda max_threads: max_threads)
    xr.testing.assert_identical(to_grid(series, GRID), expected)
    xr.testing.assert_identical(to_latlon(expected, GRID, series), expected_restored)


def test_classes_are_never_averaged():
    codes = (
        xr.where(build_smooth_field()["lat"] > 0, 90, 10)
        .broadcast_like(build_smooth_field())
        .assign_attrs(flag_values=[10, 90])
    )
    grid = Grid("isea", 3, ORIENTATIONS[1])
    on_grid = to_grid(codes, grid)
    is_off_equator = np.abs(grid.centres[:, 1]) > 0.5
    assert set(on_grid.values) == {10, 90}
    assert (on_grid[is_off_equator] == np.where(grid.centres[is_off_equator, 1] > 0, 90, 10)).all()


def test_invalid_fields_raise_specific_errors():
    with pytest.raises(InputError, match="no latitude axis"):
        to_grid(build_smooth_field().rename(lat="row"), GRID)
    with pytest.raises(InputError, match="length 640"):
        to_latlon(to_grid(build_smooth_field(), GRID), Grid("isea", 3), build_smooth_field())
    with pytest.raises(InputError, match="limit"):
        to_grid(build_smooth_field().expand_dims(time=500_000), GRID)


def test_to_latlon_restores_the_original_axes():
    original = build_smooth_field().rename(lat="latitude", lon="longitude")
    renamed_dims = (
        build_smooth_field()
        .drop_vars(["lat", "lon"])
        .rename(lat="y", lon="x")
        .assign_coords(lat=("y", LAT), lon=("x", LON))
    )
    for like in (original, original.T, renamed_dims):
        assert abs(to_latlon(to_grid(like, GRID), GRID, like) - like).shape == AREAS.shape


def test_a_field_from_another_grid_or_in_another_order_is_rejected():
    on_grid = to_grid(build_smooth_field(), GRID)
    numbered = on_grid.drop_vars(["lon", "lat"]).assign_coords(cell=np.arange(len(GRID)))
    for other in (to_grid(build_smooth_field(), Grid("isea", 4)), on_grid.sortby("lat"), numbered[::-1]):
        with pytest.raises(InputError, match="another grid or orientation, or are in another order"):
            to_latlon(other, GRID, build_smooth_field())


def test_dataset_bounds_are_used_and_restored():
    lon = [5.0, 100]
    bounds = [[0, 10], [10, 270]]
    data = xr.Dataset(
        {"f": build_smooth_field(LAT, np.array(lon)), "lon_bnds": (("lon", "nv"), bounds)}, attrs={"title": "t"}
    )
    on_grid = to_grid(data, GRID)
    assert (on_grid["f_coverage"] * GRID.areas).sum() / GRID.areas.sum() == pytest.approx(0.75, abs=1e-4)
    restored = to_latlon(on_grid, GRID, data)
    xr.testing.assert_identical(restored.drop_vars("f"), data.drop_vars("f"))
    assert restored["f"].notnull().all()


@pytest.mark.parametrize("seed", range(5))
def test_classes_match_a_dense_computation(seed):
    rng = np.random.default_rng(seed)
    grid = Grid("isea", 1 + seed % 3)
    codes = build_masked_field(seed) * 0 + rng.integers(-2, 3, AREAS.shape)
    overlaps = compute_overlap_areas(grid, LAT, LON)[0]
    class_areas = np.stack([overlaps @ (codes.values.ravel() == code) for code in range(-2, 3)])
    expected = np.where(class_areas.any(axis=0), class_areas.argmax(axis=0) - 2, np.nan)
    np.testing.assert_array_equal(to_grid(codes, grid, "class"), expected)
