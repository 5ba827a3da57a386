"""The sentences that summarize a forest analysis. Each `summary` is that of a `ForestAnalysis`."""

from typing import Any

from icoterra.experiments.analysis.comparison import Estimate
from icoterra.experiments.analysis.holdout import BLOCK_COUNT


def format_verdict(summary: dict[str, Any]) -> str:
    target = summary["target"]
    if summary["geometries"] < BLOCK_COUNT:
        return f"With {summary['geometries']} distinct rows, and {BLOCK_COUNT} needed, there are no weights to report."
    if "r2_held_out" not in summary:
        return f"The value of {target} is the same in every row, so there is nothing to explain."
    if not summary["skill"]:
        return _describe_lack_of_skill(summary)
    held_out_unit = "regions" if summary["r2_blocked"] is not None else "rows"
    r2 = summary["r2_held_out"]["value"]
    skill = f"The features predict {target} in {held_out_unit} that the forest did not train on (R² {r2:.2f})."
    return f"{skill} {_describe_weights(summary)} {_describe_controls(summary)}"


def get_top_family(summary: dict[str, Any]) -> str:
    """Return the family of features with the largest weight."""
    return max(summary["weights"], key=lambda name: summary["weights"][name]["value"])


def is_better_than_controls(summary: dict[str, Any]) -> bool:
    """Return whether the features significantly increase the held-out R² of every control."""
    return all(control["added"]["low"] > 0 for control in summary["controls"].values())


def _describe_lack_of_skill(summary: dict[str, Any]) -> str:
    target = summary["target"]
    if summary["kept"]:
        r2 = _format_estimate(summary["r2_held_out"])
        reason = f"The forest does not clearly predict {target} on held-out rows (R² {r2})"
    else:
        reason = f"No feature correlates with {target} at {summary['min_correlation']:g} or more"
    statement = f"{reason}, so there are no weights to report"
    for name, control in summary["controls"].items():
        if control["alone"]["low"] > 0:
            return f"{statement}, though {name} alone reaches R² {control['alone']['value']:.2f}."
    return f"{statement}."


def _describe_weights(summary: dict[str, Any]) -> str:
    weights = summary["weights"]
    top_family = get_top_family(summary)
    top_weight = weights[top_family]
    scope = "Of those that the filter left" if summary.get("dropped") and summary["min_correlation"] else "Of them"
    if all(top_weight["low"] > weight["high"] for family, weight in weights.items() if family != top_family):
        return f"{scope}, {top_family} clearly weighs most ({_format_estimate(top_weight)})."
    return f"{scope}, {top_family} weighs most ({_format_estimate(top_weight)}), but its interval overlaps another's."


def _describe_controls(summary: dict[str, Any]) -> str:
    if not summary["controls"]:
        return "Without coordinates, that may only show that neighbouring rows are alike."
    name, strongest_control = min(summary["controls"].items(), key=lambda item: item[1]["added"]["low"])
    gain = strongest_control["added"]
    if is_better_than_controls(summary):
        return f"They add at least {gain['low']:.2f} to the R² of every rival explanation."
    effect = "lowers it" if gain["high"] < 0 else "does not clearly raise it"
    control_label = "the rival explanations together" if name == "all controls" else f"{name} alone"
    return (
        f"But R² is {strongest_control['alone']['value']:z.2f} from {control_label}, and adding the features {effect} "
        f"(a change of {_format_estimate(gain)}). So the weights do not show a cause."
    )


def _format_estimate(estimate: Estimate) -> str:
    """Use a third decimal if a nonzero bound would otherwise be rounded to zero."""
    magnitudes = [abs(bound) for bound in (estimate["low"], estimate["high"]) if bound]
    spec = "z.3f" if min(magnitudes, default=1) < 0.005 else "z.2f"
    return f"{estimate['value']:{spec}}, 95% interval {estimate['low']:{spec}} to {estimate['high']:{spec}}"
