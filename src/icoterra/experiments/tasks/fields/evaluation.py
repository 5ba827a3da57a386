"""Testing forecasts at every lead time, beside the baselines."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from icoterra.experiments.forecast_results import NETWORK, TRUTH, ExampleForecast, ForecastResult
from icoterra.experiments.tasks.base import Arrays
from icoterra.experiments.tasks.fields.encoding import FieldEncoding
from icoterra.experiments.tasks.fields.forecaster import Forecaster
from icoterra.experiments.tasks.fields.scores import sum_scores, tabulate_scores
from icoterra.experiments.tasks.fields.spectra import LatticeView
from icoterra.experiments.tasks.fields.timeline import Clock

ROUND_TRIP = "round_trip"
_MAX_EXAMPLE_VARIABLES = 4
_MAX_EXAMPLE_COLUMNS = 360


class ForecastEvaluator:
    """Sums the scores of batches, and then builds their `ForecastResult`.

    Args:
        encoding: That of the task.
        step_count: The steps of each forecast.
        ranked_step_count: The first steps, over which the task's error is pooled.
    """

    def __init__(self, encoding: FieldEncoding, step_count: int, ranked_step_count: int) -> None:
        self._encoding = encoding
        self._ranked_step_count = ranked_step_count
        self._view = LatticeView(encoding.boxes)
        settings = encoding.settings
        self._lead_hours = encoding.step.hours * settings["lead"] * np.arange(1, step_count + 1)
        self._units = [settings["units"][index] for index in encoding.get_indices("targets")]
        self.shown_leads = sorted({max(step_count // 5, 1) - 1, step_count - 1})
        self._stride = -(-len(self._view.lon) // _MAX_EXAMPLE_COLUMNS)

    def sum_batch(
        self,
        forecaster: Forecaster,
        forecasts: Sequence[Tensor],
        truths: Tensor,
        last_values: np.ndarray,
        clock: Clock,
        areas: Tensor,
    ) -> Arrays:
        """Return sums over the batch.

        Args:
            forecaster: That of the networks' device.
            forecasts: Each network's (batch, leads, targets, boxes) anomalies.
            truths: The true anomalies, with NaN where unknown.
            last_values: The (batch, targets, boxes) values at the start.
            clock: That of the windows.
            areas: (boxes,).
        """
        is_unknown = truths[:, self.shown_leads].isnan()
        shown = [
            fields[:, self.shown_leads].masked_fill(is_unknown, 0).cpu().numpy() for fields in (truths, *forecasts)
        ]
        sums = {
            "network_scores": np.stack([sum_scores(forecast, truths, areas) for forecast in forecasts]),
            "power": np.stack([self._view.sum_power(fields) for fields in shown]),
        }
        scaled_truths = forecaster.standardize(truths[:, : self._ranked_step_count])
        for name, baseline in self._predict_baselines(forecaster, truths, last_values, clock).items():
            errors = forecaster.standardize(baseline[:, : self._ranked_step_count]) - scaled_truths
            sums[f"pooled_{name}"] = (errors.nan_to_num().square() @ areas).cpu().double().sum().numpy()
            if name != ROUND_TRIP:
                sums[f"baseline_{name}"] = sum_scores(baseline, truths, areas)
        return sums

    def select_example(self, forecast: Tensor, truth: Tensor) -> np.ndarray:
        """Map one start's (leads, targets, boxes) anomalies to (2, shown leads, shown targets, lat, lon)."""
        fields = torch.stack([forecast.masked_fill(truth.isnan(), torch.nan), truth])
        shown = fields[:, self.shown_leads, :_MAX_EXAMPLE_VARIABLES].cpu().numpy()
        return self._view.select(shown)[..., :: self._stride, :: self._stride]

    def compute_pooled_errors(self, sums: Arrays) -> dict[str, float]:
        """Return the task's error for each baseline, and for any round trip."""
        names = sorted(name for name in sums if name.startswith("pooled_"))
        ratios = {name.removeprefix("pooled_"): sums[name] / sums["pooled_climatology"] for name in names}
        return {f"{name}_error": float(np.sqrt(ratio)) for name, ratio in ratios.items()}

    def build_result(self, sums: Arrays, example_start: Any) -> ForecastResult:
        settings = self._encoding.settings
        targets = settings["targets"]
        baselines = {name.removeprefix("baseline_"): sums[name] for name in sums if name.startswith("baseline_")}
        scores = tabulate_scores(sums["network_scores"], baselines, self._lead_hours, targets, self._units)
        shown_hours = self._lead_hours[self.shown_leads]
        start_counts = scores["starts"].to_numpy().reshape(-1, len(targets), len(self._lead_hours))[0].T
        power = np.stack([sums["power"][0], sums["power"][1:].mean(axis=0)])
        power /= np.maximum(start_counts[self.shown_leads], 1)[..., None]
        axes = {"model": [TRUTH, NETWORK], "lead_hours": shown_hours, "variable": targets}
        axes["wavenumber"] = self._view.wavenumbers
        spectra = pd.Series(power.ravel(), pd.MultiIndex.from_product(axes.values(), names=list(axes)), name="power")
        example = ExampleForecast(
            start=np.array(str(example_start)),
            variables=np.array(targets[:_MAX_EXAMPLE_VARIABLES]),
            lead_hours=shown_hours,
            lat=self._view.lat[:: self._stride],
            lon=self._view.lon[:: self._stride],
            forecast=sums["example"][0],
            truth=sums["example"][1],
        )
        return ForecastResult(scores, spectra.reset_index(), example, settings["seasonal"])

    def _predict_baselines(
        self, forecaster: Forecaster, truths: Tensor, last_values: np.ndarray, clock: Clock
    ) -> dict[str, Tensor]:
        """Climatology predicts the normals. Persistence repeats the last step, and anomaly persistence its anomaly."""
        settings = self._encoding.settings
        history = settings["history"]
        baselines = {}
        if settings["lead"]:
            for name, dates in (
                ("persistence", np.s_[history:]),
                ("anomaly_persistence", np.s_[history - 1 : history]),
            ):
                anomalies = forecaster.compute_target_anomalies(last_values[:, None], clock.select(np.s_[:, dates]))
                baselines[name] = anomalies.nan_to_num().expand_as(truths)
        baselines["climatology"] = torch.zeros_like(truths)
        if settings["increments"] != settings["targets"]:
            baselines[ROUND_TRIP] = forecaster.compute_round_trip(truths[:, : self._ranked_step_count])
        return baselines
