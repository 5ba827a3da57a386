"""Output that the commands share: terminal tables, figure formats and the disclaimer on results."""

from typing import Any

import pandas as pd

FIGURE_SUFFIXES = (".png", ".pdf", ".svg")
_CONTROL_CHARACTERS = r"[\x00-\x1f\x7f-\x9f]"


def get_disclaimer(card: dict[str, Any]) -> str:
    """Return the warning for the results of a classifier with this model `card`, or "" if it needs none."""
    return "This model learned from synthetic data, and says nothing about Earth." if card.get("synthetic") else ""


def print_table(table: pd.DataFrame) -> None:
    """Print one line per row, so that the output can be searched. It is vectorised, for thousands of rows."""
    lines = pd.Series("", range(len(table) + 1))
    for name, column in table.items():
        cells = pd.Series([str(name), *column.astype(str).where(column.notna(), "")])
        cells = cells.str.replace(_CONTROL_CHARACTERS, " ", regex=True)
        is_numeric = cells[1:].str.fullmatch(r"[-\d,.%]*").all()
        lines += cells.str.pad(cells.str.len().max(), "left" if is_numeric else "right") + "  "
    print("\n".join(lines.str.rstrip()))
