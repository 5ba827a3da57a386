import numpy as np
import pandas as pd
import pytest

from icoterra import InputError
from icoterra.climate.data.inputs import Request, open_climates
from icoterra.climate.data.variables import Overrides
from icoterra.io.month_names import MONTHS
from icoterra.io.times import MEAN_DAYS_IN_MONTH

TMP = np.array([-5.5, -4, 1, 7.5, 13, 17, 19.5, 18, 12.5, 6, 0.5, -3.5])
PRE = np.array([50.5, 41, 35, 37, 50, 80, 85, 82, 66, 71, 54, 51])
REFERENCE = pd.DataFrame({"station": "Zürich, Ost", "month": range(1, 13), "tmp": TMP, "pre": PRE})


def read_stations(*request):
    with open_climates(Request(*request)) as stations:
        return stations


def format_csv(table=REFERENCE, **options):
    return table.to_csv(index=False, **options)


def pivot_months_to_columns(table):
    return (
        table.melt(["station", "month"])
        .pivot(index=["station", "variable"], columns="month", values="value")
        .reset_index()
    )


def build_single_row(pattern):
    columns = {
        pattern.format(variable=variable, month=month, name=MONTHS[month - 1], unit=unit): [values[month - 1]]
        for variable, unit, values in (("temp", "°C", TMP), ("prec", "mm", PRE))
        for month in range(1, 13)
    }
    return pd.DataFrame({"name": "Zürich, Ost", **columns})


PUBLISHED = "\n".join(
    "\t".join([label, *cells, "x"])
    for label, cells in {
        "Climate data": [""] * 12,
        "Month": [name[:3] for name in MONTHS],
        "Mean daily maximum °C (°F)": [f"{t + 4} ({t * 1.8 + 39.2:.1f})" for t in TMP],
        "Daily mean °C (°F)": [f"{t} ({t * 1.8 + 32:.1f})".replace("-", "−") for t in TMP],
        "Average precipitation mm (inches)": [f"{p} ({p / 25.4:.1f})" for p in PRE],
        "Average rainfall mm (inches)": ["1 (0.0)"] * 12,
        "Average precipitation days": ["9"] * 12,
    }.items()
)
TABLE_LAYOUTS = {
    "plain": format_csv(),
    "semicolons and decimal commas": format_csv(sep=";", decimal=","),
    "quoted decimal commas": format_csv(decimal=","),
    "tabs, a BOM and CRLF": "\ufeff" + format_csv(sep="\t", lineterminator="\r\n"),
    "title, empty rows and a source": "Normals, 1991-2020\n\n"
    + format_csv().replace("\n", "\n,,,\n")
    + "Source: a book\n",
    "capitals": format_csv(REFERENCE.rename(columns=str.upper)),
    "month names in any order": format_csv(
        REFERENCE.assign(month=[name[:3].upper() for name in MONTHS]).sort_values("month")
    ),
    "a row of units": format_csv(REFERENCE.assign(tmp=TMP * 1.8 + 32)).replace("pre\n", "pre\n,,°F,\n"),
    "a no-break space": format_csv().replace(", Ost", ",\u00a0Ost", 1),
    "unicode minus": format_csv().replace("-", "−"),
    "imperial": format_csv(
        REFERENCE[["station", "month"]].assign(**{"tmp (°F)": TMP * 1.8 + 32, "pre (in)": PRE / 25.4})
    ),
    "per day": format_csv(REFERENCE.drop(columns="pre").assign(**{"pre (mm/day)": PRE / MEAN_DAYS_IN_MONTH})),
    "an empty pet column": format_csv(REFERENCE.assign(pet=np.nan)),
    "a yearly row": format_csv() + '"Zürich, Ost",Year,6.8,702\n',
    "months as columns": format_csv(pivot_months_to_columns(REFERENCE)),
    "as published": PUBLISHED,
    "highs and lows": format_csv(REFERENCE.drop(columns="tmp").assign(TMAX=TMP + 4, TMIN=TMP - 4)),
    "a mean beside broken extremes": format_csv(REFERENCE.assign(tmax=-999, tmin="?")),
    "one row, numbered months": format_csv(build_single_row("{variable}_{month:02}")),
    "one row, month first": format_csv(build_single_row("{name:.3} {variable}")),
    "one row, with units": format_csv(build_single_row("{variable}{month} ({unit})")),
    "one row, under a row of units": format_csv(build_single_row("{variable}{month}")).replace(
        "\n", "\n" + ",°C" * 12 + ",mm" * 12 + "\n", 1
    ),
    "another letter case": format_csv().replace("Zürich", "ZÜRICH").replace("ZÜRICH", "Zürich", 1),
    "one value a row": format_csv(REFERENCE.melt(["station", "month"])),
    "a separator line": format_csv().replace("pre\n", "pre\n---,-,-,===\n"),
    "a comment": format_csv().replace("pre\n", "pre\n# checked, twice\n"),
}


@pytest.mark.parametrize("layout", TABLE_LAYOUTS)
def test_table_layouts_give_the_same_normals(tmp_path, layout):
    (path := tmp_path / "Zürich, Ost.csv").write_bytes(TABLE_LAYOUTS[layout].encode())
    stations = read_stations([path])
    assert stations.names == ["Zürich, Ost"]
    np.testing.assert_allclose(stations.normals, [[TMP, PRE, [np.nan] * 12]], atol=1e-4)


def test_a_workbook_with_two_stations_is_read(tmp_path):
    table = pd.concat([REFERENCE.assign(station="NA", pet=PRE), REFERENCE.assign(station="007", tmp=-TMP)])
    table.to_excel(tmp_path / "two.xlsx", index=False)
    stations = read_stations([tmp_path / "two.xlsx"])
    assert stations.names == ["NA", "007"]
    np.testing.assert_allclose(stations.normals, [[TMP, PRE, PRE], [-TMP, PRE, [np.nan] * 12]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_csv(REFERENCE.drop(index=4)), "Ost: it has no tmp for May"),
        (format_csv().replace("37.0", ""), "Ost: it has no pre for April"),
        (format_csv().replace("37.0", "-999"), "station Zürich, Ost: pre, April: -999 is a fill value"),
        (format_csv().replace("19.5", "99.9"), "Ost: tmp, July: 99.9"),
        (format_csv().replace("37.0", "some"), "line 5, pre, April: 'some' is not a number"),
        (format_csv().replace(",12,", ",11,"), "November: it is given twice"),
        (format_csv().replace(",12,", ",13,"), "'13' is not a month"),
        (format_csv().replace("pre", "pre (buckets)"), "unit 'buckets'"),
        (format_csv(REFERENCE.drop(columns="pre")), "has no pre"),
        (format_csv(REFERENCE.assign(pet=[1] * 11 + [None])), "no pet for December"),
        ("", "is empty"),
    ],
)
def test_invalid_tables_are_described_in_the_error(tmp_path, text, message):
    (path := tmp_path / "bad.csv").write_text(text, "utf-8")
    with pytest.raises(InputError, match=f"bad.csv.*{message}"):
        read_stations([path])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_excel_encodings_are_decoded(tmp_path, encoding):
    (path := tmp_path / "a.csv").write_bytes(format_csv(sep=";").replace("tmp", "tmp (°C)").encode(encoding))
    assert read_stations([path]).names == ["Zürich, Ost"]


def build_series(frequency, first=1991, last=2020):
    """Return the reference climate with yearly anomalies that sum to zero over the period."""
    dates = pd.date_range(f"{first}-01-01", f"{last}-12-31", freq=frequency)
    anomaly = (dates.year - (first + last) / 2) / 10
    days = dates.days_in_month if frequency == "D" else 1
    return pd.DataFrame(
        {"date": dates, "tmp": TMP[dates.month - 1] + anomaly, "pre": (PRE[dates.month - 1] + anomaly) / days}
    )


def split_dates(table, *parts):
    return table.assign(**{part: getattr(table["date"].dt, part) for part in parts}).drop(columns="date")


SERIES = {
    "daily": format_csv(build_series("D")),
    "daily, day first": format_csv(build_series("D"), date_format="%d.%m.%Y"),
    "daily, month first": format_csv(build_series("D"), date_format="%m/%d/%Y"),
    "daily, in digits": format_csv(build_series("D"), date_format="%Y%m%d"),
    "daily, in three columns": format_csv(split_dates(build_series("D"), "year", "month", "day")),
    "monthly, at the end": format_csv(build_series("ME")),
    "monthly, day first": format_csv(build_series("MS"), date_format="%d/%m/%Y"),
    "monthly, as Excel saves it": format_csv(build_series("MS"), date_format="%b-%y"),
    "monthly, in digits": format_csv(build_series("MS"), date_format="%Y%m"),
    "monthly, in two columns": format_csv(split_dates(build_series("MS"), "year", "month")),
    "a row for each year": format_csv(
        split_dates(build_series("MS"), "year", "month")
        .melt(["year", "month"])
        .pivot(index=["variable", "year"], columns="month", values="value")
        .reset_index()
    ),
    "longer than the period": format_csv(build_series("MS", 1981, 2030)),
    "another period": format_csv(build_series("MS", 2001, 2010)),
}


@pytest.mark.parametrize("layout", SERIES)
def test_series_layouts_give_the_same_normals(tmp_path, layout):
    (path := tmp_path / "series.csv").write_text(SERIES[layout])
    stations = read_stations([path])
    np.testing.assert_allclose(stations.normals[0, :2], [TMP, PRE], atol=1e-4)
    assert stations.period == ("2001-2010" if layout == "another period" else "1991-2020")


def test_a_few_gaps_and_fill_values_are_tolerated_with_a_warning(capsys):
    table = build_series("MS").assign(tmp=np.tile(TMP, 30))
    table.loc[[0, 12], "tmp"] = np.nan, -99.9
    np.testing.assert_allclose(read_stations([table]).normals[0, 0], TMP)
    warnings = capsys.readouterr().err
    assert "1 values are impossible" in warnings
    assert "2 months are missing" in warnings
    table.loc[: 12 * 6, "tmp"] = np.nan
    with pytest.raises(InputError, match="23 usable years for January in 1991-2020, and a normal needs 24"):
        read_stations([table], (1991, 2020))


def test_years_outside_the_data_are_rejected():
    for table in (REFERENCE, build_series("MS")):
        with pytest.raises(InputError, match="1961"):
            read_stations([table], (1961, 1990))


def test_each_invalid_station_gets_a_rejection_reason():
    tables = [
        REFERENCE.assign(station="#1", lat=47),
        REFERENCE.assign(station="#2", lat=47, pre=REFERENCE["pre"].mask(REFERENCE["month"] == 2)),
        REFERENCE.assign(station="fill", lat=47, tmp=REFERENCE["tmp"].replace(13, -99.9)),
        REFERENCE.assign(station="invalid latitude", lat=98.6),
    ]
    stations = read_stations([pd.concat(tables)])
    assert stations.is_valid.tolist() == [True, False, False, False]
    assert all(
        map(str.__contains__, stations.rejection_reasons, ["", "no pre for February", "May: -99.9", "not degrees"])
    )


def test_files_with_one_variable_each_form_one_station(tmp_path):
    for name, table in {
        "tmp": REFERENCE[["month", "tmp"]],
        "rain": REFERENCE[["month", "pre"]],
        "Bern": REFERENCE.iloc[:, 1:],
    }.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    stations = read_stations([tmp_path / f"{name}.csv" for name in ("tmp", "rain", "Bern")])
    assert stations.names == ["tmp", "Bern"]
    np.testing.assert_allclose(stations.normals[:, :2], [[TMP, PRE]] * 2)


def test_stations_with_one_name_are_distinguished_by_coordinates():
    stations = read_stations(
        [pd.concat([REFERENCE.assign(lon=8, lat=47), REFERENCE.assign(lon=-79, lat=43, tmp=TMP - 1)])]
    )
    np.testing.assert_allclose(stations.normals[:, 0], [TMP, TMP - 1])


def test_overrides_set_names_and_units():
    table = REFERENCE.assign(Lufttemperatur=TMP * 10, tmp=99, pre=PRE / MEAN_DAYS_IN_MONTH)
    stations = read_stations([table], None, Overrides({"tmp": "lufttemperatur"}, {"tmp": "0.1 degC", "pre": "mm/day"}))
    np.testing.assert_allclose(stations.normals[0, :2], [TMP, PRE], atol=1e-4)


def test_metric_values_under_noaa_headers_are_rejected():
    table = REFERENCE.rename(columns={"tmp": "MLY-TAVG-NORMAL", "pre": "MLY-PRCP-NORMAL"})
    with pytest.raises(InputError, match="not to be in °F and inches"):
        read_stations([table])
