"""Tables and notes that `classify` gives for stations, locations and lattices alike."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from icoterra.climate.data.classes import CLASSES
from icoterra.climate.data.periods import UNSTATED_PERIOD
from icoterra.errors import print_warning


def format_period(period: str) -> str:
    return "" if period == UNSTATED_PERIOD else f" for {period}"


def print_caveats(estimated_pet_count: int, novel_count: int) -> None:
    if estimated_pet_count:
        print_warning(f"PET was estimated from temperature and precipitation for {estimated_pet_count:,} of them.")
    if novel_count:
        print_warning(
            f"Novel, or unlike any climate that the model has seen: {novel_count:,}. "
            "They get the nearest type and no cover."
        )


def round_cover_fractions(table: pd.DataFrame) -> pd.DataFrame:
    return table.astype(dict.fromkeys(CLASSES, float)).round(dict.fromkeys(CLASSES, 6))


def format_for_terminal(table: pd.DataFrame, key_columns: list[Hashable]) -> pd.DataFrame:
    """Return the `key_columns` of `table`, followed by its main results as text."""
    climate_type = table["climate_code"] + "  " + table["climate_name"]
    is_novel = table["novel"].fillna(False).astype(bool)
    columns = {
        "Köppen": table["koppen"],
        "climate type": climate_type.mask(is_novel, climate_type + " (novel)"),
        "confidence": table["confidence"].map("{:.2f}".format, na_action="ignore"),
        "land cover": [_format_main_cover(fractions) for fractions in table[list(CLASSES)].to_numpy()],
    }
    columns |= {name: table[name] for name in ("reason", "explanation") if name in table and table[name].count()}
    return table[key_columns].assign(**columns)


def _format_main_cover(fractions: np.ndarray) -> str:
    """Return the two largest of the (classes,) cover `fractions` as text, or "" if they are NaN."""
    indices = [index for index in np.argsort(-fractions)[:2] if fractions[index] >= 0]
    return ", ".join(f"{CLASSES[index].replace('_', ' ')} {fractions[index]:.0%}" for index in indices)
