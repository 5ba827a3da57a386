"""Splitting a text file into rows of cells."""

import csv
import io
import re
from collections import Counter
from pathlib import Path

import numpy as np

from icoterra.errors import InputError

_SAMPLE_LENGTH = 2**16  # characters from which the separator is inferred
_MAX_LAYOUT_ROWS = 200  # rows from which the column positions of a space-aligned table are inferred
_SPACED_CELL = re.compile(r'"[^"]*"|\S+')


def read_text_rows(path: Path) -> list[list[str]]:
    """Return one list of cells per line of `path`. Cells are separated by `;`, tabs, `|`, `,` or spaces."""
    text = re.sub(r"\Asep=.\r?\n", "\n", _decode_text(path))  # Excel's separator hint
    sample = text[:_SAMPLE_LENGTH]
    try:
        line_counts = {separator: _count_equal_width_rows(sample, separator) for separator in ";\t|, "}
        separator = max(";\t|,", key=line_counts.__getitem__)  # a tie goes to the first: a comma may be a decimal mark
        if line_counts[separator] > line_counts[" "] / 2:
            return _split_rows(text, separator)
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as a table: {error}.") from error
    return _split_aligned_rows(text)


def _decode_text(path: Path) -> str:
    from bs4 import UnicodeDammit

    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if "\0" in text:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as “CSV UTF-8”.")
    return text


def _split_rows(text: str, separator: str) -> list[list[str]]:
    return list(csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=separator != "\t"))


def _count_equal_width_rows(text: str, separator: str) -> int:
    """Return the size of the largest group of lines that split into the same number of cells, two or more."""
    widths = Counter(len(row) for row in _split_rows(text, separator) if len(row) > 1)
    return max(widths.values(), default=0)


def _split_aligned_rows(text: str) -> list[list[str]]:
    """Split at spaces. The cells of a short row, such as a row of units, go to the nearest columns."""
    lines = [line.rstrip("\n").expandtabs() for line in io.StringIO(text, newline=None)]
    rows = [[cell.strip('"') for cell in _SPACED_CELL.findall(line)] for line in lines]
    widths = Counter(len(row) for row in rows if row)
    if not widths:
        return rows
    width = widths.most_common(1)[0][0]
    full_row_indices = [index for index, row in enumerate(rows) if len(row) == width]
    centres = np.median([_find_cell_centres(lines[index]) for index in full_row_indices[:_MAX_LAYOUT_ROWS]], axis=0)
    for index in range(full_row_indices[0], len(rows)):
        row = rows[index]
        if 0 < len(row) < width:
            columns = np.abs(np.subtract.outer(_find_cell_centres(lines[index]), centres)).argmin(axis=1).tolist()
            cells = dict(zip(columns, row, strict=True))
            if len(cells) == len(row):
                rows[index] = [cells.get(column, "") for column in range(width)]
        elif _has_trailing_comment(row, width):
            rows[index] = row[:width]
    return rows


def _find_cell_centres(line: str) -> list[float]:
    return [sum(match.span()) / 2 for match in _SPACED_CELL.finditer(line)]


def _has_trailing_comment(row: list[str], width: int) -> bool:
    """Return whether `width` numeric cells are followed by words only, such as `Provisional`."""
    is_numeric = all(re.match(r"[-+−.\d]", cell) for cell in row[:width])
    return is_numeric and not any(re.search(r"\d", cell) for cell in row[width:])
