"""Converting station tables of several layouts to readings: a DataFrame with one row for each value.

Readings have the columns `station`, `lon`, `lat`, `variable`, `unit`, `is_noaa`, `year`, `month`, `day` and `text`.
A year or day that the table does not give is 0, and the fraction of a day is its time. The index is the line number
in the file.
"""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from icoterra.climate.data.labels import MEASUREMENT_ROLES, WMO_CODES, Label, is_valid_unit, read_label, read_labels
from icoterra.climate.data.table_dates import parse_month_column, parse_year_column, read_row_dates
from icoterra.climate.data.variables import DATE_KEYS, KEY_COLUMNS, MONTH_KEYS, VARIABLE_ALIASES, Overrides
from icoterra.errors import InputError, format_truncated_list, prefix_errors, print_warning
from icoterra.io.dates import CLOCK_PATTERN
from icoterra.io.month_names import parse_months
from icoterra.io.tables import apply_header, describe_columns

MAX_HEADER_LINE = 60
_SUMMARY_LABEL_PATTERN = r"(?i)(?:.* )?(?:year|annual|ann|(?:sub)?totals?|mean|average|sum):?"
_ALL_MONTHS = set(range(1, 13))
_MAX_TESTED_ROW_LABELS = 200


def read_readings(path: Path, cells: pd.DataFrame, overrides: Overrides) -> pd.DataFrame:
    """Return the readings in the text `cells` of `path`. `station` is empty if the table names none."""
    for line, row in cells.head(MAX_HEADER_LINE).iterrows():
        labels = read_labels(row, overrides)
        roles = {label.role for label in labels}
        has_values = not roles.isdisjoint(MEASUREMENT_ROLES) or {"variable", "value"} <= roles
        if {label.month for label in labels} >= _ALL_MONTHS:
            return _Table(path, cells, line, overrides).read_station_rows()
        if has_all_months(row) and (roles - {None} or not _has_decimal_fraction(row)):
            return _Table(path, cells, line, overrides).read_variable_rows()
        if not roles.isdisjoint(MONTH_KEYS) and has_values:
            return _Table(path, cells, line, overrides).read_time_step_rows()
    raise InputError(
        f"{path} has no header with a date or month, tmp and pre, nor one with the twelve months. Its columns are "
        f"{describe_columns(cells)}. Name them as in --variable tmp=NAME --variable pre=NAME --variable date=NAME."
    )


def has_all_months(row: pd.Series) -> bool:
    return (row != "").sum() >= len(_ALL_MONTHS) and set(parse_months(row).values()) >= _ALL_MONTHS


def _has_decimal_fraction(row: pd.Series) -> bool:
    """Return whether `row` has a non-integer number, as a row of data may and a header of months does not."""
    return bool(row.str.fullmatch(r"-?\d+[.,]\d*[1-9]").any())


class _Table:
    """A table whose header is at `header_line`, with a `read_*_rows` method for each layout."""

    def __init__(self, path: Path, cells: pd.DataFrame, header_line: int, overrides: Overrides) -> None:
        self.path = path
        self.cells = cells
        self.overrides = overrides
        self.body = apply_header(path, cells, header_line)
        self.labels = read_labels(self.body.columns, overrides)
        preamble_rows = cells.loc[cells.index < header_line].to_numpy().tolist()
        self._preamble = [" ".join(filter(None, row)) for row in preamble_rows]
        self._check_named_columns()
        self._consume_unit_row()
        for index, name in enumerate(self.body.columns):
            self.labels[index] = self._add_preamble_unit(self.labels[index], name)
            if self.labels[index].role == "date" and re.fullmatch(CLOCK_PATTERN, self.body.iat[0, index]):
                self.labels[index] = Label("hour")

    def _check_named_columns(self) -> None:
        roles = {label.role for label in self.labels}
        for key, name in self.overrides.names.items():
            if key in KEY_COLUMNS and key not in roles:
                columns = describe_columns(self.cells)
                raise InputError(f"{self.path} has no column named {name}. Its columns are {columns}.")

    def _consume_unit_row(self) -> None:
        """If the first row of the body holds units, move them into the labels."""
        labelled_units = list(zip(self.labels, self.body.iloc[0].str.strip("-–()[]"), strict=True))
        if len(self.body) > 1 and any(
            label.role in MEASUREMENT_ROLES and is_valid_unit(label.role, unit) for label, unit in labelled_units
        ):
            self.labels = [label._replace(unit=label.unit or unit) for label, unit in labelled_units]
            self.body = self.body.iloc[1:]

    def _add_preamble_unit(self, label: Label, name: str) -> Label:
        """Return `label` with the unit that a line above the header gives for `name`, unless it has a unit."""
        if label.unit or label.role not in MEASUREMENT_ROLES:
            return label
        pattern = rf"(?i)(?<![\w-]){re.escape(name)}(?![\w-])[^(\[;]*[(\[]([^)\]]+)[)\]]"
        units = (unit for line in self._preamble for unit in re.findall(pattern, line))
        return label._replace(unit=next((unit for unit in units if is_valid_unit(label.role, unit)), ""))

    def _find_column(self, role: str) -> pd.Series | None:
        """Return the column with `role`, or None. Only `station` may have several, which are joined."""
        indices = [index for index, label in enumerate(self.labels) if label.role == role]
        if len(indices) > 1 and role != "station":  # a name and an id together identify a station
            names = " and ".join(self.body.columns[indices])
            hint = f" Choose with --variable {role}=NAME." if role in (*KEY_COLUMNS, *VARIABLE_ALIASES) else ""
            raise InputError(f"{self.path} must have one {role} column; got {names}.{hint}")
        if not indices:
            return None
        column = self.body.iloc[:, indices[0]]
        for index in indices[1:]:
            column = (column + " " + self.body.iloc[:, index]).str.strip()
        return column

    def _read_row_metadata(self) -> pd.DataFrame:
        """Return the columns that apply to all values of a row. An empty station name repeats the one above it."""
        columns = {role: self._find_column(role) for role in ("station", "lon", "lat", "unit")}
        rows = pd.DataFrame(columns, self.body.index).fillna("").astype(str).assign(year=0, day=0)
        rows["station"] = rows["station"].mask(rows["station"] == "").ffill().fillna("")
        return rows

    def _select_measurement_rows(self, rows: pd.DataFrame, row_names: pd.Series) -> pd.DataFrame:
        """Return the `rows` whose name is that of a measurement, with its `variable`, `unit` and `is_noaa`."""
        unique_names = row_names.unique()
        parsed = read_labels(map(self._decode_row_name, unique_names), self.overrides)
        parsed = [self._add_preamble_unit(label, name) for label, name in zip(parsed, unique_names, strict=True)]
        labels = pd.DataFrame(parsed, unique_names, Label._fields).loc[row_names].set_axis(rows.index)
        unit = labels["unit"].mask(labels["unit"] == "", rows["unit"])
        rows = rows.assign(variable=labels["role"], unit=unit, is_noaa=labels["is_noaa"])
        return rows[labels["role"].isin(MEASUREMENT_ROLES)]

    def _decode_row_name(self, name: str) -> str:
        has_wmo_codes = any(re.fullmatch(r"elem(ent)?|parameter.code", header.lower()) for header in self.body.columns)
        return WMO_CODES.get(int(name), "") if has_wmo_codes and name.isdecimal() else name

    def _read_years(self, lines: pd.Index) -> np.ndarray | int:
        """Return the years of the rows at `lines`, each of which holds twelve months."""
        text = self._find_column("year")
        with prefix_errors(self.path):
            return parse_year_column(None if text is None else text[lines])

    def read_station_rows(self) -> pd.DataFrame:
        """Read the layout with one row for each station, and one column for each variable and month."""
        rows = self._read_row_metadata().assign(year=self._read_years(self.body.index))
        if self._find_column("station") is None and self._find_column("year") is None and len(rows) > 1:
            rows["station"] = "line " + rows.index.astype(str)
        return pd.concat(
            _build_readings(rows, label, self.body.iloc[:, index]).assign(month=label.month)
            for index, label in enumerate(self.labels)
            if label.month
        )

    def read_variable_rows(self) -> pd.DataFrame:
        """Read the layout with one column for each month. A column, or else the file name, gives a row's variable."""
        month_by_name = parse_months(self.body.columns)
        month_by_column = {
            index: month_by_name[name] for index, name in enumerate(self.body.columns) if month_by_name[name]
        }
        rows = self._read_row_metadata()
        if (statistic := self._find_column("statistic")) is not None:
            rows = self._select_wmo_sheet_rows(rows, statistic)
        rows = self._select_measurement_rows(rows, self._find_row_names(month_by_column)[rows.index])
        leading_names = self.body.columns[: min(month_by_column)]  # after the months, "Year" is their total
        if any(read_label(name, self.overrides).role == "year" for name in leading_names):
            rows["year"] = self._read_years(rows.index)
        return pd.concat(
            rows.assign(month=month, text=self.body.iloc[:, index][rows.index])
            for index, month in month_by_column.items()
        )

    def _find_row_names(self, month_by_column: dict[int, int]) -> pd.Series:
        """Return the text that names the variable of each row."""
        if (names := self._find_column("variable")) is not None:
            return names
        # In published tables, the header of that column is "Month" or empty.
        candidates = [
            self.body.iloc[:, index]
            for index, label in enumerate(self.labels)
            if index not in month_by_column and label.role in (None, "month")
        ]
        candidates += [pd.Series(word, self.body.index) for word in re.findall(r"[^\W_]+", self.path.stem)]
        for names in candidates:
            tested_names = names.unique()[:_MAX_TESTED_ROW_LABELS]
            if any(read_label(name, self.overrides).role in MEASUREMENT_ROLES for name in tested_names):
                return names
        first_column = format_truncated_list(self.body.iloc[:, 0].unique(), 12)
        raise InputError(
            f"{self.path} needs a column, or a word in its name, that identifies the rows of tmp or pre. "
            f"Its first column holds {first_column}. Name the rows as in --variable tmp=NAME."
        )

    def _select_wmo_sheet_rows(self, rows: pd.DataFrame, statistic: pd.Series) -> pd.DataFrame:
        """Return the rows of means and sums, with the station name and unit that the WMO's sheet gives above them."""
        keys, values, unit_cells = (self.cells.iloc[:, index] for index in range(3))
        name = values.where(keys.str.lower() == "station_name").ffill().fillna("")
        unit = unit_cells.where(unit_cells.str.lower().shift() == "units").ffill().fillna("")
        rows = rows.assign(station=(rows["station"] + " " + name[rows.index]).str.strip(), unit=unit[rows.index])
        return rows[statistic.str.lower().isin(["mean", "sum"])]

    def read_time_step_rows(self) -> pd.DataFrame:
        """Read the layout with one row for each step, and a column for each variable or `variable` and `value`."""
        date_columns = {key: column for key in DATE_KEYS if (column := self._find_column(key)) is not None}
        month_key = next(key for key in MONTH_KEYS if key in date_columns)
        with prefix_errors(self.path):
            months = parse_month_column(date_columns[month_key])
            is_summary = self._find_summary_rows(month_key, date_columns[month_key], months)
            body = self.body[~is_summary]
            dates = read_row_dates(
                {key: column[~is_summary] for key, column in date_columns.items()}, months[~is_summary]
            )
        if is_summary.any():
            print_warning(
                f"{self.path}: {is_summary.sum():,} line(s) of totals or remarks were left out, from line "
                f"{self.body.index[is_summary][0]}."
            )
        rows = self._read_row_metadata().loc[body.index].assign(**dates)
        if not any(label.role in MEASUREMENT_ROLES for label in self.labels):
            values = self._find_column("value")
            names = self._find_column("variable")
            assert values is not None and names is not None
            return self._select_measurement_rows(rows.assign(text=values), names[body.index])
        for role in MEASUREMENT_ROLES:
            self._find_column(role)  # raises an error for duplicate columns
        return pd.concat(
            _build_readings(rows, label, body.iloc[:, index])
            for index, label in enumerate(self.labels)
            if label.role in MEASUREMENT_ROLES
        )

    def _find_summary_rows(self, month_key: str, month_text: pd.Series, months: np.ndarray) -> np.ndarray:
        """Return the mask of the rows that hold totals, means or remarks instead of one step's values.

        Args:
            month_key: The role of `month_text`, one of `MONTH_KEYS`.
            month_text: The column that determines each row's month.
            months: The result of `parse_month_column(month_text)`.
        """
        undated = self.body[(months == 0) & ~month_text.str.contains(r"\d")]
        is_remark = (undated.iloc[:, 1:] == "").all(axis=1) & ~undated.iloc[:, 0].str.fullmatch(r"[\d.,]+")
        is_remark |= ~undated.apply(lambda column: column.str.contains(r"\d")).any(axis=1).astype(bool)
        is_remark |= undated.apply(lambda column: column.str.fullmatch(_SUMMARY_LABEL_PATTERN)).any(axis=1).astype(bool)
        is_summary = self.body.index.isin(undated.index[is_remark])
        if month_key == "month" and set(months) >= _ALL_MONTHS and not months[-1]:
            is_summary[-1] = True  # the label of the last row may be in any language
        # A spreadsheet sums the month numbers too. Unlike a station's name, its label has fewer than 12 rows.
        for index, label in enumerate(self.labels):
            if index == 0 or label.role in ("station", "year"):
                column = self.body.iloc[:, index]
                row_counts = column.value_counts()
                cannot_be_station = (row_counts < len(_ALL_MONTHS)) | (label.role == "year")
                is_summary_label = row_counts.index.str.fullmatch(_SUMMARY_LABEL_PATTERN) & cannot_be_station
                is_summary |= column.isin(row_counts.index[is_summary_label]).to_numpy()
        return is_summary


def _build_readings(rows: pd.DataFrame, label: Label, text: pd.Series) -> pd.DataFrame:
    """Return the readings of one column, whose header is `label` and whose cells are `text`."""
    return rows.assign(variable=label.role, unit=label.unit or rows["unit"], is_noaa=label.is_noaa, text=text)
