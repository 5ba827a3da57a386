"""The results in plain words. Every sentence is computed from the numbers that it quotes."""

from collections.abc import Iterator, Mapping, Sequence

from icoterra.climate.study import ClimateSummary
from icoterra.errors import format_list
from icoterra.experiments.analysis.comparison import Estimate
from icoterra.experiments.analysis.forecasts import ROUND_TRIP_KEY
from icoterra.experiments.analysis.ranking import Ranking
from icoterra.experiments.analysis.result import ForestAnalysis
from icoterra.experiments.analysis.verdict import get_top_family, is_better_than_controls
from icoterra.experiments.study import ExperimentSummary, StudySummary
from icoterra.experiments.tasks.spec import Metric
from icoterra.grid.projections import PROJECTIONS


def describe_baselines(extra_metrics: Mapping[str, float | None]) -> Iterator[str]:
    """A task's extra metric named `<baseline>_error` is the error without a network."""
    baselines = [
        f"{value:.1%} for {name.removesuffix('_error').replace('_', ' ')}"
        for name, value in extra_metrics.items()
        if name.endswith("_error") and name != ROUND_TRIP_KEY
    ]
    if baselines:
        yield f"With no network, the error is {', '.join(baselines)}."
    if count := extra_metrics.get("samples_left_out") or extra_metrics.get("test_samples_left_out"):
        yield f"{count:,} samples lack their data, and are left out for the networks and the baselines alike."


def describe_forests(ranking: Ranking, analyses: Mapping[str, ForestAnalysis]) -> Iterator[str]:
    """Yield one finding for all the grids on which the network learned."""
    summaries = {name: analysis.summary for name, analysis in analyses.items() if ranking["models"][name]["learned"]}
    if not summaries:
        return
    target = next(iter(summaries.values()))["target"]
    skilled = {name: summary for name, summary in summaries.items() if summary["skill"]}
    sentences = []
    if skilled:
        scores = format_list(f"{name} (R² {summary['r2_held_out']['value']:.2f})" for name, summary in skilled.items())
        families = format_list(f"{get_top_family(summary)} on {name}" for name, summary in skilled.items())
        sentences.append(f"From cell quality, a random forest predicts the {target} in held-out blocks on {scores}.")
        sentences.append(f"The measure that weighs most is {families}.")
    conclusive = [name for name, summary in skilled.items() if is_better_than_controls(summary)]
    if conclusive:
        sentences.append(f"On {format_list(conclusive)}, cell quality tells more than position and seams do.")
    if inconclusive := [name for name in skilled if name not in conclusive]:
        sentences.append(
            f"On {format_list(inconclusive)}, it adds no clear gain to position or seams, so the weights do not show "
            "a cause."
        )
    if unskilled := [name for name in summaries if name not in skilled]:
        sentences.append(f"On {format_list(unskilled)}, cell quality does not clearly predict the {target}.")
    yield " ".join(sentences)


def describe_pretraining(weights_title: str | None) -> Iterator[str]:
    if weights_title:
        yield f"Training started from pretrained weights ({weights_title}), so this is not a figure from scratch."


def describe_cwm_theory(
    ranking: Ranking, statistics: Mapping[str, Mapping[str, float]], metric: Metric
) -> Iterator[str]:
    """Test the grid study's theory on the optimised grid and the projection with the most even cwm."""
    learned = [name for name, model in ranking["models"].items() if model["learned"]]
    projections = [name for name in PROJECTIONS if name in learned]
    if "optimised" not in learned or not projections or ranking["runs"] < 2:
        return
    reference = min(projections, key=lambda name: statistics[name]["cwm_spread"])
    pair = next(pair for pair in ranking["differences"] if {pair["first"], pair["second"]} == {"optimised", reference})
    value, low, high = pair["value"], pair["low"], pair["high"]
    if pair["first"] == reference:
        value, low, high = -value, -high, -low
    spread_ratio = statistics["optimised"]["cwm_spread"] / statistics[reference]["cwm_spread"]
    mean_ratio = statistics["optimised"]["cwm_mean"] / statistics[reference]["cwm_mean"]
    is_supported = low > 0 if spread_ratio < 1 else high < 0
    yield (
        f"On the optimised grid, cwm has {spread_ratio:.2f} times the spread that it has on {reference}, and "
        f"{mean_ratio:.1f} times the mean. Test accuracy changes by {metric.format_difference(value, low, high)}, "
        f"which {'supports' if is_supported else 'does not support'} the theory that a more even cwm gives better "
        "accuracy."
    )


def describe_latitude_gaps(summary: ExperimentSummary, metric: Metric) -> Iterator[str]:
    gaps: dict[str, Estimate] = {
        name: estimates["latitude_gap"]
        for name, estimates in summary["sample_metrics"].items()
        if "latitude_gap" in estimates and summary["ranking"]["models"][name]["learned"]
    }
    if not gaps:
        return
    if all(gap["low"] > 0 for gap in gaps.values()):
        conclusion = "Accuracy is clearly lower near the poles"
    elif any(gap["low"] > 0 or gap["high"] < 0 for gap in gaps.values()):
        conclusion = "Accuracy depends on latitude, but not every grid clearly dips at the poles"
    else:
        conclusion = "No grid shows a clear dip at the poles"
    values = "; ".join(f"{metric.format_difference(**gap)} on {name}" for name, gap in gaps.items())
    yield f"{conclusion}. The latitude gap is {values}."


def describe_effects(study: StudySummary, experiment: str, metric: Metric) -> Iterator[str]:
    """Yield what `experiment` changes on each grid on which both it and its reference learned."""
    effect = study.effects.get(experiment)
    if not effect:
        return
    rankings = [study.experiments[name]["ranking"] for name in (experiment, effect["against"])]
    for grid_name, grid_effect in effect["models"].items():
        if not all(ranking["models"][grid_name]["learned"] for ranking in rankings):
            continue
        improvement = metric.format_difference(**grid_effect["improvement"])
        sentence = f"Compared with {effect['against']}, test accuracy on {grid_name} changes by {improvement}"
        gap = grid_effect["sample_metrics"].get("latitude_gap")
        if gap is None:
            yield f"{sentence}."
            continue
        sentence += f", and the latitude gap by {metric.format_difference(**gap)}."
        if effect["settings"] == ["train.roll"] and gap["high"] < 0:
            sentence += (
                " The cells are the same, so that part of the gap comes from the image's orientation, not their shape."
            )
        yield sentence


def describe_climate(summary: ClimateSummary, type_counts: Sequence[int]) -> Iterator[str]:
    ranked = sorted(summary.model_metrics.items(), key=lambda item: item[1]["block_loss"])
    scores = "; ".join(f"{name} {row['block_accuracy']:.1%} (loss {row['block_loss']:.4f})" for name, row in ranked)
    yield f"On regions held out from training, each model names the dominant land cover this often: {scores}."
    for count in type_counts:
        yield f"In those regions, {count} learned climate types explain {_format_variance(summary, f'types{count}')}."
    yield f"Köppen's 30 classes, which were not fitted to these data, explain {_format_variance(summary, 'koppen30')}."


def _format_variance(summary: ClimateSummary, scheme: str) -> str:
    metrics = summary.type_metrics
    return (
        f"{metrics[f'{scheme}_cover']:.0%} of the variance in land cover, {metrics[f'{scheme}_temperature']:.0%} in "
        f"temperature and {metrics[f'{scheme}_precipitation']:.0%} in precipitation"
    )
