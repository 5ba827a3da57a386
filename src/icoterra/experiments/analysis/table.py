"""The reader of a user's table of features and a response."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from icoterra.errors import InputError, format_truncated_list
from icoterra.experiments.analysis.weights import NON_FEATURE_COLUMNS
from icoterra.io.tables import apply_header, describe_columns, parse_numbers, read_cells

MAX_ROWS = 200_000
MAX_FEATURES = 200
_MAX_HEADER_LINE = 50
_COLUMN_ALIASES = {"longitude": "lon", "long": "lon", "latitude": "lat", "unnamed:_0": ""}


def normalize_column_name(text: str) -> str:
    """Return `text` in lower case with underscores for spaces, so that `CWM mean` belongs to the family `cwm`."""
    name = "_".join(text.lower().split())
    return _COLUMN_ALIASES.get(name, name)


def read_feature_table(path: Path, target: str, controls: Sequence[str] = ()) -> pd.DataFrame:
    """Return the numeric columns of the file `path`, with normalized names.

    Rows with a missing value and unnamed columns, such as a saved index, are dropped. In the result's `attrs`,
    `skipped` lists the columns without any number, `incomplete` counts the dropped rows, and `gaps` counts the
    missing values by column.
    """
    cells = read_cells(path)
    header_lines = [
        line for line, row in cells.head(_MAX_HEADER_LINE).iterrows() if target in map(normalize_column_name, row)
    ]
    if not header_lines:
        raise InputError(f"{path} has no column named {target!r}. It has {describe_columns(cells)}.")
    body = apply_header(path, cells, header_lines[0]).rename(columns=normalize_column_name)
    index_columns = {"cell", "face", "i", "j"} - {target, *controls}
    body = body.loc[:, ~body.columns.isin(["", *index_columns])]
    if len(body) > MAX_ROWS:
        raise InputError(f"{path} must have at most {MAX_ROWS:,} rows; got {len(body):,}.")
    values, is_unparsable = parse_numbers(path, body)
    is_used = np.isfinite(values).any(axis=0) | body.columns.isin([target, *controls, "lon", "lat"])
    skipped_columns = body.columns[~is_used].tolist()
    body = body.loc[:, is_used]
    values = values[:, is_used]
    _validate_columns(path, body.columns, target, controls)
    _validate_values(path, body, values, is_unparsable[:, is_used])
    table = pd.DataFrame(values, columns=body.columns)
    missing_counts = table.isna().sum().sort_values(ascending=False)
    complete_rows = table.dropna().reset_index(drop=True)
    if complete_rows.empty:
        raise InputError(
            f"{path} has no complete row: {missing_counts.index[0]} is missing in {missing_counts.iloc[0]:,} of them."
        )
    complete_rows.attrs = {
        "skipped": skipped_columns,
        "incomplete": len(table) - len(complete_rows),
        "gaps": missing_counts[missing_counts > 0].to_dict(),
    }
    return complete_rows


def _validate_columns(path: Path, columns: pd.Index, target: str, controls: Sequence[str]) -> None:
    if columns.has_duplicates:
        raise InputError(f"{path} has two columns named {format_truncated_list(columns[columns.duplicated()])}.")
    if missing_controls := set(controls) - set(columns):
        raise InputError(
            f"{path} has no column named {format_truncated_list(missing_controls)} to use as a control. "
            f"It has {format_truncated_list(columns)}."
        )
    if ("lon" in columns) != ("lat" in columns):
        raise InputError(f"{path} has only one of lon and lat; it must have both columns or neither.")
    feature_count = len(set(columns) - {target, *controls, *NON_FEATURE_COLUMNS})
    if not 1 <= feature_count <= MAX_FEATURES:
        raise InputError(f"{path} must have 1 to {MAX_FEATURES} feature columns; got {feature_count}.")


def _validate_values(path: Path, body: pd.DataFrame, values: np.ndarray, is_unparsable: np.ndarray) -> None:
    """`body` has the text from which `values` was parsed, indexed by line number."""
    is_invalid = is_unparsable | ((body.columns == "lat") & (np.abs(values) > 90))
    if not is_invalid.any():
        return
    row, column = np.argwhere(is_invalid)[0]
    name = body.columns[column]
    expected = "latitude" if name == "lat" else "number"
    raise InputError(
        f"{path}, line {body.index[row]}, column {name}: {body.iat[row, column]!r} is not a {expected} "
        f"({is_invalid[:, column].sum():,} such rows)."
    )
