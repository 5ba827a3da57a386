"""What a pooled error hides: each variable against the baselines, and the error of regridding alone."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from icoterra.errors import format_list, format_truncated_list
from icoterra.experiments.forecast_results import NETWORK
from icoterra.experiments.results import EvaluationResult

ROUND_TRIP_KEY = "round_trip_error"
# A round trip could explain a difference in squared error if it accounts for this fraction of it.
_MIN_EXPLAINED_FRACTION = 0.5
_MAX_LISTED_LOSSES = 6


def tabulate_lead_scores(evaluations: Mapping[str, EvaluationResult]) -> pd.DataFrame:
    """Return the scores of each grid under its name, and then those of the baselines. It is empty without forecasts."""
    tables = {name: result.forecast.scores for name, result in evaluations.items() if result.forecast}
    if not tables:
        return pd.DataFrame(columns=["model", "variable", "lead_hours", "rmse", "acc", "bias"])
    networks = [table[table["model"] == NETWORK].assign(model=name) for name, table in tables.items()]
    first = next(iter(tables.values()))
    return pd.concat([*networks, first[first["model"] != NETWORK]], ignore_index=True)


def format_lead(hours: float) -> str:
    return f"{hours / 24:.4g} days" if hours >= 48 and (hours % 24 == 0 or hours > 480) else f"{hours:g} h"


def describe_forecasts(evaluations: Mapping[str, EvaluationResult], differences: Sequence[Any]) -> Iterator[str]:
    """Yield sentences for the verdict. `differences` are the ranking's paired ones."""
    forecast = next(iter(evaluations.values())).forecast
    if not forecast:
        return
    yield from _describe_round_trips(evaluations, differences)
    yield _describe_losses(tabulate_lead_scores(evaluations), list(evaluations))
    if not forecast.is_seasonal:
        yield "The training period is too short for seasons, so its climatology has none."


def find_confounded_pairs(
    evaluations: Mapping[str, EvaluationResult], differences: Sequence[Any]
) -> list[tuple[str, str]]:
    """Return the (better, worse) grids whose order their round trips could explain."""
    pairs = []
    for pair in differences:
        better, worse = (evaluations[pair[key]] for key in ("first", "second"))
        gap = worse.errors.mean() ** 2 - better.errors.mean() ** 2
        if gap > 0 and _get_round_trip(worse) ** 2 - _get_round_trip(better) ** 2 >= _MIN_EXPLAINED_FRACTION * gap:
            pairs.append((pair["first"], pair["second"]))
    return pairs


def _get_round_trip(result: EvaluationResult) -> float:
    return (result.extra_metrics.get(ROUND_TRIP_KEY) or 0) if result.forecast else 0


def _describe_round_trips(evaluations: Mapping[str, EvaluationResult], differences: Sequence[Any]) -> Iterator[str]:
    round_trips = {name: _get_round_trip(result) for name, result in evaluations.items()}
    if not any(round_trips.values()):
        return
    errors = format_list(f"{error:.2%} on {name}" for name, error in round_trips.items())
    yield f"Regridding the true targets to the grid and back leaves an error of {errors}."
    explained_pairs = [f"{first} over {second}" for first, second in find_confounded_pairs(evaluations, differences)]
    if explained_pairs and len(explained_pairs) == len(differences):
        yield "That round trip alone could explain the order, so it need not rank the networks."
    elif explained_pairs:
        yield f"That round trip alone could explain the lead of {format_list(explained_pairs)}."


def _describe_losses(scores: pd.DataFrame, grid_names: Sequence[str]) -> str:
    """For each variable and grid, name the baseline that it first fails to beat, and the leads at which it does."""
    losses = []
    for variable, rows in scores.groupby("variable", sort=False):
        rmse = rows.pivot(index="lead_hours", columns="model", values="rmse").dropna()
        baselines = rmse[[name for name in rows["model"].unique() if name not in grid_names]]
        grids_by_loss: dict[tuple[str, str], list[str]] = {}
        for name in grid_names:
            is_beaten = rmse[name] >= baselines.min(axis=1) * (1 - 1e-5)
            if is_beaten.any():
                baseline = baselines.loc[is_beaten.idxmax()].idxmin().replace("_", " ")
                grids_by_loss.setdefault((baseline, _format_leads(is_beaten)), []).append(name)
        for (baseline, leads), names in grids_by_loss.items():
            grids = "" if len(names) == len(grid_names) else f" with {format_list(names)}"
            losses.append(f"{baseline} on {variable}{leads}{grids}")
    if not losses:
        return "The network beats every baseline on every variable and at every lead."
    omitted = f"; and {len(losses) - _MAX_LISTED_LOSSES} more" if len(losses) > _MAX_LISTED_LOSSES else ""
    return f"The network does not beat {'; '.join(losses[:_MAX_LISTED_LOSSES])}{omitted}."


def _format_leads(is_selected: pd.Series) -> str:
    """`is_selected` is indexed by the lead in hours."""
    if is_selected.all():
        return "" if len(is_selected) == 1 else " at any lead"
    leads = is_selected.index[is_selected]
    if len(leads) > 1 and is_selected.loc[leads[0] :].all():
        return f" from {format_lead(leads[0])}"
    return f" at {format_truncated_list([format_lead(hours) for hours in leads], 3)}"
