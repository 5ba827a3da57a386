"""The typed results of a forecast test on one grid, and their files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from icoterra.files import write_atomically

NETWORK = "network"  # in the column `model`
TRUTH = "truth"
_SCORES_FILE = "lead_scores.csv"
_SPECTRA_FILE = "spectra.csv"
_EXAMPLE_FILE = "example.npz"


class ExampleForecast(NamedTuple):
    """One test forecast of the first run, as anomalies in each variable's unit."""

    start: np.ndarray  # () its date, as text
    variables: np.ndarray
    lead_hours: np.ndarray
    lat: np.ndarray
    lon: np.ndarray
    forecast: np.ndarray  # (leads, variables, lat, lon)
    truth: np.ndarray


@dataclass(frozen=True)
class ForecastResult:
    """A network's values are means over its runs."""

    # model, variable, lead_hours, rmse, acc, bias, the runs' rmse_min and rmse_max, the count of starts, and units
    scores: pd.DataFrame
    spectra: pd.DataFrame  # model, lead_hours, variable, wavenumber and power
    example: ExampleForecast
    is_seasonal: bool  # whether the normals are by month

    @property
    def first_lead_errors(self) -> dict[str, float]:
        rows = self.scores[self.scores["model"] == NETWORK].drop_duplicates("variable")
        return {f"rmse_{name}": float(rmse) for name, rmse in zip(rows["variable"], rows["rmse"], strict=True)}

    @staticmethod
    def get_scores_file(directory: Path) -> Path:
        return directory / _SCORES_FILE

    def save(self, directory: Path) -> None:
        for name, table in ((_SCORES_FILE, self.scores), (_SPECTRA_FILE, self.spectra)):
            with write_atomically(directory / name) as temporary_path:
                table.to_csv(temporary_path, index=False)
        with write_atomically(directory / _EXAMPLE_FILE) as temporary_path:
            np.savez_compressed(temporary_path, is_seasonal=self.is_seasonal, **self.example._asdict())

    @classmethod
    def load(cls, directory: Path) -> Self:
        # A variable may be named NA, and a unit 1.
        options: dict[str, Any] = {"dtype": {"variable": str, "units": str}, "keep_default_na": False}
        options["na_values"] = {name: [""] for name in ("rmse", "acc", "bias", "rmse_min", "rmse_max", "power")}
        scores, spectra = (pd.read_csv(directory / name, **options) for name in (_SCORES_FILE, _SPECTRA_FILE))
        with np.load(directory / _EXAMPLE_FILE) as stored:
            arrays = dict(stored)
        is_seasonal = bool(arrays.pop("is_seasonal"))
        return cls(scores, spectra, ExampleForecast(**arrays), is_seasonal)
