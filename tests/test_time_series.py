import numpy as np
import pandas as pd
import pytest
import xarray as xr

from icoterra import InputError
from icoterra.fields.coordinates import is_same_lattice
from icoterra.fields.lattice import Axis
from icoterra.io.axes import find_lattice_fields
from icoterra.io.blocks import FieldReader
from icoterra.io.time_series import DatedSeries, SeriesPart, check_same_coordinates, open_sources, resolve_sources

DATES = pd.date_range("2020-01-01", periods=8, freq="6h")
COORDS = {"time": DATES, "level": [850, 500], "lat": [-30.0, 0, 30], "lon": [-120.0, -30, 60, 150]}
WIND = xr.DataArray(np.arange(8 * 2 * 3 * 4.0).reshape(8, 2, 3, 4), COORDS, attrs={"units": "m s-1"})
REFERENCE = xr.Dataset({"wind": WIND, "gust": -WIND.isel(level=0, drop=True)})
EARLY = REFERENCE.isel(time=slice(4))
LATE = REFERENCE.isel(time=slice(4, None))


def build_series(datasets, names=()):
    parts = {}
    for source_name, dataset in datasets:
        for name, field in find_lattice_fields(dataset).items():
            if not names or name in names:
                parts.setdefault(name, []).append(SeriesPart(source_name, dataset, field, Axis.from_centres))
    check_same_coordinates([part for name in parts for part in parts[name]], is_same_lattice)
    return DatedSeries(parts)


def build_from_datasets(*datasets, names=()):
    with open_sources(datasets) as named_datasets:
        return build_series(named_datasets, names)


def scramble_layout(dataset):
    """Return the same values with descending latitudes, longitudes from 0 to 360, and other axis names and order."""
    dataset = dataset.assign_coords(lon=dataset["lon"] % 360).sortby("lon").sortby(["lat", "time"], ascending=False)
    return dataset.transpose("lon", "level", "time", "lat").rename(lat="latitude", time="valid_time")


def test_files_and_stores_are_joined_in_date_and_lattice_order(tmp_path):
    scramble_layout(REFERENCE.isel(time=[0, 2, 4, 6])).to_netcdf(tmp_path / "c.nc")
    REFERENCE.isel(time=[1, 3, 7]).to_zarr(tmp_path / "b.zarr", consolidated=False)
    for name in REFERENCE:
        REFERENCE[name].isel(time=5).to_netcdf(tmp_path / f"a_{name}.nc")  # time is a scalar
    steps = np.array([7, 0, 5, 5, 2, 1])
    with open_sources([tmp_path]) as datasets:
        series = build_series(datasets, ["wind", "gust"])
        assert [date.isoformat() for date in series.dates] == [date.isoformat() for date in DATES]
        assert (series.timestamps == series.dates).all()
        assert series.get_source_name("wind", 5) == str(tmp_path / "a_wind.nc")
        for name in REFERENCE:
            np.testing.assert_array_equal(series.read(name, steps), REFERENCE[name][steps])


def test_a_selection_indexes_levels_and_the_sorted_lattice():
    series = build_from_datasets(scramble_layout(LATE), EARLY, names=["wind"])
    selection = {"level": np.array([1]), "lat": slice(1, 3), "lon": slice(0, 3)}
    np.testing.assert_array_equal(series.read("wind", np.arange(8), selection), WIND.isel(selection))
    assert series.variables["wind"].extra_coords["level"].to_numpy().tolist() == [850, 500]


def test_extra_dims_follow_the_order_of_the_first_part():
    ensemble = xr.concat([WIND, WIND + 0.5], "member").transpose("time", ...).to_dataset(name="wind")
    series = build_from_datasets(ensemble.isel(time=slice(4)), ensemble.isel(time=slice(4, None)).transpose())
    np.testing.assert_array_equal(series.read("wind", np.arange(8)), ensemble["wind"])


def test_a_dataset_continues_a_file(tmp_path):
    EARLY.to_netcdf(tmp_path / "early.nc")
    with open_sources([tmp_path / "early.nc", LATE]) as datasets:
        series = build_series(datasets)
        np.testing.assert_array_equal(series.read("wind", np.arange(8)), WIND)
        assert (np.diff(series.timestamps) == pd.Timedelta("6h")).all()


def test_era5_versions_are_merged():
    is_final = WIND["time"] < DATES[5]
    versions = xr.concat([WIND.where(is_final), WIND.where(~is_final)], "expver")
    np.testing.assert_array_equal(
        build_from_datasets(versions.to_dataset(name="wind")).read("wind", np.arange(8)), WIND
    )


def test_only_requested_steps_are_read_and_each_once(monkeypatch):
    read_steps = []
    original_read = FieldReader.read

    def read_and_record(reader, selection, dims):
        read_steps.append(selection["time"].tolist())
        return original_read(reader, selection, dims)

    monkeypatch.setattr(FieldReader, "read", read_and_record)
    build_from_datasets(EARLY, LATE).read("wind", np.array([7, 5, 7]))
    assert read_steps == [[1, 3]]


@pytest.mark.parametrize(("cache_bytes", "expected"), [(2**22, [(0, 2), (3, 5), (7, 8)]), (1, [(0, 8)])])
def test_a_file_is_read_by_runs_or_by_uncached_chunks(tmp_path, monkeypatch, cache_bytes, expected):
    REFERENCE.to_netcdf(tmp_path / "a.nc", encoding={"wind": {"zlib": True, "chunksizes": (8, 1, 3, 4)}})
    spans = []
    original_read = FieldReader.read

    def read_and_record(reader, selection, dims):
        spans.append((selection["time"].start, selection["time"].stop))
        return original_read(reader, selection, dims)

    monkeypatch.setattr(FieldReader, "read", read_and_record)
    monkeypatch.setattr("icoterra.io.time_series.CHUNK_CACHE_BYTES", cache_bytes)
    steps = np.array([3, 4, 0, 1, 7, 3])
    with open_sources([tmp_path]) as datasets:
        np.testing.assert_array_equal(build_series(datasets).read("wind", steps), WIND[steps])
    assert spans == expected


def test_blocks_cover_the_selected_steps_within_parts():
    variable = build_from_datasets(EARLY, LATE).variables["wind"]
    blocks = list(variable.iter_blocks(np.arange(8) != 6, {}, max_steps=3))
    assert [steps for steps, _ in blocks] == [slice(0, 3), slice(3, 4), slice(4, 6), slice(7, 8)]
    for steps, values in blocks:
        np.testing.assert_array_equal(values, WIND[steps])


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (REFERENCE.isel(time=slice(3, None)), "wind has 2020-01-01 18:00:00 twice, in Dataset 1 and Dataset 2"),
        (EARLY.assign_coords(time=DATES[:4] + pd.Timedelta("1min")), "00:01:00 twice"),
        (LATE.assign_coords(lat=LATE["lat"] + 1), "lattice of wind in Dataset 2 differs"),
        (LATE.assign_coords(level=[500, 850]), "axis level of wind in Dataset 2 differs"),
        (LATE.isel(level=0, drop=True), "set of axes of wind in Dataset 2 differs"),
        (LATE.assign(wind=LATE["wind"].assign_attrs(units="knot")), "unit of wind.*'knot', not 'm s-1'"),
        (LATE.convert_calendar("noleap"), "calendar of wind in Dataset 1 differs from that of wind in Dataset 2"),
        (LATE.drop_vars("gust"), "gust and wind have different dates: 4 from"),
    ],
)
def test_inconsistent_parts_are_rejected(second, message):
    with pytest.raises(InputError, match=message):
        build_from_datasets(EARLY, second)


def label_surface(dataset, is_axis, **coords):
    dataset = dataset[["gust"]].assign_coords(coords)
    return dataset.expand_dims(list(coords)) if is_axis else dataset


@pytest.mark.parametrize("is_axis", [False, True])
@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({"level": 500}, {"level": 850}, "coordinate level of gust in Dataset 2 differs.*850, not 500"),
        ({"level": 500}, {"plev": ((), 85000.0, {"units": "Pa"})}, "850, not 500"),
        ({"height": 10.0}, {"height": 100.0}, "coordinate height"),
        ({"member": "r1"}, {"member": "r2"}, "r2, not r1"),
    ],
)
def test_parts_with_different_single_values_are_rejected(first, second, message, is_axis):
    with pytest.raises(InputError, match=message):
        build_from_datasets(label_surface(EARLY, is_axis, **first), label_surface(LATE, is_axis, **second))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"level": 500}, {"plev": ((), 50000.0, {"units": "Pa"})}),
        ({"height": np.float32(0.1)}, {"height": 0.1}),
        ({"height": 2}, {}),
        ({"expver": "0001", "year": 1}, {"expver": "0005", "year": 2}),
        ({"reference": DATES[0], "lead": pd.Timedelta("1h")}, {"reference": DATES[4], "lead": pd.Timedelta("2h")}),
        ({"scenario": "historical"}, {"scenario": "ssp370"}),
    ],
)
def test_equivalent_and_per_step_scalar_coordinates_are_joined(first, second):
    series = build_from_datasets(label_surface(EARLY, False, **first), label_surface(LATE, False, **second))
    np.testing.assert_array_equal(series.read("gust", np.arange(8)), REFERENCE["gust"])


def test_standard_and_proleptic_calendars_are_joined(tmp_path):
    EARLY.to_netcdf(tmp_path / "a.nc", encoding={"time": {"calendar": "standard"}})
    LATE.to_netcdf(tmp_path / "b.nc", encoding={"time": {"calendar": "proleptic_gregorian"}})
    with open_sources([tmp_path]) as datasets:
        assert [date.isoformat() for date in build_series(datasets).dates] == [date.isoformat() for date in DATES]


def test_resolve_sources_expands_patterns_and_lists(tmp_path):
    paths = [tmp_path / name for name in ("a1.nc", "a2.nc", "b[1].nc")]
    for path in paths:
        path.touch()
    assert resolve_sources(str(tmp_path / "a?.nc")) == paths[:2]
    assert resolve_sources([paths[2], str(tmp_path)]) == [paths[2], tmp_path]
    assert resolve_sources(EARLY)[0] is EARLY
    with pytest.raises(InputError, match=r"No file matches the pattern .*c\*\.nc"):
        resolve_sources(tmp_path / "c*.nc")
    for data, message in (([], "an empty list"), (WIND, "DataArray")):
        with pytest.raises(InputError, match=f"data must be a path.*got {message}"):
            resolve_sources(data)
