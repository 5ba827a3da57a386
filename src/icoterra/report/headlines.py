"""The top of the page: one plain answer to each question."""

from icoterra.climate.study import ClimateSummary
from icoterra.errors import format_list
from icoterra.experiments.analysis.ranking import Ranking
from icoterra.report.inputs import GridStudyInputs
from icoterra.report.terms import PLAIN_KERNELS, describe_layers, describe_task


def _find_clear_winner(ranking: Ranking) -> str | None:
    """Return the grid that clearly beats every other, if there is one."""
    models = ranking["models"]
    learned = [name for name, model in models.items() if model["learned"]]
    if len(learned) < 2 or ranking["runs"] < 2:
        return None
    best = min(learned, key=lambda name: models[name]["error"]["value"])
    beaten = {pair["second"] for pair in ranking["differences"] if pair["first"] == best and pair["low"] > 0}
    beaten -= {second for first, second in ranking.get("confounded", []) if first == best}
    return best if beaten >= set(learned) - {best} else None


def format_grid_answer(study: GridStudyInputs) -> str:
    """A ranking at equal cell counts replaces those of the experiments that it was made from."""
    rankings = [(series["experiments"], series["ranking"]) for series in study.summary.equal_cells]
    replaced = {name for names, _ in rankings for name in names}
    rankings += [
        ([name], summary["ranking"]) for name, summary in study.summary.experiments.items() if name not in replaced
    ]
    sentences = []
    undecided = []
    has_plain_winner = False
    for names, ranking in rankings:
        results = study.experiments[names[0]]
        train_settings = results.settings["train"]
        layers = describe_layers(train_settings) or f"the network {train_settings['network']}"
        conditions = f"{layers} on {describe_task(results)} ({format_list(names)})"
        best = _find_clear_winner(ranking)
        if best is None:
            undecided.append(conditions)
            continue
        metric = results.task_spec.metric
        models = ranking["models"]
        second = min((name for name in models if name != best), key=lambda name: models[name]["error"]["value"])
        best_score, second_score = (metric.format_value(models[name]["score"]["value"]) for name in (best, second))
        sentences.append(
            f"For {conditions}, use the grid {best}: its test {metric.label} is {best_score}, and that of the next "
            f"grid, {second}, is {second_score}."
        )
        if len({model["cells"] for model in models.values()}) > 1:
            sentences.append("Those grids differ in size, which counts too.")
        has_plain_winner |= layers == PLAIN_KERNELS
    if sentences:
        alternative = "Other data, or shape-aware kernels," if has_plain_winner else "Other data or another network"
        sentences.append(f"{alternative} may rank the grids differently.")
    if undecided:
        sentences.append(f"For {', and for '.join(undecided)}, these runs show no clear winner.")
    return " ".join(sentences)


def format_climate_answer(summary: ClimateSummary, type_count: int) -> str:
    metrics = summary.type_metrics
    best_model = min(summary.model_metrics.values(), key=lambda row: row["block_loss"])
    return (
        f"In regions new to it, the best model names the main land cover of {best_model['block_accuracy']:.0%} of "
        f"places from their climate. The {type_count} learned climate types explain "
        f"{metrics[f'types{type_count}_cover']:.0%} of the variation in land cover there, and Köppen's 30 classes "
        f"{metrics['koppen30_cover']:.0%}. Land south of 60°S is left out."
    )
