"""Reading and writing tables: any encoding and separator, decimal commas, title lines, empty rows, or a workbook."""

from pathlib import Path

import numpy as np
import pandas as pd

from icoterra.errors import InputError, format_truncated_list, print_warning, require_extra
from icoterra.files import write_atomically
from icoterra.io.text_rows import read_text_rows

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
MAX_BYTES = 2**29
MAX_CELLS = 50_000_000
_HEADER_SEARCH_ROWS = 200
_MAX_LISTED_COLUMNS = 40
_MISSING_MARKERS = {"", "-", "--", "---", "----", "—", "na", "n/a", "nan", "null", "none", "#n/a"}
_FORMULA_START = r"^(?=[=+\-@\t\r])"


def read_cells(path: Path) -> pd.DataFrame:
    """Return every cell as stripped text, indexed by line number, without empty rows and columns or rows of dashes."""
    if not path.is_file():
        raise InputError(f"{path} is not a file.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} exceeds the limit of {MAX_BYTES // 2**20} MiB for a table.")
    return _clean_cells(path, _read_workbook(path) if path.suffix.lower() == ".xlsx" else _read_text_table(path))


def convert_frame_to_cells(table: pd.DataFrame) -> pd.DataFrame:
    """Return what `read_cells` would for a CSV of `table`. An index with a name or with dates becomes a column."""
    if isinstance(table.index, pd.DatetimeIndex | pd.PeriodIndex):
        table = table.rename_axis(table.index.name or "date")
    is_index_redundant = not any(table.index.names) or bool(set(table.index.names) & set(table.columns))
    table = table.reset_index(drop=is_index_redundant)
    header = pd.DataFrame([[" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in table]])
    cells = pd.concat([header, table.astype(str).where(table.notna()).set_axis(header.columns, axis=1)])
    return _clean_cells("The DataFrame", cells.set_axis(np.arange(len(cells)) + 1))


def _clean_cells(source: Path | str, cells: pd.DataFrame) -> pd.DataFrame:
    cells = cells.fillna("").astype(str).apply(lambda column: column.str.replace("\u00a0", " ").str.strip())
    has_content = cells != ""
    starts_with_dash = (
        cells.iloc[:, :1].apply(lambda column: column.str.startswith(("-", "="))).any(axis=1).astype(bool)
    )
    is_ruler = cells[starts_with_dash].apply(lambda column: column.str.fullmatch("[-=]*")).all(axis=1)
    has_content.loc[is_ruler.index[is_ruler.astype(bool)]] = False
    if not has_content.any(axis=None):
        raise InputError(f"{source} is empty.")
    return cells.loc[has_content.any(axis=1), has_content.any(axis=0)]


def _read_workbook(path: Path) -> pd.DataFrame:
    from zipfile import BadZipFile

    with require_extra("excel"):
        import openpyxl  # noqa: F401 (pandas' error would not name the extra)
    try:
        sheets = pd.read_excel(path, None, header=None, dtype=str, keep_default_na=False, engine="openpyxl")
    except (BadZipFile, KeyError, ValueError) as error:
        raise InputError(f"{path} is not a readable .xlsx workbook.") from error
    sheets = {name: sheet for name, sheet in sheets.items() if not sheet.empty}
    if len(sheets) > 1:
        raise InputError(f"{path} has several sheets with data ({', '.join(sheets)}). Save one as a separate file.")
    sheet = next(iter(sheets.values()), pd.DataFrame())
    return sheet.set_axis(sheet.index + 1)


def _read_text_table(path: Path) -> pd.DataFrame:
    rows = read_text_rows(path)
    width = max(map(len, rows), default=0)
    if width * len(rows) > MAX_CELLS:
        raise InputError(f"{path} has {len(rows):,} lines of up to {width:,} cells, over the limit of {MAX_CELLS:,}.")
    return pd.DataFrame([row + [""] * (width - len(row)) for row in rows], np.arange(len(rows)) + 1, dtype=str)


def describe_columns(cells: pd.DataFrame) -> str:
    """Return the cells of the most likely header, for a message: the first row that is as wide as the data."""
    widths = (cells.head(_HEADER_SEARCH_ROWS) != "").sum(axis=1)
    data_width = widths.groupby(widths).sum().idxmax()
    header = cells.loc[(widths >= data_width).idxmax()]
    return format_truncated_list(header[header != ""], _MAX_LISTED_COLUMNS)


def apply_header(path: Path, cells: pd.DataFrame, line: int) -> pd.DataFrame:
    """Return the rows of `cells` below line number `line`, with that line as their column names.

    Repeated headers are dropped, and so are comments, with a warning. A row that starts with `#` is data if any of
    its other cells is a number. `path` is only for messages.
    """
    header = cells.loc[line]
    body = cells.loc[cells.index > line]
    body = body[(body != header).any(axis=1)]
    hash_rows = body[body.iloc[:, 0].str.startswith("#")]
    is_numeric = hash_rows.iloc[:, 1:].apply(lambda column: column.str.fullmatch(r"[-+−\d.,eE]*\d"))
    comment_lines = hash_rows.index[~is_numeric.to_numpy(bool).any(axis=1)]
    if len(comment_lines):
        print_warning(
            f"{path}: {len(comment_lines):,} line(s) of comments were left out, from line {comment_lines[0]}."
        )
    body = body.drop(comment_lines)
    is_after_last_name = (header != "")[::-1].cumsum()[::-1] == 0
    has_extra_values = (body.loc[:, is_after_last_name] != "").any(axis=1)
    if has_extra_values.any():
        raise InputError(f"{path}, line {has_extra_values.idxmax()}: there are more values than the header has names.")
    if body.empty:
        raise InputError(f"{path} has a header but no rows.")
    return body.set_axis(header.tolist(), axis=1)


def parse_numbers(path: Path, cells: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return `cells` as floats, with NaN where they are missing, and a mask of the cells that are invalid.

    The whole table has one decimal mark. If no cell determines it, `1,234` raises `InputError` as ambiguous.
    """
    codes, unique_cells = pd.factorize(pd.concat([column for _, column in cells.items()]))
    text = pd.Series(unique_cells, dtype=str).str.replace("[−–]", "-", regex=True)
    text = text.str.replace("[\u00a0\u202f '’]", "", regex=True).str.replace(r"^\((.*)\)$", r"-\1", regex=True)
    text = _normalize_decimal_marks(path, text)
    is_numeric = text.str.fullmatch(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
    values = text.where(is_numeric).astype(float).to_numpy()
    is_invalid = (~np.isfinite(values) & ~text.str.lower().isin(_MISSING_MARKERS)).to_numpy()
    return values[codes].reshape(cells.shape, order="F"), is_invalid[codes].reshape(cells.shape, order="F")


def _normalize_decimal_marks(path: Path, text: pd.Series) -> pd.Series:
    """Return `text` with decimal points and without thousands separators."""
    has_comma_groups = text.str.fullmatch(r"[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?")
    has_decimal_comma = text.str.fullmatch(r"[+-]?(?:\d*|\d{1,3}(?:\.\d{3})+),\d+(?:[eE][+-]?\d+)?") & ~has_comma_groups
    if has_decimal_comma.any():
        has_dot_groups = text.str.fullmatch(r"[+-]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d*)?")
        has_decimal_point = text.str.fullmatch(r"[+-]?\d*\.\d+") & ~has_dot_groups
        if has_decimal_point.any():
            raise InputError(
                f"{path} mixes decimal marks, as in {text[has_decimal_comma].iloc[0]} and "
                f"{text[has_decimal_point].iloc[0]}."
            )
        return text.mask(has_dot_groups, text.str.replace(".", "")).str.replace(",", ".")
    if has_comma_groups.any():
        if not text.str.contains(r"\.\d").any():
            raise InputError(
                f"{path}: the comma in {text[has_comma_groups].iloc[0]} could mark decimals or thousands. Remove it."
            )
        return text.mask(has_comma_groups, text.str.replace(",", ""))
    return text


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write `table` to `path` atomically, in the format of `append_csv`."""
    with write_atomically(path) as temporary_path:
        append_csv(table, temporary_path)


def append_csv(table: pd.DataFrame, path: Path) -> None:
    """Append `table` to `path`, without its index, with formulas escaped, and with a header if the file is new."""
    text_columns = table.select_dtypes(exclude=["number", "bool", "boolean"])
    table = table.assign(**{str(name): _escape_formulas(column) for name, column in text_columns.items()})
    header = False if path.exists() else _escape_formulas(pd.Series(table.columns)).tolist()
    table.to_csv(path, mode="a", index=False, header=header)


def _escape_formulas(texts: pd.Series) -> pd.Series:
    """Prefix an apostrophe to each of `texts` that a spreadsheet would run as a formula."""
    codes, unique_texts = pd.factorize(texts)
    escaped = pd.Series(unique_texts).astype(str).str.replace(_FORMULA_START, "'", regex=True)
    return escaped.reindex(codes).set_axis(texts.index)
