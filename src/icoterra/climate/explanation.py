"""Explanations of a type: the runner-up, and the smallest temperature or precipitation change that alters it."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from icoterra.climate.results import decode_class_names
from icoterra.climate.types.classifier import Classifier
from icoterra.climate.types.metadata import SchemeName
from icoterra.threads import map_with_serial_blas

# Perturbations of all twelve months, smallest first: up to ±10 K, and factors from 0.1 to 10.
_OFFSET_MAGNITUDES = np.r_[np.arange(1, 30) / 10, np.arange(3, 10.1, 0.25)]
_FACTOR_MAGNITUDES = np.r_[1 + np.arange(1, 25) / 50, np.geomspace(1.5, 10, 28)]
_TEMPERATURE_OFFSETS = np.column_stack([_OFFSET_MAGNITUDES, -_OFFSET_MAGNITUDES]).ravel()
_PRECIPITATION_FACTORS = np.column_stack([_FACTOR_MAGNITUDES, 1 / _FACTOR_MAGNITUDES]).ravel().round(2)
_BATCH_SIZE = 2**14  # perturbed normals per step of the search
_CHUNK_SIZE = 2**11  # of those, per thread


def explain_types(normals: np.ndarray, classifier: Classifier, scheme: SchemeName) -> pd.DataFrame:
    """Return one row of explanation per location of the (locations, 3, 12) `normals`.

    A change is missing if no perturbation within the search range alters the type.
    """
    type_scheme = classifier.get_scheme(scheme)
    type_names = [climate_type.name for climate_type in type_scheme.types]
    assignment = type_scheme.assign_types(classifier.extract_features(normals))

    def assign_types(perturbed: np.ndarray) -> np.ndarray:
        return type_scheme.assign_types(classifier.extract_features(perturbed)).types

    def find_smallest_change(
        perturbations: np.ndarray, variable_index: int, operation: Callable
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each location's first perturbation that alters its type (or NaN), and the new type (or -1)."""
        smallest_changes = np.full(len(normals), np.nan)
        new_types = np.full(len(normals), -1)
        pending_rows = np.arange(len(normals))
        start = 0
        while len(pending_rows) and start < len(perturbations):
            batch = perturbations[start : start + max(1, _BATCH_SIZE // len(pending_rows))]
            perturbed = normals[pending_rows, None].repeat(len(batch), axis=1)
            perturbed[:, :, variable_index] = operation(perturbed[:, :, variable_index], batch[:, None])
            chunks = np.array_split(perturbed.reshape(-1, 3, 12), perturbed[..., 0, 0].size // _CHUNK_SIZE + 1)
            perturbed_types = np.concatenate(map_with_serial_blas(assign_types, chunks)).reshape(len(pending_rows), -1)
            is_changed = perturbed_types != assignment.types[pending_rows, None]
            is_resolved = is_changed.any(axis=1)
            first_changed = is_changed.argmax(axis=1)[is_resolved]
            smallest_changes[pending_rows[is_resolved]] = batch[first_changed]
            new_types[pending_rows[is_resolved]] = perturbed_types[is_resolved, first_changed]
            pending_rows = pending_rows[~is_resolved]
            start += len(batch)
        return smallest_changes, new_types

    offsets, types_after_offset = find_smallest_change(_TEMPERATURE_OFFSETS, 0, np.add)
    factors, types_after_factor = find_smallest_change(_PRECIPITATION_FACTORS, 1, np.multiply)
    table = pd.DataFrame(
        {
            "runner_up": decode_class_names(assignment.runner_up + 1, type_names),
            "warmth_change_k": offsets.round(2),
            "type_after_warmth": decode_class_names(types_after_offset + 1, type_names),
            "rain_change_percent": (100 * (factors - 1)).round(),
            "type_after_rain": decode_class_names(types_after_factor + 1, type_names),
        }
    )
    explanations = [
        _format_explanation(location_normals, *row)
        for location_normals, row in zip(normals, table.to_numpy(), strict=True)
    ]
    return table.assign(explanation=explanations)


def _format_explanation(
    normals: np.ndarray,
    runner_up: str,
    warmth_change_k: float,
    type_after_warmth: str,
    rain_change_percent: float,
    type_after_rain: str,
) -> str:
    tmp, pre, _ = normals
    climate_text = f"Its months run from {tmp.min():z.1f} to {tmp.max():z.1f} °C, with {pre.sum():,.0f} mm a year."
    if np.isnan(warmth_change_k):
        temperature_text = f"No change of up to {_OFFSET_MAGNITUDES[-1]:g} K in all months moves it."
    else:
        direction = "warmer" if warmth_change_k > 0 else "cooler"
        temperature_text = f"{abs(warmth_change_k):g} K {direction} would make it “{type_after_warmth}”."
    if np.isnan(rain_change_percent):
        precipitation_text = f"No change in rain of up to {_FACTOR_MAGNITUDES[-1]:g} times in all months moves it."
    else:
        direction = "more" if rain_change_percent > 0 else "less"
        precipitation_text = f"{abs(rain_change_percent):g}% {direction} rain would make it “{type_after_rain}”."
    return f"{climate_text} The runner-up is “{runner_up}”. {temperature_text} {precipitation_text}"
