"""The result of classifying a set of locations, as arrays and as a table."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from icoterra.climate.data.classes import CLASSES
from icoterra.climate.rules import KOPPEN, classify_koppen
from icoterra.climate.types.metadata import ClimateType, SchemeName

if TYPE_CHECKING:
    from icoterra.climate.types.classifier import Classifier, Prediction

PET_SOURCES = ("given", "estimated")
MISSING_CLASS = 0  # class numbers start at 1
UNKNOWN_NOVELTY = -1


class ClassificationResult(NamedTuple):
    """Arrays with one row per location. A class number is a 1-based index into the list of class names.

    The field names are also the variable names in NetCDF output and the keys of a stored `PrecomputedMap`.
    """

    climate_type: np.ndarray
    koppen: np.ndarray
    land_cover: np.ndarray
    pet_source: np.ndarray
    fraction: np.ndarray  # (locations, 14) land-cover fractions
    confidence: np.ndarray
    novel: np.ndarray  # 0, 1 or UNKNOWN_NOVELTY

    @classmethod
    def from_normals(cls, normals: np.ndarray, classifier: "Classifier", scheme: SchemeName) -> "ClassificationResult":
        """Classify (locations, 3, 12) `normals` in °C and mm per month. PET may be NaN."""
        return cls.from_prediction(normals, classifier.predict(normals, scheme))

    @classmethod
    def from_prediction(cls, normals: np.ndarray, prediction: "Prediction") -> "ClassificationResult":
        """Combine a classifier's `prediction` for `normals` with their Köppen classes."""
        is_pet_estimated = np.isnan(normals[:, 2]).any(axis=1)
        return cls(
            climate_type=prediction.types + 1,
            koppen=classify_koppen(normals) + 1,
            land_cover=np.where(prediction.novel == 1, MISSING_CLASS, prediction.cover.argmax(axis=1) + 1),
            pet_source=is_pet_estimated + 1,
            fraction=prediction.cover,
            confidence=prediction.confidence,
            novel=np.nan_to_num(prediction.novel, nan=UNKNOWN_NOVELTY),
        )

    def to_table(self, types: Sequence[ClimateType]) -> pd.DataFrame:
        """Return one row per location, with class names. `types` are those of the scheme that was used."""
        is_novel = self.novel == 1
        is_unknown = self.novel == UNKNOWN_NOVELTY
        return pd.DataFrame(
            {
                "koppen": decode_class_names(self.koppen, KOPPEN),
                "climate_type": self.climate_type.astype(int),
                "climate_name": decode_class_names(self.climate_type, [climate_type.name for climate_type in types]),
                "land_cover": decode_class_names(self.land_cover, CLASSES),
                **dict(zip(CLASSES, self.fraction.T, strict=True)),
                "pet_source": decode_class_names(self.pet_source, PET_SOURCES),
                "climate_code": decode_class_names(self.climate_type, [climate_type.code for climate_type in types]),
                "confidence": self.confidence.astype(float).round(3),
                "novel": pd.arrays.BooleanArray(is_novel, is_unknown) if is_unknown.any() else is_novel,
            }
        )


def decode_class_names(class_numbers: np.ndarray, names: Sequence[str]) -> pd.api.extensions.ExtensionArray:
    """Map 1-based `class_numbers` to `names`. MISSING_CLASS maps to a missing value."""
    return pd.array(list(names), dtype="str").take(class_numbers.astype(int) - 1, allow_fill=True)


def build_location_table(
    results: pd.DataFrame, names: Sequence[str], rejection_reasons: Sequence[str], coordinates: np.ndarray
) -> pd.DataFrame:
    """Return one row per location, including those that were rejected.

    Args:
        results: One row per location whose rejection reason is empty.
        names: The name of every location.
        rejection_reasons: Why each location was not classified, or "".
        coordinates: (locations, 2) longitude and latitude in degrees; NaN where unknown.
    """
    is_valid = np.array(rejection_reasons) == ""
    if not is_valid.all():
        results = results.astype({"climate_type": "Int64", "novel": "boolean"}).set_axis(np.flatnonzero(is_valid))
    table = pd.DataFrame({"station": names}).join(results)
    table["reason"] = pd.Series(rejection_reasons, dtype="str").mask(is_valid)
    if not np.isnan(coordinates).all():
        table[["lon", "lat"]] = coordinates
    return table
