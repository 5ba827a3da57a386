"""Station tables and series as providers and spreadsheets write them. Most hold the climate of `base.csv`."""

import shlex

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from babel.dates import get_month_names

import icoterra
from icoterra import InputError
from icoterra.climate.data.inputs import Request, open_climates
from icoterra.climate.data.stations import Stations
from icoterra.climate.data.variables import Overrides
from icoterra.io.dates import expand_two_digit_years
from icoterra.io.tables import read_cells
from icoterra.io.times import MEAN_DAYS_IN_MONTH

TMP = np.array([2.5, 3.4, 6.8, 10.7, 14.9, 18.2, 20.3, 19.8, 15.9, 11.4, 6.5, 3.3])
PRE = np.array([62.0, 50, 55, 48, 66, 70, 74, 68, 58, 64, 66, 72])
BASE = pd.DataFrame({"month": range(1, 13), "tmp": TMP, "pre": PRE})
DWD_NAMES = {"tmp": "MO_TT", "pre": "MO_RR", "date": "MESS_DATUM_BEGINN"}


def read_normals(source, names=None, units=None):
    """Return the (2, 12) normals of the first station or box."""
    with open_climates(Request(source, None, Overrides(names or {}, units or {}))) as climate:
        if isinstance(climate, Stations):
            return climate.normals[0, :2]
        normals = climate.load_normals(None)
        return np.stack([normals[name][:, 0, 0] for name in ("tmp", "pre")])


def assert_base(source, names=None, units=None, tolerance=0.2):
    np.testing.assert_allclose(read_normals(source, names, units), [TMP, PRE], atol=tolerance)


def list_suggested_units(source):
    """Return the `--units` options in the error that reading `source` raises."""
    with pytest.raises(InputError, match="--units") as error:
        read_normals(source)
    words = shlex.split(str(error.value).replace("'s ", " "))
    return [words[index + 1].rstrip(".,") for index, word in enumerate(words) if word == "--units"]


def build_series(frequency, first="2019", last="2019-12-31 23:59"):
    dates = pd.date_range(first, last, freq=frequency)
    steps = pd.Series(1, dates).groupby([dates.year, dates.month]).transform("size").to_numpy()
    return pd.DataFrame({"date": dates, "tmp": TMP[dates.month - 1], "pre": PRE[dates.month - 1] / steps})


@pytest.mark.parametrize(
    ("name", "names"),
    [
        *((name, {}) for name in ("base.csv", "open-meteo.csv", "met-office.txt", "daymet-point.csv")),
        *((name, {}) for name in ("sub-daily.csv", "german-months.csv", "station-netcdf.nc", "era5-hourly.nc")),
        ("power-monthly.csv", {"pre": "PRECTOTCORR"}),
        ("dwd-monthly.txt", DWD_NAMES),
    ],
)
def test_layouts_give_the_base_climate(cases, name, names):
    assert_base(cases / name, names, tolerance=0.5)  # the files round each step


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("utf8-minus.csv", ["Dfb", "Csa"]),
        ("total-row.csv", ["Dfb", "Csa"]),
        ("date-serial.csv", ["Dfb"]),
        ("wiki-us-no-mean.tsv", ["Dfb"]),
        ("station-netcdf.nc", ["Cfb", "Cfa"]),
        ("two-digit-years.csv", ["Cfb"]),
    ],
)
def test_layouts_give_their_koppen_class(cases, name, expected):
    result = icoterra.classify(cases / name)
    assert result["koppen"].tolist() == expected
    assert not result["novel"].any()


def test_two_digit_years_form_one_series_in_the_past(cases):
    assert icoterra.classify(cases / "two-digit-years.csv")["period"].item() == "1961-1990"
    this_year = pd.Timestamp.now().year
    for first in range(this_year - 99, this_year - 30, 7):
        years = np.arange(first, first + 30)
        assert (expand_two_digit_years(years % 100, np.full(30, 12)) == years).all()


@pytest.mark.parametrize("seed", range(20))
def test_valid_utf8_is_never_misread(tmp_path, seed):
    rng = np.random.default_rng(seed)
    names = ["".join(rng.choice(list("−°éÅüßñ–ž€ab"), rng.integers(1, 4))) for _ in range(rng.integers(1, 30))]
    (path := tmp_path / "names.csv").write_text("".join(f"{name},1\n" for name in names), "utf-8")
    assert read_cells(path)[0].tolist() == names


@pytest.mark.parametrize("language", ["de", "fr", "es", "pt", "it", "nl", "pl", "cs", "hr", "fi", "ru", "tr", "zh"])
@pytest.mark.parametrize("width", ["wide", "abbreviated"])
def test_localized_month_names_are_parsed(language, width):
    names = list(get_month_names(width, "stand-alone", language).values())
    assert_base(BASE.assign(month=names).sample(frac=1, random_state=0))
    assert_base(pd.DataFrame([["tmp", *TMP], ["pre", *PRE]], columns=["variable", *names]))


def split_date(table, **columns):
    return table.assign(**{name: table["date"].dt.strftime(pattern) for name, pattern in columns.items()}).drop(
        columns="date"
    )


GERMAN_MONTHS = ["Jan", "Feb", "Mrz", "Apr", "Mai", "Jun", "Jul", "Aug", "Sep", "Okt", "Nov", "Dez"]
SERIES = {
    "German Excel": lambda: (build_series("MS").assign(date=[f"{name} 19" for name in GERMAN_MONTHS]), {}),
    "named parts": lambda: (
        split_date(build_series("D"), JAHR="%Y", MONAT="%m", TAG="%d"),
        {"year": "jahr", "month": "monat", "day": "tag"},
    ),
    "named day of year": lambda: (split_date(build_series("D"), YEAR="%Y", N="%j"), {"day_of_year": "N"}),
    "an hour column": lambda: (split_date(build_series("3h"), YEAR="%Y", MO="%m", DY="%d", HR="%H"), {}),
    "a date and a time": lambda: (split_date(build_series("6h"), Date="%d/%m/%Y", Time="%I:%M %p"), {}),
    "digits with hours": lambda: (split_date(build_series("6h"), stamp="%Y%m%d%H"), {"date": "stamp"}),
    "daylight saving time": lambda: (
        build_series("h").pipe(
            lambda table: table.assign(date=table["date"].dt.tz_localize("+01:00").dt.tz_convert("Europe/Berlin"))
        ),
        {},
    ),
    "a step that changes": lambda: (
        pd.concat([build_series("D", last="2019-06-30"), build_series("6h", "2019-07-01")]),
        {},
    ),
    "day numbers with times": lambda: (
        build_series("12h").pipe(lambda table: table.assign(date=43466 + np.arange(len(table)) / 2)),
        {},
    ),
    "two-digit year column": lambda: (split_date(build_series("MS", "1995", "2004-12"), yy="%y", mm="%m"), {}),
}


@pytest.mark.parametrize("layout", SERIES)
def test_date_layouts_give_the_base_climate(layout):
    assert_base(*SERIES[layout]())


def test_subtotals_are_skipped_but_a_station_named_total_is_kept():
    rows = [BASE.assign(station=name) for name in ("Elm", "Total")]
    sums = pd.DataFrame({"station": ["Elm Total", "Grand Total"], "month": [78, 156], "tmp": 133.7, "pre": 753})
    result = icoterra.classify(pd.concat([*rows, sums]))
    assert result[["station", "koppen"]].to_numpy().tolist() == [["Elm", "Cfb"], ["Total", "Cfb"]]


def test_a_blank_in_aligned_columns_does_not_shift_its_row(tmp_path):
    table = BASE.assign(sun=100.0)[["month", "sun", "tmp", "pre"]]
    table.loc[3, "sun"] = np.nan
    (path := tmp_path / "aligned.txt").write_text(table.to_string(index=False, na_rep="") + "  Provisional\n")
    assert_base(path)


def test_an_error_lists_the_columns(cases):
    with pytest.raises(InputError, match=r"MESS_DATUM_BEGINN.*MO_TT.*date=NAME"):
        read_normals(cases / "dwd-monthly.txt")
    with pytest.raises(InputError, match=r"no column named WHEN.*month, tmp, pre"):
        read_normals(BASE.assign(date=1), {"station": "WHEN"})
    with pytest.raises(InputError, match=r"has no pre.*PRECTOTCORR"):
        read_normals(cases / "power-monthly.csv")


def test_fahrenheit_is_rejected_unless_units_are_given(cases):
    path = cases / "noaa-fahrenheit.csv"
    assert list_suggested_units(path) == ["tmp=degF", "pre=in", "tmp=degC", "pre=mm"]
    for function in (icoterra.classify, icoterra.analogues):
        with pytest.raises(InputError, match="--units pre=in"):
            function(path, units={"tmp": "degF"})
    assert icoterra.classify(path, units={"tmp": "degF", "pre": "in"})["koppen"].item() == "ET"
    assert icoterra.classify(path, units={"tmp": "degC", "pre": "mm"})["novel"].item()


def test_only_units_that_fit_the_time_step_are_suggested():
    assert "pre=mm/day" in list_suggested_units(BASE.assign(pre=PRE / MEAN_DAYS_IN_MONTH))
    daily = build_series("D").pipe(lambda table: table.assign(pre=table["pre"] / 25.4))
    suggestions = list_suggested_units(daily)
    assert "pre=in" in suggestions
    assert not any("/" in option for option in suggestions)


def test_only_the_station_in_other_units_is_rejected():
    tables = [BASE.assign(station=name) for name in "abc"] + [BASE.assign(station="d", pre=PRE / 25.4)]
    result = icoterra.classify(pd.concat(tables))
    assert result["koppen"].tolist()[:3] == ["Cfb"] * 3
    assert "--units pre=in" in result["reason"][3]


def test_a_single_dry_station_is_rejected_only_outside_deserts():
    desert = BASE.assign(tmp=TMP + 13, pre=PRE / 30)
    assert icoterra.classify(desert.assign(lon=10, lat=25))["koppen"].item() == "BWh"
    assert "pre=mm/day" in list_suggested_units(desert.assign(lon=-84, lat=31))


def test_negative_pet_is_rejected_and_the_suggested_unit_reads_it(cases):
    table = build_series("MS").assign(pet=-4 * TMP - 10)
    for source in (cases / "negative-pet.nc", table):
        with pytest.raises(InputError, match="negative sign"):
            read_normals(source)
        (option,) = list_suggested_units(source)
        assert_base(source, units=dict([option.split("=")]))


@pytest.mark.parametrize("frequency", ["MS", "D"])
@pytest.mark.parametrize("months", [range(1, 13), range(5, 9)])
def test_the_pet_sign_is_detected_despite_fill_values_and_missing_months(frequency, months):
    table = build_series(frequency, "2015")
    is_fill = table["date"].dt.year == 2017
    pet = table["pre"] * 1.5
    negative_pet = (-pet).where(table["date"].dt.month.isin(months))
    with pytest.raises(InputError, match="negative sign"):
        read_normals(table.assign(pet=negative_pet.mask(is_fill, -9999)))
    assert_base(table.assign(pet=pet.mask(is_fill, -9999)))


@pytest.mark.parametrize("frequency", ["MS", "D"])
@pytest.mark.parametrize("fill_value", [-9, -99, -9999])
def test_a_pet_column_of_fill_values_is_not_a_sign_error(frequency, fill_value):
    assert_base(build_series(frequency).assign(pet=fill_value))


def build_era5(hours, accumulate):
    """Return a year of ERA5 on 2 × 2 boxes, whose `tp` belongs to the hour that ends at each stamp."""
    stamps = pd.date_range("2019-01-01", "2020-01-01", freq="h")
    starts = stamps - pd.Timedelta("1h")
    intensity = pd.Series(np.random.default_rng(0).exponential(size=len(stamps)) ** 3, starts)
    rain = intensity / intensity.groupby([starts.year, starts.month]).transform("sum") * PRE[starts.month - 1] / 1000
    rain = rain.groupby(starts.normalize()).cumsum() if accumulate else rain
    fields = {
        "t2m": ("valid_time", TMP[stamps.month - 1] + 273.15, {"units": "K"}),
        "tp": ("valid_time", rain.mask(starts.year == 2018, 0), {"units": "m", "GRIB_stepType": "accum"}),
    }
    dataset = xr.Dataset(fields, {"valid_time": stamps}).sel(valid_time=stamps.hour.isin(hours))
    return dataset.expand_dims(latitude=[50.2, 50.1], longitude=[8.1, 8.2])


@pytest.mark.parametrize("hours", [range(24), range(0, 24, 6), [0, 12]])
def test_era5_land_is_read_by_its_daily_totals(hours):
    assert_base(build_era5(hours, accumulate=True))
    with pytest.raises(InputError, match="ERA5-Land"):
        read_normals(build_era5(hours, accumulate=True), units={"pre": "m/hour"})


def test_unreadable_running_totals_are_named_in_the_error():
    table = build_era5(range(24), accumulate=True).isel(latitude=0, longitude=0, drop=True).to_dataframe()
    table = table.assign(t2m=table["t2m"] - 273.15, tp=table["tp"] * 1000)
    for source in (build_era5(range(3, 24, 6), accumulate=True), table):
        with pytest.raises(InputError, match="ERA5-Land"):
            read_normals(source)


def test_era5_metres_need_a_unit_unless_hourly():
    assert_base(build_era5(range(24), accumulate=False), tolerance=1)
    assert list_suggested_units(build_era5(range(0, 24, 6), accumulate=False)) == ["pre=m/step", "pre=m/hour"]
    assert list_suggested_units(build_era5([0], accumulate=True)) == ["pre=m/day", "pre=m/hour"]


def test_stations_are_read_from_a_ragged_array():
    series = pd.concat([build_series("MS"), build_series("MS").assign(tmp=TMP + 5)])
    dataset = xr.Dataset(
        {
            "tas": ("obs", series["tmp"], {"units": "degC"}),
            "pr": ("obs", series["pre"], {"units": "mm"}),
            "row_size": ("site", [12, 12], {"sample_dimension": "obs"}),
            "label": ("site", np.array([b"Elm", b"Oak"]), {"cf_role": "timeseries_id"}),
            "lon": ("site", [8.2, -7.5]),
            "lat": ("site", [50.1, 38.1]),
            "time": ("obs", series["date"]),
        }
    )
    result = icoterra.classify(dataset)
    assert result[["station", "koppen", "lon"]].to_numpy().tolist() == [["Elm", "Cfb", 8.2], ["Oak", "Cfa", -7.5]]


@pytest.mark.parametrize("name", ["era5.grib", "download.nc", "gfs.f000"])
def test_the_error_for_grib_gives_a_conversion_command(tmp_path, name):
    (tmp_path / name).write_bytes(b"GRIB\0\0\0\2" + bytes(range(256)))
    with pytest.raises(InputError, match=f"{name}.*GRIB.*cdo"):
        read_normals(tmp_path / name)


def test_the_map_detects_seasonal_precipitation_in_other_units():
    monsoon = BASE.assign(tmp=TMP + 13, pre=np.array([15, 20, 15, 10, 25, 70, 210, 230, 120, 15, 5, 8]) / 25.4)
    assert "pre=in" in list_suggested_units(monsoon.assign(lon=77.2, lat=28.6))
    assert icoterra.classify(monsoon.assign(lon=10, lat=25))["koppen"].item() == "BWh"


@pytest.mark.parametrize(
    ("frequency", "pattern"),
    [
        *(("D", pattern) for pattern in ("%a, %d %b %Y", "%d%b%Y", "%Y年%m月%d日", "%m/%d/%y", "%Y-%m-%dT%H:%M:%SZ")),
        *(("MS", pattern) for pattern in ("%m/%y", "%y-%m", "%y-%b", "%YM%m", "%b'%y", "%B %Y")),
    ],
)
def test_date_formats_are_parsed(frequency, pattern):
    series = build_series(frequency, "1961", "1962-12-31")
    assert_base(series.assign(date=series["date"].dt.strftime(pattern)))


@pytest.mark.parametrize("pattern", ["%b-%d", "%d-%b", "%m/%d"])
def test_a_day_of_daily_normals_is_not_parsed_as_a_year(pattern):
    series = build_series("D")
    with pytest.raises(InputError, match="a day with no year"):
        read_normals(series.assign(date=series["date"].dt.strftime(pattern)))


@pytest.mark.parametrize("label", ["Jahr", "", "78"])
def test_a_last_row_of_totals_needs_no_english_label(label):
    assert_base(pd.concat([BASE, pd.DataFrame({"month": [label], "tmp": 133.7, "pre": 753})]))
