"""The weights of the four metrics in a grid's quality score."""

import math
from collections.abc import Mapping
from pathlib import Path

from icoterra.errors import InputError
from icoterra.files import read_json

PAPER_WEIGHTS = {"dis": 0.29, "angle": 0.11, "cwm": 0.47, "zsc": 0.13}


def normalise_weights(weights: Mapping[str, float]) -> dict[str, float]:
    """Return `weights` for dis, angle, cwm and zsc, scaled to sum to 1. An omitted metric has weight 0."""
    for name, weight in weights.items():
        if name not in PAPER_WEIGHTS:
            raise InputError(f"The keys of weights must be among {', '.join(PAPER_WEIGHTS)}; got {name!r}.")
        if not (isinstance(weight, int | float) and 0 <= weight < math.inf):
            raise InputError(f"weights[{name!r}] must be a finite, non-negative number; got {weight!r}.")
    total = sum(weights.values())
    if total == 0:
        raise InputError(f"weights must have at least one positive value; got {dict(weights)}.")
    return {name: weights.get(name, 0) / total for name in PAPER_WEIGHTS}


def read_weights(path: Path | None) -> dict[str, float]:
    """Return the normalised weights in the JSON file `path`, or `PAPER_WEIGHTS` if it is None.

    The file is the forest's weights.json, or has plain numbers under the key `weights`.
    """
    if path is None:
        return dict(PAPER_WEIGHTS)
    try:
        entries = read_json(path)["weights"]
        weights = {
            name.lower(): entry["value"] if isinstance(entry, dict) else entry for name, entry in entries.items()
        }
        return normalise_weights(weights)
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f'{path} holds no weights; expected JSON like {{"weights": {{"cwm": 0.6, "dis": 0.4}}}}.'
        ) from error
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error
