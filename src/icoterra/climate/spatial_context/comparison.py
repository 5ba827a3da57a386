"""Paired comparison of models with and without spatial context. All models are scored on the same cells."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

CONTROL = "none"  # the name of the globe network without a grid, which has no spatial context
_ALPHA = 0.05
_BOOTSTRAP_SAMPLE_COUNT = 4000
_MIN_BLOCK_COUNT = 8  # with fewer blocks, the bootstrap interval is far too narrow


def compute_loss_ratio(
    losses: np.ndarray, baseline_losses: np.ndarray, blocks: np.ndarray, alpha: float = _ALPHA
) -> dict[str, Any]:
    """Return the ratio of mean losses as `value`, and its 1 − `alpha` confidence interval as `low` and `high`.

    Errors are correlated within a block, so the bootstrap resamples whole `blocks`. With too few blocks, `low` and
    `high` are None.
    """
    block_indices, _ = pd.factorize(blocks)
    block_sums = np.stack([np.bincount(block_indices, values) for values in (losses, baseline_losses)], axis=1)
    block_count = len(block_sums)
    ratio = float(block_sums[:, 0].sum() / block_sums[:, 1].sum())
    if block_count < _MIN_BLOCK_COUNT:
        return {"value": ratio, "low": None, "high": None}
    probabilities = np.full(block_count, 1 / block_count)
    multiplicities = np.random.default_rng(0).multinomial(block_count, probabilities, _BOOTSTRAP_SAMPLE_COUNT)
    resampled_sums = multiplicities @ block_sums
    low, high = np.quantile(resampled_sums[:, 0] / resampled_sums[:, 1], [alpha / 2, 1 - alpha / 2])
    return {"value": ratio, "low": float(low), "high": float(high)}


def compare_models(
    globe_losses: pd.DataFrame, pointwise_losses: pd.DataFrame, cells: pd.DataFrame
) -> tuple[dict[str, Any], pd.DataFrame]:
    """Compare each globe model with the best pointwise model, and the globe models with each other.

    Args:
        globe_losses: One row per held-out cell, and one column of losses per globe model.
        pointwise_losses: The same for the models without spatial context. The control is added to these.
        cells: Each cell's `fold`, and the `lon` and `lat` of its block.

    Returns:
        The summary, and each block's mean difference in loss from the best pointwise model, per globe model.
    """
    if CONTROL in globe_losses:
        pointwise_losses = pointwise_losses.assign(**{f"{CONTROL} (control)": globe_losses[CONTROL]})
    baseline_name = str(pointwise_losses.mean().idxmin())
    baseline_losses = pointwise_losses[baseline_name]
    blocks = cells.groupby(["lon", "lat"]).ngroup().to_numpy()
    models = {
        name: {
            "loss": losses.mean(),
            "ratio": compute_loss_ratio(losses.to_numpy(), baseline_losses.to_numpy(), blocks),
            "folds": (losses.groupby(cells["fold"]).sum() / baseline_losses.groupby(cells["fold"]).sum()).to_dict(),
        }
        for name, losses in globe_losses.items()
    }
    ranked_names = list(globe_losses.drop(columns=CONTROL, errors="ignore").mean().sort_values().index)
    pairs = list(combinations(ranked_names, 2))
    differences: list[dict[str, Any]] = []
    for first, second in pairs:
        alpha = _ALPHA / len(pairs)  # Bonferroni correction
        ratio = compute_loss_ratio(globe_losses[first].to_numpy(), globe_losses[second].to_numpy(), blocks, alpha)
        differences.append({"first": first, "second": second, **ratio})
    summary = {
        "best_pointwise": baseline_name,
        "best_pointwise_loss": baseline_losses.mean(),
        "models": models,
        "differences": differences,
        "verdict": _format_verdict(baseline_name, {name: models[name]["ratio"] for name in ranked_names}, differences),
    }
    loss_changes = globe_losses.sub(baseline_losses, axis=0)
    return summary, loss_changes.groupby([cells["lon"], cells["lat"]]).mean().reset_index()


def _format_verdict(baseline_name: str, ratios: dict[str, dict[str, float]], differences: list[dict[str, Any]]) -> str:
    if not ratios:
        return "No model that sees the surroundings was run."
    if any(ratio["high"] is None for ratio in ratios.values()):
        return f"There is too little data to say whether surroundings help: that takes {_MIN_BLOCK_COUNT} test blocks."
    is_significant = [ratio["high"] < 1 for ratio in ratios.values()]
    if all(is_significant):
        conclusion = "help"
    elif any(is_significant):
        conclusion = "help on some grids"
    else:
        conclusion = "do not clearly help"
    changes = "; ".join(f"{_format_loss_change(ratio)} on {name}" for name, ratio in ratios.items())
    verdict = (
        f"The surroundings {conclusion}. The best model that sees one place at a time is {baseline_name}. "
        f"Compared with it, reading the surroundings {changes}."
    )
    significant_pairs = [f"{pair['first']} beats {pair['second']}" for pair in differences if pair["high"] < 1]
    if significant_pairs:
        return f"{verdict} Among the grids, {', '.join(significant_pairs)}."
    return f"{verdict} The data cannot rank the grids." if differences else verdict


def _format_loss_change(ratio: dict[str, float]) -> str:
    sign, verb = (-1, "lowers") if ratio["value"] < 1 else (1, "raises")
    low, high = sorted(sign * (ratio[bound] - 1) for bound in ("low", "high"))
    return f"{verb} the loss by {abs(ratio['value'] - 1):.1%} (95% interval {low:z.1%} to {high:z.1%})"


def format_ratio(ratio: dict[str, float]) -> str:
    """Format a result of `compute_loss_ratio`, such as "0.950 (0.931 to 0.972)"."""
    if ratio["low"] is None:
        return f"{ratio['value']:.3f} (too little data for an interval)"
    return "{value:.3f} ({low:.3f} to {high:.3f})".format(**ratio)
